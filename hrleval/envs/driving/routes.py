"""A map of lanes, the shortest route over it, and a car's progress along that route."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hrleval.errors import UserError
from hrleval.trees import Array

SPACING = 0.5
"""Metres between the points of a route."""
REACH = 5.0
"""A car passes a point of its route by coming within this many metres."""

_WINDOW = round(30 / SPACING)
"""How far ahead a car may rejoin its route: one that doubles back is not cut short."""
_HEADING_WEIGHT = 8.0
"""A lane at a right angle to a car counts as this many square metres further away."""
_CHANGE_POINTS = 12
_CHANGE_PENALTY = 5.0


class Pose(NamedTuple):
    """A place on the road: x + iy and the height in metres, and the heading in radians."""

    position: complex
    heading: float
    height: float = 0.0


@dataclass(frozen=True)
class Lane:
    """A stretch of one lane that does not branch."""

    poses: Sequence[Pose]
    """Its centre line, about a metre apart."""
    in_junction: bool = False
    onward: list[int] = field(default_factory=list)
    """The numbers of the lanes that it leads into."""
    beside: list[int] = field(default_factory=list)
    """Those that a car may change to."""


class Route:
    """Evenly spaced points from start to goal, and how far along them the car has come."""

    def __init__(self, points: Array, in_junction: Array) -> None:
        along = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])
        self.length = float(along[-1])
        even = np.append(np.arange(0, self.length, SPACING), self.length)
        self.points: Array = np.interp(even, along, points)
        self._in_junction = np.interp(even, along, in_junction) > 0
        self.passed = 0
        """The index of the last point passed."""
        self.offset = 0.0
        """How far the car is from the route ahead."""

    def follow(self, position: complex) -> None:
        """Update `offset` for a car at `position`, and move `passed` on if it is within reach."""
        distances = np.abs(self.points[self.passed : self.passed + _WINDOW] - position)
        nearest = int(distances.argmin())
        self.offset = float(distances[nearest])
        if self.offset < REACH:
            self.passed += nearest

    @property
    def remaining(self) -> float:
        """The metres from the last point passed to the goal."""
        return max(self.length - self.passed * SPACING, 0.0)

    @property
    def in_junction(self) -> bool:
        """Whether the last point passed lies in a junction."""
        return bool(self._in_junction[self.passed])

    @property
    def direction(self) -> complex:
        """The route's direction at the last point passed, as x + iy of no set length."""
        last = min(self.passed + 1, len(self.points) - 1)
        return complex(self.points[last] - self.points[last - 1])

    def ahead(self, metres: Array) -> Array:
        """The points this far ahead of the car; the goal stands in for any beyond it."""
        return self.points.take(self.passed + (metres / SPACING).astype(int), mode="clip")


class RoadMap:
    """Every point of every lane, as the nodes of one graph."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        poses = [pose for lane in lanes for pose in lane.poses]
        sizes = [len(lane.poses) for lane in lanes]
        self.points = np.array([pose.position for pose in poses])
        self.lane_of = np.repeat(np.arange(len(lanes)), sizes)
        self._in_junction = np.repeat([lane.in_junction for lane in lanes], sizes)
        self._features = np.array([_features(pose) for pose in poses])
        self._half_norms = (self._features**2).sum(axis=1) / 2
        self._edges: list[list[tuple[int, int]]] = [[] for _ in poses]
        first = np.cumsum([0, *sizes]).tolist()
        nodes = [range(first[number], first[number + 1]) for number in range(len(lanes))]
        for lane, own in zip(lanes, nodes, strict=True):
            self._connect(own, own[1:])
            for number in lane.onward:
                self._connect(own[-1:], nodes[number])
            for number in lane.beside:
                self._connect(own, nodes[number][_CHANGE_POINTS:], _CHANGE_PENALTY)

    def nearest(self, pose: Pose) -> int:
        """The node nearest in place and heading, which tells crossing lanes apart."""
        return int((self._features @ _features(pose) - self._half_norms).argmax())

    def plan(self, start: Pose, goal: Pose) -> Route:
        """The shortest route, by Dijkstra's search."""
        first, last = self.nearest(start), self.nearest(goal)
        came_from: dict[int, int] = {}
        frontier = [(0, first, first)]
        while frontier and last not in came_from:
            cost, node, previous = heapq.heappop(frontier)
            if node not in came_from:
                came_from[node] = previous
                for step, onward in self._edges[node]:
                    heapq.heappush(frontier, (cost + step, onward, node))
        if last not in came_from:
            raise UserError(f"no road leads from {_spoken(start)} to {_spoken(goal)}")
        path = [last]
        while path[-1] != first:
            path.append(came_from[path[-1]])
        return Route(self.points[path[::-1]], self._in_junction[path[::-1]])

    def _connect(self, sources: range, targets: range, penalty: float = 0.0) -> None:
        """Costs are whole millimetres, so that equally long routes tie alike on every machine."""
        for source, target in zip(sources, targets, strict=False):
            metres = abs(self.points[target] - self.points[source]) + penalty
            self._edges[source].append((round(1000 * metres), target))


def _features(pose: Pose) -> tuple[float, ...]:
    turn = math.sqrt(_HEADING_WEIGHT / 2)
    place = pose.position.real, pose.position.imag, pose.height
    return *place, turn * math.cos(pose.heading), turn * math.sin(pose.heading)


def _spoken(pose: Pose) -> str:
    return f"({pose.position.real:.0f}, {pose.position.imag:.0f})"
