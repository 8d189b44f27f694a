"""The map of MyWayHome, and exact shortest paths on it.

A box is [[west, south], [east, north]], in the engine's units. The player collides as a square, so
the places where its centre can be are boxes too, and shortest paths bend only at their corners.
"""

from functools import cache

import numpy as np

from hrleval.trees import Array

UNITS_PER_METRE = 32
PLAYER_RADIUS = 16

ROOMS = {
    name: np.array([(west, south), (west + 160, south + 160)], float)
    for name, (west, south) in {
        "steel": (160, -256),
        "navy": (384, -256),
        "switches": (384, -32),
        "white": (608, -256),
        "lamps": (608, -32),
        "red": (384, -544),
        "blue": (960, -32),
        "green": (960, -256),
    }.items()
}
"""Sectors 0 to 7, named after their walls."""

ARMOUR = np.array([(1004, -388), (1076, -316)], float)
"""Where the player touches the scenario's own goal."""

# Each corridor runs on through the rooms that it joins.
_CORRIDORS = np.array(
    [
        [(160, -208), (768, -144)],
        [(384, 16), (1120, 80)],
        [(432, -704), (496, 128)],
        [(656, -256), (720, 128)],
        [(1008, -256), (1072, 128)],
        [(992, -416), (1088, -96)],
        [(432, -704), (576, -640)],
    ]
)
_INWARDS = np.array([[1], [-1]])
_FREE = np.concatenate([list(ROOMS.values()), _CORRIDORS]) + PLAYER_RADIUS * _INWARDS
_SLACK = 0.01
"""A path may graze a wall."""
_ROOMY = _FREE - _SLACK * _INWARDS
_SIDES = _ROOMY.transpose(1, 2, 0).copy()
"""With the boxes last, where NumPy's loops are fastest."""


def inside(points: Array, boxes: Array) -> Array:
    """Whether each of the points (..., 2) is in its box (..., 2, 2), given by two corners."""
    return np.asarray(((boxes[..., 0, :] <= points) & (points <= boxes[..., 1, :])).all(axis=-1))


def is_free(points: Array) -> Array:
    """Whether the player fits at each of the points (..., 2)."""
    return np.asarray(inside(points[..., None, :], _ROOMY).any(axis=-1))


class Paths:
    """Shortest paths to a box, which may be a single point."""

    def __init__(self, goal: Array) -> None:
        self._goal = goal
        self._corners, between = _corners()
        direct = _straight(self._corners, self._corners.clip(*goal))
        self._onwards = np.append((between + direct).min(axis=1), 0)
        """What is left from each corner, and from the goal itself."""

    def length_from(self, points: Array) -> Array:
        """The length (...) of the shortest path to the goal from each of the points (..., 2)."""
        aims = np.empty((*points.shape[:-1], len(self._onwards), 2))
        aims[..., :-1, :], aims[..., -1, :] = self._corners, points.clip(*self._goal)
        return np.asarray((_straight(points[..., None, :], aims) + self._onwards).min(axis=-1))


@cache
def _corners() -> tuple[Array, Array]:
    """The corners that jut into free space, and the shortest path between each two of them."""
    grid = np.meshgrid(np.unique(_FREE[..., 0]), np.unique(_FREE[..., 1]))
    points = np.stack(grid, axis=-1).reshape(-1, 2)
    around = points[:, None] + np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
    corners = points[is_free(around).sum(axis=1) == 3]
    between = _straight(corners[:, None], corners)
    for via in range(len(corners)):  # Floyd and Warshall.
        between = np.minimum(between, between[:, via, None] + between[via])
    return corners, between


def _straight(start: Array, end: Array) -> Array:
    """The length of each line, or infinity where the free boxes do not cover all of it."""
    line = end - start
    # At what share of its length the line crosses two sides of each box: (..., axis, box).
    pace = np.where(line, line, 1e-9)[..., None]
    one, other = ((side - start[..., None]) / pace for side in _SIDES)
    near, far = np.minimum(one, other), np.maximum(one, other)
    enter = np.maximum(near[..., 0, :], near[..., 1, :])
    leave = np.minimum(far[..., 0, :], far[..., 1, :])
    # With entries and exits each in order, a gap is an exit that comes before the next entry.
    enter, leave = np.sort(np.where(enter > leave, 1, (enter, leave)).clip(0, 1))
    unbroken = (enter[..., 1:] <= leave[..., :-1]).all(axis=-1)
    covered = unbroken & (enter[..., 0] == 0) & (leave[..., -1] == 1)
    return np.where(covered, np.hypot(line[..., 0], line[..., 1]), np.inf)
