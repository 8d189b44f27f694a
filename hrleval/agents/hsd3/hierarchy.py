"""HSD-3's networks, the interface that joins its levels, and their place in a checkpoint."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hrleval import checkpoints
from hrleval.agents.hsd3.config import METHOD, METHODS
from hrleval.agents.hsd3.goal_space import GoalSpace, wrap
from hrleval.agents.hsd3.subsets import feature_ids
from hrleval.errors import UserError
from hrleval.nn.networks import Architecture, Input, Network, restore
from hrleval.settings import Count, Index, Settings, settings, to_config
from hrleval.trees import Array, Namespace, Tree

_CERTAIN = 1000.0
"""A gap between logits that no sample crosses."""


class Interface:
    """Turns the high level's subset and goal into the skill's input, by looking up tables.

    The skill steers some of the goal space's features, in the order that `task_map` gives. Each
    table has a row for each subset and a column for each of those features. In the methods,
    `subset` is an index for each row of the batch, `goal` is (rows, goal_size) in [-1, 1], and
    `features` and `target` are (rows, steered features) in raw units.
    """

    _xp: Namespace = np

    def __init__(
        self,
        space: GoalSpace,
        subsets: Sequence[str],
        task_map: Mapping[int, int],
        delta_actions: bool = False,
        mask_feats: str | None = None,
    ) -> None:
        members = [feature_ids(subset) for subset in subsets]
        masked = feature_ids(mask_feats) if mask_feats else []
        _check_features(space, task_map, {*masked}.union(*members))
        self.space, self.subsets = space, subsets
        self.ids = np.array(sorted(task_map, key=task_map.__getitem__))
        """The id of the feature in each column."""
        self.goal_size = max(*map(max, members), len(self.ids) - 1) + 1
        """Size of the high level's goal. As in the original, entries past `ids` have no effect."""
        self.task = np.array([np.isin(self.ids, ids) for ids in members], np.float32)
        """1 where a subset steers a feature, and 0 elsewhere."""
        self.goal_mask = np.zeros((len(subsets), self.goal_size), np.float32)
        """Which entries of the goal each subset leaves to the high level."""
        self.goal_mask[:, : len(self.ids)] = self.task * ~np.isin(self.ids, masked)

        features = [space.features[i] for i in self.ids]
        self.relative = np.array([delta_actions or feature.delta for feature in features])
        """Whether each feature's goal is a displacement rather than a place."""
        self._twist = np.flatnonzero([feature.twist for feature in features])
        self._visible = _slices_around(space.hidden)
        self._half_width = space.psi_inverse[self.ids]
        self._centre = 0.0 if delta_actions else space.offset_inverse[self.ids]

    def on(self, xp: Namespace) -> "Interface":
        """Return a copy whose tables, arguments and results are arrays of this namespace."""
        moved = copy.copy(self)
        moved._xp = xp
        for name, table in vars(self).items():
            if isinstance(table, np.ndarray):
                setattr(moved, name, xp.asarray(table))
        return moved

    def features(self, observation: Tree) -> Array:
        """The present raw values of the steered features."""
        return observation[self.space.key][:, self.ids]

    def target(self, subset: Array, goal: Array, features: Array) -> Array:
        """The raw values that a decision aims for until the next one. It is made at `features`."""
        return self.in_raw_units(subset, goal) + self._centre + features * self.relative

    def in_raw_units(self, subset: Array, change: Array) -> Array:
        """How far a change of the normalised goal moves the target."""
        return self._half_width * (change * self.goal_mask[subset])[:, : len(self.ids)]

    def remaining(self, subset: Array, target: Array, features: Array) -> Array:
        """The displacement still to go, in raw units; zero outside the subset."""
        difference = target - features
        if len(self._twist):
            difference[:, self._twist] = wrap(difference[:, self._twist])
        return difference * self.task[subset]

    def skill_input(self, subset: Array, target: Array, observation: Tree) -> Array:
        """What the skill observes, as (rows, inputs).

        It is the remaining displacement, the robot's observation without its hidden entries, and
        the subset's row of `task`.
        """
        remaining = self.remaining(subset, target, self.features(observation))
        robot = observation[self.space.robot_key]
        visible = [robot[:, run] for run in self._visible]
        parts = [remaining, *visible, self.task[subset]]
        return self._xp.concatenate(parts, axis=1, dtype=np.float32)

    def high_level_input(self, observation: Tree) -> Array:
        """What the high level observes, as (rows, inputs).

        It is every part but the goal features, in alphabetical order, and then the number of steps
        since the last decision, which is 0 whenever the high level acts.
        """
        parts = [observation[key] for key in sorted(observation) if key != self.space.key]
        no_steps = self._xp.zeros((len(parts[0]), 1))
        return self._xp.concatenate([*parts, no_steps], axis=1, dtype=np.float32)


def _slices_around(hidden: Sequence[int]) -> list[slice]:
    """The stretches of a row before, between and after the hidden entries."""
    slices, start = [], 0
    for entry in sorted(set(hidden)):
        slices.append(slice(start, entry))
        start = entry + 1
    return [*slices, slice(start, None)]


def _check_features(space: GoalSpace, task_map: Mapping[int, int], used: set[int]) -> None:
    if sorted(task_map.values()) != list(range(len(task_map))):
        raise UserError(f"task_map must number its slots 0 to {len(task_map) - 1}, each once")
    if beyond := [i for i in task_map if i >= len(space.features)]:
        raise UserError(
            f"the skill steers feature {max(beyond)}, but the goal space has "
            f"{len(space.features)} features; is it for another robot?"
        )
    if untrained := used - set(task_map):
        raise UserError(f"the skill steers features {sorted(task_map)}, not {sorted(untrained)}")


@settings
class Wiring(Settings):
    """The settings that join the levels, as `Hsd3` explains them. A checkpoint stores them."""

    goal_space: GoalSpace
    subsets: tuple[str, ...]
    task_map: dict[Index, Index]
    interval: Count = 5
    delta_actions: bool = False
    mask_feats: str | None = None

    @cached_property
    def interface(self) -> Interface:
        """The look-up tables that these settings give."""
        return Interface(
            self.goal_space, self.subsets, self.task_map, self.delta_actions, self.mask_feats
        )


@dataclass(frozen=True)
class Hierarchy:
    """An agent's networks by name, and their wiring. A file from pre-training has the skill alone.

    `skill` gives the means and then the log stds of the action. `subset` gives a logit for each
    subset. `goal` gives the means of every subset's goal, and then their log stds. Actions and
    goals go through tanh.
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
        """Read a checkpoint that `save` wrote."""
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
    """A `subset` network that ranks the subsets by `merits` (subsets,), whatever it observes.

    SD and HSD-Bandit are stored with one, so that they are played by the same code as HSD-3.
    """
    rank = np.argsort(np.argsort(-merits, kind="stable"))
    weights = {
        "head.weight": torch.zeros(len(rank), 1),
        "head.bias": torch.tensor(-_CERTAIN * rank),
    }
    only_time = (Input(index=inputs - 1),)
    architecture = Architecture(inputs=inputs, hidden=(), outputs=len(rank), selection=only_time)
    return restore(architecture, weights)
