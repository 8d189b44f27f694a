"""The agent's car among the town's traffic, and the picture of it from above."""

import cmath
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hrleval.envs.driving import FPS
from hrleval.envs.driving.drive import COLLISION_IMPULSE, Referee, Simulator
from hrleval.envs.driving.routes import Pose, Route
from hrleval.envs.driving.scene import Body, RoadScene
from hrleval.envs.driving.town.plans import CONDITIONS
from hrleval.envs.driving.town.streets import LANE_WIDTH, PAVEMENT, Way, pair, streets_of
from hrleval.envs.driving.town.traffic import Car, Traffic
from hrleval.trees import Array

if TYPE_CHECKING:
    from hrleval.envs.driving.town import TownTrip

_THROTTLE, _BRAKE = 3.0, 8.0
"""The most of each, in metres a second squared."""
_MASS = 1500.0
_KERB = 0.25
"""Lanes are measured at points a metre apart, which makes their edge seem a little nearer."""


class TownSimulator(Simulator["TownTrip"]):
    """Moves the agent's car and the traffic, and reports collisions and what the car can see."""

    def start(self, trip: "TownTrip", random: np.random.Generator) -> Route:
        self._trip, self._condition = trip, CONDITIONS[trip.weather]
        self._streets = streets = streets_of(trip.town)
        start, end = (streets.poses[n] for n in trip.poses(len(streets.poses), random))
        self.ego = Car(start)
        self.traffic = Traffic(streets, self.ego, trip.vehicles, random.spawn(1)[0])
        return streets.map.plan(start, end)

    def tick(self, steer: float, pedal: float) -> RoadScene:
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
        return RoadScene(
            ego.body(),
            [driver.body() for driver in others],
            impulse=max(blows, default=0.0),
            off_road=beyond_edge > _KERB,
            noise=condition.noise,
        )

    def draw(self, scene: RoadScene, referee: Referee) -> Array:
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


_WIDTH, _HEIGHT, _CAPTION = 800, 680, 40
_FINE = 2
"""Pillow does not smooth edges, so everything is drawn this much larger and then reduced."""
_MARGIN = 10.0

_BLOCK, _PAVEMENT, _ROAD, _MARKING = "#cfdcc4", "#e9e7e0", "#565c66", "#e9e7e0"
_EGO, _CRASHED, _ROUTE, _SENSED, _UNSEEN = "#2f8cff", "#f03e3e", "#7cc0ff", "#ffb534", "#fafbfc"
_INK, _PAPER = "#1d2430", "#ffffff"
_VEILS = {"clear": "#ffffff00", "rain": "#2c456b48", "fog": "#dfe2e680", "snow": "#f2f8ff60"}

_HULL = np.array([2.5 - 0.6j, 2.5 + 0.6j, 2 + 1j, -2.5 + 1j, -2.5 - 1j, 2 - 1j])
_WINDSCREEN = np.array([1.3 - 0.75j, 1.3 + 0.75j, 0.5 + 0.65j, 0.5 - 0.65j])


class _Canvas:
    """Draws in metres, with the town in the middle."""

    def __init__(self, town: str, image: Image.Image) -> None:
        plan = streets_of(town).plan
        size = complex(plan.xs[-1], plan.ys[-1])
        room = complex(_WIDTH, _HEIGHT - _CAPTION) * _FINE
        self._scale = min(
            room.real / (size.real + 2 * _MARGIN), room.imag / (size.imag + 2 * _MARGIN)
        )
        self._origin = (room - size * self._scale) / 2 + 1j * _CAPTION * _FINE
        self.pen = ImageDraw.Draw(image)

    def line(self, points: Iterable[complex], colour: str, width: float) -> None:
        self.pen.line(self._pixels(points), colour, round(width * self._scale), joint="curve")

    def polygon(self, points: Iterable[complex], colour: str) -> None:
        self.pen.polygon(self._pixels(points), colour)

    def disc(self, centre: complex, radius: float, colour: str) -> None:
        self.pen.ellipse(self._pixels(centre + side * radius for side in (-1 - 1j, 1 + 1j)), colour)

    def band(self, way: Way, colour: str, width: float) -> None:
        poses = [*way.poses, way.pose_at(way.length + 0.2)]
        edges = [
            [pose.position + side * cmath.rect(width / 2, pose.heading) for pose in poses]
            for side in (1j, -1j)
        ]
        self.polygon([*edges[0], *reversed(edges[1])], colour)

    def car(self, body: Body, colour: str) -> None:
        for outline, fill in ((_HULL, colour), (_WINDSCREEN, _INK)):
            self.polygon(body.position + outline * cmath.rect(1, body.heading), fill)

    def _pixels(self, points: Iterable[complex]) -> list[tuple[float, float]]:
        scaled = (self._origin + self._scale * point for point in points)
        return [(point.real, point.imag) for point in scaled]


def draw(trip: "TownTrip", scene: RoadScene, referee: Referee, traffic: Sequence[Body]) -> Array:
    """Beyond the car's sight the town is veiled, and the cars that it observes are amber."""
    clear, veiled = _backgrounds(trip.town, trip.weather)
    in_sight = Image.new("1", clear.size)
    _Canvas(trip.town, in_sight).disc(scene.ego.position, CONDITIONS[trip.weather].sight, "white")
    image = Image.composite(clear, veiled, in_sight)
    canvas, route, sensed = _Canvas(trip.town, image), referee.route, scene.nearest_others()
    canvas.line(route.points[route.passed :: 2], _ROUTE, 1.0)
    for radius, colour in ((2.6, _PAPER), (2.0, _EGO), (0.8, _PAPER)):
        canvas.disc(route.points[-1], radius, colour)
    for body in traffic:
        canvas.car(body, _SENSED if body in sensed else _UNSEEN)
    canvas.car(scene.ego, _CRASHED if referee.collided else _EGO)
    _caption(canvas.pen, trip, scene, referee)
    return np.asarray(image.reduce(_FINE))


@cache
def _backgrounds(town: str, weather: str) -> tuple[Image.Image, Image.Image]:
    image = Image.new("RGB", (_WIDTH * _FINE, _HEIGHT * _FINE), _BLOCK)
    canvas, streets = _Canvas(town, image), streets_of(town)
    for colour, width in ((_PAVEMENT, LANE_WIDTH + 2 * PAVEMENT), (_ROAD, LANE_WIDTH + 0.2)):
        for way in streets.ways:
            canvas.band(way, colour, width)
    for street in streets.streets:
        end = street.pose_at(street.length)
        left = cmath.rect(LANE_WIDTH / 2, end.heading) * -1j
        if len(street.onward) > 1:
            canvas.line([end.position + left, end.position - left], _MARKING, 0.5)
    for street in streets.streets[::2]:
        left = cmath.rect(LANE_WIDTH / 2, street.poses[0].heading) * -1j
        for dash in zip(street.points[1::6], street.points[4::6], strict=False):
            canvas.line(np.add(dash, left), _MARKING, 0.25)
    veil = Image.new("RGBA", image.size, _VEILS[weather])
    return image, Image.alpha_composite(image.convert("RGBA"), veil).convert("RGB")


def _caption(
    pen: ImageDraw.ImageDraw, trip: "TownTrip", scene: RoadScene, referee: Referee
) -> None:
    font, middle = ImageFont.load_default(16 * _FINE), _CAPTION * _FINE / 2
    what = f"{trip.town}, {trip.weather}, {trip.vehicles} cars"
    how = (
        f"{3.6 * scene.ego.speed:.0f} km/h     {referee.route.remaining:.0f} m to go     "
        f"{referee.ticks / FPS:.1f} of {referee.limit / FPS:.0f} s"
    )
    pen.rectangle((0, 0, _WIDTH * _FINE, 2 * middle), _INK)
    pen.text((middle, middle), what + (", collided" * referee.collided), _PAPER, font, "lm")
    pen.text((_WIDTH * _FINE - middle, middle), how, _PAPER, font, "rm")
