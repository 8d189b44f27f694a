"""Hurdles, Limbo and HurdlesLimbo: things to get over or under, 3 to 6 m apart."""

from types import ModuleType

import mujoco
import numpy as np
from numpy.random import RandomState

from hrleval.envs.bipedal.corridor import (
    HALF_WIDTH,
    SHOWN_HALF_WIDTH,
    Corridor,
    Kind,
    course,
    distance,
)
from hrleval.envs.bipedal.tasks import Course, Courses, Outcome, Scene
from hrleval.trees import Array

COUNT = 200
_BAR_RADIUS = 0.1
_HURDLE_HALF_HEIGHT = 0.25
HURDLE = Kind("hurdle", (0.05, HALF_WIDTH, _HURDLE_HALF_HEIGHT))
BAR = Kind(
    "bar",
    (_BAR_RADIUS, HALF_WIDTH, 0),
    shape={"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "quat": [1, 1, 0, 0]},
)


class Barriers(Corridor):
    """Each barrier is a marker. Only the last and the next can be within reach."""

    after_last = 10.0, 0.1
    """The distance and the height that are observed when no barrier is left."""

    @property
    def watched(self) -> list[int]:
        return self._bars if self.settings.notouch else []

    def decorate(self, spec: mujoco.MjSpec) -> None:
        """Posts under the bars, by which the eye can place them."""
        for i in self._bars:
            for y in (-SHOWN_HALF_WIDTH, SHOWN_HALF_WIDTH):
                spec.body(f"bar{i}").add_geom(
                    type=mujoco.mjtGeom.mjGEOM_CYLINDER,
                    size=[0.02, 1, 0],
                    pos=[0, y, -1],
                    material="obstacle",
                )

    def ahead(self, xp: ModuleType, courses: Courses, x: Array, passed: Array) -> list[Array]:
        to_next = distance(xp, courses, "markers", passed, x, self.after_last[0])
        return [to_next, courses.at("heights", passed)]

    def judge(self, xp: ModuleType, courses: Courses, scene: Scene) -> Outcome:
        outcome = super().judge(xp, courses, scene)
        if not self.settings.notouch:
            return outcome
        bars = self.nearby(xp, courses, scene.robot.qpos[:, self.robot.x_index])[:, self._bars]
        now = (bars[..., None] == xp.arange(COUNT)) & scene.touches.happened(xp)[..., None]
        before = courses.whole("touched")
        touched = before | now.any(axis=1)
        score = outcome.score - (touched & ~before).sum(axis=1)
        achieved = {**outcome.achieved, "touched": touched}
        return outcome._replace(score=score, reward=score, achieved=achieved)

    @property
    def _bars(self) -> list[int]:
        return [i for i, kind in enumerate(self.window) if kind is BAR]

    def _course(self, markers: Array, obstacles: Array, observed_heights: Array) -> Course:
        heights = np.concatenate([observed_heights, self.after_last[1:]])
        return course(markers, obstacles, heights=heights, touched=np.zeros(COUNT, bool))

    def _draw_hurdles(self, random: RandomState, x: Array) -> tuple[Array, Array]:
        """The hurdles and the h of each. One box serves for all, sunk until its top is right."""
        h = random.uniform(0.3 if self.settings.fixed_height else 0.1, 0.3, len(x))
        return HURDLE.rows(x, 1.5 * h + 0.01 - _HURDLE_HALF_HEIGHT), h

    def _draw_bars(self, random: RandomState, x: Array) -> tuple[Array, Array]:
        """The bars and the top of each."""
        lowest = 1.2 if self.robot.planar else 1.0
        spread = 0.0 if self.settings.fixed_height else 0.3
        clearance = random.uniform(lowest, lowest + spread, len(x))
        return BAR.rows(x, clearance + _BAR_RADIUS), clearance + 2 * _BAR_RADIUS


class Hurdles(Barriers):
    """A point for each hurdle that the torso passes."""

    key = "next_hurdle"
    window = HURDLE, HURDLE

    def draw_course(self, random: RandomState) -> Course:
        markers = _draw_markers(random)
        hurdles, h = self._draw_hurdles(random, markers)
        # The original observes 2h, although the top that it builds is at 1.5h + 0.01.
        return self._course(markers, hurdles, 2 * h)


class Limbo(Barriers):
    """A point for each bar that the torso passes."""

    key = "next_bar"
    window = BAR, BAR
    after_last = 1.0, 2.0

    def draw_course(self, random: RandomState) -> Course:
        markers = _draw_markers(random)
        return self._course(markers, *self._draw_bars(random, markers))


class HurdlesLimbo(Barriers):
    """Hurdles and bars by turns."""

    key = "next_obstacle"
    distance_entry = 1
    window = HURDLE, BAR

    def draw_course(self, random: RandomState) -> Course:
        markers = _draw_markers(random)
        obstacles, heights = np.empty((COUNT, 6)), np.empty(COUNT)
        obstacles[1::2], heights[1::2] = self._draw_bars(random, markers[1::2])
        obstacles[::2], h = self._draw_hurdles(random, markers[::2])
        heights[::2] = h + 0.02  # As in the original, neither the top nor what Hurdles observes.
        return self._course(markers, obstacles, heights)

    def ahead(self, xp: ModuleType, courses: Courses, x: Array, passed: Array) -> list[Array]:
        return [passed % 2, *super().ahead(xp, courses, x, passed)]


def _draw_markers(random: RandomState) -> Array:
    return 1 + random.uniform(3, 6, COUNT).cumsum()
