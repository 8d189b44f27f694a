"""The cars: how each moves, whom it follows, and whose turn it is at a junction.

They use highway-env's vehicle models, without its searches over every lane and every vehicle. Its
scenes rewrite constants of its own classes, so each that counts here is set again on ours.
"""

import cmath
import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from highway_env.road.road import Road
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.kinematics import Vehicle

from hrleval.envs.driving import FPS
from hrleval.envs.driving.routes import Pose
from hrleval.envs.driving.scene import Body
from hrleval.envs.driving.town.streets import Streets, Way, pair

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
        """Forbid reversing, and update `place`. highway-env calls this after each move."""
        self.speed = max(self.speed, 0.0)
        self.place = complex(*self.position.tolist())

    def body(self) -> Body:
        """Return the car's place, heading, speed and length, as a scene lists them."""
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
        """Give highway-env's driver model the gap that we measured to whatever is ahead."""
        return self._gap

    def desired_gap(
        self, ego_vehicle: Any, front_vehicle: Any = None, projected: bool = True
    ) -> Any:
        """Return the driver model's desired gap in metres, but at least `DISTANCE_WANTED`."""
        gap = super().desired_gap(ego_vehicle, front_vehicle, projected=False)
        return max(gap, self.DISTANCE_WANTED)

    def step(self, dt: float) -> None:
        self.standing = self.standing + 1 if self.speed < 0.2 else 0
        if self.speed or self.action["acceleration"] > 0:
            steers = self.speed and not self._settled
            self.action["steering"] = self.steering_control(self.way.index) if steers else 0.0
            super().step(dt)

    def on_state_update(self) -> None:
        """Update the progress along the way, and enter the next way at its end."""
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


_BERTH = 10.0
"""Metres of street for each car that is put down."""
_CLEAR_OF_START, _OUT_OF_SIGHT = 12.0, 55.0
_CLAIM_DISTANCE = 15.0
_STOP_LINE = Driver.DISTANCE_WANTED - Car.LENGTH / 2 - 1.0
"""Following a standing car this far past the end of a street stops the nose a metre short."""
_LOOKOUT = 20
_IN_THE_WAY = 2.3
_SAME_WAY = math.cos(math.radians(45))
_DECISION_TICKS = 2
_PATIENCE = 10 * FPS


class _Leader(NamedTuple):
    gap: float
    speed: float = 0.0

    def stopping_point(self) -> float:
        return self.gap + self.speed**2 / (2 * Driver.ACC_MAX)


class Traffic(Road):
    """Cars take a junction in turn, each claiming its link, so they do not hit one another.

    They cannot know where the agent's car is going. They brake once it is in their way, and
    leave it a link that it has entered; but a pushy driver insists on the right of way.
    """

    def __init__(self, streets: Streets, ego: Car, count: int, random: np.random.Generator) -> None:
        super().__init__(streets, np_random=random)
        self._ego, self._ticks = ego, 0
        self._berths = [
            (street, along)
            for street in streets.streets
            for along in np.arange(Car.LENGTH, street.length - Car.LENGTH, _BERTH).tolist()
        ]
        self.drivers: list[Driver] = []
        for _ in range(count):
            self._put_down(_CLEAR_OF_START)

    def advance(self, ego_way: Way) -> None:
        if self._ticks % _DECISION_TICKS == 0:
            self._decide(ego_way)
        self._ticks += 1
        for driver in self.drivers:
            driver.step(1 / FPS)
        for driver in [d for d in self.drivers if d.claim and d.standing > _PATIENCE]:
            self.tow(driver)

    def tow(self, driver: Driver) -> None:
        """Take away a car that has crashed or blocks a junction; another starts out of sight."""
        self.drivers.remove(driver)
        self._put_down(_OUT_OF_SIGHT)

    def _put_down(self, least_distance: float) -> None:
        for berth in self.np_random.permutation(len(self._berths)):
            street, along = self._berths[berth]
            if abs(street.points[int(along)] - self._ego.place) > least_distance and not any(
                self._is_too_close(driver, street, along) for driver in self.drivers
            ):
                # With a generator of its own, a car's turns do not depend on what the agent does.
                self.drivers.append(Driver(self, street, along, self.np_random.spawn(1)[0]))
                return

    @staticmethod
    def _is_too_close(driver: Driver, street: Way, along: float) -> bool:
        if driver.way is not street:
            return bool(driver.claim and driver.claim.onward[0] is street)
        return bool(driver.claim) or abs(driver.along - along) < 0.9 * _BERTH + 2 * driver.speed

    def _decide(self, ego_way: Way) -> None:
        queues: dict[str, list[Driver]] = defaultdict(list)
        for driver in sorted(self.drivers, key=lambda driver: driver.along):
            queues[driver.way.queue].append(driver)
        claimed = {driver.claim for driver in self.drivers if driver.claim}
        heads = sorted((queue[-1] for queue in queues.values()), key=lambda d: -d.standing)
        for driver in heads:
            if self._may_cross(driver, claimed, ego_way, queues):
                driver.claim = driver.next_way
                claimed.add(driver.claim)
        for queue in queues.values():
            for driver, ahead in itertools.zip_longest(queue, queue[1:]):
                leaders = [self._car_ahead(driver, ahead, queues), self._ego_ahead(driver)]
                if not driver.way.entry and driver.claim is not driver.next_way:
                    leaders.append(_Leader(driver.way.length - driver.along + _STOP_LINE))
                leader = min(leaders, key=_Leader.stopping_point)
                driver.follow(leader.gap, leader if leader.gap < math.inf else None)

    @staticmethod
    def _may_cross(
        driver: Driver, claimed: set[Way], ego_way: Way, queues: dict[str, list[Driver]]
    ) -> bool:
        link = driver.next_way
        if driver.claim or driver.way.length - driver.along > _CLAIM_DISTANCE:
            return False
        beyond = queues.get(link.onward[0].queue)
        has_room = not beyond or beyond[0].along > 1.5 * _BERTH or beyond[0].speed > 3
        gives_way = ego_way in link.conflicts and not driver.pushy
        return has_room and not gives_way and claimed.isdisjoint(link.conflicts)

    @staticmethod
    def _car_ahead(
        driver: Driver, ahead: Driver | None, queues: dict[str, list[Driver]]
    ) -> _Leader:
        if ahead:
            return _Leader(ahead.along - driver.along, ahead.speed)
        if queue := queues.get(driver.next_way.queue):
            return _Leader(driver.way.length - driver.along + queue[0].along, queue[0].speed)
        return _Leader(math.inf)

    def _ego_ahead(self, driver: Driver) -> _Leader:
        ego = self._ego
        alignment = math.cos(ego.heading - driver.heading)
        insists = driver.pushy and driver.claim and alignment < _SAME_WAY
        if insists or abs(ego.place - driver.place) > _LOOKOUT:
            return _Leader(math.inf)
        way = driver.way.points[int(driver.along) + 1 :]
        path = np.concatenate([way, driver.next_way.points])[:_LOOKOUT]
        seen = (path - ego.place) * cmath.rect(1, -ego.heading)
        blocked = (np.abs(seen.real) < Car.LENGTH / 2 + 1) & (np.abs(seen.imag) < _IN_THE_WAY)
        if not blocked.any():
            return _Leader(math.inf)
        return _Leader(
            float(blocked.argmax()) + Car.LENGTH / 2 + 1, max(ego.speed * alignment, 0.0)
        )
