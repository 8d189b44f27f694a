"""Scores and verdicts across tasks. Run as a module, it prints the manual's error rates."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hrleval.analysis.report.panels.across_tasks import AcrossTasksPanel
from hrleval.analysis.statistics.bootstrap import Resampled
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.statistics.learning import suite_curves
from hrleval.analysis.statistics.suite import suites
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.published import Reference
from hrleval.analysis.study.settings import ReportSettings
from tests.analysis.synthetic import drawn_by, run, study_of

OURS = np.array([[0.1, 0.4, 0.5, 0.9, 1.4], [0.2, 0.2, 0.3, 0.6, 0.7], [0.8, 1.0, 1.1, 1.5, 2.6]])
THEIRS = np.array([[0.0, 0.3, 0.4, 0.4, 0.6], [0.1, 0.2, 0.5, 0.5, 0.9], [0.3, 0.7, 0.9, 1.0, 1.2]])
"""(tasks, runs)"""


def given(methods, references=None, **settings):
    """A study of scores from elsewhere, each method's as (tasks, runs)."""
    groups = [
        Group(name, f"t{t}", {"env": f"t{t}"}, {i: pd.Series([x]) for i, x in enumerate(runs)})
        for name, tasks in methods.items()
        for t, runs in enumerate(tasks)
    ]
    known = {f"t{t}": Reference(*pair) for t, pair in enumerate(references or ())}
    return Study(ReportSettings(**settings), "return", ["method"], ["env"], groups, known)


def test_point_values_are_those_of_rliable_and_of_a_direct_calculation():
    scales = np.array([[1], [1000], [0.01]])
    references = [(-3, scale - 3) for [scale] in scales]
    study = given({"a": OURS * scales - 3, "b": THEIRS * scales - 3}, references)
    drawn = drawn_by(AcrossTasksPanel(), study)
    row = drawn["across_tasks"].rows[0]
    found = [row[name].value for name in ("median", "IQM", "mean", "optimality gap")]
    found.append(drawn["improvement"].rows[0]["probability"].value)
    wins = (np.sign(OURS[:, :, None] - THEIRS[:, None]) + 1) / 2
    direct = [
        np.median(OURS.mean(axis=1)),
        np.sort(OURS.ravel())[3:-3].mean(),
        OURS.mean(),
        1 - np.minimum(OURS, 1).mean(),
        wins.mean(),
    ]
    assert found == pytest.approx(direct)
    assert found == pytest.approx([0.66, 0.7, 0.82, 0.353333, 0.673333], abs=1e-6)  # rliable 1.2.0
    profile = [row for row in drawn["profiles"].data.rows if row["contender"] == "a"][1:-1]
    above = [np.mean(row["threshold"] < OURS) for row in profile]
    assert [row["share"].value for row in profile] == pytest.approx(above)


def test_the_verdict_is_welchs_interval_over_the_runs_of_all_tasks():
    [one] = compare(given({"a": OURS, "b": THEIRS}, [(0, 3)] * 3)).across_tasks
    variances = np.concatenate([side.var(axis=1, ddof=1) for side in (OURS, THEIRS)]) / 5 / 9**2
    freedom = variances.sum() ** 2 / np.sum(variances**2 / 4)
    value = (OURS - THEIRS).mean() / 3
    bounds = stats.t.interval(0.975, freedom, value, variances.sum() ** 0.5)
    assert one.difference.estimate[:3] == pytest.approx((value, *bounds))


def test_three_tasks_that_cannot_tell_alone_give_a_verdict_together():
    spread = np.array([-2, -1, 0, 1, 2]) * np.array([[1], [100], [0.01]])
    lead = 2.4 * spread[:, 3:4]
    for sign, claim in [(1, "a is better than b"), (-1, "b is better than a")]:
        verdicts = compare(given({"a": spread + lead, "b": spread}, higher_is_better=sign > 0))
        assert [one.verdict for one in verdicts.every] == ["better"] + ["cannot tell"] * 3
        assert verdicts.every[0].claim == f"{claim} across 3 tasks"
    assert "97.5% across tasks and 99.17% on single tasks" in verdicts.note
    [one] = compare(given({"a": spread + lead, "b": spread}, baseline="a")).across_tasks
    assert one.claim == "b is worse than a across 3 tasks"


def test_a_task_far_beyond_its_references_neither_drowns_nor_decides_the_verdict():
    steady = np.tile([0.3, 0.35, 0.4, 0.45, 0.5], (5, 1))
    wild = [[1, 5, 20, 40, 90]]
    sides = {"a": np.vstack([steady + 0.4, wild]), "b": np.vstack([steady, np.add(wild, 15)])}
    [one] = compare(given(sides, [(0, 1)] * 6)).across_tasks
    assert one.claim == "a is better than b across 6 tasks"
    assert one.difference.estimate.value == pytest.approx((5 * 0.4 - 15 / 104) / 6)
    assert one.remarks == ["ahead on 5 of 6 tasks", "1 task scaled down to a span of 1"]


def test_nobody_is_called_better_than_a_contender_with_a_higher_iqm():
    noise = np.linspace(0, 0.01, 4)
    sides = {"a": np.add.outer([0.5, 0.5, 0.5, 0], noise), "b": np.add.outer([0.45] * 4, noise)}
    [one] = compare(given(sides, [(0, 1)] * 4)).across_tasks
    assert one.difference.estimate.high < 0
    assert one.claim == "Cannot tell a from b across 4 tasks"
    assert "the IQM favours the other side" in one.evidence


def test_references_that_run_against_the_metric_give_no_verdict():
    study = given({"a": OURS + 5, "b": THEIRS}, [(0, 10)] * 3, higher_is_better=False)
    assert not compare(study).across_tasks
    assert "the worse of the two: t0, t1, t2" in study.notes[0]


def test_one_agent_on_copies_of_a_task_is_no_surer_than_on_that_task():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 4, 1)) + rng.normal(size=(2, 4, 8)) + rng.normal(size=(2, 1, 8))
    study = study_of(
        [
            run(scores[m, seed], env=env, method=method, train_seed=seed, checkpoint=f"{m}{seed}")
            for m, method in enumerate("ab")
            for seed in range(4)
            for env in "XYZ"
        ]
    )
    verdicts = compare(study)
    span = np.ptp(scores.mean(axis=2))
    across = verdicts.suites[0].difference("a", "b", verdicts.confidence).estimate
    single = verdicts.comparisons[0].difference.estimate
    assert 1 <= (across.high - across.low) * span / (single.high - single.low) < 1.2
    alone = Resampled([scores[0].mean(axis=1) / span], np.random.default_rng(0)).mean()
    mean = verdicts.suites[0].scores["a"].mean()
    assert mean.high - mean.low == pytest.approx(alone.high - alone.low)


@pytest.mark.parametrize("budgets", [(100, 100), (100, 1000)])
def test_the_aggregate_learning_curve_is_the_iqm_of_interpolated_runs(budgets):
    slopes = np.array([[1, 2, 3, 9], [4, 5, 6, 7]])
    study = study_of(
        [
            run(
                [slopes[t, seed] * share] * 2,
                env=f"t{t}",
                method="a",
                train_seed=seed,
                train_step=round(share * budget),
            )
            for t, budget in enumerate(budgets)
            for seed in range(4)
            for share in (0, 0.3 + 0.2 * t, 1)
        ]
    )
    study = dataclasses.replace(study, references=dict.fromkeys(study.envs, Reference(0, 10)))
    curves, is_share = suite_curves(study, *suites(study))
    shares = np.array([0, 0.3, 0.5, 1])
    assert is_share == (budgets[0] != budgets[1])
    assert list(curves["a"]) == pytest.approx(shares if is_share else 100 * shares)
    assert [point.value for point in curves["a"].values()] == pytest.approx(shares * 0.45)


@dataclasses.dataclass
class Methods:
    """Two methods with equal means, on 12 shared episodes of tasks up to 1000-fold in scale."""

    runs: tuple = (5, 5)
    spreads: tuple = (1, 1)
    """The standard deviation of each method's runs."""
    tasks: int = 3
    favour: float = 0
    """How much an episode favours one method."""
    is_skewed: bool = False
    is_one_agent: bool = False
    """Whether each agent plays all of the tasks, and is as good on each."""
    lead: float = 0
    """By how much the first method is better after all."""

    def __post_init__(self):
        def entry(name):
            return study_of([run([0, 1], checkpoint=name)]).groups[0].chosen[0]

        self.entries = [entry(t * (not self.is_one_agent)) for t in range(self.tasks)]

    def study(self, rng, has_references):
        scales, groups = np.geomspace(1, 1000, self.tasks), []
        hard = rng.normal(0, 2, (self.tasks, 12))
        for name, runs, spread in zip("ab", self.runs, self.spreads, strict=True):
            shape = (1 if self.is_one_agent else self.tasks, runs, 1)
            skill = rng.exponential(size=shape) - 1 if self.is_skewed else rng.normal(size=shape)
            scores = (
                spread * skill + self.lead * (name == "a") + rng.normal(size=(self.tasks, runs, 12))
            )
            scores += (hard + self.favour * rng.normal(size=hard.shape))[:, None]
            for t, scale in enumerate(scales):
                own = dict(enumerate(map(pd.Series, scale * scores[t])))
                chosen = [self.entries[t]] * runs
                groups.append(Group(name, f"t{t}", {"env": f"t{t}"}, own, chosen))
        # On the scale of these references, each task's runs spread 3 times as far as the last's.
        known = {f"t{t}": Reference(0, 30 * scale / 3**t) for t, scale in enumerate(scales)}
        known = known if has_references else {}
        return Study(ReportSettings(), "return", ["method"], ["env"], groups, known)


EQUAL = {
    "5 runs": {},
    "3 runs": {"runs": (3, 3)},
    "2 runs": {"runs": (2, 2)},
    "3 wide runs against 8 narrow ones": {"runs": (3, 8), "spreads": (5, 0.5)},
    "5 skewed runs": {"is_skewed": True, "spreads": (3, 3)},
    "5 close runs, with episodes that favour one": {"spreads": (0.1, 0.1), "favour": 3},
    "5 agents that each play all tasks": {"is_one_agent": True},
    "one checkpoint for each task": {"runs": (1, 1), "spreads": (0, 0)},
}


def verdict_rates(methods, has_references, trials):
    """The shares of reports with a verdict across tasks, with one on a task, and with either."""
    rng, found = np.random.default_rng(3), []
    for _ in range(trials):
        verdicts = compare(methods.study(rng, has_references))
        across, *single = (one.verdict != "cannot tell" for one in verdicts.every)
        found.append([across, any(single), across or any(single)])
    return np.mean(found, axis=0)


@pytest.mark.parametrize("has_references", [False, True])
@pytest.mark.parametrize("name", EQUAL)
def test_equal_methods_seldom_get_a_verdict_across_tasks(name, has_references):
    across, *_ = verdict_rates(Methods(**EQUAL[name]), has_references, trials=200)
    assert across <= 0.05  # Its share of 2.5%, and the simulation's own error.


def test_a_lead_is_found_across_tasks_more_often_than_on_any_one_of_them():
    across, single, _ = verdict_rates(Methods(lead=1.5), has_references=False, trials=100)
    assert across > 0.75 > single


if __name__ == "__main__":
    for name, fields in (EQUAL | {"a lead of 1.5": {"lead": 1.5}}).items():
        print(
            name, *(verdict_rates(Methods(**fields), fixed, trials=1000) for fixed in (False, True))
        )
