"""Descriptions of one sample, and intervals for the difference or the ratio of two."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hrleval.evaluation.intervals import (
    CONFIDENCE,
    Estimate,
    cluster_scores,
    clustered_interval,
    mean_interval,
    rate_interval,
    wilson_bounds,
)
from hrleval.evaluation.summary import Clusters
from hrleval.trees import Array

EPISODE, TRAINING_RUN = "episode", "training run"
"""Two of the units that a sample may count. The others are clusters, such as tasks or routes."""

POWER = 0.8
"""The chance of a verdict that `Difference.more` plans for."""

_NEGLIGIBLE = 0.1
"""A source of error may stay as it is below this share of the variance that a verdict allows."""


def interquartile_mean(scores: Array) -> float:
    """The mean of scores (n,) without their lowest and their highest quarter."""
    cut = len(scores) // 4
    return float(np.sort(scores)[cut : len(scores) - cut].mean())


def worst_mean(scores: Array, higher_is_better: bool = True) -> float:
    """The mean of the worst tenth, rounded up to a whole episode."""
    ranked = np.sort(scores)[:: 1 if higher_is_better else -1]
    return float(ranked[: -(-len(scores) // 10)].mean())


class SharedScores(NamedTuple):
    """The scores of several sides on the episodes that all of their runs played."""

    sides: list[Array]
    """For each side, an array (training runs, units)."""
    unit: str
    """What a column is: an episode, or a cluster such as a task."""


def on_shared_episodes(
    sides: Sequence[Sequence[pd.Series]], clusters: Clusters | None
) -> SharedScores | None:
    """Line up runs' scores, which are indexed by seed. `None` if under half of them are shared."""
    runs = [run for side in sides for run in side]
    seeds = reduce(pd.Index.intersection, (run.index for run in runs))
    if len(seeds) < max(2, min(map(len, runs)) / 2):
        return None
    aligned = [
        np.array([run.to_numpy()[run.index.get_indexer(seeds)] for run in side]) for side in sides
    ]
    if clusters and (ids := clusters.ids.loc[seeds]).nunique() > 1:
        return SharedScores([cluster_scores(side, ids) for side in aligned], clusters.unit)
    return SharedScores(aligned, EPISODE)


def mean_of_runs(runs: Sequence[pd.Series], clusters: Clusters | None, is_rate: bool) -> Estimate:
    """The mean score of one or more training runs, each given as its scores by episode seed.

    One run gets an interval over its episodes or clusters. Several get one that allows both for
    the spread between the runs and for the luck of the episodes that they share.
    """
    if len(runs) == 1:
        [scores] = runs
        if clusters and (ids := clusters.ids.loc[scores.index]).nunique() > 1:
            return clustered_interval(scores.to_numpy(), ids, is_rate)
        return rate_interval(round(scores.sum()), len(scores)) if is_rate else mean_interval(scores)

    mean = mean_interval([scores.mean() for scores in runs])
    units = min(map(len, runs), default=0)
    if runs and (shared := on_shared_episodes([runs], clusters)):
        [table] = shared.sides
        units = table.shape[1]
        two_way = paired_difference(table, np.zeros((1, units))).estimate
        if math.isfinite(half := two_way.high - two_way.value):
            mean = Estimate(mean.value, mean.value - half, mean.value + half, mean.n, "two-way t")
    if is_rate and runs:  # Runs that never fail have no spread, but are no certainty.
        low, high = wilson_bounds(mean.value, units * len(runs))
        low, high = min(low, mean.low), max(high, mean.high)
        mean = mean._replace(low=max(low, 0.0), high=min(high, 1.0))
    return mean


class Difference(NamedTuple):
    """A difference between two means, and what it would take to be sure of its sign."""

    estimate: Estimate
    more: Mapping[str, int]
    """How many more of each unit would give a verdict, if the observed difference is the truth."""


class ErrorSource(NamedTuple):
    """One source of error: its share of the difference's variance, from `n` units."""

    variance: float
    n: int
    unit: str
    pooled_freedom: float | None = None
    """The degrees of freedom of a sum of several sources."""

    @property
    def freedom(self) -> float:
        """Its degrees of freedom. Clusters get half as many, to keep false verdicts under 5%.

        Tasks tend to favour one side or the other outright, which is far from a normal sample.
        """
        if self.pooled_freedom is not None:
            return self.pooled_freedom
        return self.n - 1 if self.unit in (EPISODE, TRAINING_RUN) else max((self.n - 1) / 2, 1)


def pooled(noises: Sequence[ErrorSource]) -> ErrorSource:
    """Independent errors as one, with Satterthwaite's degrees of freedom and the smallest n."""
    variance, fewest = sum(noise.variance for noise in noises), min(noises, key=lambda one: one.n)
    if not variance > 0:
        return ErrorSource(variance, fewest.n, fewest.unit)
    freedom = 1 / sum((noise.variance / variance) ** 2 / noise.freedom for noise in noises)
    return ErrorSource(variance, fewest.n, fewest.unit, freedom)


def paired_difference(
    a: Array, b: Array, confidence: float = CONFIDENCE, unit: str = EPISODE
) -> Difference:
    """The mean of `a` less that of `b`, each of shape (training runs, shared episodes or `unit`s).

    Runs and episodes are both random, so both add to the error. With one run a side this is the
    paired t interval; where no episode favours one side in all of its runs, it is Welch's.
    """
    episodes = a.shape[1]
    by_episode = a.mean(axis=0) - b.mean(axis=0)
    sides = [side for side in (a, b) if len(side) > 1]
    # What is peculiar to one run in one episode is already in the spread of the runs' means.
    shared = variance_of(by_episode) - sum(residual_of(side) / len(side) for side in sides)
    noises = [noise_of(side.mean(axis=1), TRAINING_RUN) for side in sides]
    noises.append(ErrorSource(max(shared, 0) / episodes, episodes, unit))
    method = "two-way t" if sides else "paired t"
    return t_difference(float(by_episode.mean()), noises, confidence, method)


def unpaired_difference(
    a: Array, b: Array, units: tuple[str, str], confidence: float = CONFIDENCE
) -> Difference:
    """Welch's interval, for two samples that share no episodes."""
    noises = [noise_of(a, units[0]), noise_of(b, units[1])]
    return t_difference(float(a.mean() - b.mean()), noises, confidence, "Welch t")


def paired_rate_difference(a: Array, b: Array, confidence: float = CONFIDENCE) -> Difference:
    """Bonett and Price's interval for two flags, which keeps its width when they seldom differ."""
    n = len(a)
    gained, lost = ((np.sum(side) + 1) / (n + 2) for side in (a > b, a < b))
    error = math.sqrt((gained + lost - (gained - lost) ** 2) / (n + 2))
    half = float(special.ndtri((1 + confidence) / 2)) * error
    value, centre = float(np.mean(a - b)), float(gained - lost)
    estimate = Estimate(value, max(centre - half, -1), min(centre + half, 1), n, "Bonett-Price")
    return Difference(estimate, _more(value, [ErrorSource(error**2, n, EPISODE)], confidence))


def t_difference(
    value: float, noises: Sequence[ErrorSource], confidence: float, method: str
) -> Difference:
    """Student's interval for a sum of errors, with Satterthwaite's degrees of freedom."""
    variance = sum(noise.variance for noise in noises)
    half, n, more = math.nan, min(noise.n for noise in noises), {}
    if variance > 0:
        freedom = pooled(noises).freedom
        half = float(special.stdtrit(freedom, (1 + confidence) / 2)) * variance**0.5
        n, more = max(noises, key=_size).n, _more(value, noises, confidence)
    elif variance == 0 and value:
        # With no spread to go by, a difference counts only once the sign test says that it does.
        enough = math.ceil(1 - math.log2(1 - confidence))
        if max(noise.n for noise in noises) >= enough:
            half = 0.0
        else:
            more = {min(noises, key=_size).unit: enough - n}
    return Difference(Estimate(value, value - half, value + half, n, method), more)


def _size(noise: ErrorSource) -> tuple[float, int]:
    return noise.variance, noise.n


def _more(value: float, noises: Sequence[ErrorSource], confidence: float) -> dict[str, int]:
    """Every source of error that matters shrinks alike: more runs do not stand in for episodes."""
    variance = sum(noise.variance for noise in noises)
    if abs(value) <= 1e-6 * variance**0.5:
        return {}
    z = float(special.ndtri((1 + confidence) / 2))
    allowed = (value / (z + float(special.ndtri(POWER)))) ** 2
    for_t = z**2 / 2  # A t test needs about this many more than a z test.
    return {
        noise.unit: max(1, math.ceil(noise.n * variance / allowed + for_t) - noise.n)
        for noise in sorted(noises, key=lambda noise: (noise.unit != TRAINING_RUN, noise.n))
        if noise.variance > _NEGLIGIBLE * min(allowed, variance)
    }


def noise_of(sample: Array, unit: str) -> ErrorSource:
    """The error of the mean of a sample (n,)."""
    return ErrorSource(variance_of(sample) / len(sample), len(sample), unit)


def variance_of(sample: Array) -> float:
    """The variance of a sample (n,), which is exactly 0 if its values are equal."""
    return float((sample - sample[0]).var(ddof=1)) if len(sample) > 1 else math.nan


def residual_of(scores: Array) -> float:
    """The mean square of scores (runs, episodes) that neither run nor episode explains."""
    rest = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    return float(np.square(rest).sum()) / ((scores.shape[0] - 1) * (scores.shape[1] - 1))


def paired_ratio(top: Array, bottom: Array) -> Estimate:
    """The ratio of two paired means, with Fieller's interval; NaN unless `bottom` is surely > 0."""
    n = len(top)
    if n > 1 and bottom.mean() > 0:
        y, x = top.mean(), bottom.mean()
        spread = np.cov(top, bottom) / n * special.stdtrit(n - 1, (1 + CONFIDENCE) / 2) ** 2
        a, b, c = x * x - spread[1, 1], x * y - spread[0, 1], y * y - spread[0, 0]
        if a > 0:
            root = math.sqrt(max(b * b - a * c, 0))
            return Estimate(float(y / x), (b - root) / a, (b + root) / a, n, "Fieller")
    return Estimate(math.nan, math.nan, math.nan, n, "Fieller")
