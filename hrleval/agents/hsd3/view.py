"""Any environment as HSD-3 needs it: named rows of numbers, the goal features among them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.hsd3.agent import Hsd3Agent
from hrleval.agents.hsd3.goal_space import Feature, GoalSpace
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.vectors import Translated, action_scaler, flat_parts, part_sizes, unbounded
from hrleval.errors import UserError
from hrleval.protocols import AgentContext, EnvBatch
from hrleval.settings import locate
from hrleval.trees import Array, Tree


class View:
    """Turns an environment's observations into those that `Interface` reads.

    A feature's function is imported when the first observation comes, and not before.
    """

    def __init__(self, space: GoalSpace, observation_space: Space[Any]) -> None:
        self._space = space
        given = part_sizes(observation_space, space.robot_key)
        self._is_observed = all(f.index is None and not f.function for f in space.features)
        if fault := self._fault(given):
            raise UserError(
                f"the goal space needs {fault}, but this environment observes {given}; "
                "describe its robot with agent.goal_space=FILE.yaml"
            )
        self.sizes = given | {space.key: len(space.features)}
        self.observation_space = spaces.Dict({k: unbounded(n) for k, n in self.sizes.items()})

    def __call__(self, observation: Tree) -> Tree:
        space, parts = self._space, flat_parts(observation, self._space.robot_key)
        if self._is_observed:
            return parts
        values = np.empty((len(parts[space.robot_key]), len(space.features)), np.float32)
        for i, feature in enumerate(space.features):
            if feature.function:
                values[:, i] = self._computed(feature, observation, len(values))
            else:
                key, index = space.place_of(i)
                values[:, i] = parts[key][:, index]
        return parts | {space.key: values}

    def _fault(self, given: dict[str, int]) -> str | None:
        space = self._space
        if self._is_observed and given.get(space.key) != len(space.features):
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


class ViewingAgent(Hsd3Agent):
    """The agent, on the environment's own observations and between its own bounds."""

    def __init__(self, hierarchy: Hierarchy, context: AgentContext, *settings: Any) -> None:
        self._view = View(hierarchy.wiring.goal_space, context.observation_space)
        self._to_bounds = action_scaler(context.action_space)
        seen = replace(context, observation_space=self._view.observation_space)
        super().__init__(hierarchy, seen, *settings)

    def act(self, slots: Array, observation: Tree) -> Array:
        return self._to_bounds(super().act(slots, self._view(observation)))


def viewed(world: EnvBatch, space: GoalSpace) -> EnvBatch:
    view = View(space, world.observation_space)
    return Translated(world, view, view.observation_space)
