"""highway-env's vehicle models, without its searches over every lane and every vehicle.

Its scenes rewrite constants of its own classes, so each that counts here is set again on ours.
"""

import cmath
import math
from typing import Any

import numpy as np
from highway_env.road.road import Road
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.kinematics import Vehicle

from hrleval.envs.driving.routes import Pose
from hrleval.envs.driving.scene import Body
from hrleval.envs.driving.town.streets import Way, pair

_CRUISING_SPEEDS = 6.0, 9.0
_PUSHY_SPEEDS = 9.0, 12.0
_PUSHY_SHARE = 0.25
_SETTLED = 0.02
"""Within this many metres and radians of a straight lane's centre, a car need not steer."""


class Car(Vehicle):
    """The bicycle model, with no reverse gear."""

    LENGTH, WIDTH = 5.0, 2.0
    MIN_SPEED, MAX_SPEED = 0.0, 15.0
    MAX_STEERING_ANGLE = math.pi / 3

    speed: float

    def __init__(self, pose: Pose) -> None:
        # Given a road, highway-env would measure the distance to each of its lanes.
        super().__init__(None, pair(pose.position), pose.heading)
        self.place = pose.position

    def on_state_update(self) -> None:
        self.speed = max(self.speed, 0.0)
        self.place = complex(*self.position.tolist())

    def body(self) -> Body:
        return Body(self.place, float(self.heading), self.speed, self.LENGTH)

    def touches(self, other: "Car") -> bool:
        """Two rectangles overlap unless a side of one of them parts them."""
        turn = self.heading - other.heading
        cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
        along = (self.LENGTH * (1 + cos) + self.WIDTH * sin) / 2
        across = (self.WIDTH * (1 + cos) + self.LENGTH * sin) / 2
        gaps = ((other.place - self.place) * cmath.rect(1, -car.heading) for car in (self, other))
        return all(abs(gap.real) < along and abs(gap.imag) < across for gap in gaps)


class Driver(Car, IDMVehicle):
    """Roams the town under the Intelligent Driver Model, always knowing which lane it is on."""

    ACC_MAX, COMFORT_ACC_MAX, COMFORT_ACC_MIN = 6.0, 2.5, -3.0
    DISTANCE_WANTED, TIME_WANTED, DELTA = 7.0, 1.0, 4.0
    TAU_PURSUIT, KP_HEADING, KP_LATERAL = 0.0, 5.0, 2.5

    way: Way
    along: float
    """Metres from the start of its way."""
    next_way: Way
    _settled: bool

    def __init__(self, road: Road, street: Way, along: float, random: np.random.Generator) -> None:
        super().__init__(street.pose_at(along))
        self.road, self._random = road, random
        self.pushy = random.random() < _PUSHY_SHARE
        """Drives fast, and does not give way to the agent in a junction."""
        self.target_speed = random.uniform(*(_PUSHY_SPEEDS if self.pushy else _CRUISING_SPEEDS))
        self.claim: Way | None = None
        """The link that it has the right to cross, until it is clear of the junction."""
        self.standing = 0
        """Ticks since it last moved."""
        self._gap = 0.0
        self._enter(street, along)

    def follow(self, gap: float, leader: Any) -> None:
        """Choose the acceleration behind something that moves at `leader.speed`."""
        self._gap = gap
        wanted = float(self.acceleration(self, leader))
        self.action["acceleration"] = max(wanted, -self.ACC_MAX)

    def lane_distance_to(self, other: Any, lane: Any = None) -> float:
        return self._gap

    def desired_gap(
        self, ego_vehicle: Any, front_vehicle: Any = None, projected: bool = True
    ) -> Any:
        gap = super().desired_gap(ego_vehicle, front_vehicle, projected=False)
        return max(gap, self.DISTANCE_WANTED)

    def step(self, dt: float) -> None:
        self.standing = self.standing + 1 if self.speed < 0.2 else 0
        if self.speed or self.action["acceleration"] > 0:
            steers = self.speed and not self._settled
            self.action["steering"] = self.steering_control(self.way.index) if steers else 0.0
            super().step(dt)

    def on_state_update(self) -> None:
        super().on_state_update()
        if self._settled:
            self.along = abs(self.place - self.way.poses[0].position)
        else:
            self.along, aside = map(float, self.lane.local_coordinates(self.position))
            askew = math.remainder(self.heading - self.way.poses[0].heading, math.tau)
            self._settled = not self.way.entry and max(abs(aside), 20 * abs(askew)) < _SETTLED
        if self.along >= self.way.length:
            self._enter(self.next_way, self.along - self.way.length)
        elif self.claim and self.claim.onward[0] is self.way and self.along > self.LENGTH / 2:
            self.claim = None

    def _enter(self, way: Way, along: float) -> None:
        self.way, self.lane, self.along, self._settled = way, way.lane, along, False
        self.next_way = way.onward[self._random.integers(len(way.onward))]
