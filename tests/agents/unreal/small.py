"""Small UNREAL networks with random weights."""

import torch

from hrleval.agents.unreal.networks import UnrealArchitecture, UnrealNetwork

MAZE_SIZES = {"channels": 3, "actions": 4, "objective": 0, "classes": 3}


def network(**design):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        made = UnrealNetwork(UnrealArchitecture(**MAZE_SIZES | {"hidden": 16} | design))
        made.initialise_for_relu()
    return made
