import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hrleval.analysis.report.panels import AblationsPanel, DecisionsPanel
from hrleval.cli.app import CONF
from tests.analysis.synthetic import drawn_by, run, study_of
from tests.options import walk

N = 40
COURSES = np.random.default_rng(0).normal(100, 30, N)
NOISE = "hrleval.perturbations.levels.LevelNoise"


def luck(seed):
    """Has a mean of 0 and a standard error of 1."""
    draws = np.random.default_rng(seed).normal(size=N)
    return (draws - draws.mean()) / stats.sem(draws)


def noisy(scores, high=0, low=0, **config):
    noise = {"_target_": NOISE, "high": high, "low": low}
    return run(scores, noise=noise, columns={"decisions": 3}, **config)


def made(runs, **settings):
    study = study_of(runs, **settings)
    return drawn_by(AblationsPanel(), study) | drawn_by(DecisionsPanel(), study)


def diagnosis(at_high, at_low, sign=1, **settings):
    scores = [COURSES, COURSES + at_high + luck(1), COURSES + at_low + luck(2)]
    runs = [
        noisy(sign * s, *stds) for s, stds in zip(scores, [(0, 0), (1, 0), (0, 1)], strict=True)
    ]
    [row] = made(runs, **settings)["levels"].rows
    return row


@pytest.mark.parametrize(
    ("at_high", "at_low", "finding"),
    [
        (0, -10, "The loss comes mainly from the low level."),
        (-20, -10, "The loss comes mainly from the high level."),
        (-10, -11, "Both levels lose; cannot tell which loses more."),
        (-3, -2, "The high level loses; cannot tell if it loses more."),
        (-1, 1, "Cannot tell: neither level alone shows a loss."),
        (10, 0, "Cannot tell: neither level alone shows a loss."),
    ],
)
def test_a_level_is_blamed_only_if_it_surely_loses_more(at_high, at_low, finding):
    assert diagnosis(at_high, at_low)["finding"] == finding
    assert diagnosis(at_high, at_low, sign=-1, higher_is_better=False)["finding"] == finding


def test_the_evidence_is_paired_and_corrected_for_its_three_intervals():
    expected = stats.ttest_rel(luck(2) - 10, luck(1)).confidence_interval(1 - 0.05 / 3)
    assert diagnosis(0, -10)["low less high"][:3] == pytest.approx((-10, *expected))


def test_levels_are_compared_only_at_one_strength_and_on_the_same_episodes():
    unequal = made([noisy(COURSES), noisy(COURSES - 1, high=1), noisy(COURSES - 9, low=2)])
    assert not unequal["levels"].rows
    assert [row["level"] for row in unequal["interventions"].rows] == ["low", "high"]
    apart = made([noisy(COURSES), noisy(COURSES - 50, high=1, seeds=range(N, 2 * N))])
    assert apart["interventions"].rows[0]["finding"].startswith("Cannot tell")


def with_agent(scores, noise=None, **own):
    result = run(scores, noise=noise, columns={"decisions": 3})
    result.manifest.config["agent"] |= own
    return result


def findings(table):
    return {row["intervention"]: row["finding"] for row in table.rows}


def test_any_interventions_loss_is_put_down_to_its_level():
    drawn = made(
        [
            with_agent(COURSES),
            with_agent(COURSES - 10 + luck(1), interval=10),
            with_agent(COURSES + 10 + luck(2), interval=2),
            with_agent(COURSES - 30 + luck(3), skill="runs/a/hsd3.safetensors"),
            with_agent(COURSES + luck(4), skill="runs/b/hsd3.safetensors"),
            with_agent(COURSES - 40 + luck(5), interval=10, skill="runs/a/hsd3.safetensors"),
        ]
    )
    assert findings(drawn["interventions"]) == {
        "interval=10": "The loss comes from the high level.",
        "interval=2": "No loss: it does better.",
        "skill=a/hsd3.safetensors": "The loss comes from the low level.",
        "skill=b/hsd3.safetensors": "Cannot tell if there is a loss.",
        "interval=10 skill=a/hsd3.safetensors": "The loss comes from the two levels together.",
    }
    assert findings(drawn["levels"]) == {
        "interval=10 skill=a/hsd3.safetensors": "The loss comes mainly from the low level."
    }


def test_a_sweep_without_the_agent_left_alone_is_told_so():
    table = made([with_agent(COURSES, interval=n) for n in (2, 10)])["interventions"]
    assert ["add a run without it" in row["finding"] for row in table.rows] == [True, True]


def test_noise_that_every_run_has_is_no_intervention():
    noise = {"_target_": NOISE, "high": 1, "low": 1}
    runs = [with_agent(COURSES, noise), with_agent(COURSES - 10 + luck(1), noise, interval=10)]
    assert findings(made(runs)["interventions"]) == {
        "interval=10": "The loss comes from the high level."
    }


def test_training_runs_that_disagree_allow_no_finding():
    runs = [
        noisy(COURSES + change + luck(seed), *stds, train_seed=seed)
        for seed, changes in enumerate([(0, -30, 0), (0, 0, -20), (0, -1, -40)])
        for change, stds in zip(changes, [(0, 0), (1, 0), (0, 1)], strict=True)
    ]
    assert made(runs)["levels"].rows[0]["finding"].startswith("Cannot tell")


def test_a_flat_agent_has_no_panels():
    assert not any(getattr(panel, "rows", panel) for panel in made([run(COURSES)]).values())


def test_the_figures_show_what_was_decided_and_pass_over_a_damaged_cell():
    result = walk(episode_seeds=range(0, 150, 3))
    result.episodes.loc[0, "decision_sample"] = '{"step":[0'
    drawn = made([result])
    for name, first, last in [
        ("option_time", "forward", "stay"),
        ("option_distance", "stay", "forward"),
    ]:
        shares = [(row["option"], row["share"]) for row in drawn[name].data.rows]
        assert shares == [(first, 1), ("forward", 1), (last, 1)]
    points = {(row["goal"], row["achieved"]) for row in drawn["goal_tracking"].data.rows}
    assert points == {(1, 0.75), (0, 0)}
    assert drawn["decisions"].rows[0]["x"].value == pytest.approx(1 / 6)


def test_a_sweep_blames_the_only_level_that_looks_at_the_flag(cli, tmp_path):
    line = "agent=strides env=line perturbation=level_noise perturbation.entries=[1] logger=none"
    line += " perturbation.high=0,2 perturbation.low=0,2 hydra.sweep.dir=sweep -m"
    code, _, errors = cli(line, "--config-dir", str(CONF.parent / "tests/conf"))
    assert code == 0, errors
    page = (tmp_path / "sweep/report.html").read_text()
    assert "The loss comes mainly from the high level." in page
    assert all(f"figure-{name}" in page for name in ("option_distance", "goal_tracking"))


def test_hsd3s_own_settings_count_as_interventions(cli, tmp_path):
    line = "agent.interval=null,10 agent.mask_feats=null,1 agent.skill=null,walker -m"
    code, out, errors = cli(f"{line} episodes=2 max_steps=11 logger=none hydra.sweep.dir=sweep")
    assert code == 0, errors
    assert "Which level a loss comes from" in out
    table = pd.read_csv(tmp_path / "sweep/report/tables/interventions.csv")
    levels = dict(zip(table["intervention"], table["level"], strict=True))
    assert len(levels) == 7
    assert levels["interval=10"] == levels["mask_feats=1"] == "high"
    assert levels["skill=hsd3-WalkerHurdles-long.safetensors"] == "low"
    assert levels["interval=10 skill=hsd3-WalkerHurdles-long.safetensors"] == "both"
    decisions = {
        pd.read_csv(path)["decisions"][0] for path in tmp_path.glob("sweep/*/episodes.csv")
    }
    assert decisions == {2, 3}
