"""Scores across tasks (Agarwal et al., 2021), with a bootstrap that resamples runs within tasks."""

import copy
import math
from collections.abc import Hashable, Sequence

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

    `agents` names the agents that played each task. Tasks with the same ones are resampled
    together, since a good agent tends to be good at all of its tasks.
    """

    def __init__(
        self,
        tasks: Sequence[Array],
        generator: np.random.Generator,
        agents: Sequence[Hashable] = (),
    ) -> None:
        agents = agents or range(len(tasks))
        sizes = dict(zip(agents, map(len, tasks), strict=True))
        weights = {name: _weights(runs, generator) for name, runs in sizes.items()}
        self._tasks = tasks
        self._weights = [weights[name] for name in agents]
        self._scores = np.concatenate(tasks)
        self._pooled = np.hstack(self._weights) / len(tasks)
        self._agents = sum(sizes.values())
        self._freedom = self._agents - len(sizes) if min(sizes.values()) > 1 else 0

    def with_scores(self, tasks: Sequence[Array]) -> "Resampled":
        """The same resamples of the same runs, with other scores, such as earlier in training."""
        other = copy.copy(self)
        other._tasks, other._scores = tasks, np.concatenate(tasks)
        return other

    def mean(self) -> Estimate:
        """The mean over tasks of each task's mean."""
        return self._estimate(self._pooled @ self._scores, self._freedom)

    def median(self) -> Estimate:
        """The median over tasks of each task's mean."""
        means = [weights @ runs for weights, runs in zip(self._weights, self._tasks, strict=True)]
        return self._estimate(np.median(means, axis=0), self._freedom)

    def optimality_gap(self) -> Estimate:
        """How far the runs fall short of a score of 1, on average. Lower is better."""
        return self._estimate(self._pooled @ np.maximum(1 - self._scores, 0), self._freedom)

    def interquartile_mean(self) -> Estimate:
        """The mean of all runs but the lowest and the highest quarter."""
        return self._estimate(_trimmed_means(self._scores, self._pooled), self._freedom)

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
        doubt = rate_interval(0, min(self._agents, other._agents)).high
        return chance._replace(low=min(chance.low, 1 - doubt), high=max(chance.high, doubt))

    def _estimate(self, values: Array, freedom: int) -> Estimate:
        low = high = math.nan
        if freedom:
            tail = special.ndtr(special.stdtrit(freedom, (1 - CONFIDENCE) / 2))
            low, high = np.quantile(values[1:], [tail, 1 - tail]).tolist()
        return Estimate(float(values[0]), low, high, len(self._scores), METHOD)


def iqm_of(tasks: Sequence[Array]) -> float:
    """The interquartile mean of each task's runs together, without the cost of an interval."""
    weights = np.concatenate([np.full(len(runs), 1 / len(runs) / len(tasks)) for runs in tasks])
    return float(_trimmed_means(np.concatenate(tasks), weights[None])[0])


def _trimmed_means(scores: Array, weights: Array) -> Array:
    """The interquartile mean of scores (runs,) under each row of weights (resamples, runs)."""
    order = np.argsort(scores)
    cut = len(order) // 4 / len(order)
    edges = np.clip(weights[:, order].cumsum(axis=1), cut, 1 - cut)
    return np.diff(edges, axis=1, prepend=cut) / (1 - 2 * cut) @ scores[order]


def _weights(runs: int, generator: np.random.Generator) -> Array:
    even, draws = np.full(runs, 1 / runs), max(runs - 1, 1)
    return np.vstack([even, generator.multinomial(draws, even, RESAMPLES) / draws])
