"""A point in the plane, which starts at the origin and moves by its action."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from hrleval.envs.meta.family import Family
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array

_STRIDE = 0.1
_PIXELS, _VIEW = 256, 1.25
_GOAL_COLOUR, _ROBOT_COLOUR = (213, 94, 0), (0, 114, 178)


class PointBatch(EnvBatch):
    """The reward is minus the distance to the goal after the step."""

    fps = 5.0

    def __init__(self, family: Family, num_slots: int) -> None:
        self._family, self.num_slots, self.max_steps = family, num_slots, family.step_limit
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-_STRIDE, _STRIDE, (2,), np.float32)
        self.metrics = {"final_distance": "last"}
        self._position, self._goal = np.zeros((2, num_slots, 2))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        self._goal[slots] = [self._family.task_of(episode) for episode in episodes]
        self._position[slots] = 0
        return np.zeros((len(slots), 2), np.float32)

    def step(self, slots: Array, action: Array) -> Step:
        position = self._position[slots] + np.clip(action, -_STRIDE, _STRIDE)
        self._position[slots] = position
        distance = np.linalg.norm(position - self._goal[slots], axis=1)
        never = np.zeros(len(slots), bool)
        return Step(
            position.astype(np.float32), -distance, never, info={"final_distance": distance}
        )

    def render(self, slot: int) -> Array:
        axis = np.linspace(-_VIEW, _VIEW, _PIXELS)
        points = np.stack(np.meshgrid(axis, -axis), axis=-1)
        picture = np.full((_PIXELS, _PIXELS, 3), 225, np.uint8)
        picture[np.abs(points).max(axis=-1) <= 1] = 255
        picture[np.linalg.norm(points - self._goal[slot], axis=-1) < 0.08] = _GOAL_COLOUR
        picture[np.linalg.norm(points - self._position[slot], axis=-1) < 0.05] = _ROBOT_COLOUR
        return picture
