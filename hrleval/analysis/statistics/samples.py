"""Descriptions of one sample, and intervals for the difference or the ratio of two."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from hrleval.evaluation.intervals import CONFIDENCE, Estimate
from hrleval.trees import Array

Unit: TypeAlias = Literal["episode", "training run"]

POWER = 0.8
"""The chance of a verdict that `Difference.more` plans for."""

_NEGLIGIBLE = 0.1
"""A source of error may stay as it is below this share of the variance that a verdict allows."""


def interquartile_mean(scores: Array) -> float:
    cut = len(scores) // 4
    return float(np.sort(scores)[cut : len(scores) - cut].mean())


def worst_mean(scores: Array, higher_is_better: bool = True) -> float:
    """The mean of the worst tenth, rounded up to a whole episode."""
    ranked = np.sort(scores)[:: 1 if higher_is_better else -1]
    return float(ranked[: -(-len(scores) // 10)].mean())


def as_rate(mean: Estimate) -> Estimate:
    return mean._replace(low=max(mean.low, 0.0), high=min(mean.high, 1.0))


class Difference(NamedTuple):
    estimate: Estimate
    more: Mapping[Unit, int]
    """How many more of each unit would give a verdict, if the observed difference is the truth."""


class _Noise(NamedTuple):
    """One source of error: its share of the difference's variance, from `n` units."""

    variance: float
    n: int
    unit: Unit


def paired_difference(a: Array, b: Array, confidence: float = CONFIDENCE) -> Difference:
    """The mean of `a` less that of `b`, each of shape (training runs, shared episodes).

    Runs and episodes are both random, so both add to the error. With one run a side this is the
    paired t interval; where no episode favours one side in all of its runs, it is Welch's.
    """
    episodes = a.shape[1]
    by_episode = a.mean(axis=0) - b.mean(axis=0)
    sides = [side for side in (a, b) if len(side) > 1]
    # What is peculiar to one run in one episode is already in the spread of the runs' means.
    shared = _variance(by_episode) - sum(_residual(side) / len(side) for side in sides)
    noises = [_noise(side.mean(axis=1), "training run") for side in sides]
    noises.append(_Noise(max(shared, 0) / episodes, episodes, "episode"))
    method = "two-way t" if sides else "paired t"
    return _t_difference(float(by_episode.mean()), noises, confidence, method)


def two_way_mean(scores: Array) -> Estimate:
    """The mean of (training runs, shared episodes), with the error of both in its interval."""
    return paired_difference(scores, np.zeros((1, scores.shape[1]))).estimate


def unpaired_difference(
    a: Array, b: Array, units: tuple[Unit, Unit], confidence: float = CONFIDENCE
) -> Difference:
    """Welch's interval, for two samples that share no episodes."""
    noises = [_noise(a, units[0]), _noise(b, units[1])]
    return _t_difference(float(a.mean() - b.mean()), noises, confidence, "Welch t")


def paired_rate_difference(a: Array, b: Array, confidence: float = CONFIDENCE) -> Difference:
    """Bonett and Price's interval for two flags, which keeps its width when they seldom differ."""
    n = len(a)
    gained, lost = ((np.sum(side) + 1) / (n + 2) for side in (a > b, a < b))
    error = math.sqrt((gained + lost - (gained - lost) ** 2) / (n + 2))
    half = float(special.ndtri((1 + confidence) / 2)) * error
    value, centre = float(np.mean(a - b)), float(gained - lost)
    estimate = Estimate(value, max(centre - half, -1), min(centre + half, 1), n, "Bonett-Price")
    return Difference(estimate, _more(value, [_Noise(error**2, n, "episode")], confidence))


def _t_difference(
    value: float, noises: Sequence[_Noise], confidence: float, method: str
) -> Difference:
    variance = sum(noise.variance for noise in noises)
    half, n, more = math.nan, min(noise.n for noise in noises), {}
    if variance > 0:
        freedom = variance**2 / sum(noise.variance**2 / (noise.n - 1) for noise in noises)
        half = float(special.stdtrit(freedom, (1 + confidence) / 2)) * variance**0.5
        n, more = max(noises).n, _more(value, noises, confidence)
    elif variance == 0 and value:
        # With no spread to go by, a difference counts only once the sign test says that it does.
        enough = math.ceil(1 - math.log2(1 - confidence))
        if max(noise.n for noise in noises) >= enough:
            half = 0.0
        else:
            more = {min(noises).unit: enough - n}
    return Difference(Estimate(value, value - half, value + half, n, method), more)


def _more(value: float, noises: Sequence[_Noise], confidence: float) -> dict[Unit, int]:
    """Every source of error that matters shrinks alike: more runs do not stand in for episodes."""
    variance = sum(noise.variance for noise in noises)
    if abs(value) <= 1e-6 * variance**0.5:
        return {}
    z = float(special.ndtri((1 + confidence) / 2))
    allowed = (value / (z + float(special.ndtri(POWER)))) ** 2
    for_t = z**2 / 2  # A t test needs about this many more than a z test.
    return {
        noise.unit: max(1, math.ceil(noise.n * variance / allowed + for_t) - noise.n)
        for noise in sorted(noises, key=lambda noise: (noise.unit != "training run", noise.n))
        if noise.variance > _NEGLIGIBLE * min(allowed, variance)
    }


def _noise(sample: Array, unit: Unit) -> _Noise:
    return _Noise(_variance(sample) / len(sample), len(sample), unit)


def _variance(sample: Array) -> float:
    return float((sample - sample[0]).var(ddof=1)) if len(sample) > 1 else math.nan


def _residual(scores: Array) -> float:
    """The mean square that neither the run nor the episode explains."""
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
