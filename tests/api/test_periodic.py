import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import hrleval
from hrleval import PeriodicEvaluator
from hrleval.agents.random import Random
from hrleval.envs.external import Gym
from tests.envs.external.toy_envs import Walk
from tests.envs.suites.roads import Roads
from tests.toys import Constant, Countdown

ENV = Countdown(longest=1)  # One step, which pays the action.


def paying(value):
    return Constant(value=str(value))


def test_it_is_due_at_once_and_then_every_so_many_iterations():
    evaluator, due = PeriodicEvaluator(ENV, every=3, episodes=1), []
    for iteration in range(8):
        if evaluator.should_eval(iteration):
            due.append(evaluator.evaluate(paying(1), iteration, 0).iteration)
    assert due == [0, 3, 6]


@pytest.mark.parametrize(("higher", "best"), [(True, [0, 2]), (False, [0, 1])])
def test_the_first_result_is_the_best_until_one_is_strictly_better(higher, best):
    saved = []
    evaluator = PeriodicEvaluator(ENV, higher_is_better=higher, on_best=saved.append, episodes=2)
    for iteration, value in enumerate([0, -1, 2, 2, 1]):
        evaluator.evaluate(paying(value), iteration, 0)
    assert [verdict.iteration for verdict in saved] == best


@pytest.mark.parametrize(("higher", "stops"), [(True, 2), (False, 0)])
def test_it_stops_only_beyond_the_target_and_never_at_iteration_0(higher, stops, capsys):
    evaluator = PeriodicEvaluator(ENV, target=1, higher_is_better=higher, episodes=2)
    assert not evaluator.evaluate(paying(stops), 0, 0).stop
    assert [value for value in (0, 1, 2) if evaluator.evaluate(paying(value), 1, 0).stop] == [stops]
    assert "the score equals target=1" in capsys.readouterr().err


def test_a_flag_is_scored_by_its_rate():
    evaluator = PeriodicEvaluator(Countdown(), metric="success", target=0.99, episodes=20)
    outcome = evaluator.evaluate(paying(1), 1, 0)
    assert (outcome.score, outcome.stop) == (1, True)


def test_the_snapshots_of_one_folder_are_one_method_and_another_folders_are_not(tmp_path):
    def methods(folder):
        evaluator = PeriodicEvaluator(ENV, episodes=1, folder=tmp_path / folder / "evals")
        results = [evaluator.evaluate(paying(i), i, i).result for i in (1, 2)]
        return {result.manifest.config["method"] for result in results}

    [one], [other] = methods("a"), methods("b")
    assert None not in (one, other)
    assert one != other


def test_a_restart_remembers_the_best_and_the_last_iteration(tmp_path):
    PeriodicEvaluator(ENV, every=5, folder=tmp_path).evaluate(paying(2), 10, 0)
    again = PeriodicEvaluator(ENV, every=5, folder=tmp_path)
    assert not again.should_eval(14)
    assert not again.evaluate(paying(1), 10, 0).is_best
    assert len(list(tmp_path.glob("iteration-10_*/episodes.csv"))) == 2


def test_a_call_on_other_episodes_is_not_ranked_and_need_write_nothing(tmp_path):
    evaluator = PeriodicEvaluator(ENV, episodes=4, target=1.5, folder=tmp_path)
    evaluator.evaluate(paying(1), 0, 0)
    before = sorted(tmp_path.rglob("*"))
    other = evaluator.evaluate(paying(2), 1, 0, env=Countdown(), episodes=9, files=False)
    assert (len(other.result.episodes), other.is_best, other.stop) == (9, False, False)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_first_call_on_episodes_of_its_own_does_not_keep_later_ones_from_the_ranking():
    evaluator = PeriodicEvaluator(ENV, episodes=4)
    assert evaluator.evaluate(paying(2), 0, 0, episodes=1).is_best
    assert [evaluator.evaluate(paying(v), 1, 0).is_best for v in (0, -1, 1)] == [True, False, True]


def test_a_restart_with_the_environment_played_elsewhere_keeps_the_best(tmp_path):
    def is_best(workers):
        env = Gym(make=lambda: Walk(length=2), workers=workers)
        evaluator = PeriodicEvaluator(env, episodes=2, max_steps=9, folder=tmp_path)
        return evaluator.evaluate(Random(), 0, 0).is_best

    assert [is_best(0), is_best("auto")] == [True, False]


def test_suites_are_played_under_other_seeds_and_logged_one_by_one(capsys):
    env, points = Roads(suite="all"), {}
    evaluator = PeriodicEvaluator(env, log=lambda figures, x: points.update(figures))
    for value in (1, 2):
        rows = evaluator.evaluate(paying(value), value, 0).result.episodes
    assert capsys.readouterr().err.count("report it on another suite") == 1
    assert evaluator.evaluate(paying(2), 3, 0).selected_on_test
    assert not hrleval.evaluate(paying(2), env).manifest.selected_on_test
    assert not {*rows["seed"]} & {*hrleval.evaluate(paying(2), env).episodes["seed"]}
    twice = rows[rows["suite"] == "Twice"]["return"].mean()
    assert points["by_step/suite/Twice/return_mean"] == twice
    assert points["by_iteration/suite/Busy-v2/episodes"] == 6


def test_an_evaluation_with_failed_episodes_is_never_the_best():
    verdict = PeriodicEvaluator(ENV, episodes=2).evaluate(paying("nan"), 0, 0)
    assert np.isnan(verdict.score)
    assert not verdict.is_best


def test_it_logs_against_iterations_and_steps():
    points = []
    evaluator = PeriodicEvaluator(ENV, log=lambda figures, x: points.append((x, figures)))
    evaluator.evaluate(paying(2), iteration=3, env_steps=700)
    (iteration, first), (steps, second) = points
    assert (iteration, first["by_iteration/return_mean"]) == (3, 2)
    assert (steps, second["by_step/success_rate"]) == (700, 1)


def test_the_best_is_chosen_on_episodes_that_no_evaluation_plays():
    chosen_on = PeriodicEvaluator(ENV, episodes=500).evaluate(paying(1), 0, 0).result.episodes
    reported = hrleval.evaluate(paying(1), ENV, episodes=500).episodes
    assert reported["seed"].max() < chosen_on["seed"].min()


class Evaluating(BaseCallback):
    """As in the manual."""

    def __init__(self, path):
        super().__init__()
        self.evaluator = PeriodicEvaluator(
            "CartPole-v1", every=32, target=1, on_best=lambda verdict: self.model.save(path)
        )

    def _on_step(self):
        if not self.evaluator.should_eval(self.n_calls):
            return True
        return not self.evaluator.evaluate(self.model, self.n_calls, self.num_timesteps).stop


def test_an_sb3_callback_saves_the_best_and_stops_training(tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    model.learn(10_000, callback=Evaluating(tmp_path / "best.zip"))
    assert model.num_timesteps == 1
    assert PPO.load(tmp_path / "best.zip").num_timesteps == 1
