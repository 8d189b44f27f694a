"""The reward in training on a benchmark task, which HSD-3 and its baselines can share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hrleval.agents.hsd3.config import Shaping
from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.agents.hsd3.train import inputs
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array, Tree


class ShapedBatch(EnvBatch):
    """A task whose reward has shaping added. Its own reward is the metric `task_return`.

    Progress is paid along the forward feature of `space`, if that is a built-in goal space.
    """

    def __init__(self, world: EnvBatch, shaping: Shaping, space: GoalSpace | None) -> None:
        self._world, self._shaping = world, shaping
        self._key, self._forward = (space.key, inputs.forward(space)) if space else ("", [])
        self._place = np.zeros(world.num_slots, np.float32)
        self.observation_space, self.action_space = world.observation_space, world.action_space
        self.num_slots, self.max_steps, self.fps = world.num_slots, world.max_steps, world.fps
        self.metrics = {**world.metrics, "task_return": "sum"}

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Start episodes, and note where the robots stand."""
        observation = self._world.reset(slots, episodes)
        self._move(slots, observation)
        return observation

    def step(self, slots: Array, action: Array) -> Step:
        """Step the task, and shape its reward."""
        step, shaping = self._world.step(slots, action), self._shaping
        bonus = shaping.progress_reward * self._move(slots, step.observation)
        bonus = bonus - shaping.fall_penalty * _reported(step, "fell_over")
        bonus += shaping.nearness_reward * _reported(step, "nearness")
        reward = shaping.reward_scale * (step.reward + bonus)
        return replace(step, reward=reward, info={**step.info, "task_return": step.reward})

    def _move(self, slots: Array, observation: Tree) -> Array:
        """Note the robots' new places, and return how far forwards each has come, as (slots,)."""
        before = self._place[slots]
        if self._forward:
            self._place[slots] = observation[self._key][:, self._forward[0]]
        return self._place[slots] - before


def _reported(step: Step, name: str) -> Array:
    """An entry of `info`, with 0 for each slot whose simulator did not report it."""
    return np.nan_to_num(step.info.get(name, 0))
