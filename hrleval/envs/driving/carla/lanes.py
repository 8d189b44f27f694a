"""CARLA's map as lanes to plan routes over: its client comes with no planner."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import carla

from hrleval.envs.driving.routes import Lane, Pose, RoadMap

_Key: TypeAlias = tuple[int, int, int]


def pose_of(transform: Any) -> Pose:
    place = transform.location
    return Pose(complex(place.x, place.y), math.radians(transform.rotation.yaw), place.z)


def road_map(carla_map: Any) -> RoadMap:
    topology = carla_map.get_topology()
    # A dead end may be listed only as what follows another lane, or with its own last waypoint.
    entries = {_key(following): following for _, following in topology}
    entries |= {_key(entry): entry for entry, _ in topology}
    numbers = {key: number for number, key in enumerate(sorted(entries))}
    lanes = []
    for key in numbers:
        waypoints = _along(entries[key])
        poses = [pose_of(waypoint.transform) for waypoint in waypoints]
        beside = [numbers[k] for k in _beside(waypoints[len(waypoints) // 2]) if k in numbers]
        lanes.append(Lane(poses, entries[key].is_junction, beside=beside))
    for entry, following in topology:
        if _key(following) != _key(entry):
            lanes[numbers[_key(entry)]].onward.append(numbers[_key(following)])
    return RoadMap(lanes)


def _key(waypoint: Any) -> _Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _along(entry: Any) -> list[Any]:
    """A waypoint for each metre, up to the lane's end, even if it then leads into itself."""
    waypoints = [entry]
    while True:
        onward = [each for each in waypoints[-1].next(1.0) if _key(each) == _key(entry)]
        if not onward or abs(onward[0].s - entry.s) <= abs(waypoints[-1].s - entry.s):
            return waypoints
        waypoints.append(onward[0])


def _beside(waypoint: Any) -> Iterator[_Key]:
    """The lanes in the same direction that the markings let a car change to."""
    sides = {
        carla.LaneChange.Left: waypoint.get_left_lane(),
        carla.LaneChange.Right: waypoint.get_right_lane(),
    }
    for side, other in sides.items():
        is_allowed = waypoint.lane_change & side and not waypoint.is_junction
        if is_allowed and other and other.lane_id * waypoint.lane_id > 0:
            yield _key(other)
