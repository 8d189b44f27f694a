import itertools

import numpy as np
import pytest

import hrleval
from hrleval import UserError
from hrleval.agents.random import Random
from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.observers import Metrics, finished_rows
from hrleval.evaluation.rollout import rollout
from hrleval.perturbations.noise import ActionNoise
from hrleval.protocols import EnvContext, Episode, Perturbation, Step
from tests.toys import Constant, ConstantAgent, Countdown, CountdownBatch


def rows(agent=None, env=None, **settings):
    return hrleval.evaluate(agent or Constant(), env or Countdown(), **settings).episodes


def test_a_three_step_episode_has_length_three_return_three_and_its_last_info():
    found = rows(episode_seeds=[2, 9, 16], num_envs=2)
    assert found.to_dict("list") == {
        "episode": [0, 1, 2],
        "seed": [2, 9, 16],
        "return": [3, 3, 3],
        "length": [3, 3, 3],
        "outcome": ["terminated"] * 3,
        "ending": ["goal"] * 3,
        "success": [True] * 3,
    }


@pytest.mark.parametrize("num_envs", [1, 3, 16, 100])
def test_every_listed_episode_is_played_whatever_its_length_and_the_batch(num_envs):
    noisy = {"perturbation": ActionNoise(std=0.5), "episodes": 40}
    found = rows(Random(), num_envs=num_envs, **noisy)
    assert found["episode"].tolist() == list(range(40))
    assert (found["length"] == 1 + found["seed"] % 7).all()
    assert found.equals(rows(Random(), num_envs=7, **noisy))


def test_an_episode_played_alone_equals_that_of_the_whole_run():
    whole = rows(Random(), episodes=10).drop(columns="episode")
    alone = rows(Random(), episode_seeds=[int(whole["seed"][6])]).drop(columns="episode")
    assert alone.iloc[0].equals(whole.iloc[6])
    assert whole["return"].nunique() == 10


def test_a_limit_truncates_but_a_termination_on_the_last_step_is_a_termination():
    found = rows(episode_seeds=[2, 3], max_steps=3)
    assert found["outcome"].tolist() == ["terminated", "truncated"]
    assert found["length"].tolist() == [3, 3]


def test_an_environment_that_ends_its_own_episodes_needs_no_limit():
    assert rows(env=Countdown(limit=None), episode_seeds=[2, 6])["length"].tolist() == [3, 7]


def test_an_episode_that_reaches_the_cap_is_refused_and_never_scored(monkeypatch):
    monkeypatch.setattr("hrleval.evaluation.step_cap.MOST_STEPS", 5)
    endless = Countdown(limit=None)
    assert rows(env=endless, episode_seeds=[4])["outcome"].tolist() == ["terminated"]
    with pytest.raises(UserError, match="has not ended after 5 steps; set max_steps"):
        rows(env=endless, episode_seeds=[4, 5])
    assert rows(env=endless, episode_seeds=[6], max_steps=6)["length"].tolist() == [6]


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_a_non_finite_action_is_an_error_even_where_clipping_would_hide_it(value):
    result = hrleval.evaluate(Constant(value=value), Countdown(), perturbation=ActionNoise())
    assert set(result.episodes["error"]) == {"non-finite action, after 3 attempts"}
    assert result.episodes["return"].isna().all()
    assert result.summary["return_mean"] is None


def test_failed_episodes_are_counted_and_never_scored():
    result = hrleval.evaluate(Constant(), Countdown(failing_seeds=[6]), episode_seeds=[0, 6, 2])
    counts = {key: result.summary[key] for key in ("planned", "episodes", "errors", "complete")}
    assert counts == {"planned": 3, "episodes": 2, "errors": 1, "complete": False}
    assert (result.summary["return_mean"], result.summary["success_rate"]) == (2, 1)
    assert result.manifest.status == "incomplete"


def test_the_agent_is_told_the_executed_action_but_the_row_keeps_the_true_reward():
    told = []

    class Listener(ConstantAgent):
        def observe(self, slots, action, reward):
            told.append((action.item(), reward.item()))

    class Meddler(Perturbation):
        def action(self, slots, action):
            return 2 * action

        def reward(self, slots, reward, done):
            return -reward

    env = Countdown().build(EnvContext(1))
    (transition,) = rollout(env, Listener(1, (1,)), [Episode(0, 0)], 10, [Meddler()])
    assert told == [(2, -2)]
    assert transition.reward.item() == 2


def test_episodes_are_drawn_only_as_slots_fall_free():
    source = (Episode(i, 6) for i in itertools.count())
    next(rollout(Countdown().build(EnvContext(3)), ConstantAgent(1, (1,)), source, 10))
    assert next(source).index == 3


@pytest.mark.parametrize(("reduction", "expected"), [("last", 1), ("sum", 6), ("max", 3)])
def test_metrics_are_reduced_over_the_steps_that_report_them(reduction, expected):
    class Reporting(CountdownBatch):
        def step(self, slots, action):
            step = super().step(slots, action)
            left = np.where(step.terminated, np.nan, step.observation[:, 0])
            return Step(step.observation, step.reward, step.terminated, info={"left": left})

    episodes = [Episode(0, 3), Episode(1, 0, labels={"town": "A"})]
    transitions = rollout(Reporting(Countdown(), 1), ConstantAgent(1, (1,)), episodes, 10)
    steps = finished_rows(transitions, [Metrics({"left": reduction}, 1)])
    long, short = itertools.chain.from_iterable(steps)
    assert long["left"] == expected
    assert short.get("left") == (0 if reduction == "sum" else None)
    assert short["town"] == "A"


def test_seeds_do_not_repeat_and_training_never_meets_an_evaluation_episode():
    def seeds(*arguments):
        return {e.seed for e in itertools.islice(seeded_episodes(*arguments), 50_000)}

    evaluation, training, validation = seeds(0), seeds(0, "training"), seeds(0, "validation")
    assert len(evaluation) == 50_000
    assert len(evaluation & seeds(1)) < 20  # About 5 by chance.
    assert max(evaluation) < min(training) <= max(training) < min(validation)
    assert max(validation) < 2**31
