"""What the five corridor tasks share: a point for each marker passed, and a window of obstacles.

A course has hundreds of obstacles and the model a few mocap bodies. Obstacle i is played by body
i modulo their number, until the robot has left it out of reach.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import mujoco
import numpy as np

from hrleval.envs.bipedal.robots import side_by_side
from hrleval.envs.bipedal.tasks import SOLID, Course, Courses, Outcome, Scene, Task, add_wall
from hrleval.envs.bipedal.touches import watch
from hrleval.trees import Array

HALF_WIDTH = 8.0
REACH = 1.8
"""No limb gets farther from the torso than 1.5 m; the rest is for a control step's travel."""
X, Y, Z, HALF_X, HALF_Y, HALF_Z = range(6)
"""Columns of an obstacle's row, which is its centre and then its MuJoCo size."""

# Pictures show a strip that starts just on the camera's side of the robot, so nothing hides it.
SHOWN_HALF_WIDTH = 4.0
_SHOWN_CENTRE = 2.8
_SHOWN_BEHIND, _SHOWN_AHEAD = 12.0, 15.0


class Kind(NamedTuple):
    """A kind of obstacle."""

    name: str
    size: tuple[float, float, float]
    """The largest. MuJoCo culls contacts by bounds that it computes from this, once."""
    material: str = "obstacle"
    shape: Mapping[str, Any] = {"type": mujoco.mjtGeom.mjGEOM_BOX}

    def rows(self, x: Array, z: Array | float) -> Array:
        """Obstacles of this kind and size, with these centres."""
        rows = np.array([[0, 0, 0, *self.size]]).repeat(len(x), axis=0)
        rows[:, X], rows[:, Z] = x, z
        return rows


class Corridor(Task, ABC):
    """Obstacles across a corridor."""

    key: str
    """Names the task's part of the observation."""
    distance_entry = 0
    """Which entry of that part is the distance to the next obstacle."""
    window: Sequence[Kind]
    """A body for each obstacle that can be within reach at once, in the order of the course."""

    @property
    def watched(self) -> list[int]:
        """The bodies of the window whose touches matter."""
        return []

    @abstractmethod
    def ahead(self, xp: ModuleType, courses: Courses, x: Array, passed: Array) -> list[Array]:
        """What the robot observes of the course, with `passed` markers behind it."""

    def furnish(self, spec: mujoco.MjSpec) -> None:
        self.lay_floor(spec)
        add_wall(spec, "back_wall", x=-4)
        if not self.robot.planar:
            add_wall(spec, "left_wall", y=HALF_WIDTH)
            add_wall(spec, "right_wall", y=-HALF_WIDTH)
        for i, kind in enumerate(self.window):
            name = f"{kind.name}{i}"
            body = spec.worldbody.add_body(name=name, mocap=True, pos=[0, 0, -2])
            body.add_geom(name=name, size=kind.size, material=kind.material, **kind.shape, **SOLID)
            if i in self.watched:
                watch(spec, name)

    def lay_floor(self, spec: mujoco.MjSpec) -> None:
        super().furnish(spec)

    def judge(self, xp: ModuleType, courses: Courses, scene: Scene) -> Outcome:
        x, progress = scene.robot.qpos[:, self.robot.x_index], courses.whole("progress")
        passed = count_below(courses, "markers", x)
        ahead = self.ahead(xp, courses, x, passed)
        seen = side_by_side(xp, [*ahead, passed >= progress])
        score = xp.where(passed > progress, 1.0, 0.0)
        to_next = xp.where(passed < courses.length("markers"), ahead[self.distance_entry], xp.nan)
        achieved = {"progress": xp.maximum(passed, progress), "obstacle_distance": to_next}
        return Outcome({self.key: seen}, score, score, achieved=achieved)

    def obstacles(self, xp: ModuleType, courses: Courses, x: Array) -> Array:
        return courses.at("obstacles", self.nearby(xp, courses, x))

    def nearby(self, xp: ModuleType, courses: Courses, x: Array) -> Array:
        """The obstacle that each body of the window plays, (n, bodies)."""
        return self._window_from(xp, courses, count_below(courses, "ends", x - REACH))

    def obstacles_in_view(self, courses: Courses, x: float, y: float) -> Iterable[Array]:
        first, last = courses.whole("ends")[0].searchsorted([x - _SHOWN_BEHIND, x + _SHOWN_AHEAD])
        firsts = np.arange(first, last + 1, len(self.window))
        shown = courses.at("obstacles", self._window_from(np, courses, firsts))
        shown[..., Y], shown[..., HALF_Y] = y + _SHOWN_CENTRE, SHOWN_HALF_WIDTH
        return shown

    def _window_from(self, xp: ModuleType, courses: Courses, first: Array) -> Array:
        size = len(self.window)
        first = xp.minimum(first, courses.length("ends") - size)[:, None]
        return first + (xp.arange(size) - first) % size


def course(markers: Array, obstacles: Array, **more: Array) -> Course:
    """A corridor's course, none of which has been run."""
    ends = obstacles[:, X] + obstacles[:, HALF_X]
    return {
        "markers": markers,
        "obstacles": obstacles,
        "ends": ends,
        "progress": np.array(0),
        "obstacle_distance": np.array(np.nan),
    } | more


def count_below(courses: Courses, name: str, x: Array) -> Array:
    return (courses.whole(name) < x[:, None]).sum(axis=1, dtype=np.int16)  # Wider is slower.


def distance(
    xp: ModuleType, courses: Courses, name: str, index: Array, x: Array, if_none: Array | float
) -> Array:
    """How far ahead of `x` the position of that index is, unless the course has ended."""
    last = courses.length(name) - 1
    return xp.where(index > last, if_none, courses.at(name, xp.minimum(index, last)) - x)
