"""The town from above."""

import cmath
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hrleval.envs.driving import FPS
from hrleval.envs.driving.rules import Referee
from hrleval.envs.driving.scene import Body, Scene
from hrleval.envs.driving.town import TownTrip
from hrleval.envs.driving.town.plans import CONDITIONS
from hrleval.envs.driving.town.streets import LANE_WIDTH, PAVEMENT, Way, streets_of
from hrleval.trees import Array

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


def draw(trip: TownTrip, scene: Scene, referee: Referee, traffic: Sequence[Body]) -> Array:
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


def _caption(pen: ImageDraw.ImageDraw, trip: TownTrip, scene: Scene, referee: Referee) -> None:
    font, middle = ImageFont.load_default(16 * _FINE), _CAPTION * _FINE / 2
    what = f"{trip.town}, {trip.weather}, {trip.vehicles} cars"
    how = (
        f"{3.6 * scene.ego.speed:.0f} km/h     {referee.route.remaining:.0f} m to go     "
        f"{referee.ticks / FPS:.1f} of {referee.limit / FPS:.0f} s"
    )
    pen.rectangle((0, 0, _WIDTH * _FINE, 2 * middle), _INK)
    pen.text((middle, middle), what + (", collided" * referee.collided), _PAPER, font, "lm")
    pen.text((_WIDTH * _FINE - middle, middle), how, _PAPER, font, "rm")
