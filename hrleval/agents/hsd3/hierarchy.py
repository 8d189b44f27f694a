"""HSD-3's networks with the settings that join them, and their place in our checkpoint."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hrleval import checkpoints
from hrleval.agents.hsd3 import METHOD, METHODS
from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.agents.hsd3.interface import Interface
from hrleval.errors import UserError
from hrleval.nn.networks import Architecture, Input, Network, restore
from hrleval.settings import Count, Index, Settings, settings, to_config
from hrleval.trees import Array

_CERTAIN = 1000.0
"""A gap between logits that no sample crosses."""


@settings
class Wiring(Settings):
    """How the levels are joined."""

    goal_space: GoalSpace
    subsets: tuple[str, ...]
    task_map: dict[Index, Index]
    interval: Count = 5
    delta_actions: bool = False
    mask_feats: str | None = None

    @cached_property
    def interface(self) -> Interface:
        return Interface(
            self.goal_space, self.subsets, self.task_map, self.delta_actions, self.mask_feats
        )


@dataclass(frozen=True)
class Hierarchy:
    """The networks by name. A file from pre-training has the skill alone.

    `skill` gives [mean, log std] of the action, `subset` a logit per subset, and `goal` the
    [mean, log std] of every subset's goal. Actions and goals go through tanh.
    """

    wiring: Wiring
    networks: dict[str, Network]

    def save(self, path: Path, method: str = METHOD, **labels: Any) -> None:
        """Write a checkpoint; `labels` are the rest of its header."""
        shapes = {name: network.architecture for name, network in self.networks.items()}
        architecture = to_config({"wiring": self.wiring, "networks": shapes})
        header = checkpoints.Header(method=method, architecture=architecture, **labels)
        checkpoints.save(path, header, torch.nn.ModuleDict(self.networks).state_dict())

    @staticmethod
    def load(path: Path) -> "Hierarchy":
        header = checkpoints.read_header(path)
        if header.method not in METHODS:
            raise UserError(f"checkpoint '{path}' is for agent={header.method}, and has no skill")
        tensors = checkpoints.read_tensors(path)
        with checkpoints.expecting(path, "a whole HSD-3 agent"):
            networks = {
                name: restore(Architecture(**shape), checkpoints.under(tensors, name))
                for name, shape in header.architecture["networks"].items()
            }
            if "skill" not in networks:
                raise KeyError("skill")
            return Hierarchy(Wiring(**header.architecture["wiring"]), networks)


def fixed_choice(inputs: int, merits: Array) -> Network:
    """A `subset` network that ranks the subsets by their merits, whatever it observes."""
    rank = np.argsort(np.argsort(-merits, kind="stable"))
    weights = {
        "head.weight": torch.zeros(len(rank), 1),
        "head.bias": torch.tensor(-_CERTAIN * rank),
    }
    time = (Input(index=inputs - 1),)
    return restore(
        Architecture(inputs=inputs, hidden=(), outputs=len(rank), selection=time), weights
    )
