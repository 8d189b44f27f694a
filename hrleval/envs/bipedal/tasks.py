"""The base class of the benchmark's tasks.

A task draws its course on the host at each reset. Its observation, reward and ending are pure
functions over an array namespace, `xp`, so that one definition serves every physics back end.
"""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import mujoco
import numpy as np
from numpy.random import RandomState

from hrleval.envs.bipedal.robots import ROBOTS, BodyState
from hrleval.protocols import Columns, Reduction
from hrleval.trees import Array, Namespace

if TYPE_CHECKING:
    from hrleval.envs.bipedal import Bipedal

_FOUND_AND_WHERE = sum(
    1 << field.value
    for field in (mujoco.mjtConDataField.mjCONDATA_FOUND, mujoco.mjtConDataField.mjCONDATA_POS)
)


def add_touch_sensor(spec: mujoco.MjSpec, geom: str, by: str | None = None) -> None:
    """Add a column to `Touches` for this geom.

    It reports any contact or, if `by` names a body, only those with that body and its limbs.
    """
    sensor = spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_GEOM,
        objname=geom,
        intprm=[_FOUND_AND_WHERE, 0, 1],
    )
    if by is not None:
        sensor.reftype, sensor.refname = mujoco.mjtObj.mjOBJ_XBODY, by


def touch_sensor_entries(model: mujoco.MjModel) -> Array:
    """Return where `sensordata` has the four readings of each touch sensor, (sensors, 4)."""
    is_touch_sensor = model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT
    return model.sensor_adr[is_touch_sensor, None] + np.arange(4)


class Touches(NamedTuple):
    """What the touch sensors read in every substep of one control step.

    A ball can bounce off the wall within a control step, so its last substep would not do.
    """

    readings: Array
    """(n, substeps, sensors, 4): the number of contacts, then the position of one of them."""

    def happened(self, xp: Namespace) -> Array:
        """Return whether each sensor's geom was touched in any substep, (n, sensors)."""
        return xp.any(self.readings[..., 0], axis=1)

    def last_point(self, xp: Namespace, column: int) -> Array:
        """Return where one sensor's geom was last touched, (n, 3). Untouched rows mean nothing."""
        readings = self.readings[:, :, column]
        substep = ((readings[..., 0] > 0) * xp.arange(readings.shape[1])).argmax(axis=1)
        return readings[xp.arange(len(substep)), substep, 1:]


Course: TypeAlias = Mapping[str, Array]
"""What was drawn at reset, and what has been achieved on it since.

A task with something to approach keeps `obstacle_distance` up to date, which `info` passes on.
"""

FAILURE_REWARD = -1.0
# With contype 0, scenery collides with what moves and never with other scenery.
SOLID: Mapping[str, Any] = MappingProxyType({"contype": 0, "conaffinity": 1})


class Courses(NamedTuple):
    """The courses of all slots, and the slots that are being stepped.

    A course has hundreds of obstacles, so a task reads single entries rather than copy it.
    """

    of_all_slots: Course
    slots: Array

    def whole(self, name: str) -> Array:
        """Return one entry of these slots' courses, (n, ...)."""
        return self.of_all_slots[name].take(self.slots, axis=0)

    def length(self, name: str) -> int:
        """Return how many items that entry has in each course."""
        return self.of_all_slots[name].shape[1]

    def at(self, name: str, index: Array) -> Array:
        """Return the items of an entry at `index`, which is (n,) or (n, k)."""
        return self.of_all_slots[name][
            self.slots if index.ndim == 1 else self.slots[:, None], index
        ]

    def count_below(self, name: str, x: Array) -> Array:
        """Return how many items of that entry lie before `x`, (n,)."""
        return (self.whole(name) < x[:, None]).sum(axis=1, dtype=np.int16)  # Wider is slower.


class AllCourses(Courses):
    """The courses as tensors, when every slot is being stepped."""

    def whole(self, name: str) -> Array:
        return self.of_all_slots[name]

    def count_below(self, name: str, x: Array) -> Array:
        return (self.whole(name) < x[:, None]).sum(axis=1)


class StepState(NamedTuple):
    """The simulator's state after a control step, as a task reads it."""

    robot: BodyState
    prop: BodyState
    """The ball or the pole; in other tasks, the robot again."""
    fell_over: Array
    touches: Touches


class TaskStep(NamedTuple):
    """A task's observation and reward for one step. The batch applies the rule for falls."""

    observation: dict[str, Array]
    score: Array
    reward: Array
    terminated: Array | bool = False
    achieved: Course = MappingProxyType({})
    """New values for entries of the courses."""
    info: Columns = MappingProxyType({})
    """The step's values of the task's `metrics`; and `nearness`, 1 at best, for shaping."""


class BipedalTask:
    """An empty floor that pays no reward. The other tasks add to it."""

    prop: str | None = None
    """The name of a moving body that is no part of the robot."""
    resizes = False
    """Whether obstacles change their size as well as their place."""
    metrics: Mapping[str, Reduction] = MappingProxyType({})
    """Columns beyond those of every task."""
    endings: tuple[str, ...] = ()
    """The ways in which the task ends an episode, besides a fall."""
    eye, gaze = (1.2, -5.0, 2.0), (1.2, 0.0, 0.9)
    """Where the camera is and what it looks at, from the floor under the robot."""

    def __init__(self, settings: "Bipedal") -> None:
        self.settings, self.robot = settings, ROBOTS[settings.robot]

    def add_to_model(self, spec: mujoco.MjSpec) -> None:
        """Add the floor, walls, obstacles and props to the robot's model."""
        add_floor(spec)

    def add_visuals(self, spec: mujoco.MjSpec) -> None:
        """Add scenery that only pictures show. It is not part of the simulated model."""

    def draw_course(self, random: RandomState) -> Course:
        """Draw one course, in the original's order."""
        return {}

    def course_from_options(self, options: Mapping[str, Any]) -> Course:
        """Return the entries of the course that reset options set, in place of those drawn."""
        return {}

    def prop_pose(self, coarse: Array, fine: Array) -> Array:
        """Return the prop's first `qpos`, from two draws with much and with little noise."""
        return fine

    def obstacles(self, xp: Namespace, courses: Courses, x: Array) -> Array | None:
        """Return the centre and size (n, mocap bodies, 6) of the obstacles near torsos at `x`."""
        return None

    def obstacles_in_view(self, courses: Courses, x: float, y: float) -> Iterable[Array]:
        """Return the centres and sizes (mocap bodies, 6) that draw one course around (x, y)."""
        return ()

    def ground(self, xp: Namespace, courses: Courses, x: Array) -> Array | None:
        """Return the level (n,) from which height is measured at `x`, or `None` for zero."""
        return None

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        """Return the task's observation, reward and ending for the step that led to `state`."""
        nothing = xp.zeros(len(state.fell_over))
        return TaskStep({}, nothing, nothing)

    def ending(self, xp: Namespace, state: StepState, outcome: TaskStep) -> Array:
        """Return why each episode ended, if it did (n,): 0 for a fall, and from 1 on `endings`."""
        return xp.where(state.fell_over, 0, len(self.endings))


def add_floor(spec: mujoco.MjSpec, height: float = 0.0) -> None:
    """Add an endless floor at this height."""
    _add_plane(spec, "floor", pos=[0, 0, height], material="floor")


def add_wall(spec: mujoco.MjSpec, name: str, x: float = 0.0, y: float = 0.0) -> None:
    """Add an endless, invisible wall through (x, y) that faces the origin."""
    quarter_turn = [abs(x + y), y, -x, 0]
    _add_plane(spec, name, pos=[x, y, 0], quat=quarter_turn, rgba=[0, 0, 0, 0])


def _add_plane(spec: mujoco.MjSpec, name: str, **placed: Any) -> None:
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    spec.worldbody.add_geom(name=name, type=plane, size=[0, 0, 1], **placed, **SOLID)
