"""The tasks. A course is drawn on the host; the rest are pure functions over an array namespace."""

from types import ModuleType
from typing import NamedTuple, TypeAlias

import mujoco
import numpy as np
from numpy.random import RandomState

from hrleval.trees import Array

Course: TypeAlias = dict[str, Array]
"""What was drawn at reset. In a batch, each array has a leading axis of slots."""

HALF_WIDTH = 8.0
# With contype 0, scenery collides with the robot alone and never with other scenery.
_SOLID = {"contype": 0, "conaffinity": 1}


class Outcome(NamedTuple):
    """What a task makes of the robot's position."""

    observation: dict[str, Array]
    score: Array
    progress: Array
    """The most markers ever passed; it comes back at the next step."""
    obstacle_positions: Array | None = None
    """Where the model's few movable obstacles now belong, (n, obstacles, 3)."""


class Task:
    """An empty floor that pays nothing, which the other tasks furnish."""

    def furnish(self, spec: mujoco.MjSpec) -> None:
        """Add the floor, walls and obstacles to the robot's model."""
        spec.worldbody.add_geom(
            name="floor",
            type=mujoco.mjtGeom.mjGEOM_PLANE,
            size=[0, 0, 1],
            material="floor",
            **_SOLID,
        )

    def draw_course(self, random: RandomState) -> Course:
        """Draw one course, in the original's order."""
        return {}

    def judge(
        self, xp: ModuleType, courses: Course, slots: Array, x: Array, progress: Array
    ) -> Outcome:
        """Observe and score the torsos at `x`, which are on `courses[slots]`."""
        return Outcome({}, xp.zeros_like(x), progress)


class Hurdles(Task):
    """A point for each hurdle that the torso passes."""

    COUNT = 200
    _HALF_SIZE = (0.05, HALF_WIDTH, 0.25)
    """All hurdles are this box, sunk into the floor until its top is right."""
    _NEARBY = (-1, 0)
    """Hurdles are 3 m apart or more, so only the last and the next can be touched."""

    def furnish(self, spec: mujoco.MjSpec) -> None:
        super().furnish(spec)
        _add_back_wall(spec)
        for i in range(len(self._NEARBY)):
            body = spec.worldbody.add_body(name=f"hurdle{i}", mocap=True, pos=[0, 0, -1])
            body.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX, size=self._HALF_SIZE, material="obstacle", **_SOLID
            )

    def draw_course(self, random: RandomState) -> Course:
        markers = 1 + np.cumsum(random.uniform(3, 6, self.COUNT))
        return {"markers": markers, "h": random.uniform(0.1, 0.3, self.COUNT)}

    def judge(
        self, xp: ModuleType, courses: Course, slots: Array, x: Array, progress: Array
    ) -> Outcome:
        markers, h = courses["markers"], courses["h"]
        passed = xp.sum(markers[slots] < x[:, None], axis=1)
        nearby = (
            slots[:, None],
            xp.clip(passed[:, None] + xp.asarray(self._NEARBY), 0, self.COUNT - 1),
        )
        near_x, near_h = markers[nearby], h[nearby]

        ahead = passed < self.COUNT
        distance = xp.where(ahead, near_x[:, 1] - x, 10.0)
        # The original observes 2h, although the top that it builds is at 1.5h + 0.01.
        height = xp.where(ahead, 2 * near_h[:, 1], 0.1)
        centre = 1.5 * near_h + 0.01 - self._HALF_SIZE[2]
        # At either end of the course the two boxes would coincide and double every contact.
        spare = xp.stack([passed == 0, ~ahead], axis=1)
        return Outcome(
            {"next_hurdle": xp.stack([distance, height, passed >= progress], 1, dtype=xp.float32)},
            score=xp.where(passed > progress, 1.0, 0.0),
            progress=xp.maximum(passed, progress),
            obstacle_positions=xp.stack(
                [near_x, xp.zeros_like(near_x), xp.where(spare, -1.0, centre)], axis=2
            ),
        )


def _add_back_wall(spec: mujoco.MjSpec) -> None:
    spec.worldbody.add_geom(
        name="back_wall",
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=[0, 0, 1],
        pos=[-4, 0, 0],
        quat=[1, 0, 1, 0],
        rgba=[0, 0, 0, 0],
        **_SOLID,
    )


TASKS: dict[str, Task] = {"flat": Task(), "hurdles": Hurdles()}
