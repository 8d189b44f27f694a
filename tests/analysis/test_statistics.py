import numpy as np
import pytest
from scipy import stats

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.bootstrap import Resampled


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_iqm_and_worst_tenth_match_scipy_and_a_hand_calculation(rng):
    sample = rng.normal(size=50)
    assert samples.interquartile_mean(sample) == pytest.approx(stats.trim_mean(sample, 0.25))
    assert samples.worst_mean(np.arange(30.0)) == 1
    assert samples.worst_mean(np.arange(11.0), higher_is_better=False) == 9.5


def test_two_checkpoints_get_scipys_paired_interval(rng):
    a, b = rng.normal(size=(2, 1, 20))
    found = samples.paired_difference(a, b, 0.99).estimate
    assert found[1:3] == pytest.approx(stats.ttest_rel(a[0], b[0]).confidence_interval(0.99))


def test_runs_get_scipys_welch_interval_where_no_episode_favours_a_side(rng):
    a, b = rng.normal(size=5), rng.normal(scale=3, size=3)
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    hard = rng.normal(scale=10, size=20)
    paired = samples.paired_difference(a[:, None] + hard, b[:, None] + hard).estimate
    unpaired = samples.unpaired_difference(a, b, ("training run", "training run")).estimate
    assert paired[1:3] == pytest.approx(welch)
    assert unpaired[1:3] == pytest.approx(welch)


def test_flags_that_never_differ_still_leave_doubt():
    found = samples.paired_rate_difference(np.ones(18), np.ones(18)).estimate
    assert found[:3] == pytest.approx((0, -0.13859, 0.13859), abs=1e-5)  # 1.96 * sqrt(0.1 / 20)


def test_a_constant_difference_counts_once_the_sign_test_agrees():
    five, six = (samples.paired_difference(np.ones((1, n)), np.zeros((1, n))) for n in (5, 6))
    assert np.isnan(five.estimate.low)
    assert five.more == {"episode": 1}
    assert six.estimate[:3] == (1, 1, 1)


def test_the_episodes_asked_for_give_a_verdict_four_times_in_five(rng):
    pilot = stats.zscore(rng.normal(size=20), ddof=1) + 0.3
    total = 20 + samples.paired_difference(pilot[None], np.zeros((1, 20))).more["episode"]
    critical = stats.t.ppf(0.975, total - 1)
    assert stats.nct.sf(critical, total - 1, 0.3 * total**0.5) == pytest.approx(0.8, abs=0.01)


def test_more_runs_are_not_offered_in_place_of_more_episodes(rng):
    runs, episodes = stats.zscore(rng.normal(size=(5, 1))), stats.zscore(rng.normal(size=10))
    both = samples.paired_difference(0.3 + runs + episodes, np.zeros((1, 10)))
    assert list(both.more) == ["training run", "episode"]
    n, m = 5 + both.more["training run"], 10 + both.more["episode"]
    error = np.sqrt(runs.var(ddof=1) / n + episodes.var(ddof=1) / m)
    assert stats.norm.cdf(0.3 / error - 1.96) == pytest.approx(0.8, abs=0.01)
    only_runs = samples.paired_difference(0.3 + runs + 0 * episodes, np.zeros((1, 10)))
    assert list(only_runs.more) == ["training run"]


def test_fiellers_ends_are_the_ratios_that_a_paired_t_test_just_rejects(rng):
    bottom = rng.normal(10, 2, 15)
    top = bottom / 2 + rng.normal(size=15)
    found = samples.paired_ratio(top, bottom)
    for end in found[1:3]:
        assert stats.ttest_rel(top, end * bottom).pvalue == pytest.approx(0.05)


@pytest.mark.parametrize("bottom", [[-5, -6, -7], [-1, 0, 2]])
def test_there_is_no_share_of_a_score_that_may_not_be_positive(bottom):
    assert np.isnan(samples.paired_ratio(np.ones(3), np.array(bottom, float)).value)


def test_scores_across_tasks_match_scipy(rng):
    ours, theirs = rng.normal(size=(2, 3, 5)).round(1)
    a, b = Resampled(list(ours), rng), Resampled(list(theirs), rng)
    wins = stats.mannwhitneyu(ours, theirs, axis=1).statistic / 25
    assert a.interquartile_mean().value == pytest.approx(stats.trim_mean(ours.ravel(), 0.25))
    assert a.improvement_over(b).value == pytest.approx(wins.mean())
    assert a.profile(np.zeros(1))[0].value == pytest.approx((ours > 0).mean())


def test_a_task_weighs_the_same_however_many_runs_it_has(rng):
    assert Resampled([np.zeros(2), np.ones(8)], rng).mean().value == pytest.approx(0.5)


def test_one_run_of_a_task_gives_no_interval(rng):
    assert np.isnan(Resampled([np.ones(1), np.arange(5.0)], rng).interquartile_mean().low)


def test_winning_every_time_is_no_certainty(rng):
    winner, loser = (Resampled([np.arange(5.0) + gap] * 2, rng) for gap in (10, 0))
    assert winner.improvement_over(loser)[:3] == pytest.approx((1, 0.722, 1), abs=1e-3)
