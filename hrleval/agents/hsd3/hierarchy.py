"""HSD-3's networks with the settings that join them, and their place in our checkpoint."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from hrleval import checkpoints
from hrleval.agents.hsd3 import METHOD
from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.agents.hsd3.interface import Interface
from hrleval.errors import UserError
from hrleval.networks import Architecture, Network, restore
from hrleval.settings import Count, Index, Settings, settings, to_config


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

    def save(self, path: Path, **labels: Any) -> None:
        """Write a checkpoint; `labels` are the rest of its header."""
        shapes = {name: network.architecture for name, network in self.networks.items()}
        architecture = to_config({"wiring": self.wiring, "networks": shapes})
        header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
        checkpoints.save(path, header, torch.nn.ModuleDict(self.networks).state_dict())

    @staticmethod
    def load(path: Path) -> "Hierarchy":
        architecture = checkpoints.read_header(path, METHOD).architecture
        tensors = checkpoints.read_tensors(path)
        try:
            networks = {
                name: restore(Architecture(**shape), checkpoints.under(tensors, name))
                for name, shape in architecture["networks"].items()
            }
            return Hierarchy(Wiring(**architecture["wiring"]), networks)
        except (KeyError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"checkpoint '{path}' is not a whole HSD-3 agent: {cause}") from error
