"""The agent's car among the town's traffic."""

import cmath

import numpy as np

from hrleval.envs.driving import FPS
from hrleval.envs.driving.drive import Simulator
from hrleval.envs.driving.routes import Pose, Route
from hrleval.envs.driving.rules import COLLISION_IMPULSE, Referee
from hrleval.envs.driving.scene import Scene
from hrleval.envs.driving.town import TownTrip
from hrleval.envs.driving.town.cars import Car
from hrleval.envs.driving.town.picture import draw
from hrleval.envs.driving.town.plans import CONDITIONS
from hrleval.envs.driving.town.streets import PAVEMENT, pair, streets_of
from hrleval.envs.driving.town.traffic import Traffic
from hrleval.trees import Array

_THROTTLE, _BRAKE = 3.0, 8.0
"""The most of each, in metres a second squared."""
_MASS = 1500.0
_KERB = 0.25
"""Lanes are measured at points a metre apart, which makes their edge seem a little nearer."""


class TownSimulator(Simulator[TownTrip]):
    def start(self, trip: TownTrip, random: np.random.Generator) -> Route:
        self._trip, self._condition = trip, CONDITIONS[trip.weather]
        self._streets = streets = streets_of(trip.town)
        start, end = (streets.poses[n] for n in trip.poses(len(streets.poses), random))
        self.ego = Car(start)
        self.traffic = Traffic(streets, self.ego, trip.vehicles, random.spawn(1)[0])
        return streets.map.plan(start, end)

    def tick(self, steer: float, pedal: float) -> Scene:
        ego, before, condition = self.ego, self.ego.place, self._condition
        acceleration = pedal * (_THROTTLE if pedal > 0 else _BRAKE * condition.grip)
        ego.act({"steering": steer * ego.MAX_STEERING_ANGLE, "acceleration": acceleration})
        ego.step(1 / FPS)
        way, beyond_edge = self._streets.locate(Pose(ego.place, ego.heading))
        self.traffic.advance(way)

        blows = self._blows_from_cars()
        if beyond_edge > PAVEMENT:  # The walls of the blocks.
            blows.append(_MASS * ego.speed)
        if blows:
            ego.position, ego.place, ego.speed = pair(before), before, 0.0
        others = [d for d in self.traffic.drivers if abs(d.place - ego.place) < condition.sight]
        return Scene(
            ego.body(),
            [driver.body() for driver in others],
            impulse=max(blows, default=0.0),
            off_road=beyond_edge > _KERB,
            noise=condition.noise,
        )

    def draw(self, scene: Scene, referee: Referee) -> Array:
        return draw(self._trip, scene, referee, [driver.body() for driver in self.traffic.drivers])

    def _blows_from_cars(self) -> list[float]:
        """The impulse of each contact, between equal masses that do not rebound."""
        ego, blows = self.ego, []
        near = [d for d in self.traffic.drivers if abs(d.place - ego.place) < ego.diagonal]
        for driver in filter(ego.touches, near):
            closing = cmath.rect(ego.speed, ego.heading) - cmath.rect(driver.speed, driver.heading)
            blows.append(_MASS / 2 * abs(closing))
            driver.speed = 0.0
            if blows[-1] > COLLISION_IMPULSE:
                self.traffic.tow(driver)
        return blows
