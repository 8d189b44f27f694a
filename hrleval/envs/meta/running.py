"""The locomotion batch, with a task of a family in each slot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from hrleval.envs.locomotion.batch import LocomotionBatch
from hrleval.envs.locomotion.catalogue import TASKS
from hrleval.envs.physics.batch import Scored
from hrleval.protocols import Columns, EnvContext, Episode, Step
from hrleval.trees import Array, Namespace, take

if TYPE_CHECKING:
    from hrleval.envs.meta import Running

_DIFFERENCES: dict[str, dict[str, Any]] = {
    "HalfCheetah-v5": {"ctrl_cost_weight": 0.05, "observes_torso_position": True},
    "Ant-v5": {"contact_cost_weight": 0.0, "include_cfrc_ext_in_observation": False},
    "Hopper-v5": {"timestep": 0.004},
    "Walker2d-v4": {"timestep": 0.004},
}
"""From Gymnasium's robots."""


class RunningBatch(LocomotionBatch):
    """The robot is always healthy, and the family's pay replaces its reward for going forwards."""

    def __init__(self, family: "Running", context: EnvContext) -> None:
        stock = TASKS[family.robot]
        robot = replace(
            stock,
            forward_reward_weight=0.0,
            healthy_z_range=None,
            info={"velocity": lambda xp, outcome: outcome.velocity},
            **_DIFFERENCES[family.robot],
        )
        super().__init__(family.robot, robot, replace(context, info_keys=("velocity",)))
        self._family, self.max_steps = family, family.step_limit
        self.observation_space = spaces.Box(-np.inf, np.inf, self.observation_space.shape)
        self._axes = ["distance_x", "distance_y"][: stock.ground_axes]
        self.metrics = dict.fromkeys(self._axes, "sum")
        self._tasks = np.zeros((self.num_slots, family.size))
        self.kept = {**self.kept, "task": self._tasks}
        self._asked: dict[int, tuple[Columns, Columns]] = {}

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        """Kept for the reset, where a task that changes the body comes on top."""
        super().set_dynamics(slots, scale, values)
        for row, slot in enumerate(slots.tolist()):
            self._asked[slot] = take(dict(scale), row), take(dict(values), row)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        self._tasks[slots] = [self._family.task_of(episode) for episode in episodes]
        if self._family.shows_in == "dynamics":
            for slot in slots.tolist():
                self._embody(slot)
        return super().reset(slots, [Episode(e.index, e.seed) for e in episodes]).astype(np.float32)

    def step(self, slots: Array, action: Array) -> Step:
        return self._paid(np, super().step(slots, action), self._tasks[slots])

    def score_batch(self, xp: Namespace, fields: Columns, kept: Columns, action: Array) -> Scored:
        scored = super().score_batch(xp, fields, kept, action)
        return scored._replace(step=self._paid(xp, scored.step, kept["task"]))

    def _paid(self, xp: Namespace, step: Step, tasks: Array) -> Step:
        """Return the robot's step with the family's pay, and the distances that it covered."""
        velocity = step.info["velocity"]
        return replace(
            step,
            observation=xp.asarray(step.observation, xp.float32),
            reward=step.reward + self._family.pay(xp, tasks, velocity),
            info=dict(zip(self._axes, velocity.T / self.fps, strict=True)),
        )

    def _embody(self, slot: int) -> None:
        """A perturbation's factors multiply the task's, and its values replace them."""
        scale, values = self._asked.get(slot, ({}, {}))
        own: dict[str, Any] = {
            name: factor * scale.get(name, 1.0)
            for name, factor in self._family.factors(self._tasks[slot]).items()
            if name not in values and name.partition(".")[0] not in values
        }
        super().set_dynamics(np.array([slot]), {**scale, **own}, values)
