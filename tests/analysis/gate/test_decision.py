import dataclasses

import numpy as np
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from hrleval.analysis.gate.summary import to_markdown
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.study.settings import ReportSettings
from hrleval.workflows.gate import judge
from tests.analysis.synthetic import labelled, run, study_of, with_manifest


def noisy(mean, n=50, seed=0):
    return np.random.default_rng(seed).normal(mean, 1, n)


def pair(new, old=None, **settings):
    old = noisy(100, len(new), seed=1) if old is None else old
    return [run(old, checkpoint="old.zip", **settings), run(new, checkpoint="new.zip", **settings)]


def gate(results, **settings):
    return judge(results, ReportSettings(**{"baseline": "old", "fail_if": "worse"} | settings))


def stopped(result, ceiling):
    result = with_manifest(result, planned=ceiling)
    return dataclasses.replace(result, summary=result.summary | {"ceiling": ceiling, "look": 0})


@pytest.mark.parametrize(
    ("mean", "settings", "status"),
    [
        (97, {}, "failed"),
        (100, {}, "passed"),
        (103, {}, "passed"),
        (97, {"margin": 4}, "passed"),
        (97, {"margin": 1}, "failed"),
        (100, {"fail_if": "not_as_good"}, "failed"),
        (103, {"fail_if": "not_as_good"}, "passed"),
        (99, {"fail_if": "not_as_good", "margin": 10}, "passed"),
        (103, {"higher_is_better": False}, "failed"),
        (97, {"higher_is_better": False}, "passed"),
        (103, {"higher_is_better": False, "margin": 4}, "passed"),
        (103, {"require": {"return": 104}}, "failed"),
        (103, {"require": {"return_mean": 101}}, "passed"),
    ],
)
def test_the_answer_follows_the_rule_and_the_margin(mean, settings, status):
    assert gate(pair(noisy(mean)), **settings).status == status


def test_ties_do_not_rule_out_rare_failures_unless_the_weights_are_the_same():
    strict = {"fail_if": "not_as_good", "margin": 10}
    [check] = gate(pair([500] * 50, [500] * 50), **strict).checks
    assert (check.outcome, "about 250 episodes" in check.reason) == ("failed", True)
    assert gate(pair([500] * 250, [500] * 250), **strict).status == "passed"
    assert gate(pair([500] * 50, [500] * 50, content="same"), **strict).status == "passed"


@pytest.mark.parametrize(
    ("successes", "fail_if", "status"),
    [(44, None, "failed"), (46, None, "passed"), (46, "not_as_good", "failed")],
)
def test_a_floor_is_held_against_the_rate_and_surely_so_in_a_strict_gate(
    successes, fail_if, status
):
    results = pair(noisy(110), columns={"success": np.arange(50) < successes})
    assert gate(results, fail_if=fail_if, require={"success": 0.9}).status == status


def test_the_summary_says_how_rare_a_failure_can_have_been_missed():
    assert f"less than {1 - 0.05 ** (1 / 20):.1%}" in to_markdown(gate(pair(noisy(110, 20))))


def test_two_checkpoints_of_one_method_are_not_pooled():
    old, new = (
        run(noisy(mean), checkpoint=f"{name}.safetensors", method="sac", train_step=step)
        for name, mean, step in [("old", 100, 1), ("new", 90, 2)]
    )
    [check] = gate([old, new]).checks
    assert (check.contender, check.outcome) == ("new.safetensors", "failed")


def test_one_bad_condition_among_several_fails_the_gate():
    results = [*pair(noisy(105), noise=0), *pair(noisy(95), noise=0.1)]
    decision = gate(results)
    assert [check.outcome for check in decision.checks] == ["passed", "failed"]


def with_error(scores):
    return np.append(scores[:-1], np.nan)


OLD, BETTER = pair(noisy(110))
UNJUDGED = {
    "1 ended in an error": pair(with_error(noisy(110))),
    "50 ended in an error": pair([np.nan] * 50),
    "old.zip has 49 of 50": pair(noisy(110), with_error(noisy(100))),
    "10 not played": [OLD, run(noisy(110, 40), checkpoint="new.zip", episodes=50)],
    "no contender but the baseline": [OLD],
    "unknown report.baseline": [BETTER],
    "same conditions": [OLD, run(noisy(110), checkpoint="new.zip", max_steps=5)],
    "nothing more against": [OLD, BETTER, run(noisy(100), checkpoint="old.zip", env="Ant")],
    "same episodes": [OLD, run(noisy(110), checkpoint="new.zip", seeds=range(10, 60))],
    "set episodes=50": [OLD, run(noisy(110, 80), checkpoint="new.zip")],
    "report.metric=NAME": [OLD, run(noisy(110), checkpoint="new.zip", metric="length")],
    "at least episodes=6": pair(noisy(0, 5)),
}


@pytest.mark.parametrize("problem", UNJUDGED)
def test_runs_that_are_not_whole_and_alike_never_pass(problem):
    decision = gate(UNJUDGED[problem])
    assert decision.status == "error"
    assert problem in decision.problems[0]


def test_a_floor_on_a_column_that_is_misspelt_or_has_gaps_never_passes():
    results = pair(noisy(110), columns={"speed": with_error(noisy(5))})
    assert "did you mean 'speed'" in gate(results, require={"sped": 1}).problems[0]
    assert "episodes without one" in gate(results, require={"speed": 1}).problems[0]


def test_a_floor_under_a_cost_is_refused_since_the_worst_agents_would_reach_it():
    decision = gate(pair(noisy(90)), higher_is_better=False, require={"return": 5})
    assert "a lower return is better" in decision.problems[0]


@pytest.mark.parametrize(("mean", "status"), [(100, "failed"), (110, "passed")])
def test_an_unrepeatable_run_passes_only_if_it_is_surely_as_good(mean, status):
    old, new = pair(noisy(mean))
    new = dataclasses.replace(new, summary=new.summary | {"repeatable": False})
    assert gate([old, new]).status == status


def test_tasks_are_the_units_so_luck_with_a_few_of_them_seldom_fails_a_gate():
    random, tasks = np.random.default_rng(0), {"task": np.tile(np.arange(10), 10)}
    failed = 0
    for _ in range(60):
        results = [
            labelled(np.tile(random.normal(100, 5, 10), 10), tasks, checkpoint=name)
            for name in ("old.zip", "new.zip")
        ]
        failed += gate(results).status == "failed"
        assert gate([stopped(result, 1000) for result in results]).status == "undecided"
    assert failed <= 3


def test_training_runs_are_the_units_and_more_episodes_do_not_decide_them_early():
    results = [
        run(noisy(mean + seed, seed=seed), method=name, train_seed=seed, checkpoint=f"{mean}{seed}")
        for name, mean in [("old", 100), ("new", 80)]
        for seed in range(3)
    ]
    [check] = gate(results).checks
    assert (check.outcome, check.estimate.method) == ("failed", "two-way t")
    assert gate([stopped(result, 1000) for result in results]).status == "undecided"


def test_a_later_report_widens_its_intervals_for_runs_that_were_stopped():
    results = pair(noisy(99, 20))
    [plain] = compare(study_of(results)).comparisons
    [widened] = compare(study_of([stopped(result, 500) for result in results])).comparisons
    assert widened.difference.estimate.low < plain.difference.estimate.low
    assert "stopped" in widened.evidence


@pytest.mark.parametrize(
    "name", ["a|b", "<img src=x>", "`x`` [a](b)", "@team #1 :tada:", "a\n# b", "\\|*x*"]
)
def test_a_users_text_stays_text_in_the_summary(name):
    results = [run(noisy(100), method="old"), run(noisy(90), method=name)]
    page = MarkdownIt("commonmark").enable("table").render(to_markdown(gate(results)))
    cells = BeautifulSoup(page, "html.parser").select("td")
    assert len(cells) == 7
    assert [(tag.name, tag.text) for tag in cells[1].children] == [
        ("code", name.replace("\n", " "))
    ]
