"""A robot and a task, stepped as the original benchmark steps them."""

import copy
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

import mujoco
import numpy as np
from gymnasium import spaces
from numpy.random import RandomState

from hrleval.envs.bipedal import STEP_LIMIT, Bipedal
from hrleval.envs.bipedal.robots import ROBOTS, Body
from hrleval.envs.bipedal.tasks import TASKS, Outcome
from hrleval.envs.physics.batch import MujocoBatch
from hrleval.envs.physics.camera import Camera
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.protocols import Columns, EnvContext, Episode, Reduction, Step
from hrleval.trees import Array, Tree

FALL_REWARD = -1.0
_RESET_NOISE = 0.1
# Makes body positions current, and leaves contact forces as the last substep solved them.
_STAGE = mujoco.mjtStage.mjSTAGE_VEL
# The model holds only the obstacles near the robot. A picture has those that would be near it at
# each of these distances, which reach past both of its edges.
_IN_VIEW = np.arange(-12.0, 15.0)


class BipedalBatch(MujocoBatch):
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
        self._scratch = copy.copy(model), mujoco.MjData(model)
        self._kicks = np.tile(_stale_kick(*self._scratch), (self.num_slots, 1))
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
        self.camera = _side_camera(spec) if context.render else None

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

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        super().set_dynamics(slots, scale, values)
        model, data = self._scratch
        for slot in slots.tolist():
            self._kicks[slot] = _stale_kick(self.physics.batch.get_model(slot, model), data)

    def placements_in_view(self, slot: int) -> Iterable[Array]:
        rows = np.full(len(_IN_VIEW), slot)
        x = self.physics.qpos[slot, self._robot.x_index] + _IN_VIEW
        seen = self._task.judge(np, self._courses, rows, x, self.progress[rows]).obstacle_positions
        return () if seen is None else np.unique(seen, axis=0)

    def _start(self, slot: int, seed: int) -> None:
        """Draw the pose and the course, and take the first substep of the settling step."""
        model, random = self.physics.model, self._random
        random.seed(_legacy_seed(seed))
        qpos = model.qpos0 + random.uniform(-_RESET_NOISE, _RESET_NOISE, model.nq)
        qpos[self._robot.height_index] += self._robot.standing_height
        qvel = _RESET_NOISE * random.randn(model.nv) + self._kicks[slot]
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


def _stale_kick(model: mujoco.MjModel, data: mujoco.MjData) -> Array:
    """The velocity that the original's first substep adds.

    It runs no forward pass after drawing the pose, so that substep has the dynamics of the zero
    pose without contacts, whatever was drawn.
    """
    mujoco.mj_resetData(model, data)
    flags = model.opt.disableflags
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    mujoco.mj_step1(model, data)
    model.opt.disableflags = flags
    mujoco.mj_step2(model, data)
    return data.qvel.copy()


def _side_camera(spec: mujoco.MjSpec) -> Camera:
    """Follows the robot from its right, at a steady height, with more room ahead than behind."""
    spec.worldbody.add_camera(name="track", pos=[1.2, -5.0, 2.0], xyaxes=[1, 0, 0, 0, 0.22, 1])
    spec.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=[0, 0, 4],
        dir=[0.3, 0.4, -1],
        diffuse=[0.3] * 3,
    )
    return Camera(spec.compile(), width=640, height=368)
