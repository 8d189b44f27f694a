"""Where episodes share a task or a route, that is the unit of intervals and verdicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hrleval
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.statistics.samples import paired_difference
from hrleval.envs.meta import CheetahDir, PointRobot
from hrleval.evaluation.intervals import cluster_scores
from hrleval.evaluation.summary import Labels, clusters_of
from tests.analysis.synthetic import labelled, study_of

SCORES = np.random.default_rng(0).normal(size=(2, 6, 4)) + np.arange(6)[:, None]
TASKS = {"task": np.repeat(list("abcdef"), 4)}


def test_a_summarys_interval_is_over_the_means_of_a_real_familys_tasks():
    result = hrleval.evaluate("random", PointRobot(test_tasks=4, repeats=3))
    means = result.episodes.groupby("task")["return"].mean()
    assert result.summary["return_ci"] == pytest.approx(
        stats.ttest_1samp(means, 0).confidence_interval()
    )
    assert (result.summary["unit"], result.summary["units"]) == ("task", 4)


def test_a_verdict_is_paired_by_task():
    runs = [
        labelled(own.ravel(), TASKS, agent=name) for name, own in zip("ab", SCORES, strict=True)
    ]
    [one] = compare(study_of(runs, baseline="b")).comparisons
    by_task = np.subtract(*SCORES.mean(axis=2))
    expected = stats.t.interval(0.95, (6 - 1) / 2, by_task.mean(), stats.sem(by_task))
    assert one.difference.estimate[1:3] == pytest.approx(expected)
    assert one.basis == "paired t, 6 tasks"


def test_agents_that_are_equal_over_a_family_seldom_get_a_verdict():
    """Each of five tasks clearly favours one agent or the other, in all ten of its episodes."""
    rng, tasks = np.random.default_rng(1), np.repeat(np.arange(5), 10)
    leads = rng.uniform(-1, 1, (2000, 1, 5))[..., tasks] + rng.normal(0, 0.05, (2000, 1, 50))
    found = [
        paired_difference(lead, np.zeros((1, 5)), unit="task").estimate
        for lead in cluster_scores(leads, tasks)
    ]
    assert 0.02 < np.mean([not each.low < 0 < each.high for each in found]) <= 0.05


def test_fixed_routes_under_several_seeds_count_once_each():
    routes = {"suite": "Town", "route": [1, 2, 3]}
    arrived = {"success": [True, True, False]}
    runs = [
        labelled([5, 6, 0], routes, columns=arrived, seed=s, seeds=range(3 * s, 3 * s + 3))
        for s in range(4)
    ]
    [group] = study_of(runs, metric="success").groups
    assert group.basis == "Wilson, 3 routes"
    wilson = stats.binomtest(2, 3).proportion_ci(method="wilson")
    assert group.estimate[1:3] == pytest.approx(wilson)


def test_unequal_clusters_leave_every_episode_its_weight():
    result = labelled([1, 1, 1, 5, 12], {"task": list("aaabc")})
    assert result.summary["return_mean"] == 4
    assert study_of([result]).groups[0].sample.mean() == pytest.approx(4)


@pytest.mark.parametrize(
    ("columns", "unit", "count"),
    [
        ({"task": list("aaaa")}, None, 0),
        ({"task": list("abcd")}, None, 0),
        ({"task": list("aaaa"), "round": [0, 1, 0, 1]}, "visit", 2),
        ({"suite": list("xxyy"), "route": [1, 1, 1, 2]}, "route", 3),
        ({"suite": list("xxyy"), "route": [1, 2, 1, 2], "start": [7, 8] * 2, "end": 9}, "route", 2),
    ],
)
def test_the_unit_is_the_largest_that_the_episodes_share(columns, unit, count):
    found = clusters_of(pd.DataFrame(columns | {"episode": range(4)}), Labels(tuple(columns)))
    assert ((found.unit, found.ids.nunique()) if found else (None, 0)) == (unit, count)


def test_tasks_that_are_their_whole_family_are_no_sample():
    rows = pd.DataFrame([case.labels for case in CheetahDir().cases()])
    assert clusters_of(rows, Labels.of(CheetahDir())) is None
