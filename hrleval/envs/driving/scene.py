"""What a simulator reports at each tick, and what an agent observes of it."""

import cmath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from hrleval.envs.driving.routes import Route
from hrleval.trees import Array

SIGHT = 50.0
"""The furthest that anything is sensed, in metres."""
MOST_OTHERS = 8

_WAYPOINTS = 2.5 * np.arange(1, 13)
_UNIT = 10.0
"""Lengths are observed in tens of metres, and speeds in tens of metres a second."""
_BOUND = 10.0


class Body(NamedTuple):
    """A vehicle or a pedestrian."""

    position: complex
    heading: float
    speed: float
    length: float


@dataclass(frozen=True, slots=True)
class RoadScene:
    """The world after a tick."""

    ego: Body
    others: Sequence[Body] = ()
    """Those in sight."""
    impulse: float = 0.0
    """The hardest blow that the car took in this tick, in newton seconds."""
    off_road: bool = False
    light: Literal["red", "go"] | None = None
    """The traffic light at whose line the car stands."""
    noise: float = 0.0
    """The standard deviation, in metres, of every observed coordinate."""
    images: Mapping[str, Array] = field(default_factory=dict)

    def nearest_others(self) -> list[Body]:
        """Return up to `MOST_OTHERS` of the bodies in sight, the nearest first."""
        ranked = sorted(self.others, key=lambda body: abs(body.position - self.ego.position))
        return ranked[:MOST_OTHERS]


def state_space() -> spaces.Box:
    """The space of what `observe` returns: 75 numbers within ±10."""
    return spaces.Box(-_BOUND, _BOUND, (3 + 2 * len(_WAYPOINTS) + 6 * MOST_OTHERS,), np.float32)


def observe(scene: RoadScene, route: Route, random: np.random.Generator) -> Array:
    """The car's own state, then waypoints and others, with x ahead of it and y to its right."""
    ego, others = scene.ego, scene.nearest_others()
    points = np.concatenate([route.ahead(_WAYPOINTS), [body.position for body in others]])
    if scene.noise:
        points += random.normal(0, scene.noise, 2 * len(points)).view(complex)
    seen = ((points - ego.position) * cmath.rect(1 / _UNIT, -ego.heading)).view(float).tolist()

    state = [ego.speed / _UNIT, route.remaining / _UNIT, scene.light == "red"]
    state += seen[: 2 * len(_WAYPOINTS)]
    for row, body in enumerate(others, len(_WAYPOINTS)):
        facing = cmath.rect(1, body.heading - ego.heading)
        state += seen[2 * row : 2 * row + 2]
        state += facing.real, facing.imag, body.speed / _UNIT, body.length / _UNIT
    state += [0.0] * 6 * (MOST_OTHERS - len(others))
    return np.array(state, np.float32).clip(-_BOUND, _BOUND)
