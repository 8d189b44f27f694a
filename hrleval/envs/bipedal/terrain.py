"""Gaps and Stairs: ground made of boxes of random lengths, end to end."""

from types import ModuleType

import mujoco
import numpy as np
from numpy.random import RandomState

from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.corridor import (
    HALF_WIDTH,
    HALF_X,
    HALF_Z,
    Corridor,
    Kind,
    X,
    count_below,
    course,
    distance,
)
from hrleval.envs.bipedal.tasks import FAILURE_REWARD, Course, Courses, Outcome, Scene, add_floor
from hrleval.trees import Array

PLATFORM = Kind("platform", (6.0, HALF_WIDTH, 0.1), material="terrain")
GAP = Kind("gap", (0.35, HALF_WIDTH, 0.1), material="hazard")
STEP = Kind("step", (3.0, HALF_WIDTH, 1.0), material="terrain")
_BOX = Kind("box", (0.0, HALF_WIDTH, 0.0))


class Gaps(Corridor):
    """A point for each platform whose start the torso passes. Touching a gap ends the episode."""

    key = "next_gap_platform"
    resizes = True
    COUNT = 200
    _FIXED_LENGTHS = np.array([12.0, *[0.2, 2.5] * COUNT])
    _TOPS = np.resize([0.0, -0.05], 2 * COUNT + 1)

    def __init__(self, settings: Bipedal) -> None:
        super().__init__(settings)
        self._shortest_platform, pairs_in_reach = (0.5, 6) if self.robot.planar else (1.0, 4)
        self.window = (PLATFORM, GAP) * pairs_in_reach

    @property
    def watched(self) -> list[int]:
        return [i for i, kind in enumerate(self.window) if kind is GAP]

    def lay_floor(self, spec: mujoco.MjSpec) -> None:
        """There is none: the robot starts on a long platform."""

    def decorate(self, spec: mujoco.MjSpec) -> None:
        add_floor(spec, height=-0.2)

    def draw_course(self, random: RandomState) -> Course:
        lengths = self._FIXED_LENGTHS.copy()
        if not self.settings.fixed_size:
            lengths[1::2] = random.uniform(0.2, 0.7, self.COUNT)
            lengths[2::2] = random.uniform(self._shortest_platform, 2.5, self.COUNT)
        boxes, starts = _end_to_end(-8.0, lengths, self._TOPS, thickness=0.2)
        return course(starts[2::2], boxes, gap_starts=starts[1::2])

    def ahead(self, xp: ModuleType, courses: Courses, x: Array, passed: Array) -> list[Array]:
        gap = passed + (courses.at("gap_starts", xp.minimum(passed, self.COUNT - 1)) < x)
        return [
            distance(xp, courses, "gap_starts", gap, x, 1.0),
            distance(xp, courses, "markers", passed, x, 1.0),
        ]

    def judge(self, xp: ModuleType, courses: Courses, scene: Scene) -> Outcome:
        outcome = super().judge(xp, courses, scene)
        touched = xp.any(scene.touches.happened(xp), axis=1)
        reward = xp.where(touched, FAILURE_REWARD, outcome.reward)
        return outcome._replace(reward=reward, terminated=touched)


class Stairs(Corridor):
    """Ten steps up, a landing and ten steps down; a point for passing the middle of each step."""

    key = "next_steps"
    resizes = True
    window = (STEP,) * 9
    eye, gaze = (1.2, -6.3, 3.2), (1.2, 0.0, 1.85)
    _START = 3.0
    _IS_STEP = np.arange(21) != 10
    _TOPS = 0.2 * np.r_[1:11, 10, 10:0:-1]

    def draw_course(self, random: RandomState) -> Course:
        lengths = np.full(len(self._TOPS), 6.0)
        lengths[self._IS_STEP] = random.uniform(0.5, 1.0, 20)
        boxes, _ = _end_to_end(self._START, lengths, self._TOPS, thickness=self._TOPS)
        return course(boxes[self._IS_STEP, X], boxes)

    def ground(self, xp: ModuleType, courses: Courses, x: Array) -> Array:
        tops = xp.append(self._TOPS, 0.0)
        return xp.where(x < self._START, 0.0, tops[count_below(courses, "ends", x)])

    def ahead(self, xp: ModuleType, courses: Courses, x: Array, passed: Array) -> list[Array]:
        finished = passed == courses.length("markers")
        return [
            distance(xp, courses, "markers", passed, x, 10.0),
            distance(xp, courses, "markers", passed + 1, x, xp.where(finished, 20.0, 10.0)),
        ]


def _end_to_end(
    start: float, lengths: Array, tops: Array, thickness: Array | float
) -> tuple[Array, Array]:
    """The boxes, and where each starts."""
    starts = start + lengths.cumsum() - lengths
    boxes = _BOX.rows(starts + lengths / 2, tops - thickness / 2)
    boxes[:, HALF_X], boxes[:, HALF_Z] = lengths / 2, thickness / 2
    return boxes, starts
