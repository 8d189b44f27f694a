"""The high-to-low interface: from a subset and a goal to what the skill sees, by table look-up."""

from collections.abc import Mapping, Sequence

import numpy as np

from hrleval.agents.hsd3.goal_space import GoalSpace, wrap
from hrleval.agents.hsd3.subsets import feature_ids
from hrleval.errors import UserError
from hrleval.trees import Array, Tree


class Interface:
    """Tables with a row per subset and a column per slot of the skill's goal."""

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
        """The feature in each slot."""
        self.goal_size = max(*map(max, members), len(self.ids) - 1) + 1
        """Size of the high level's goal. As in the original, entries past the slots are dead."""
        self.task = np.array([np.isin(self.ids, ids) for ids in members], np.float32)
        """Which slots each subset steers."""
        self.goal_mask = np.zeros((len(subsets), self.goal_size), np.float32)
        """Which entries of the goal each subset leaves to the high level."""
        self.goal_mask[:, : len(self.ids)] = self.task * ~np.isin(self.ids, masked)

        features = [space.features[i] for i in self.ids]
        self.relative = np.array([delta_actions or feature.delta for feature in features])
        """Slots whose goal is a displacement rather than a place."""
        self._twist = [slot for slot, feature in enumerate(features) if feature.twist]
        cuts = sorted(set(space.hidden))
        self._visible = list(map(slice, [0, *(cut + 1 for cut in cuts)], [*cuts, None]))
        self._half_width = space.psi_inverse[self.ids]
        self._centre = 0.0 if delta_actions else space.offset_inverse[self.ids]

    def features(self, observation: Tree) -> Array:
        """The features' values, by slot."""
        return observation[self.space.key][:, self.ids]

    def target(self, subset: Array, goal: Array, features: Array) -> Array:
        """The raw values that a decision made at `features` aims for, until the next one."""
        return self.in_raw_units(subset, goal) + self._centre + features * self.relative

    def in_raw_units(self, subset: Array, change: Array) -> Array:
        """How far a change of the normalised goal moves the target."""
        return self._half_width * (change * self.goal_mask[subset])[:, : len(self.ids)]

    def remaining(self, subset: Array, target: Array, features: Array) -> Array:
        """The displacement still to go, in raw units; zero outside the subset."""
        difference = target - features
        if self._twist:
            difference[:, self._twist] = wrap(difference[:, self._twist])
        return difference * self.task[subset]

    def skill_input(self, subset: Array, target: Array, observation: Tree) -> Array:
        """The remaining displacement, the robot without its position, and the subset's mask."""
        remaining = self.remaining(subset, target, self.features(observation))
        robot = observation[self.space.robot_key]
        visible = [robot[:, run] for run in self._visible]
        return np.concatenate([remaining, *visible, self.task[subset]], axis=1, dtype=np.float32)

    def high_level_input(self, observation: Tree) -> Array:
        """Everything but the goal features, in the keys' alphabetical order, then a time of 0."""
        parts = [observation[key] for key in sorted(observation) if key != self.space.key]
        return np.concatenate([*parts, np.zeros((len(parts[0]), 1))], axis=1, dtype=np.float32)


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
