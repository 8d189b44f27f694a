"""The 95% intervals that every summary uses, over episodes or over clusters of episodes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hrleval.trees import Array

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A value with its interval, which is NaN where the data cannot give one."""

    value: float
    low: float
    high: float
    n: int
    """The number of independent units behind it: episodes, tasks, routes or training runs."""
    method: str
    episodes: int | None = None
    """For a rate whose units are larger than an episode, the number of episodes in them."""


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
    return Estimate(successes / n, *wilson_bounds(successes / n, n, confidence), n, "Wilson")


def wilson_bounds(rate: float, n: float, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """The ends of Wilson's interval for a rate seen in `n` trials, which need not be whole."""
    z = float(special.ndtri((1 + confidence) / 2))
    centre = (rate * n + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(rate * (1 - rate) * n + z**2 / 4) / (n + z**2)
    return centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0


def cluster_scores(scores: Array, clusters: ArrayLike) -> Array:
    """Turn scores (..., episodes) into one score for each cluster (..., clusters), in sorted order.

    Episodes of one task or route are alike, so only the clusters are independent. Where all
    clusters have the same size, the result is their means. Otherwise it is their jackknife
    pseudo-values, centred so that every episode still weighs the same in the overall mean, and
    spread so that a t interval over them has the width of their effective number.
    """
    _, cluster_of, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    mean = scores.mean(axis=-1, keepdims=True)
    if len(sizes) < 2:
        return mean
    deviations = (scores - mean)[..., np.argsort(cluster_of, kind="stable")]
    totals = np.add.reduceat(deviations, sizes.cumsum() - sizes, axis=-1)
    influence = totals * (len(sizes) - 1) / (sizes.sum() - sizes)
    # A few large clusters leave fewer degrees of freedom than the count of clusters suggests.
    effective = max(sizes.sum() ** 2 / np.square(sizes).sum(), 2)
    needed, usual = special.stdtrit([effective - 1, len(sizes) - 1], (1 + CONFIDENCE) / 2)
    return mean + (influence - influence.mean(axis=-1, keepdims=True)) * (needed / usual)


def clustered_interval(values: Array, clusters: ArrayLike, is_rate: bool = False) -> Estimate:
    """The mean of values (episodes,), with an interval that takes each cluster as one unit.

    A rate gets Wilson's interval for the number of independent episodes that would be as precise
    (Korn and Graubard, 1998), which lies between the number of clusters and that of episodes.
    """
    mean = mean_interval(cluster_scores(values, clusters))._replace(value=float(values.mean()))
    if not is_rate:
        return mean
    rate, effective = mean.value, float(mean.n)
    if 0 < rate < 1:
        error = (mean.high - rate) / float(special.ndtri((1 + CONFIDENCE) / 2))
        effective = rate * (1 - rate) / error**2 if error > 0 else math.inf
    effective = min(max(effective, mean.n), len(values))
    return Estimate(rate, *wilson_bounds(rate, effective), mean.n, "Wilson", len(values))


def rarest_ruled_out(n: int) -> float:
    """An event that happened in none of `n` trials is rarer than this, with 95% confidence."""
    return 1 - (1 - CONFIDENCE) ** (1 / n)
