"""The task families of offline meta-RL, as Meta-DT (Wang et al., 2024) poses them."""

import math
from abc import ABC
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from hrleval.envs.meta.family import Family, Tasks
from hrleval.envs.physics import on_physics
from hrleval.envs.views import register_batch
from hrleval.errors import UserError
from hrleval.protocols import EnvBatch, EnvContext
from hrleval.protocols.tuning import MIN_MUJOCO_ENVS_PER_THREAD, BatchTuning
from hrleval.settings import Count, settings
from hrleval.streams import hash_text
from hrleval.trees import Array, Namespace


@settings
class PointRobot(Family):
    """Reach an unseen point of the square [-1, 1]², told only the distance to it."""

    size, noun, step_limit = 2, "goal", 20

    test_tasks: Tasks = 100

    def draw(self, random: np.random.Generator, count: int) -> Array:
        return random.uniform(-1, 1, (count, 2))

    def build(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.meta.point import PointBatch

        return PointBatch(self, context.num_slots)


@settings
class Running(BatchTuning, Family, ABC):
    """A robot of Gymnasium's that is paid for its velocity, and never stopped for falling."""

    robot: ClassVar[str]

    @property
    def min_envs_per_thread(self) -> int:
        return MIN_MUJOCO_ENVS_PER_THREAD

    @property
    def runs_on_warp(self) -> bool:
        return True

    def pay(self, xp: Namespace, task: Array, velocity: Array) -> Array:
        """The reward for a velocity over the ground, before the robot's own bonus and costs."""
        return velocity[:, 0]

    def factors(self, task: Array) -> dict[str, float]:
        """What one task multiplies physical parameters by."""
        return {}

    def build(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.meta.running import RunningBatch

        return on_physics(RunningBatch(self, context), context)


@settings
class _Cheetah(Running, ABC):
    robot, drifting = "HalfCheetah-v5", (17, 18)

    def shaping(self, observation: Array) -> Array:
        """A cost on pitching over, without which SAC settles for sliding along on its back."""
        return -3 * np.clip(np.abs(observation[:, 1]) - 0.4, 0, 1)


@settings
class CheetahVel(_Cheetah):
    """Hold a speed of 0.075 to 3 m/s."""

    noun = "speed"

    def draw(self, random: np.random.Generator, count: int) -> Array:
        return random.uniform(0.075, 3, (count, 1))

    def pay(self, xp: Namespace, task: Array, velocity: Array) -> Array:
        return -xp.abs(velocity - task)[:, 0]


@settings
class CheetahDir(_Cheetah):
    """Run forwards or backwards. With only two tasks, the test split repeats the training one."""

    noun = "direction"

    train_tasks: Tasks = 2
    test_tasks: Tasks = 2
    repeats: Count = 10

    @property
    def has_every_task(self) -> bool:
        """Both directions are the whole family, so intervals are over visits and not over tasks."""
        return set(self.tasks.ravel()) == {1, -1}

    def draw(self, random: np.random.Generator, count: int) -> Array:
        return np.resize([1.0, -1.0], (count, 1))

    def label(self, task: Sequence[float]) -> str:
        return f"{self.noun} {task[0]:+g}"

    def pay(self, xp: Namespace, task: Array, velocity: Array) -> Array:
        return (task * velocity)[:, 0]


@settings
class AntDir(Running):
    """Run at an angle to the x axis, in radians."""

    robot, noun = "Ant-v5", "heading"

    def draw(self, random: np.random.Generator, count: int) -> Array:
        return random.uniform(0, 2 * math.pi, (count, 1))

    def pay(self, xp: Namespace, task: Array, velocity: Array) -> Array:
        return velocity[:, 0] * xp.cos(task[:, 0]) + velocity[:, 1] * xp.sin(task[:, 0])


@settings
class _Bodies(Running, ABC):
    """Run forwards in an unknown body. A task is a factor for each of `parameters`."""

    noun, shows_in = "body", "dynamics"
    parameters: ClassVar[tuple[str, ...]]

    def draw(self, random: np.random.Generator, count: int) -> Array:
        bases = [1.3 if name.startswith("damping") else 1.5 for name in self.parameters]
        return np.power(bases, random.uniform(-3, 3, (count, self.size)))

    def label(self, task: Sequence[float]) -> str:
        return f"{self.noun} {hash_text(super().label(task)) % 16**8:08x}"

    def checked(self, task: Any) -> Array:
        if (factors := super().checked(task)).min() <= 0:
            raise UserError(f"the factors of a body must be above 0, not {factors.min():g}")
        return factors

    def factors(self, task: Array) -> dict[str, float]:
        return dict(zip(self.parameters, task.tolist(), strict=True))


def _parameters(*limbs: str) -> tuple[str, ...]:
    masses = (f"mass.{body}" for body in ("torso", *limbs))
    return (*masses, *(f"damping.{limb}" for limb in limbs), "friction")


@settings
class HopperParams(_Bodies):
    """The Hopper."""

    robot, parameters = "Hopper-v5", _parameters("thigh", "leg", "foot")
    size = len(parameters)


@settings
class WalkerParams(_Bodies):
    """Walker2d."""

    robot = "Walker2d-v4"  # Version 5 gives the feet one friction; the original's differ.
    parameters = _parameters("thigh", "leg", "foot", "thigh_left", "leg_left", "foot_left")
    size = len(parameters)


FAMILIES = (PointRobot, CheetahVel, CheetahDir, AntDir, HopperParams, WalkerParams)


def register() -> None:
    """Give each family a Gymnasium id, such as `hrleval/PointRobot-v0`, on its training tasks."""
    for family in FAMILIES:
        register_batch(family(split="train"), family.step_limit)
