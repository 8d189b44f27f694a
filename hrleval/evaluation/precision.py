"""`precision=X`: how many episodes to play, decided in rounds from the rows so far.

Each round plays a longer prefix of the fixed episode list to its end, so the stopping point follows
from the rows alone: not from the batch size, the order of finishing or an interruption.
"""

import math

import pandas as pd

from hrleval.evaluation.summary import estimate, scored

FIRST_ROUND = 64
"""Enough that a failure in one episode of twenty is missed less than 4% of the time."""

_LEAST_GROWTH, _MOST_GROWTH = 1.1, 4.0
_MARGIN = 1.15
"""Aiming a little long offsets the luck of stopping when the spread happens to look small."""


def half_width(rows: pd.DataFrame, metric: str) -> float:
    """Of the 95% interval of the metric's mean; infinite while there is none."""
    found = estimate(scored(rows)[metric]) if metric in rows else None
    return math.inf if found is None or found.n < 2 else (found.high - found.low) / 2


def next_round(played: int, width: float, precision: float, limit: int) -> int:
    """The episodes to have played by the end of the next round; `played` itself means stop."""
    if width <= precision:
        return played
    growth = min(max(_MARGIN * (width / precision) ** 2, _LEAST_GROWTH), _MOST_GROWTH)
    return min(math.ceil(played * growth), limit)
