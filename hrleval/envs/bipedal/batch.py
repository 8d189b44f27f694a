"""A robot and a task, stepped as the original benchmark steps them."""

import copy
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import mujoco
import numpy as np
from gymnasium import spaces
from numpy.random import RandomState

from hrleval.envs.bipedal.corridors import Gaps, Hurdles, HurdlesLimbo, Limbo, Stairs
from hrleval.envs.bipedal.course_features import course_features
from hrleval.envs.bipedal.goals import Goals
from hrleval.envs.bipedal.props import GoalWall, PoleBalance
from hrleval.envs.bipedal.robots import BodyState
from hrleval.envs.bipedal.tasks import (
    FAILURE_REWARD,
    AllCourses,
    BipedalTask,
    Courses,
    StepState,
    TaskStep,
    Touches,
    touch_sensor_entries,
)
from hrleval.envs.physics.batch import ControlStep, MujocoBatch, Scored
from hrleval.envs.physics.camera import Camera
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.envs.physics.pairs import list_pairs
from hrleval.protocols import Columns, EnvContext, Episode, Step
from hrleval.protocols.families import ReportsEpisodeMetrics
from hrleval.trees import Array, Namespace, Tree

if TYPE_CHECKING:
    from hrleval.envs.bipedal import Bipedal

TASKS: Mapping[str, type[BipedalTask]] = {
    "flat": BipedalTask,
    "hurdles": Hurdles,
    "limbo": Limbo,
    "hurdles_limbo": HurdlesLimbo,
    "gaps": Gaps,
    "stairs": Stairs,
    "goal_wall": GoalWall,
    "pole_balance": PoleBalance,
    "goals": Goals,
}

_ROBOT_NOISE, _PROP_NOISE = 0.1, 0.01
# Makes body positions current, and leaves contact forces as the last substep solved them.
_STAGE = mujoco.mjtStage.mjSTAGE_VEL


class BipedalBatch(MujocoBatch, ReportsEpisodeMetrics):
    """A batch of robots on one task.

    An observation is a dictionary with the task's keys, then `observation` for the robot's own
    senses, and then `goal_features` if the settings ask for it.
    """

    def __init__(self, settings: "Bipedal", context: EnvContext) -> None:
        self.task = task = TASKS[settings.task](settings)
        self._robot, self._with_features = task.robot, settings.goal_features
        self.metrics = {"score": "sum", "fell_over": "last", **task.metrics}
        self.endings = "fell", *task.endings
        spec = self._robot.spec()
        robot_bodies = [body.name for body in spec.bodies[1:]]
        task.add_to_model(spec)
        list_pairs(spec)
        model = spec.compile()

        self.num_slots, self.max_steps = context.num_slots, settings.step_limit
        self._touch_entries = touch_sensor_entries(model)
        sensed = frozenset(["sensordata"] if len(self._touch_entries) else [])
        fields = sensed | {"xpos", "xquat", "cfrc_ext"}
        self.control_step = ControlStep(self._robot.substeps, fields, current=True, recorded=sensed)
        # An `MjData` for each slot would flood the caches.
        self.physics = CpuPhysics(model, self.num_slots, context.threads, persistent=False)
        self._fields = BodyState(*map(self.physics.batch.bind, BodyState._fields))
        self._robot_part = _ModelPart.of(model, robot_bodies)
        self._prop_part = _ModelPart.of(model, [task.prop]) if task.prop else None
        self._untouched = np.zeros((self.num_slots, 1, *self._touch_entries.shape))
        self._obstacle_centres = self.physics.batch.bind("mocap_pos")
        self._obstacle_sizes = (
            self.physics.batch.expand("geom_size")[:, -model.nmocap :] if task.resizes else None
        )
        self._scratch = copy.copy(model), mujoco.MjData(model)
        self._kicks = np.tile(_stale_kick(*self._scratch), (self.num_slots, 1))
        self._random = RandomState(0)
        self._endings = np.zeros(self.num_slots, np.int64)
        self.kept = self.courses = {
            name: values[None].repeat(self.num_slots, axis=0)
            for name, values in task.draw_course(self._random).items()
        }

        self.fps = 1 / (model.opt.timestep * self._robot.substeps)
        self.action_space = spaces.Box(-1.0, 1.0, (model.nu,), np.float32)
        example = self.observe(np.arange(1))
        self.observation_space = spaces.Dict(
            [(k, spaces.Box(-np.inf, np.inf, v.shape[1:], np.float32)) for k, v in example.items()]
        )
        self.camera = _camera(spec, task) if context.render else None

    @property
    def progress(self) -> Array:
        """On a corridor task, the most markers that each slot has had behind it."""
        return self.courses["progress"]

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        self.physics.reset(slots)
        for slot, episode in zip(slots.tolist(), episodes, strict=True):
            self._start(slot, episode)
        self._place_obstacles(
            Courses(self.courses, slots), self.physics.qpos[slots, self._robot.x_index]
        )
        self.physics.step(slots, self._robot.substeps - 1, _STAGE)
        return self.observe(slots)

    def step(self, slots: Array, action: Array) -> Step:
        self.physics.ctrl[slots] = action
        course_info = self._course_info(Courses(self.courses, slots))
        state, outcome = self._score_and_update(slots, self._simulate(slots))
        step = self._step(np, state, outcome, course_info, self.physics.errors(slots))
        if self.task.endings and np.count_nonzero(step.terminated):
            self._endings[slots] = self.task.ending(np, state, outcome)
        return step

    def ending(self, slots: Array) -> Array:
        return self._endings[slots]

    def episode_metrics(self, slots: Array) -> Columns:
        """Return the `course.*` columns, which describe the start of each slot's course."""
        return course_features(self.task, self.courses, slots)

    def score_batch(self, xp: Namespace, fields: Columns, kept: Columns, action: Array) -> Scored:
        courses = AllCourses(kept, xp.arange(self.num_slots))
        readings = xp.zeros(self._untouched.shape)
        if len(self._touch_entries):  # A substep senses the state that the one before it left.
            sensed = fields["recorded_sensordata"][:, 1:], fields["sensordata"][:, None]
            readings = xp.concatenate(sensed, axis=1)[:, :, xp.asarray(self._touch_entries)]
        bodies = BodyState(*(fields[name] for name in BodyState._fields))
        state, outcome = self._score(xp, courses, bodies, Touches(readings))

        moved, x = {}, state.robot.qpos[:, self._robot.x_index]
        if (obstacles := self.task.obstacles(xp, courses, x)) is not None:
            moved["mocap_pos"] = obstacles[..., :3]
            if self.task.resizes:
                others = fields["geom_size"][:, : -obstacles.shape[1]]
                moved["geom_size"] = xp.concatenate([others, obstacles[..., 3:]], axis=1)
        step = self._step(xp, state, outcome, self._course_info(courses), errors={})
        return Scored(step, outcome.achieved, moved, self.task.ending(xp, state, outcome))

    def observe(self, slots: Array) -> Tree:
        """Return the observation of these slots as they stand, and move the obstacles to match."""
        return self._observation(
            np, *self._score_and_update(slots, Touches(self._untouched[: len(slots)]))
        )

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        if self._obstacle_sizes is not None:
            # MuJoCo is about to compute their bounds anew, and those must hold for any course.
            self._obstacle_sizes[slots] = self.physics.model.geom_size[-self.physics.model.nmocap :]
        super().set_dynamics(slots, scale, values)
        model, data = self._scratch
        for slot in slots.tolist():
            self._kicks[slot] = _stale_kick(self.physics.batch.get_model(slot, model), data)

    def placements_in_view(self, slot: int) -> Iterable[Array]:
        x, y = self.physics.qpos[slot, self._robot.x_index], self._fields.xpos[slot, 1, 1]
        return self.task.obstacles_in_view(Courses(self.courses, np.array([slot])), x, y)

    def _start(self, slot: int, episode: Episode) -> None:
        """Draw the pose and the course, and take the first substep of the settling step."""
        model = self.physics.model
        self._random.seed(_legacy_seed(episode.seed))
        qpos, qvel = self._draw_state(_ROBOT_NOISE)
        qpos[self._robot.height_index] += self._robot.standing_height
        if prop := self._prop_part:
            fine_qpos, fine_qvel = self._draw_state(_PROP_NOISE)
            qpos[prop.qpos] = self.task.prop_pose(qpos[prop.qpos], fine_qpos[prop.qpos])
            qvel[prop.dofs] = fine_qvel[prop.dofs]
        qvel += self._kicks[slot]
        mujoco.mj_integratePos(model, qpos, qvel, model.opt.timestep)
        self.physics.qpos[slot], self.physics.qvel[slot] = qpos, qvel
        course = {
            **self.task.draw_course(self._random),
            **self.task.course_from_options(episode.options),
        }
        for name, values in course.items():
            self.courses[name][slot] = values

    def _draw_state(self, noise: float) -> tuple[Array, Array]:
        model, random = self.physics.model, self._random
        return model.qpos0 + random.uniform(-noise, noise, model.nq), noise * random.randn(model.nv)

    def _simulate(self, slots: Array) -> Touches:
        """Take one control step, and return what the touch sensors read during it."""
        if not len(self._touch_entries):
            self.physics.step(slots, self._robot.substeps, _STAGE)
            return Touches(self._untouched[: len(slots)])
        readings = self.physics.step_and_sense(slots, self._robot.substeps)
        return Touches(readings.take(self._touch_entries, axis=2))

    def _score_and_update(self, slots: Array, touches: Touches) -> tuple[StepState, TaskStep]:
        """Score these slots' state, and bring their courses and obstacles up to date."""
        courses = Courses(self.courses, slots)
        state, outcome = self._score(np, courses, self._fields, touches)
        for name, values in outcome.achieved.items():
            self.courses[name][slots] = values
        self._place_obstacles(courses, state.robot.qpos[:, self._robot.x_index])
        return state, outcome

    def _place_obstacles(self, courses: Courses, x: Array) -> None:
        if (obstacles := self.task.obstacles(np, courses, x)) is not None:
            self._obstacle_centres[courses.slots] = obstacles[..., :3]
            if self._obstacle_sizes is not None:
                self._obstacle_sizes[courses.slots] = obstacles[..., 3:]

    # The rest is pure, and serves both back ends.

    def _course_info(self, courses: Courses) -> Columns:
        """Return the entries of `info` that describe the course as the agent saw it."""
        return {name: courses.whole(name) for name in ["obstacle_distance"] if name in self.courses}

    def _score(
        self, xp: Namespace, courses: Courses, fields: BodyState, touches: Touches
    ) -> tuple[StepState, TaskStep]:
        robot = self._robot_part.read(xp, fields, courses.slots)
        x = robot.qpos[:, self._robot.x_index]
        if (ground := self.task.ground(xp, courses, x)) is not None:
            robot = self._robot.above(xp, robot, ground)
        prop = self._prop_part.read(xp, fields, courses.slots) if self._prop_part else robot
        state = StepState(robot, prop, self._robot.has_fallen(xp, robot), touches)
        return state, self.task.score_step(xp, courses, state)

    def _step(
        self,
        xp: Namespace,
        state: StepState,
        outcome: TaskStep,
        course_info: Columns,
        errors: dict[int, str],
    ) -> Step:
        return Step(
            self._observation(xp, state, outcome),
            reward=xp.where(state.fell_over, FAILURE_REWARD, outcome.reward),
            terminated=state.fell_over | outcome.terminated,
            info={
                "score": outcome.score,
                "fell_over": state.fell_over,
                **outcome.info,
                **course_info,
            },
            errors=errors,
        )

    def _observation(self, xp: Namespace, state: StepState, outcome: TaskStep) -> Tree:
        robot = state.robot
        observation = outcome.observation | {"observation": self._robot.observation(xp, robot)}
        if self._with_features:
            observation["goal_features"] = self._robot.goal_features(xp, robot)
        return observation


class _ModelPart(NamedTuple):
    """The indices of the robot, or of the prop, in the model's arrays.

    They need not be contiguous: the pole's joint lies between those of the robot.
    """

    qpos: Array | slice
    dofs: Array | slice
    bodies: Array | slice

    @classmethod
    def of(cls, model: mujoco.MjModel, names: Sequence[str]) -> "_ModelPart":
        bodies = [model.body(name).id for name in names]
        qpos_bodyid = model.jnt_bodyid.repeat(np.diff(model.jnt_qposadr, append=model.nq))
        owners = qpos_bodyid, model.dof_bodyid, np.arange(model.nbody)
        found = [np.flatnonzero(np.isin(owner, bodies)) for owner in owners]
        return cls(*map(_slice_if_contiguous, found))

    def read(self, xp: Namespace, fields: BodyState, slots: Array) -> BodyState:
        qpos, dofs, bodies = [i if type(i) is slice else xp.asarray(i) for i in self]
        columns = qpos, dofs, bodies, bodies, bodies
        return BodyState(*[field[:, i][slots] for field, i in zip(fields, columns, strict=True)])


def _slice_if_contiguous(indices: Array) -> Array | slice:
    """A slice reads an array without copying it."""
    return slice(indices[0], indices[-1] + 1) if np.ptp(indices) < len(indices) else indices


def _legacy_seed(seed: int) -> Array:
    """Return the seed that gym gave NumPy in 2021, so that seed n is the original's course n."""
    return np.frombuffer(hashlib.sha512(str(seed).encode()).digest()[:8], "<u4")


def _stale_kick(model: mujoco.MjModel, data: mujoco.MjData) -> Array:
    """Return the velocity that the original's first substep adds to a reset robot.

    The original runs no forward pass after drawing the pose. That substep therefore has the
    dynamics of the zero pose without contacts, whatever was drawn.
    """
    mujoco.mj_resetData(model, data)
    flags = model.opt.disableflags
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    mujoco.mj_step1(model, data)
    model.opt.disableflags = flags
    mujoco.mj_step2(model, data)
    return data.qvel.copy()


def _camera(spec: mujoco.MjSpec, task: BipedalTask) -> Camera:
    """Return a camera that follows the robot from its right, at a steady height."""
    task.add_visuals(spec)
    forward = np.subtract(task.gaze, task.eye)
    right = np.cross(forward, [0, 0, 1])
    spec.worldbody.add_camera(
        name="track", pos=task.eye, xyaxes=[*right, *np.cross(right, forward)]
    )
    spec.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=[0, 0, 4],
        dir=[0.3, 0.4, -1],
        diffuse=[0.3] * 3,
    )
    return Camera(spec.compile(), width=640, height=368)
