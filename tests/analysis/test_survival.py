"""The Kaplan-Meier estimate."""

import numpy as np
import pytest
from scipy import stats

from hrleval.analysis.statistics.survival import survival


def test_it_agrees_with_scipy_on_censored_lengths():
    random = np.random.default_rng(0)
    lengths, failed = random.integers(1, 30, 200), random.random(200) < 0.6
    curve = survival(lengths, failed)
    expected = stats.ecdf(stats.CensoredData.right_censored(lengths, ~failed)).sf
    assert curve["survival"].tolist() == pytest.approx(expected.evaluate(curve["step"]))


def test_without_censoring_the_interval_is_wilsons():
    last = survival([3] * 4 + [9] * 6, [True] * 4 + [False] * 6).iloc[-1]
    expected = stats.binomtest(6, 10).proportion_ci(method="wilson")
    assert last.tolist() == pytest.approx([9, 0.6, *expected])


def test_the_interval_covers_the_truth_under_censoring():
    random, covered = np.random.default_rng(1), 0
    for _ in range(400):
        failure, goal = random.geometric(0.05, 60), random.geometric(0.04, 60)
        curve = survival(np.minimum(failure, goal), failure <= goal)
        at_15 = curve[curve["step"] <= 15].iloc[-1]
        covered += at_15["low"] <= 0.95**15 <= at_15["high"]
    assert 0.92 <= covered / 400 <= 0.98
