"""What a task is. Its course is drawn on the host; the rest is pure, over an array namespace."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import mujoco
from numpy.random import RandomState

from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.robots import ROBOTS, Body
from hrleval.envs.bipedal.touches import Touches
from hrleval.protocols import Columns, Reduction
from hrleval.trees import Array

Course: TypeAlias = Mapping[str, Array]
"""What was drawn at reset, and what has been achieved on it since.

A task with something to approach keeps `obstacle_distance` up to date, which `info` passes on.
"""

FAILURE_REWARD = -1.0
# With contype 0, scenery collides with what moves and never with other scenery.
SOLID: Mapping[str, Any] = MappingProxyType({"contype": 0, "conaffinity": 1})


class Courses(NamedTuple):
    """The courses of some slots, read without copying more of them than is asked for."""

    of_all_slots: Course
    slots: Array

    def whole(self, name: str) -> Array:
        return self.of_all_slots[name].take(self.slots, axis=0)

    def length(self, name: str) -> int:
        return self.of_all_slots[name].shape[1]

    def at(self, name: str, index: Array) -> Array:
        """One entry for each slot, or several if `index` is (n, k)."""
        return self.of_all_slots[name][
            self.slots if index.ndim == 1 else self.slots[:, None], index
        ]


class Scene(NamedTuple):
    """What a task is shown of a control step."""

    robot: Body
    prop: Body
    """The ball or the pole; in other tasks, the robot again."""
    fell_over: Array
    touches: Touches


class Outcome(NamedTuple):
    """What a task makes of a scene. A fall, which ends every task alike, is not its concern."""

    observation: dict[str, Array]
    score: Array
    reward: Array
    terminated: Array | bool = False
    achieved: Course = MappingProxyType({})
    """New values for entries of the courses."""
    info: Columns = MappingProxyType({})
    """The step's values of the task's `metrics`; and `nearness`, 1 at best, for shaping."""


class Task:
    """An empty floor that pays nothing, which the other tasks furnish."""

    prop: str | None = None
    """The name of a moving body that is no part of the robot."""
    resizes = False
    """Whether obstacles change their size as well as their place."""
    metrics: Mapping[str, Reduction] = MappingProxyType({})
    """Columns beyond those of every task."""
    eye, gaze = (1.2, -5.0, 2.0), (1.2, 0.0, 0.9)
    """Where the camera is and what it looks at, from the floor under the robot."""

    def __init__(self, settings: Bipedal) -> None:
        self.settings, self.robot = settings, ROBOTS[settings.robot]

    def furnish(self, spec: mujoco.MjSpec) -> None:
        """Add the floor, walls, obstacles and props to the robot's model."""
        add_floor(spec)

    def decorate(self, spec: mujoco.MjSpec) -> None:
        """Add what only pictures show to the furnished model."""

    def draw_course(self, random: RandomState) -> Course:
        """Draw one course, in the original's order."""
        return {}

    def asked_for(self, options: Mapping[str, Any]) -> Course:
        """Entries of the course that an episode's reset options set, in place of those drawn."""
        return {}

    def prop_pose(self, coarse: Array, fine: Array) -> Array:
        """The prop's first `qpos`, given its nominal one with the robot's noise and with less."""
        return fine

    def obstacles(self, xp: ModuleType, courses: Courses, x: Array) -> Array | None:
        """The centre and size (n, mocap bodies, 6) of the obstacles around torsos at `x`."""
        return None

    def obstacles_in_view(self, courses: Courses, x: float, y: float) -> Iterable[Array]:
        """Centres and sizes (mocap bodies, 6) that together draw one course around (x, y)."""
        return ()

    def ground(self, xp: ModuleType, courses: Courses, x: Array) -> Array | None:
        """The level at `x` from which the robot's height is measured, if that is not 0."""
        return None

    def judge(self, xp: ModuleType, courses: Courses, scene: Scene) -> Outcome:
        nothing = xp.zeros(len(scene.fell_over))
        return Outcome({}, nothing, nothing)


def add_floor(spec: mujoco.MjSpec, height: float = 0.0) -> None:
    _add_plane(spec, "floor", pos=[0, 0, height], material="floor")


def add_wall(spec: mujoco.MjSpec, name: str, x: float = 0.0, y: float = 0.0) -> None:
    """An endless, invisible wall through (x, y) that faces the origin."""
    quarter_turn = [abs(x + y), y, -x, 0]
    _add_plane(spec, name, pos=[x, y, 0], quat=quarter_turn, rgba=[0, 0, 0, 0])


def _add_plane(spec: mujoco.MjSpec, name: str, **placed: Any) -> None:
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    spec.worldbody.add_geom(name=name, type=plane, size=[0, 0, 1], **placed, **SOLID)
