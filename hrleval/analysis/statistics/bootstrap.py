"""Scores across tasks (Agarwal et al., 2021), with a bootstrap that resamples runs within tasks."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from hrleval.evaluation.intervals import CONFIDENCE, Estimate, rate_interval
from hrleval.trees import Array

RESAMPLES = 2000
METHOD = "stratified bootstrap"


class Resampled:
    """One method's normalised scores: for each task, one for each training run.

    A resample is a row of weights on the runs, and row 0 is the sample itself. Every task weighs
    the same. A plain bootstrap is too narrow with few runs, so this one draws n - 1 of a task's n
    runs, which makes its variance unbiased, and widens its percentiles as Student's t does.
    """

    def __init__(self, tasks: Sequence[Array], generator: np.random.Generator) -> None:
        self._tasks = tasks
        self._weights = [_weights(len(runs), generator) for runs in tasks]
        self._scores = np.concatenate(tasks)
        self._pooled = np.hstack(self._weights) / len(tasks)
        has_spread = all(len(runs) > 1 for runs in tasks)
        self._freedom = len(self._scores) - len(tasks) if has_spread else 0

    def mean(self) -> Estimate:
        """The mean over tasks of each task's mean."""
        return self._estimate(self._pooled @ self._scores, self._freedom)

    def interquartile_mean(self) -> Estimate:
        """The mean of all runs but the lowest and the highest quarter."""
        order = np.argsort(self._scores)
        cut = len(order) // 4 / len(order)
        edges = np.clip(self._pooled[:, order].cumsum(axis=1), cut, 1 - cut)
        middle = np.diff(edges, axis=1, prepend=cut) / (1 - 2 * cut)
        return self._estimate(middle @ self._scores[order], self._freedom)

    def profile(self, thresholds: Array) -> list[Estimate]:
        """The share of runs that score above each threshold."""
        shares = self._pooled @ (self._scores[:, None] > thresholds)
        return [self._estimate(column, self._freedom) for column in shares.T]

    def improvement_over(self, other: "Resampled") -> Estimate:
        """The chance that a run beats one of `other`'s on a random task; a tie counts half."""
        tasks = zip(self._tasks, self._weights, other._tasks, other._weights, strict=True)
        chances = [
            np.sum(our_weights @ (np.sign(ours[:, None] - theirs) + 1) / 2 * their_weights, axis=1)
            for ours, our_weights, theirs, their_weights in tasks
        ]
        chance = self._estimate(np.mean(chances, axis=0), min(self._freedom, other._freedom))
        # Every resample of a clean sweep is one too, but n wins out of n are no certainty.
        doubt = rate_interval(0, min(len(self._scores), len(other._scores))).high
        return chance._replace(low=min(chance.low, 1 - doubt), high=max(chance.high, doubt))

    def _estimate(self, values: Array, freedom: int) -> Estimate:
        low = high = math.nan
        if freedom:
            tail = special.ndtr(special.stdtrit(freedom, (1 - CONFIDENCE) / 2))
            low, high = np.quantile(values[1:], [tail, 1 - tail]).tolist()
        return Estimate(float(values[0]), low, high, len(self._scores), METHOD)


def _weights(runs: int, generator: np.random.Generator) -> Array:
    even, draws = np.full(runs, 1 / runs), max(runs - 1, 1)
    return np.vstack([even, generator.multinomial(draws, even, RESAMPLES) / draws])
