"""The skill's own task: from a standing start on an empty floor, reach one goal."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import RandomState

from hrleval.envs.bipedal import goal_lists
from hrleval.envs.bipedal.robots import wrapped
from hrleval.envs.bipedal.tasks import BipedalTask, Course, Courses, StepState, TaskStep
from hrleval.errors import UserError
from hrleval.protocols import Reduction
from hrleval.trees import Namespace

if TYPE_CHECKING:
    from hrleval.envs.bipedal import Bipedal

REACHED_WITHIN = 0.1
"""The original's test of success: the distance, with each feature's range scaled to [-1, 1]."""


class Goals(BipedalTask):
    """A point for reaching the goal without falling, which ends the episode."""

    metrics: Mapping[str, Reduction] = MappingProxyType(
        {"success": "last", "goal_distance": "last"}
    )
    endings = ("goal",)
    eye, gaze = (0.0, -4.0, 1.8), (0.0, 0.0, 0.9)

    def __init__(self, settings: "Bipedal") -> None:
        super().__init__(settings)
        self._list = goal_lists.of(settings.robot)
        self._subsets = self._list.subsets()
        self._half_widths = np.ptp(self._list.ranges, axis=1) / 2
        self._features = range(len(self._half_widths))
        self._is_relative = np.isin(self._features, self._list.relative)
        self._is_angle = np.isin(self._features, self._list.angles)

    def draw_course(self, random: RandomState) -> Course:
        goal = self._list.draw(self._subsets[random.randint(len(self._subsets))], random)
        return {
            **self.course_from_options({"goal": goal}),
            "start": np.full(len(self._features), np.nan),
        }

    def course_from_options(self, options: Mapping[str, Any]) -> Course:
        """`goal` has a raw value for each feature that is asked for, by its number."""
        if (goal := options.get("goal")) is None:
            return {}
        if not (isinstance(goal, Mapping) and goal and all(i in self._features for i in goal)):
            raise UserError(
                f"the goal {goal} should map feature numbers, 0 to {self._features[-1]}, to values"
            )
        return {"goal": np.array([goal.get(i, np.nan) for i in self._features], float)}

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        features = self.robot.goal_features(xp, state.robot)
        goal, start = courses.whole("goal"), courses.whole("start")
        start = xp.where(xp.isnan(start), features, start)
        is_asked = ~xp.isnan(goal)
        left = xp.where(is_asked, goal + start * xp.asarray(self._is_relative) - features, 0.0)
        left = xp.where(self._is_angle, wrapped(left), left)

        distance = xp.linalg.norm(left / xp.asarray(self._half_widths), axis=1)
        reached = (distance < REACHED_WITHIN) & ~state.fell_over
        score = xp.where(reached, 1.0, 0.0)
        seen = {"goal": xp.asarray(left, xp.float32), "goal_mask": xp.asarray(is_asked, xp.float32)}
        info = {"success": reached, "goal_distance": distance}
        return TaskStep(seen, score, score, reached, {"start": start}, info)
