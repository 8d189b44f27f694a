"""Seeded simulations with a known truth. `pytest -s` prints the rates that the manual quotes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.bootstrap import Resampled
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.settings import ReportSettings
from hrleval.evaluation.intervals import clustered_interval, mean_interval, rate_interval
from tests.analysis.synthetic import run, study_of


def methods(rng, runs, favour):
    """Runs differ, episodes are easy or hard for all, and some favour one method."""
    hard = rng.normal(0, 3, 20)
    a, b = (rng.normal(size=(n, 1)) * (n > 1) + rng.normal(size=(n, 20)) + hard for n in runs)
    return samples.paired_difference(a + rng.normal(0, favour, 20), b).estimate, 0


def skewed_pair(rng):
    hard = rng.exponential(3, 50)
    a, b = rng.exponential(1, (2, 1, 50)) + hard
    return samples.paired_difference(a + 1, b).estimate, 1


def flags(rng):
    a, b = (rng.random(30) < chance for chance in (0.95, 0.85))
    return samples.paired_rate_difference(a * 1.0, b * 1.0).estimate, 0.1


def retained(rng):
    nominal = rng.normal(10, 4, 30)
    return samples.paired_ratio(0.6 * nominal + rng.normal(0, 2, 30), nominal), 0.6


def method_on_shared_episodes(rng):
    scores = rng.normal(0, 3, 20) + rng.normal(0, 0.3, (5, 1)) + rng.normal(size=(5, 20))
    return samples.paired_difference(scores, np.zeros((1, 20))).estimate, 0


def on_tasks(rng, sizes):
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    scores = rng.normal(size=len(sizes))[tasks] + rng.normal(0, 0.3, len(tasks))
    return clustered_interval(scores, tasks), 0


def success_on_routes(rng):
    """Most routes nearly always succeed, and some nearly never do."""
    routes = np.repeat(np.arange(25), 4)
    successes = rng.random(100) < rng.beta(0.8, 0.2, 25)[routes]
    return clustered_interval(successes * 1.0, routes, is_rate=True), 0.8


def suite(rng, runs, shift=0.0):
    return Resampled(
        [rng.normal(mean + shift, 0.15, runs) for mean in np.linspace(0.3, 0.7, 5)], rng
    )


def improvement(rng):
    truth = stats.norm.cdf(0.1 / (0.15 * 2**0.5))
    return suite(rng, 5, shift=0.1).improvement_over(suite(rng, 5)), truth


def gap(rng):
    z = (0.6 - np.linspace(0.3, 0.7, 5)) / 0.15
    truth = np.mean(0.15 * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))
    return suite(rng, 5, shift=0.4).optimality_gap(), truth


CASES = {
    "mean of 50 skewed episodes": lambda rng: (mean_interval(rng.exponential(1, 50)), 1),
    "rate of 0.9 in 30 episodes": lambda rng: (rate_interval(rng.binomial(30, 0.9), 30), 0.9),
    "mean of 3 runs": lambda rng: (mean_interval(rng.normal(size=3)), 0),
    "mean of 5 skewed runs": lambda rng: (mean_interval(rng.gamma(4, 1, 5)), 4),
    "mean of 5 runs on 20 shared episodes": method_on_shared_episodes,
    "mean of 5 tasks, 10 times each": lambda rng: on_tasks(rng, [10] * 5),
    "mean of 8 tasks, 1 to 20 times each": lambda rng: on_tasks(rng, [1, 1, 2, 3, 5, 8, 12, 20]),
    "rate of 0.8 on 25 routes, 4 times each": success_on_routes,
    "paired skewed episodes": skewed_pair,
    "paired flags": flags,
    "3 runs against 3": lambda rng: methods(rng, (3, 3), favour=0),
    "5 runs against 5, with episodes that favour one": lambda rng: methods(rng, (5, 5), favour=4),
    "5 runs against a checkpoint": lambda rng: methods(rng, (5, 1), favour=2),
    "share retained": retained,
    "IQM of 3 runs on 5 tasks": lambda rng: (suite(rng, 3).interquartile_mean(), 0.5),
    "median of 5 runs on 5 tasks": lambda rng: (suite(rng, 5).median(), 0.5),
    "optimality gap of 5 runs on 5 tasks": gap,
    "profile of 5 runs on 5 tasks": lambda rng: (suite(rng, 5).profile(np.array([0.5]))[0], 0.5),
    "improvement with 5 runs on 5 tasks": improvement,
}


@pytest.mark.parametrize("case", CASES)
def test_a_95_percent_interval_covers_the_truth_about_that_often(case):
    rng = np.random.default_rng(1)
    trials = [CASES[case](rng) for _ in range(400 if "on 5 tasks" in case else 2000)]
    coverage = np.mean([found.low <= truth <= found.high for found, truth in trials])
    print(f"\n{case}: {coverage:.1%}")
    assert 0.92 <= coverage <= 0.99


@pytest.mark.parametrize(("contenders", "runs"), [(2, 1), (4, 1), (8, 1), (3, 5)])
def test_equal_contenders_get_any_verdict_at_most_one_time_in_twenty(contenders, runs):
    rng = np.random.default_rng(2)

    [entry] = study_of([run([0, 1])]).groups[0].chosen

    def group(name, hard):
        scores = hard + rng.normal(size=(runs, 30)) + rng.normal(size=(runs, 1)) * (runs > 1)
        own = dict(enumerate(map(pd.Series, scores)))
        return Group(str(name), "Hopper", {"env": "Hopper"}, own, chosen=[entry] * runs)

    def has_verdict():
        hard = rng.exponential(3, 30)
        groups = [group(name, hard) for name in range(contenders)]
        study = Study(ReportSettings(), "return", [], [], groups)
        return any(one.verdict != "cannot tell" for one in compare(study).comparisons)

    rate = np.mean([has_verdict() for _ in range(500)])
    print(f"\n{contenders} equal contenders of {runs} runs: {rate:.1%}")
    assert 0.01 <= rate <= 0.065  # 5%, and the simulation's own error.
