"""`precision=X`: how many episodes to play, decided in rounds from the rows so far.

Each round plays a longer prefix of the fixed episode list to its end, so the stopping point follows
from the rows alone: not from the batch size, the order of finishing or an interruption.
"""

import math

import pandas as pd

from hrleval.evaluation.intervals import Estimate, rarest_ruled_out
from hrleval.evaluation.summary import Labels, clusters_of, estimate, scored

FIRST_ROUND = 64
FEWEST_FOR_A_MEAN = 400
"""Enough that a failure in one episode of a hundred is missed less than 2% of the time."""

_LEAST_GROWTH, _MOST_GROWTH = 1.1, 4.0
_MARGIN = 1.15
"""Aiming a little long offsets the luck of stopping when the spread happens to look small."""
_FEWEST_OUTLIERS = 20
"""Where rare outliers make the spread, the t interval is too narrow until this many are seen."""
_NEGLIGIBLE = 0.1
"""Outliers do not matter while the interval is within this share of the precision asked for."""


def next_stop(rows: pd.DataFrame, metric: str, precision: float, limit: int, labels: Labels) -> int:
    """The number of episodes to have played after the next round; `len(rows)` means stop."""
    growth = _growth(rows, metric, precision, labels)
    return len(rows) if growth is None else min(math.ceil(len(rows) * growth), limit)


def is_reached(rows: pd.DataFrame, metric: str, precision: float, labels: Labels) -> bool:
    """Whether the interval is narrow enough, and rests on enough episodes to be believed."""
    return _growth(rows, metric, precision, labels) is None


def _growth(rows: pd.DataFrame, metric: str, precision: float, labels: Labels) -> float | None:
    """The factor by which the run should grow in its next round, or `None` if it is done."""
    good = scored(rows)
    found = estimate(good[metric], clusters_of(good, labels)) if metric in good else None
    if found is None or found.n < 2:
        return _MOST_GROWTH
    width = (found.high - found.low) / 2
    if not width <= precision:
        factor = _MARGIN * (width / precision) ** 2 if math.isfinite(width) else _MOST_GROWTH
    elif found.method == "Wilson":  # It already allows for an outcome that has not been seen.
        return None
    else:
        scores = good[metric].dropna().astype(float)
        factor = _episodes_for_rare_failures(scores, found, precision) / len(scores)
        if factor <= 1:
            return None
    return min(max(factor, _LEAST_GROWTH), _MOST_GROWTH)


def _episodes_for_rare_failures(scores: pd.Series, mean: Estimate, precision: float) -> float:
    """How many episodes it takes before rare failures cannot upset a narrow interval."""
    n = len(scores)
    # A failure that has not been seen yet is taken to lose the whole score.
    unseen = n * rarest_ruled_out(n) * abs(mean.value) / precision
    # With k outliers among n scores, the squared skewness is about n / k.
    matters = mean.high - mean.value > _NEGLIGIBLE * precision
    seen = _FEWEST_OUTLIERS * scores.skew() ** 2 if matters and n > 2 else 0
    return max(FEWEST_FOR_A_MEAN, unseen, seen)
