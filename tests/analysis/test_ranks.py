"""Ranks agree with verdicts, and neither errors nor unfinished runs can flatter an agent."""

import dataclasses

import numpy as np
import pytest

from hrleval.analysis.report.panels import RankingPanel
from hrleval.analysis.statistics.comparisons import compare, ranks
from hrleval.analysis.statistics.robustness import curves
from hrleval.analysis.study.runs import join
from hrleval.analysis.terminal import cautions_on
from tests.analysis.synthetic import drawn_by, run, study_of, with_manifest

EASE = np.linspace(1, 10, 40)
WOBBLE = np.tile([0.01, -0.01], 20)


def crashing(scores, where):
    return np.where(where, np.nan, scores)


def outcome(**scores):
    study = study_of([run(own, agent=name) for name, own in scores.items()])
    rows = drawn_by(RankingPanel(), study)["ranking"].rows
    return {row["contender"]: row["rank"] for row in rows}, compare(study).comparisons[0]


def test_crashing_on_the_hard_episodes_earns_no_rank():
    placed, verdict = outcome(rash=crashing(0.9 * EASE, EASE < 7), calm=EASE)
    assert placed == {"calm": 1, "rash": 2}
    assert verdict.claim == "calm is better than rash on Hopper"
    assert "0 against 26" in verdict.evidence


@pytest.mark.parametrize("lead", [0, 1])
def test_a_lead_on_the_surviving_episodes_does_not_outweigh_mostly_crashing(lead):
    placed, verdict = outcome(rash=crashing(np.ones(40) + lead, EASE < 7), calm=np.ones(40))
    assert (placed, verdict.verdict) == ({"calm": 1, "rash": 2}, "cannot tell")


def test_one_error_does_not_undo_a_clear_lead():
    placed, verdict = outcome(good=crashing(EASE + 50 + WOBBLE, EASE == 1), poor=EASE)
    assert (placed, verdict.verdict) == ({"good": 1, "poor": 2}, "better")


def test_ranks_follow_the_verdict_where_the_means_are_of_other_episodes():
    placed, verdict = outcome(few=(EASE + 1 + WOBBLE)[:10], many=EASE)
    assert placed == {"few": 1, "many": 2}
    assert verdict.claim == "many is worse than few on Hopper"


def test_no_rank_contradicts_a_verdict_and_no_further_error_raises_a_mean():
    rng = np.random.default_rng(0)
    for _ in range(25):
        runs = []
        for name in "abcd":
            scores = EASE + rng.normal(rng.normal(), 0.1, 40)
            scores = crashing(scores, rng.random(40) < rng.choice([0, 0.05, 0.5]))
            runs.append(run(scores[: rng.integers(15, 41)], agent=name))
        study = study_of(runs)
        verdicts = compare(study)
        [placed] = ranks(study, verdicts).values()
        for one in verdicts.comparisons:
            if one.verdict != "cannot tell":
                assert (placed[one.a] < placed[one.b]) == (one.verdict == "better")
        assert all(study.merit(g)[0] <= g.estimate.value + 1e-9 for g in study.groups)


def test_a_training_run_that_always_crashes_counts_against_its_method():
    def method(name, *runs):
        return [
            run(own, method=name, train_seed=i, checkpoint=f"{name}{i}")
            for i, own in enumerate(runs)
        ]

    study = study_of(method("a", EASE + 1, EASE * np.nan) + method("b", EASE, EASE + WOBBLE))
    assert [(g.contender, g.errors) for g in study.rankings["Hopper"]] == [("b", 0), ("a", 40)]


def test_crashes_under_a_perturbation_are_not_a_share_retained():
    [curve] = curves(study_of([run(EASE, noise=0), run(crashing(EASE, EASE > 5.5), noise=1)]))
    assert curve.retained[1].value == pytest.approx(np.where(EASE > 5.5, 1, EASE).mean() / 5.5)


def test_a_run_cut_short_is_not_ranked_by_the_episodes_that_finished_first():
    result = with_manifest(run([9, 1, 9, 1, 1], episodes=9), status="interrupted")
    result.episodes["episode"] = [0, 1, 2, 5, 7]
    study = study_of([result])
    assert study.groups[0].sample.tolist() == [9, 1, 9]
    assert "leaves out the 2 episodes" in study.notes[0]


def test_episodes_that_do_not_repeat_are_not_paired():
    shaky = run(EASE + 0.1 + WOBBLE, agent="a")
    shaky = dataclasses.replace(shaky, summary=shaky.summary | {"repeatable": False})
    [one] = compare(study_of([shaky, run(EASE, agent="b")])).comparisons
    assert (one.verdict, one.basis[:17]) == ("cannot tell", "Welch t, unpaired")
    assert "episodes are not repeatable" in one.remarks
    joined = join([run(EASE, agent="a", seeds=range(40, 80)), shaky])
    assert "episodes are not repeatable" in cautions_on([joined])[0]


def test_a_sample_with_no_spread_says_how_rare_a_failure_it_rules_out():
    steady = run([7.5] * 59)
    assert (1 - steady.summary["return_rules_out"]) ** 59 == pytest.approx(0.05)
    assert "is rarer than 5%" in cautions_on([steady])[0]
    assert cautions_on([run(EASE)]) == []
