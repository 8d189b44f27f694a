"""The gate's test: bounds on a mean that stay true however often, and however early, it looks.

Two things make them hold. Each look uses only its share of the error rate. And each bound counts
one more score than was played, a bad one that stands for the failures that were not seen. That
keeps a bound honest for skewed scores, rare failures and scores that are all the same.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from hrleval.evaluation.intervals import CONFIDENCE
from hrleval.evaluation.looks import share_of_error
from hrleval.trees import Array


@dataclass(frozen=True)
class ErrorRates:
    """The chance that one look may take of a wrong verdict, in each direction."""

    of_passing: float
    of_failing: float
    is_last: bool
    """Whether every planned episode has been played."""

    @staticmethod
    def at(stopped_after: int | None, checks: int = 1) -> "ErrorRates":
        """Return the rates for an early look after so many episodes, or with `None` for the last.

        Any one of its `checks` can fail a gate, so they divide that rate between them. A gate
        passes only if they all do, so that rate needs no dividing.
        """
        rate = (1 - CONFIDENCE) * (share_of_error(stopped_after) if stopped_after else 0.5)
        return ErrorRates(rate, rate / checks, is_last=not stopped_after)

    @property
    def fewest_to_fail(self) -> int:
        """The number of episodes that it takes to fail a contender that loses every one."""
        return math.floor(-math.log2(self.of_failing)) + 1


def lower_bound(scores: Array, unseen: float, error: float) -> float:
    """Return a bound that the true mean of scores (n,) is below with a chance of at most `error`.

    It is Gaffke's bound: a quantile of the mean under random weights, where one added score is as
    low as `unseen`. A beta distribution with that mean's two moments gives the quantile. For flags
    this is exactly Clopper and Pearson's bound.
    """
    sample = np.append(scores, min(unseen, scores.min()))
    lowest, span = float(sample.min()), float(np.ptp(sample))
    if not span:
        return lowest
    scaled = (sample - lowest) / span
    mean = scaled.mean()
    weight = mean * (1 - mean) * (len(sample) + 1) / scaled.var() - 1
    return lowest + span * float(special.betaincinv(mean * weight, (1 - mean) * weight, error))


def bounds_of_lead(
    ours: Array,
    theirs: Array,
    margin: float,
    rates: ErrorRates,
    is_rate: bool = False,
    is_strict: bool = False,
) -> tuple[float, float]:
    """Return bounds on the mean of `ours` less `theirs`, each (n,) and on the same episodes.

    Higher is better. The bounds are sharpest where they say that `ours` is better, or that it is
    worse by more than `margin`. If `is_strict`, an early lead must outweigh an unseen failure.
    """
    leads = ours - theirs
    if is_rate:
        return lower_bound(leads, -1, rates.of_passing), -lower_bound(-leads, -1, rates.of_failing)
    whole_score = max(abs(ours.mean()), abs(theirs.mean()))
    if not (whole_score or leads.any() or rates.is_last):
        return -math.inf, math.inf  # Nothing has shown yet how large a score can be.
    low = _lower_bound_of_lead(leads, 0, whole_score, rates.of_passing, rates.is_last)
    if is_strict and not rates.is_last:
        low = min(low, lower_bound(leads, -whole_score, rates.of_passing))
    return low, -_lower_bound_of_lead(-leads, margin, whole_score, rates.of_failing, rates.is_last)


def _lower_bound_of_lead(
    leads: Array, point: float, whole_score: float, error: float, is_last: bool
) -> float:
    """Bound the mean lead from below, taking an unseen failure to lose the whole score.

    To show that the lead is above `point`, it is enough that the unseen episode falls as far below
    that as any episode was above it, and twice as far as any was below. Before the last look this
    needs an episode below `point`: a lead that holds every time is what hides rare failures best.
    """
    mirrored = point - max(leads.max() - point, 2 * (point - leads.min()))
    may_mirror = is_last or (leads < point).any()
    if may_mirror and (bound := lower_bound(leads, mirrored, error)) > point:
        return bound
    return lower_bound(leads, min(mirrored, -whole_score), error)


def bounds_of_mean(
    scores: Array, floor: float, rates: ErrorRates, is_rate: bool = False
) -> tuple[float, float]:
    """Return bounds on the mean of scores (n,) that are to be held against `floor`."""
    mean, spread = float(scores.mean()), float(np.ptp(scores))
    reach = max(abs(mean), spread)
    worst, best = (0, 1) if is_rate else (mean - reach, max(mean + reach, floor + abs(floor)))
    low = lower_bound(scores, worst, rates.of_passing)
    high = -lower_bound(-scores, -best, rates.of_failing)
    if is_rate or spread or rates.is_last:
        return low, high
    # Scores that are all the same do not show how large a rare reward can be.
    return low if reach else -math.inf, math.inf
