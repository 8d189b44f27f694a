"""The two towns and the conditions in which they are driven."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

POSE_SHARES = (0.25, 0.75)
"""Where along each street its poses lie."""


@dataclass(frozen=True)
class Plan:
    """Junctions on a lattice, with a two-way road between neighbours."""

    xs: tuple[int, ...]
    ys: tuple[int, ...]
    closed: tuple[set[complex], ...] = ()
    """Neighbours with no road between them."""

    @cached_property
    def streets(self) -> list[tuple[complex, complex]]:
        """Each direction of each road, from junction to junction."""
        rows = [[complex(x, y) for x in self.xs] for y in self.ys]
        lines = [*rows, *zip(*rows, strict=True)]
        roads = [pair for line in lines for pair in itertools.pairwise(line)]
        return [way for a, b in roads if {a, b} not in self.closed for way in ((a, b), (b, a))]

    @property
    def pose_count(self) -> int:
        return len(POSE_SHARES) * len(self.streets)


PLANS = {
    "grid": Plan((0, 80, 160), (0, 80, 160)),
    "borough": Plan((0, 60, 130, 190), (0, 75, 135), ({60, 60 + 75j}, {130 + 75j, 130 + 135j})),
}


class Condition(NamedTuple):
    """Our own stand-in for weather. It affects the agent's car, and not the traffic."""

    sight: float
    """How far other cars are sensed, in metres."""
    noise: float
    """The standard deviation of every observed coordinate, in metres."""
    grip: float
    """The share of its braking that the car keeps."""


CONDITIONS = {
    "clear": Condition(sight=50, noise=0.0, grip=1.0),
    "rain": Condition(sight=35, noise=0.1, grip=0.6),
    "fog": Condition(sight=15, noise=0.2, grip=0.9),
    "snow": Condition(sight=30, noise=0.15, grip=0.35),
}
