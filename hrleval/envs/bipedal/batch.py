"""A robot and a task, stepped as the original benchmark steps them."""

import hashlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import mujoco
import numpy as np
from gymnasium import spaces
from numpy.random import RandomState

from hrleval.envs.bipedal import STEP_LIMIT, Bipedal
from hrleval.envs.bipedal.robots import ROBOTS, Body
from hrleval.envs.bipedal.tasks import TASKS, Outcome
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.protocols import EnvBatch, EnvContext, Episode, Reduction, Step
from hrleval.trees import Array, Tree

FALL_REWARD = -1.0
_RESET_NOISE = 0.1
# Makes body positions current, and leaves contact forces as the last substep solved them.
_STAGE = mujoco.mjtStage.mjSTAGE_VEL


class BipedalBatch(EnvBatch):
    """Observations are dictionaries: the task's key, `observation`, then `goal_features`."""

    max_steps = STEP_LIMIT
    metrics: Mapping[str, Reduction] = MappingProxyType({"score": "sum", "fell_over": "last"})

    def __init__(self, settings: Bipedal, context: EnvContext) -> None:
        self._robot, self._task = ROBOTS[settings.robot], TASKS[settings.task]
        self._with_features = settings.goal_features
        spec = mujoco.MjSpec.from_file(str(self._robot.model_file))
        robot_bodies = slice(1, len(spec.bodies))
        self._task.furnish(spec)
        model = spec.compile()

        self.num_slots = context.num_slots
        self.physics = CpuPhysics(model, self.num_slots, context.threads)
        self._xpos = self.physics.batch.bind("xpos")[:, robot_bodies]
        self._cfrc_ext = self.physics.batch.bind("cfrc_ext")[:, robot_bodies]
        self._obstacles = self.physics.batch.bind("mocap_pos")
        self._kick = _stale_kick(model)
        self._random = RandomState(0)
        self._courses = {
            name: np.zeros((self.num_slots, *values.shape))
            for name, values in self._task.draw_course(self._random).items()
        }
        self.progress = np.zeros(self.num_slots, np.int64)

        self.fps = 1 / (model.opt.timestep * self._robot.substeps)
        self.action_space = spaces.Box(-1.0, 1.0, (model.nu,), np.float32)
        example = self.observe(np.arange(1))
        self.observation_space = spaces.Dict(
            [(k, spaces.Box(-np.inf, np.inf, v.shape[1:], np.float32)) for k, v in example.items()]
        )

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        self.physics.reset(slots)
        self.progress[slots] = 0
        for slot, episode in zip(slots.tolist(), episodes, strict=True):
            self._start(slot, episode.seed)
        self._judge(slots)  # Places the obstacles.
        self.physics.step(slots, self._robot.substeps - 1, _STAGE)
        return self.observe(slots)

    def step(self, slots: Array, action: Array) -> Step:
        self.physics.ctrl[slots] = action
        self.physics.step(slots, self._robot.substeps, _STAGE)
        body, outcome = self._body(slots), self._judge(slots)
        fell_over = self._robot.has_fallen(np, body)
        return Step(
            self._observation(body, outcome),
            reward=np.where(fell_over, FALL_REWARD, outcome.score),
            terminated=fell_over,
            info={"score": outcome.score, "fell_over": fell_over},
            errors=self.physics.errors(slots),
        )

    def observe(self, slots: Array) -> Tree:
        """The observation of these slots as they stand, with the obstacles moved to match."""
        return self._observation(self._body(slots), self._judge(slots))

    def _start(self, slot: int, seed: int) -> None:
        """Draw the pose and the course, and take the first substep of the settling step."""
        model, random = self.physics.model, self._random
        random.seed(_legacy_seed(seed))
        qpos = model.qpos0 + random.uniform(-_RESET_NOISE, _RESET_NOISE, model.nq)
        qpos[self._robot.height_index] += self._robot.standing_height
        qvel = _RESET_NOISE * random.randn(model.nv) + self._kick
        mujoco.mj_integratePos(model, qpos, qvel, model.opt.timestep)
        self.physics.qpos[slot], self.physics.qvel[slot] = qpos, qvel
        for name, values in self._task.draw_course(random).items():
            self._courses[name][slot] = values

    def _judge(self, slots: Array) -> Outcome:
        x = self.physics.qpos[slots, self._robot.x_index]
        outcome = self._task.judge(np, self._courses, slots, x, self.progress[slots])
        self.progress[slots] = outcome.progress
        if outcome.obstacle_positions is not None:
            self._obstacles[slots] = outcome.obstacle_positions
        return outcome

    def _body(self, slots: Array) -> Body:
        qpos, qvel = self.physics.qpos[slots], self.physics.qvel[slots]
        return Body(qpos, qvel, self._xpos[slots], self._cfrc_ext[slots])

    def _observation(self, body: Body, outcome: Outcome) -> Tree:
        observation = outcome.observation | {"observation": self._robot.observation(np, body)}
        if self._with_features:
            observation["goal_features"] = self._robot.goal_features(np, body)
        return observation


def _legacy_seed(seed: int) -> Array:
    """How gym seeded NumPy in 2021, which makes seed n the original's course n."""
    return np.frombuffer(hashlib.sha512(str(seed).encode()).digest()[:8], "<u4")


def _stale_kick(model: mujoco.MjModel) -> Array:
    """The velocity that the original's first substep adds.

    It runs no forward pass after drawing the pose, so that substep has the dynamics of the zero
    pose without contacts, whatever was drawn.
    """
    data, flags = mujoco.MjData(model), model.opt.disableflags
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    mujoco.mj_step1(model, data)
    model.opt.disableflags = flags
    mujoco.mj_step2(model, data)
    return data.qvel.copy()
