"""Presents any environment as HSD-3 needs it: named rows of numbers, goal features among them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.hsd3.goal_space import Feature, GoalSpace
from hrleval.agents.vectors import Translated, flat_parts, part_sizes, unbounded
from hrleval.errors import UserError
from hrleval.protocols import EnvBatch
from hrleval.settings import locate
from hrleval.trees import Array, Tree


class ObservationView:
    """Turns an environment's observations into those that `Interface` reads.

    The result is a dictionary of (rows, size) arrays, in which the goal space's `key` holds the
    features' values. A feature's function is imported only when the first observation comes.
    """

    def __init__(self, space: GoalSpace, observation_space: Space[Any]) -> None:
        self._space = space
        given = part_sizes(observation_space, space.robot_key)
        self._features_are_observed = all(
            f.index is None and not f.function for f in space.features
        )
        if lacking := self._lacking(given):
            raise UserError(
                f"the goal space needs {lacking}, but this environment observes {given}; "
                "describe its robot with agent.goal_space=FILE.yaml"
            )
        self.sizes = given | {space.key: len(space.features)}
        self.observation_space = spaces.Dict({k: unbounded(n) for k, n in self.sizes.items()})

    def __call__(self, observation: Tree) -> Tree:
        space, parts = self._space, flat_parts(observation, self._space.robot_key)
        if self._features_are_observed:
            return parts
        values = np.empty((len(parts[space.robot_key]), len(space.features)), np.float32)
        for i, feature in enumerate(space.features):
            if feature.function:
                values[:, i] = self._computed(feature, observation, len(values))
            else:
                key, index = space.place_of(i)
                values[:, i] = parts[key][:, index]
        return parts | {space.key: values}

    def _lacking(self, given: dict[str, int]) -> str | None:
        """What the goal space needs and the observation lacks, if anything."""
        space = self._space
        if self._features_are_observed and given.get(space.key) != len(space.features):
            return f"{len(space.features)} '{space.key}'"
        places = [space.place_of(i) for i, f in enumerate(space.features) if not f.function]
        for key, index in [(space.robot_key, max(space.hidden, default=0)), *places]:
            if index >= given.get(key, 0):
                return f"entry {index} of '{key}'"
        return None

    @cached_property
    def _functions(self) -> dict[str, Callable[[Tree], Array]]:
        return {f.name: locate(f.function) for f in self._space.features if f.function}

    def _computed(self, feature: Feature, observation: Tree, rows: int) -> Array:
        values = np.asarray(self._functions[feature.name](observation))
        if values.shape != (rows,):
            raise UserError(
                f"{feature.function} gave shape {values.shape} for a batch of {rows} observations; "
                "it must give a number for each, as observation[:, 0] does"
            )
        return values


def viewed(world: EnvBatch, space: GoalSpace) -> EnvBatch:
    """The batch as a learner meets it: observed through a view, and with actions in [-1, 1]."""
    view = ObservationView(space, world.observation_space)
    return Translated(world, view, view.observation_space)
