"""The two towns, the conditions in which they are driven, and their suites.

The suites follow CARLA's benchmarks in kind, but their scores do not compare.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hrleval.envs.suites import Suite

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
        """The number of places at which a route can start or end."""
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


_WEATHERS = {"grid": ("clear", "rain"), "borough": ("fog", "snow")}
_VEHICLES = {"empty": 0, "regular": 8, "dense": 40}
_TASKS = {  # The routes, the traffic, and whether a collision is a failure.
    "straight": ("straight", "empty", False),
    "turn": ("turn", "empty", False),
    "full": ("full", "empty", False),
    "full-regular": ("full", "regular", False),
    "nocrash-empty": ("nocrash", "empty", True),
    "nocrash-regular": ("nocrash", "regular", True),
    "nocrash-dense": ("nocrash", "dense", True),
}
# Start and end poses, drawn once among the routes with no turn, with one, and with more.
_ROUTES = {
    "grid": {
        "straight": """0-5 1-4 6-2 6-3 8-12 9-13 15-10 17-20 17-21 22-18 23-19 30-26 30-27 32-36
            32-37 33-37 38-34 38-35 39-34 40-45 41-44 41-45 46-42 46-43 47-43""",
        "turn": """0-32 8-34 8-45 16-34 16-47 20-47 23-39 24-8 24-9 24-13 25-9 26-4 27-4 27-5
            28-20 28-21 29-17 30-12 33-21 38-5 40-23 42-6 42-7 43-3 47-11""",
        "full": """1-21 1-26 4-11 7-29 15-45 20-11 21-18 22-44 22-45 23-5 24-45 25-20 26-11 26-12
            27-14 27-15 29-28 31-10 31-41 32-38 32-46 33-38 34-22 39-33 47-2""",
        "nocrash": """1-44 7-18 8-5 8-40 8-41 10-4 14-3 18-1 19-21 19-32 19-42 21-20 23-36 23-43
            25-39 26-37 30-10 31-18 33-22 39-41 40-27 40-38 41-4 46-35 47-32""",
    },
    "borough": {
        "straight": """0-5 1-9 4-8 5-9 6-2 11-2 11-3 12-20 12-21 13-17 13-20 13-21 16-21 18-14
            22-14 22-15 22-18 29-33 30-27 34-26 34-30 36-40 36-41 52-57 58-54""",
        "turn": """1-49 4-49 10-36 12-51 12-56 14-39 17-51 20-54 26-43 28-59 29-59 32-55 39-5
            40-28 42-21 44-27 45-33 46-20 48-21 52-23 52-30 56-26 58-18 59-18 59-19""",
        "full": """0-22 1-40 2-28 3-25 4-11 7-24 10-29 13-9 16-31 20-47 22-24 22-25 23-13 25-52
            27-32 29-48 30-21 31-2 32-14 41-56 42-51 44-54 47-30 54-36 58-20""",
        "nocrash": """2-20 3-14 7-17 9-28 10-28 10-39 13-7 15-14 21-26 22-34 23-56 30-40 32-10
            35-1 35-25 39-56 41-38 43-6 44-22 45-51 46-28 49-31 52-9 54-15 55-45""",
    },
}


def catalogue() -> Iterator[Suite]:
    """Seven suites for each town, each of 25 routes in two conditions."""
    for town, weathers in _WEATHERS.items():
        for task, (kind, traffic, collision_fails) in _TASKS.items():
            pairs = (route.split("-") for route in _ROUTES[town][kind].split())
            routes = [{"start": int(start), "end": int(end)} for start, end in pairs]
            fields = {"vehicles": _VEHICLES[traffic], "collision_fails": collision_fails}
            yield Suite(f"{town}-{task}", {"town": town, **fields}, routes, weathers)


def aliases() -> dict[str, list[str]]:
    """Return lists of suites by name: `all`, and each word that occurs in a suite's name."""
    names = [suite.name for suite in catalogue()]
    words = (word for name in names for word in name.split("-"))
    return {"all": names} | {word: [n for n in names if word in n.split("-")] for word in words}
