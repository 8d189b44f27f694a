"""Changes what the agent observes: `env.goal_key` adds a goal, and `env.observe` picks entries."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from hrleval.envs.external.sharing import PrivateGenerators
from hrleval.envs.external.wrappers import Env
from hrleval.errors import UserError, unknown
from hrleval.trees import Array, Tree


class WithGoal(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Shows the goal from the `info` of `reset` throughout the episode, as the entry `goal`.

    An observation that is not a dictionary becomes the entry `observation` beside it.
    """

    def __init__(self, env: Env, key: str) -> None:
        super().__init__(env)
        self._key = key
        with PrivateGenerators().in_use():  # Only a reset shows the goal's shape.
            self._goal = self._goal_in(env.reset(seed=0)[1])
        space = env.observation_space
        self._is_dict = isinstance(space, spaces.Dict)
        entries = dict(space) if isinstance(space, spaces.Dict) else {"observation": space}
        if "goal" in entries:
            raise UserError("the observation has an entry 'goal' already; leave out env.goal_key")
        self.observation_space = spaces.Dict(entries | {"goal": _space_of(self._goal)})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tree, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._goal = self._goal_in(info)
        return self.observation(observation), info

    def observation(self, observation: Tree) -> Tree:
        entries = observation if self._is_dict else {"observation": observation}
        return {**entries, "goal": self._goal}

    def _goal_in(self, info: dict[str, Any]) -> Array:
        if info.get(self._key) is None:
            found = ", ".join(map(str, info)) or "nothing"
            raise UserError(
                f"reset gives no '{self._key}' for env.goal_key; its info has {found:.200}"
            )
        goal = np.array(info[self._key])
        if goal.dtype.kind not in "biuf":
            raise UserError(f"the goal is {info[self._key]!r:.60}, but it must be numbers")
        return goal


def _space_of(goal: Array) -> spaces.Box:
    if goal.dtype == np.uint8:
        return spaces.Box(0, 255, goal.shape, np.uint8)
    kind: Any = goal.dtype if goal.dtype.kind == "f" else np.float64
    return spaces.Box(-np.inf, np.inf, goal.shape, kind)


class Selection:
    """Entries of a `Dict` observation: one as it is, or several flattened and joined in order."""

    def __init__(self, space: Space[Any], keys: Sequence[str]) -> None:
        if not isinstance(space, spaces.Dict):
            raise UserError(f"env.observe picks entries of a Dict, but the space is {space!s:.100}")
        for key in keys:
            if key not in space.spaces:
                raise unknown("entry of the observation", key, space.spaces)
            if len(keys) > 1 and not isinstance(space[key], spaces.Box):
                raise UserError(f"env.observe joins only Box entries, and '{key}' is not one")
        self._keys = keys
        parts = spaces.Tuple([space[key] for key in keys])
        self.space = parts[0] if len(keys) == 1 else spaces.flatten_space(parts)

    def __call__(self, observation: Tree, leading: tuple[int, ...] = ()) -> Tree:
        """Return the entries of an observation, or of a batch of them with the `leading` shape."""
        if len(self._keys) == 1:
            return observation[self._keys[0]]
        parts = [np.reshape(observation[key], (*leading, -1)) for key in self._keys]
        return np.concatenate(parts, axis=-1).astype(self.space.dtype, copy=False)


def with_selection(env: Env, keys: Sequence[str]) -> Env:
    """Wrap an environment so that it gives only these entries of its observations."""
    selection = Selection(env.observation_space, keys)
    return gymnasium.wrappers.TransformObservation(env, selection, selection.space)
