"""A suite, and the order of its episodes, in which every beginning is a balanced subset."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
U = TypeVar("U")

Options: TypeAlias = Mapping[str, Any]

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Suite:
    """A named list of episodes, which plays each of its routes in each of its weathers."""

    name: str
    fields: Options = field(default_factory=dict)
    """Reset options that all of its episodes share: a town, the traffic."""
    routes: Sequence[Options] | Path = ()
    """The options that differ, such as `start` and `end`; or a pose file, read once needed."""
    weathers: Sequence[Any] = ()
    """Values of the option `weather`. Without any, each route is played once, as it is."""


def weather_of(row: Options) -> str:
    """A row's weather in lower case, since rows are ordered before their spelling is checked."""
    return str(row.get("weather")).casefold()


def numbered(rows: Iterable[Options]) -> list[tuple[int, Options]]:
    """Pair each row with the number of its route, from 1.

    A route keeps its number in another weather, but gets a new one if a row is repeated exactly.
    """
    seen: Counter[str] = Counter()
    numbers: dict[tuple[str, int], int] = {}
    routes = []
    for row in rows:
        route = repr([item for item in row.items() if item[0] != "weather"])
        seen[episode := f"{route} {weather_of(row)}"] += 1
        routes.append((numbers.setdefault((route, seen[episode]), len(numbers) + 1), row))
    return routes


def crossed(first: Sequence[T], second: Sequence[U]) -> list[tuple[T, U]]:
    """Return all pairs, ordered so that any first few use each value about equally often."""
    m, n = len(first), len(second)
    lap = math.lcm(m, n)
    return [(first[(i + i // lap) % m], second[i % n]) for i in range(m * n)]


def interleaved(lists: Iterable[Sequence[T]]) -> list[T]:
    """Merge the lists so that all begin at once, and advance in proportion to their lengths."""
    placed = [(i / len(items), item) for items in lists for i, item in enumerate(items)]
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


def spread(kinds: Sequence[object]) -> list[int]:
    """Order the indices of `kinds` so that any first few sample every kind evenly.

    Within a kind, steps of the golden ratio leave no large gap, and each kind starts elsewhere.
    """
    positions = defaultdict(list)
    for position, kind in enumerate(kinds):
        positions[kind].append(position)

    def scattered(items: list[int], phase: float) -> list[int]:
        order = sorted(range(len(items)), key=lambda i: (i * _GOLDEN + phase) % 1)
        return [items[i] for i in order]

    return interleaved(
        scattered(each, k / len(positions)) for k, each in enumerate(positions.values())
    )
