"""A town's plan, laid out as highway-env's lanes."""

import cmath
import itertools
import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from highway_env.road.lane import AbstractLane, CircularLane, StraightLane
from highway_env.road.road import LaneIndex, RoadNetwork

from hrleval.envs.driving.routes import Lane, Pose, RoadMap
from hrleval.envs.driving.town.plans import PLANS, POSE_SHARES, Plan
from hrleval.trees import Array

LANE_WIDTH = 4.0
PAVEMENT = 3.0
SETBACK = 11.0
"""How far from the middle of a junction its streets end."""

_STREET_SPEED, _TURN_SPEED = 12.0, 6.0
_CLEARANCE = 3.5
"""Cars on two links that come closer than this could touch."""


@dataclass(eq=False)
class Way:
    """A street, or a link from one street to another across a junction."""

    number: int
    index: LaneIndex
    lane: AbstractLane
    entry: "Way | None" = None
    """For a link, the street that it leaves."""
    onward: list["Way"] = field(default_factory=list)
    conflicts: set["Way"] = field(default_factory=set)
    """For a link, those from other streets that cross it or merge with it."""

    def __post_init__(self) -> None:
        self.length = float(self.lane.length)
        self.poses = [self.pose_at(metre) for metre in range(math.ceil(self.length))]
        self.points: Array = np.array([pose.position for pose in self.poses])
        self.queue = self.entry.index[1] if self.entry else f"on {self.index[0]}"
        """Links from one street begin together, so their cars form one queue."""

    def pose_at(self, along: float) -> Pose:
        """Return the pose on the centre line, `along` metres from the lane's start."""
        return Pose(complex(*self.lane.position(along, 0)), float(self.lane.heading_at(along)))


class Streets(RoadNetwork):
    """It never changes, so all episodes in a town share one."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.ways: list[Way] = []
        self.streets = [
            self._add(f"{n}a", f"{n}b", _street(*s)) for n, s in enumerate(plan.streets)
        ]
        ends = list(zip(self.streets, plan.streets, strict=True))
        for junction in dict.fromkeys(start for start, _ in plan.streets):
            links = [
                self._link(entry, leaving)
                for (entry, (a, b)), (leaving, (c, d)) in itertools.product(ends, ends)
                if b == c == junction and a != d
            ]
            for link, other in itertools.permutations(links, 2):
                gap = np.abs(link.points[:, None] - other.points).min()
                if link.entry is not other.entry and gap < _CLEARANCE:
                    link.conflicts.add(other)
        self.poses = [way.pose_at(s * way.length) for way in self.streets for s in POSE_SHARES]
        self.map = RoadMap(
            [Lane(way.poses, bool(way.entry), [w.number for w in way.onward]) for way in self.ways]
        )

    def locate(self, pose: Pose) -> tuple[Way, float]:
        """The way that a car is on, and how far it is beyond the edge of the road."""
        node = self.map.nearest(pose)
        distance = abs(self.map.points[node] - pose.position)
        if distance > LANE_WIDTH / 2:  # It may still be on a lane that points elsewhere.
            distance = np.abs(self.map.points - pose.position).min()
        return self.ways[self.map.lane_of[node]], float(distance) - LANE_WIDTH / 2

    def _add(self, start: str, end: str, lane: AbstractLane, entry: Way | None = None) -> Way:
        self.add_lane(start, end, lane)
        self.ways.append(Way(len(self.ways), (start, end, 0), lane, entry))
        return self.ways[-1]

    def _link(self, entry: Way, leaving: Way) -> Way:
        lane = _crossing(entry.pose_at(entry.length), leaving.pose_at(0))
        link = self._add(entry.index[1], leaving.index[0], lane, entry)
        entry.onward.append(link)
        link.onward.append(leaving)
        return link


@cache
def streets_of(town: str) -> Streets:
    """The lanes of the town with this name, laid out once in each process."""
    return Streets(PLANS[town])


def _street(start: complex, end: complex) -> StraightLane:
    ahead = (end - start) / abs(end - start)
    right = 1j * ahead * LANE_WIDTH / 2
    return _straight(start + SETBACK * ahead + right, end - SETBACK * ahead + right)


def _straight(start: complex, end: complex) -> StraightLane:
    return StraightLane(pair(start), pair(end), LANE_WIDTH, speed_limit=_STREET_SPEED)


def _crossing(start: Pose, end: Pose) -> AbstractLane:
    """Straight on, or a quarter of a circle."""
    side = round(math.sin(end.heading - start.heading))
    if not side:
        return _straight(start.position, end.position)
    radius = SETBACK - side * LANE_WIDTH / 2
    phase = start.heading - side * math.pi / 2
    centre = pair(start.position - cmath.rect(radius, phase))
    last = phase + side * math.pi / 2
    return CircularLane(centre, radius, phase, last, side > 0, LANE_WIDTH, speed_limit=_TURN_SPEED)


def pair(point: complex) -> Array:
    """A point x + iy as the array (2,) that highway-env takes."""
    return np.array([point.real, point.imag])
