"""Interventions, on an options agent and on HSD-3."""

import json

import numpy as np
import pytest
from gymnasium import spaces

from hrleval.agents.external import External
from hrleval.agents.hsd3 import Hsd3
from hrleval.cli.app import CONF
from hrleval.envs.bipedal import Bipedal
from hrleval.errors import UserError
from hrleval.perturbations.levels import GoalNoise, LevelNoise, OptionForbid, OptionForce
from hrleval.protocols import EnvContext, Episode, PerturbationContext
from hrleval.protocols.agents import Taps
from tests.options import Line, Walker, walk
from tests.toys import Constant

ACTIVE = [
    LevelNoise(high=0.5, low=0),
    LevelNoise(high=0, low=0.5),
    GoalNoise(high=0.5, low=0),
    GoalNoise(high=0, low=0.5),
    OptionForbid(options="*", p=0.5),
]
NEUTRAL = [LevelNoise(high=0, low=0), GoalNoise(high=0, low=0), OptionForce(options="*", p=0)]


def rows(perturbation=None, **how):
    return walk(perturbation=perturbation, episodes=12, **how).episodes


def hsd3(perturbation=None, agent=None, **how):
    how = {"episodes": 3, "max_steps": 15, "threads": 1} | how
    return walk(agent or Hsd3(), Bipedal(), perturbation=perturbation, **how).episodes


def test_no_strength_changes_nothing():
    for play in (rows, hsd3):
        plain = play()
        assert all(play(perturbation).equals(plain) for perturbation in NEUTRAL)


@pytest.mark.parametrize("noise", ACTIVE[:4])
def test_each_level_of_hsd3_feels_its_noise_alike_in_any_batch(noise):
    noisy = hsd3(noise, num_envs=3)
    assert noisy.equals(hsd3(noise, num_envs=2))
    assert not noisy.equals(hsd3())


def test_noise_reaches_only_the_level_that_it_is_meant_for():
    """Only the high level looks at the flag."""
    assert rows(LevelNoise(high=0, low=5, entries=[1])).equals(rows())
    assert rows(LevelNoise(high=5, low=0, entries=[1]))["return"].mean() < rows()["return"].mean()


def test_goal_noise_has_the_given_size_and_is_recorded_only_at_the_high_level():
    def first_goals(noise):
        cells = walk(perturbation=noise, episodes=400, max_steps=2).episodes["decision_sample"]
        return np.array([json.loads(cell)["goals"]["x"] for cell in cells])[:, :, 0].T

    goal, _ = first_goals(GoalNoise(high=0.2, low=0))
    assert (goal.mean(), goal.std()) == pytest.approx((1, 0.2), abs=0.025)
    goal, achieved = first_goals(GoalNoise(high=0, low=0.2))
    assert (goal == 1).all()
    assert achieved.std() == pytest.approx(0.2 / 2, abs=0.012)


def test_noise_fits_an_observation_that_the_agent_has_rearranged():
    env, agent, slot = Line().build(EnvContext(1)), Walker().build(EnvContext(1)), np.arange(1)
    seen = spaces.Dict(robot=env.observation_space)
    agent.taps = Taps("low.observation", observation_space=seen)
    noise = LevelNoise(high=0, low=1).build(PerturbationContext("perturbation", "Line", env, agent))
    noise.reset(slot, [Episode(0, 0)])
    assert agent.taps("low.observation", slot, {"robot": np.zeros((1, 2))})["robot"].all()
    with pytest.raises(UserError, match=r"offer high\.observation"):
        noise.reset(slot, [Episode(0, 0, parameters={"perturbation.high": 1})])


def test_a_users_live_agent_takes_interventions_and_keeps_none():
    mine = External(policy=Walker().build(EnvContext(12)))
    for noise in (GoalNoise(), None):
        errors = rows(noise, agent=mine)["goal_error/x"]
        np.testing.assert_allclose(errors, rows(noise)["goal_error/x"], atol=1e-6)


def test_a_forbidden_option_gives_way_to_the_next_best():
    assert rows(OptionForbid(options="forward"))["use/stay"].tolist() == [1] * 12
    assert rows(OptionForce(options=["f*", "back"]))["use/stay"].tolist() == [0] * 12


def test_a_rule_holds_at_its_share_of_decisions():
    played = walk(perturbation=OptionForce(options="back", p=0.3), episodes=300)
    assert played.summary["option_use"]["back"] == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("deterministic", [True, False])
def test_hsd3_obeys_rules_on_its_subsets(deterministic):
    agent = Hsd3(deterministic=deterministic)
    assert hsd3(OptionForce(options="0,3+4"), agent)["use/0,3+4"].tolist() == [1, 1, 1]
    without_left_foot = hsd3(OptionForbid(options="*3+4*"), agent)
    assert without_left_foot["goal_error/left_foot:px"].isna().all()


@pytest.mark.parametrize("perturbation", ACTIVE)
def test_an_agent_without_taps_is_refused_before_anything_is_written(perturbation, tmp_path):
    with pytest.raises(UserError, match="no levels to reach into"):
        walk(Constant(), perturbation=perturbation, folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"perturbation": OptionForbid()}, "some of: stay; forward; back"),
        ({"perturbation": OptionForbid(options="foward")}, "did you mean 'forward'"),
        ({"perturbation": OptionForbid(options="*")}, "forbids all 3"),
        ({"also": {k: OptionForce(options=k) for k in ("stay", "back")}}, "leave no option"),
        ({"perturbation": GoalNoise(), "agent": Walker(taps=["high.goal"])}, "has only high.goal"),
    ],
)
def test_a_mistake_is_refused_by_its_cause(how, message):
    with pytest.raises(UserError, match=message):
        walk(**how)


def test_stress_finds_each_levels_own_breaking_point(cli, tmp_path):
    line = "command=stress agent=strides env=line perturbation=level_noise perturbation.entries=[1]"
    line += " stress.floor=0 stress.resolution=0.5 logger=none hydra.run.dir=run"
    code, _, errors = cli(line, "--config-dir", str(CONF.parent / "tests/conf"))
    assert code == 0, errors
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    found = {key: value for key, value in summary.items() if key.startswith("perturbation.")}
    assert 0.5 < found["perturbation.high.up"] < 10
    assert found["perturbation.low.up"] is None
