"""The two 95% intervals that every summary uses."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A value with its interval, which is NaN where the data cannot give one."""

    value: float
    low: float
    high: float
    n: int
    method: str


def mean_interval(values: ArrayLike, confidence: float = CONFIDENCE) -> Estimate:
    """The mean of independent values, with Student's t interval."""
    sample = np.asarray(values, float)
    n = len(sample)
    mean = float(sample.mean()) if n else math.nan
    half = math.nan
    if n > 1:
        half = float(special.stdtrit(n - 1, (1 + confidence) / 2) * sample.std(ddof=1) / n**0.5)
    return Estimate(mean, mean - half, mean + half, n, "Student t")


def rate_interval(successes: int, n: int, confidence: float = CONFIDENCE) -> Estimate:
    """A proportion with Wilson's score interval, which keeps its width at 0 and 1."""
    if n == 0:
        return Estimate(math.nan, math.nan, math.nan, 0, "Wilson")
    z = float(special.ndtri((1 + confidence) / 2))
    centre = (successes + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(successes * (n - successes) / n + z**2 / 4) / (n + z**2)
    low = centre - half if successes else 0.0
    high = centre + half if successes < n else 1.0
    return Estimate(successes / n, low, high, n, "Wilson")
