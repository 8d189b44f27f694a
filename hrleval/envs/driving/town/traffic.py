"""The other cars: whom each follows, and whose turn it is at a junction."""

import cmath
import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from highway_env.road.road import Road

from hrleval.envs.driving import FPS
from hrleval.envs.driving.town.cars import Car, Driver
from hrleval.envs.driving.town.streets import Streets, Way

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
