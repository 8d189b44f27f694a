"""The strengths that a search may try: one parameter, in one direction."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Unit: TypeAlias = Literal["factor", "share", "steps", "own"]

_SPAN = 10_000
"""How much weaker than its limit the first rung is."""
_LEAST_FACTOR = math.log(1.01)
_COARSE_RATIO = 2.5


@dataclass(frozen=True)
class Ladder:
    """Rung 0 changes nothing, and each further one is a fixed ratio further from it."""

    key: str
    """The parameter's config key: `perturbation.std`."""
    unit: Unit
    values: tuple[float, ...]

    @staticmethod
    def of(key: str, unit: Unit, neutral: float, limit: float, resolution: float) -> "Ladder":
        """Rungs up to `limit`, at most `resolution` apart, and rounded so as to be easy to type."""
        far = Ladder(key, unit, (neutral,)).distance(limit)
        near = {"steps": 1, "factor": min(_LEAST_FACTOR, far / 10)}.get(unit, far / _SPAN)
        count = math.ceil(math.log(far / near) / math.log1p(resolution))
        offsets = np.geomspace(near, far, count + 1)[:-1] * (1 if limit > neutral else -1)
        match unit:
            case "steps":
                values: list[float] = [round(neutral + offset) for offset in offsets]
            case "factor":
                values = [float(f"{math.exp(offset):.4g}") for offset in offsets]
            case _:
                values = [neutral + float(f"{offset:.3g}") for offset in offsets]
        within = [value for value in values if min(neutral, limit) < value < max(neutral, limit)]
        return Ladder(key, unit, tuple(dict.fromkeys([neutral, *within, limit])))

    @property
    def top(self) -> int:
        return len(self.values) - 1

    @property
    def rising(self) -> bool:
        return self.values[-1] > self.values[0]

    def distance(self, value: float) -> float:
        """How far `value` is from changing nothing. Halving is as far as doubling."""
        return abs(math.log(value) if self.unit == "factor" else value - self.values[0])

    def value_at(self, rung: float) -> float:
        """The strength at a place between two rungs."""
        return float(np.interp(rung, range(len(self.values)), self.values))

    def coarse(self) -> set[int]:
        """A few rungs from the first to the last, at even ratios."""
        logs = np.log([self.distance(value) for value in self.values[1:]])
        count = math.ceil((logs[-1] - logs[0]) / math.log(_COARSE_RATIO))
        wanted = np.linspace(logs[0], logs[-1], count + 1)
        if self.unit == "factor":  # Or the last step would leap from x2.5 to x10.
            wanted = np.append(wanted, (wanted[-1] + wanted[-2:][0]) / 2)
        return set((1 + np.abs(logs - wanted[:, None]).argmin(axis=1)).tolist())
