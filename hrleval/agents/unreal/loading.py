"""UNREAL's place in our checkpoint, and the check that a network fits its environment."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hrleval import checkpoints
from hrleval.agents.unreal.agent import sizes_of
from hrleval.agents.unreal.config import METHOD
from hrleval.agents.unreal.networks import UnrealArchitecture, UnrealNetwork
from hrleval.errors import UserError
from hrleval.nn.networks import with_weights
from hrleval.protocols import AgentContext
from hrleval.settings import to_config

if TYPE_CHECKING:
    from hrleval.agents.unreal import Unreal


def save(network: UnrealNetwork, path: Path, **labels: Any) -> None:
    """Write a checkpoint, with float16 weights to halve it. `labels` are the rest of its header."""
    architecture = to_config(network.architecture)
    header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
    halves = {name: weight.half() for name, weight in network.named_parameters()}
    checkpoints.save(path, header, network.state_dict() | halves)


def load(path: Path) -> UnrealNetwork:
    """Read a checkpoint that `save` wrote."""
    stored = checkpoints.read_header(path, METHOD).architecture
    weights = checkpoints.read_tensors(path)
    try:
        architecture = UnrealArchitecture(**stored)
    except (ValueError, TypeError) as error:
        raise UserError(f"checkpoint '{path}' has a damaged architecture") from error
    with checkpoints.expecting(path, "a whole UNREAL agent"):
        return with_weights(partial(UnrealNetwork, architecture), weights)


def network_for(settings: "Unreal", context: AgentContext) -> UnrealNetwork:
    """The network to evaluate: the checkpoint's, or an untrained one that is always the same."""
    needed: dict[str, Any] = sizes_of(context.observation_space, context.action_space)
    if settings.untrained:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return UnrealNetwork(UnrealArchitecture(**needed))
    path = settings.checkpoint_for(context.env_name)
    network = load(path)
    found = {name: getattr(network.architecture, name) for name in needed}
    if found != needed:
        raise UserError(
            f"checkpoint '{path}' has {found}, but {context.env_name} needs {needed}; "
            f"it was trained on {checkpoints.read_header(path).env}"
        )
    return network
