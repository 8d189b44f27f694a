"""The skill's own task, and the distance to the next obstacle on the others."""

import collections
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hrleval
from hrleval.agents.hsd3 import Hsd3, goal_space, subsets
from hrleval.envs.bipedal import Bipedal, goal_lists
from hrleval.errors import UserError
from hrleval.perturbations.levels import LevelNoise
from hrleval.protocols import Episode
from tests.envs.bipedal.staging import SLOT, idle, only, restart, stand, started


def asking(goal, robot="walker"):
    env = started("goals", robot)
    return env, only(env.reset(SLOT, [Episode(0, 0, {"goal": goal})]))


def skill_alone(agent=None, **how):
    agent, env = agent or Hsd3(), Bipedal(task="goals", goals_per_subset=2)
    return hrleval.evaluate(agent, env, threads=1, progress=False, **how).episodes


@pytest.mark.parametrize("robot", ["walker", "humanoid"])
def test_the_goals_are_those_of_the_built_in_goal_space(robot):
    listed, space = goal_lists.of(robot), goal_space.BUILT_IN[robot]()
    assert listed.ranges == tuple((f.low, f.high) for f in space.features)
    assert listed.relative == tuple(i for i, f in enumerate(space.features) if f.delta)
    assert listed.angles == tuple(i for i, f in enumerate(space.features) if f.twist)

    cases = Bipedal(robot=robot, task="goals").cases()
    counts = collections.Counter(case.labels["subset"] for case in cases)
    assert list(counts) == subsets.parse("#".join(listed.groups), space)
    assert list(counts.values()) == [50] * 31
    assert all(list(c.options["goal"]) == subsets.feature_ids(c.labels["subset"]) for c in cases)
    assert cases[:62] == Bipedal(robot=robot, task="goals", goals_per_subset=2).cases()


def test_a_goal_is_reached_within_a_tenth_of_half_its_range():
    env, seen = asking({1: 2.0})
    assert_allclose(seen["goal"], [0, 2, 0, 0, 0, 0, 0], atol=1e-6)
    assert seen["goal_mask"].tolist() == [0, 1, 0, 0, 0, 0, 0]
    target = seen["goal_features"][1] + 2
    for short_by, height, reward in [(0.33, 1.3, 0), (0.27, 1.3, 1), (0, 0.5, -1)]:
        stand(env, target - short_by, height)
        step = idle(env)
        assert (step.reward[0], step.terminated[0]) == (reward, reward != 0)
        assert step.info["success"][0] == (reward == 1)
        assert step.info["goal_distance"][0] == pytest.approx(short_by / 3, abs=0.01)


def test_a_twist_is_reached_the_short_way_round():
    _, seen = asking({3: 1 + math.tau}, "humanoid")
    assert seen["goal"][3] == pytest.approx(1 - seen["goal_features"][3], abs=1e-5)


def test_a_goal_for_an_unknown_feature_is_refused():
    with pytest.raises(UserError, match="feature numbers, 0 to 6"):
        asking({7: 0.0})


def test_the_shipped_skill_reaches_goals_and_noise_spoils_that():
    rows = skill_alone()
    assert rows["subset"].value_counts().tolist() == [2] * 31
    assert rows["success"][rows["subset"].isin(["0", "1", "2"])].sum() >= 4
    assert (rows["goal_distance"][rows["success"]] < 0.1).all()
    assert rows["length"].max() == 72
    assert skill_alone(num_envs=5, episodes=10).equals(rows[:10])
    noisy = skill_alone(perturbation=LevelNoise(high=0, low=1))
    assert noisy["fell_over"].sum() > rows["fell_over"].sum() + 10


def test_a_skill_that_lacks_a_subset_is_refused():
    with pytest.raises(UserError, match=r"features \[0, 1\], but this skill has no such subset"):
        skill_alone(Hsd3(rank_max=1))


@pytest.mark.parametrize(
    ("task", "key", "entry"),
    [
        ("hurdles", "next_hurdle", 0),
        ("hurdles_limbo", "next_obstacle", 1),
        ("gaps", "next_gap_platform", 0),
        ("stairs", "next_steps", 0),
        ("goal_wall", "ball", 0),
    ],
)
def test_info_has_the_distance_on_which_the_action_was_chosen(task, key, entry):
    env = started(task)
    seen = restart(env, 0)
    for _ in range(2):
        step = idle(env)
        assert step.info["obstacle_distance"][0] == pytest.approx(seen[key][entry], abs=1e-6)
        seen = only(step.observation)


def test_past_the_last_obstacle_there_is_no_distance():
    env = started("stairs")
    stand(env, 40)
    assert np.isnan(idle(env).info["obstacle_distance"][0])
