"""Hopper, Walker2d and HalfCheetah on MJX."""

from typing import Any

import jax.numpy as jnp

from hrleval.envs.locomotion.batch import LocomotionBatch
from hrleval.envs.locomotion.task import Task
from hrleval.envs.physics.mjx import MjxPhysics, Worlds
from hrleval.envs.physics.mjx_batch import Advanced, MjxBatch
from hrleval.protocols import EnvContext


class MjxLocomotionBatch(MjxBatch, LocomotionBatch):
    """The same task as `LocomotionBatch`, stepped and scored on the device by JAX."""

    def __init__(self, env_id: str, task: Task, context: EnvContext) -> None:
        super().__init__(env_id, task, context)
        self.move(repr((task, context.info_keys)), {"position": self._position}, context.device)

    def advance(self, physics: MjxPhysics, worlds: Worlds, kept: Worlds, live: Any) -> Advanced:
        stepped = physics.step(worlds, live, self.task.frame_skip)
        state = {"qpos": stepped.qpos, "qvel": stepped.qvel}
        outcome = self.task.judge(jnp, state, worlds["ctrl"], kept["position"], self._dt)
        step = self._step(jnp, state, outcome, errors={})
        return Advanced(stepped, step, {"position": outcome.position})
