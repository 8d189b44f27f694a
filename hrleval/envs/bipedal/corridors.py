"""The five corridor tasks: Hurdles, Limbo, HurdlesLimbo, Gaps and Stairs.

Each pays a point for every marker that the torso passes. A course has hundreds of obstacles, but
the model has only a window of a few mocap bodies, which are moved along with the robot. Obstacle i
is simulated by body i modulo their number, until the robot has left it out of reach.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import mujoco
import numpy as np
from numpy.random import RandomState

from hrleval.envs.bipedal.robots import stack_columns
from hrleval.envs.bipedal.tasks import (
    FAILURE_REWARD,
    SOLID,
    BipedalTask,
    Course,
    Courses,
    StepState,
    TaskStep,
    add_floor,
    add_touch_sensor,
    add_wall,
)
from hrleval.trees import Array, Namespace

if TYPE_CHECKING:
    from hrleval.envs.bipedal import Bipedal

HALF_WIDTH = 8.0
REACH = 1.8
"""No limb gets farther from the torso than 1.5 m; the rest is for a control step's travel."""
X, Y, Z, HALF_X, HALF_Y, HALF_Z = range(6)
"""Columns of an obstacle's row, which is its centre and then its MuJoCo size."""

# Pictures show a strip that starts just on the camera's side of the robot, so nothing hides it.
SHOWN_HALF_WIDTH = 4.0
_SHOWN_CENTRE = 2.8
_SHOWN_BEHIND, _SHOWN_AHEAD = 12.0, 15.0


class ObstacleKind(NamedTuple):
    """The name, shape and look of one kind of obstacle."""

    name: str
    size: tuple[float, float, float]
    """The largest. MuJoCo culls contacts by bounds that it computes from this, once."""
    material: str = "obstacle"
    shape: Mapping[str, Any] = {"type": mujoco.mjtGeom.mjGEOM_BOX}

    def rows(self, x: Array, z: Array | float) -> Array:
        """Return obstacles (len(x), 6) of this kind and size, with their centres at `x`, `z`."""
        rows = np.array([[0, 0, 0, *self.size]]).repeat(len(x), axis=0)
        rows[:, X], rows[:, Z] = x, z
        return rows


class Corridor(BipedalTask, ABC):
    """A task in which the robot runs along a corridor, past obstacles that span its width."""

    key: str
    """Names the task's part of the observation."""
    distance_entry = 0
    """Which entry of that part is the distance to the next obstacle."""
    window: Sequence[ObstacleKind]
    """A body for each obstacle that can be within reach at once, in the order of the course."""

    @property
    def sensed_obstacles(self) -> list[int]:
        """The places in `window` of the obstacles that need a touch sensor."""
        return []

    @abstractmethod
    def observe_course(
        self, xp: Namespace, courses: Courses, x: Array, passed: Array
    ) -> list[Array]:
        """Return the columns (n,) that a robot observes with `passed` markers behind it."""

    def add_to_model(self, spec: mujoco.MjSpec) -> None:
        self.add_ground(spec)
        add_wall(spec, "back_wall", x=-4)
        if not self.robot.planar:
            add_wall(spec, "left_wall", y=HALF_WIDTH)
            add_wall(spec, "right_wall", y=-HALF_WIDTH)
        for i, kind in enumerate(self.window):
            name = f"{kind.name}{i}"
            body = spec.worldbody.add_body(name=name, mocap=True, pos=[0, 0, -2])
            body.add_geom(name=name, size=kind.size, material=kind.material, **kind.shape, **SOLID)
            if i in self.sensed_obstacles:
                add_touch_sensor(spec, name)

    def add_ground(self, spec: mujoco.MjSpec) -> None:
        """Add what the robot stands on."""
        super().add_to_model(spec)

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        x, progress = state.robot.qpos[:, self.robot.x_index], courses.whole("progress")
        passed = courses.count_below("markers", x)
        ahead = self.observe_course(xp, courses, x, passed)
        seen = stack_columns(xp, [*ahead, passed >= progress])
        score = xp.where(passed > progress, 1.0, 0.0)
        to_next = xp.where(passed < courses.length("markers"), ahead[self.distance_entry], xp.nan)
        achieved = {"progress": xp.maximum(passed, progress), "obstacle_distance": to_next}
        return TaskStep({self.key: seen}, score, score, achieved=achieved)

    def obstacles(self, xp: Namespace, courses: Courses, x: Array) -> Array:
        return courses.at("obstacles", self.nearby(xp, courses, x))

    def nearby(self, xp: Namespace, courses: Courses, x: Array) -> Array:
        """Return which obstacle each body of the window stands for, (n, bodies)."""
        return self._window_from(xp, courses, courses.count_below("ends", x - REACH))

    def obstacles_in_view(self, courses: Courses, x: float, y: float) -> Iterable[Array]:
        first, last = courses.whole("ends")[0].searchsorted([x - _SHOWN_BEHIND, x + _SHOWN_AHEAD])
        firsts = np.arange(first, last + 1, len(self.window))
        shown = courses.at("obstacles", self._window_from(np, courses, firsts))
        shown[..., Y], shown[..., HALF_Y] = y + _SHOWN_CENTRE, SHOWN_HALF_WIDTH
        return shown

    def _window_from(self, xp: Namespace, courses: Courses, first: Array) -> Array:
        size = len(self.window)
        first = xp.minimum(first, courses.length("ends") - size)[:, None]
        return first + (xp.arange(size) - first) % size


def course(markers: Array, obstacles: Array, **more: Array) -> Course:
    """Return a new course with these markers (m,), at which points are paid, and obstacles."""
    ends = obstacles[:, X] + obstacles[:, HALF_X]
    return {
        "markers": markers,
        "obstacles": obstacles,
        "ends": ends,
        "progress": np.array(0),
        "obstacle_distance": np.array(np.nan),
    } | more


def distance(
    xp: Namespace, courses: Courses, name: str, index: Array, x: Array, if_none: Array | float
) -> Array:
    """Return how far ahead of `x` item `index` of an entry lies, or `if_none` past the last."""
    last = courses.length(name) - 1
    return xp.where(index > last, if_none, courses.at(name, xp.minimum(index, last)) - x)


COUNT = 200
_BAR_RADIUS = 0.1
_HURDLE_HALF_HEIGHT = 0.25
HURDLE = ObstacleKind("hurdle", (0.05, HALF_WIDTH, _HURDLE_HALF_HEIGHT))
BAR = ObstacleKind(
    "bar",
    (_BAR_RADIUS, HALF_WIDTH, 0),
    shape={"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "quat": [1, 1, 0, 0]},
)


class Barriers(Corridor):
    """Hurdles and bars, 3 to 6 m apart. Only the last and the next can be within reach."""

    after_last = 10.0, 0.1
    """The distance and the height that are observed when no barrier is left."""

    @property
    def sensed_obstacles(self) -> list[int]:
        return self._bars if self.settings.notouch else []

    def add_visuals(self, spec: mujoco.MjSpec) -> None:
        """Add posts under the bars, so that a viewer can judge where they are."""
        for i in self._bars:
            for y in (-SHOWN_HALF_WIDTH, SHOWN_HALF_WIDTH):
                spec.body(f"bar{i}").add_geom(
                    type=mujoco.mjtGeom.mjGEOM_CYLINDER,
                    size=[0.02, 1, 0],
                    pos=[0, y, -1],
                    material="obstacle",
                )

    def observe_course(
        self, xp: Namespace, courses: Courses, x: Array, passed: Array
    ) -> list[Array]:
        to_next = distance(xp, courses, "markers", passed, x, self.after_last[0])
        return [to_next, courses.at("heights", passed)]

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        outcome = super().score_step(xp, courses, state)
        if not self.settings.notouch:
            return outcome
        nearby = self.nearby(xp, courses, state.robot.qpos[:, self.robot.x_index])
        bars = nearby[:, xp.asarray(self._bars)]
        now = (bars[..., None] == xp.arange(COUNT)) & state.touches.happened(xp)[..., None]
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
        """Return the hurdles and the original's `h` for each.

        All are boxes of one size, sunk into the floor until their tops are at the right height.
        """
        h = random.uniform(0.3 if self.settings.fixed_height else 0.1, 0.3, len(x))
        return HURDLE.rows(x, 1.5 * h + 0.01 - _HURDLE_HALF_HEIGHT), h

    def _draw_bars(self, random: RandomState, x: Array) -> tuple[Array, Array]:
        """Return the bars and the height of each one's top."""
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
    """Hurdles and bars alternate, and each pays a point."""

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

    def observe_course(
        self, xp: Namespace, courses: Courses, x: Array, passed: Array
    ) -> list[Array]:
        return [passed % 2, *super().observe_course(xp, courses, x, passed)]


def _draw_markers(random: RandomState) -> Array:
    return 1 + random.uniform(3, 6, COUNT).cumsum()


PLATFORM = ObstacleKind("platform", (6.0, HALF_WIDTH, 0.1), material="terrain")
GAP = ObstacleKind("gap", (0.35, HALF_WIDTH, 0.1), material="hazard")
STEP = ObstacleKind("step", (3.0, HALF_WIDTH, 1.0), material="terrain")
_BOX = ObstacleKind("box", (0.0, HALF_WIDTH, 0.0))


class Gaps(Corridor):
    """A point for each platform whose start the torso passes. Touching a gap ends the episode."""

    key = "next_gap_platform"
    endings = ("stepped_in_gap",)
    resizes = True
    COUNT = 200
    _FIXED_LENGTHS = np.array([12.0, *[0.2, 2.5] * COUNT])
    _TOPS = np.resize([0.0, -0.05], 2 * COUNT + 1)

    def __init__(self, settings: "Bipedal") -> None:
        super().__init__(settings)
        self._shortest_platform, pairs_in_reach = (0.5, 6) if self.robot.planar else (1.0, 4)
        self.window = (PLATFORM, GAP) * pairs_in_reach

    @property
    def sensed_obstacles(self) -> list[int]:
        return [i for i, kind in enumerate(self.window) if kind is GAP]

    def add_ground(self, spec: mujoco.MjSpec) -> None:
        """Add no floor: the robot starts on a long platform."""

    def add_visuals(self, spec: mujoco.MjSpec) -> None:
        add_floor(spec, height=-0.2)

    def draw_course(self, random: RandomState) -> Course:
        lengths = self._FIXED_LENGTHS.copy()
        if not self.settings.fixed_size:
            lengths[1::2] = random.uniform(0.2, 0.7, self.COUNT)
            lengths[2::2] = random.uniform(self._shortest_platform, 2.5, self.COUNT)
        boxes, starts = _end_to_end(-8.0, lengths, self._TOPS, thickness=0.2)
        return course(starts[2::2], boxes, gap_starts=starts[1::2])

    def observe_course(
        self, xp: Namespace, courses: Courses, x: Array, passed: Array
    ) -> list[Array]:
        gap = passed + (courses.at("gap_starts", xp.minimum(passed, self.COUNT - 1)) < x)
        return [
            distance(xp, courses, "gap_starts", gap, x, 1.0),
            distance(xp, courses, "markers", passed, x, 1.0),
        ]

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        outcome = super().score_step(xp, courses, state)
        touched = xp.any(state.touches.happened(xp), axis=1)
        reward = xp.where(touched, FAILURE_REWARD, outcome.reward)
        return outcome._replace(reward=reward, terminated=touched)

    def ending(self, xp: Namespace, state: StepState, outcome: TaskStep) -> Array:
        """Name the gap as the cause of each ending, even if the robot has also fallen."""
        return xp.where(outcome.terminated, 1, 0)


class Stairs(Corridor):
    """Ten steps up, a landing and ten steps down; a point for passing the middle of each step."""

    key = "next_steps"
    resizes = True
    window = (STEP,) * 9
    eye, gaze = (1.2, -6.3, 3.2), (1.2, 0.0, 1.85)
    _START = 3.0
    _IS_STEP = np.arange(21) != 10
    _TOPS = 0.2 * np.r_[1:11, 10, 10:0:-1]
    _LEVELS = np.append(_TOPS, 0.0)

    def draw_course(self, random: RandomState) -> Course:
        lengths = np.full(len(self._TOPS), 6.0)
        lengths[self._IS_STEP] = random.uniform(0.5, 1.0, 20)
        boxes, _ = _end_to_end(self._START, lengths, self._TOPS, thickness=self._TOPS)
        return course(boxes[self._IS_STEP, X], boxes)

    def ground(self, xp: Namespace, courses: Courses, x: Array) -> Array:
        tops = xp.asarray(self._LEVELS)
        return xp.where(x < self._START, 0.0, tops[courses.count_below("ends", x)])

    def observe_course(
        self, xp: Namespace, courses: Courses, x: Array, passed: Array
    ) -> list[Array]:
        finished = passed == courses.length("markers")
        return [
            distance(xp, courses, "markers", passed, x, 10.0),
            distance(xp, courses, "markers", passed + 1, x, xp.where(finished, 20.0, 10.0)),
        ]


def _end_to_end(
    start: float, lengths: Array, tops: Array, thickness: Array | float
) -> tuple[Array, Array]:
    """Lay boxes of these lengths end to end. Return their rows, and the x where each starts."""
    starts = start + lengths.cumsum() - lengths
    boxes = _BOX.rows(starts + lengths / 2, tops - thickness / 2)
    boxes[:, HALF_X], boxes[:, HALF_Z] = lengths / 2, thickness / 2
    return boxes, starts
