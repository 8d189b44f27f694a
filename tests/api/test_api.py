import gc

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch

import hrleval
from hrleval import UserError


def lean_into_the_fall(observation):
    return (observation[:, 2] + observation[:, 3] > 0).astype(int)


def gymnasiums_return(act, seed):
    env, total, done = gymnasium.make("CartPole-v1"), 0, False
    observation, _ = env.reset(seed=seed)
    while not done:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, done = total + reward, terminated or truncated
    return total


@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gymnasium.make("CartPole-v1")])
def test_a_function_scores_as_in_a_plain_gymnasium_loop(env):
    rows = hrleval.evaluate(lean_into_the_fall, env, episodes=3).episodes
    expected = [
        gymnasiums_return(lambda o: lean_into_the_fall(o[None])[0], s) for s in rows["seed"]
    ]
    assert rows["return"].tolist() == expected


def test_a_live_sb3_model_and_its_file_score_as_its_own_predict(tmp_path):
    model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", seed=3)
    model.save(tmp_path / "model.zip")
    live = hrleval.evaluate(model, episodes=4, deterministic=True)
    gc.collect()
    seeds = live.episodes["seed"]
    expected = [
        gymnasiums_return(lambda o: model.predict(o, deterministic=True)[0], s) for s in seeds
    ]
    assert live.episodes["return"].tolist() == expected
    saved = hrleval.evaluate(tmp_path / "model.zip", "CartPole-v1", episodes=4)
    assert saved.episodes.equals(live.episodes)


def test_a_live_models_run_can_be_reproduced(cli):
    model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", seed=3)
    hrleval.evaluate(model, episodes=2, folder="run")
    gc.collect()
    assert cli("command=reproduce runs=run")[0] == 0


def test_a_run_is_not_resumed_on_another_function_or_after_an_edit(tmp_path, monkeypatch):
    def run(env, folder):
        hrleval.evaluate("random", env, episodes=1, max_steps=2, folder=folder, resume=True)

    def with_gravity(g):
        return lambda: gymnasium.make("Pendulum-v1", g=g)

    monkeypatch.chdir(tmp_path)
    run(with_gravity(1), "function")
    with pytest.raises(UserError, match="other settings"):
        run(with_gravity(30), "function")

    (tmp_path / "edited_env.py").write_text("gravity = 1")
    run("edited_env:Pendulum-v1", "module")
    run("edited_env:Pendulum-v1", "module")
    (tmp_path / "edited_env.py").write_text("gravity = 30")
    with pytest.raises(UserError, match="other settings"):
        run("edited_env:Pendulum-v1", "module")


def test_info_entries_become_columns_and_can_be_ranked_by():
    asked = {"metrics": {"x_velocity": "max"}, "metric": "x_velocity"}
    result = hrleval.evaluate("random", "Hopper-v5", episodes=3, **asked)
    assert result.summary["x_velocity_mean"] == result.episodes["x_velocity"].mean()
    with pytest.raises(UserError, match="speed"):
        hrleval.evaluate("random", "Hopper-v5", episodes=3, metrics={"speed": "max"})


def test_it_leaves_no_files_and_no_change_to_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    assert np.isfinite(hrleval.evaluate("hsd3", episodes=2, max_steps=5).summary["return_mean"])
    assert not list(tmp_path.iterdir())
    assert torch.get_num_threads() == threads
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"episods": 3}, "did you mean 'episodes'"),
        ("CartPole-v1", {"episodes": -1}, "greater than 0"),
        ("CartPole-v1", {"video": 1}, "need a folder"),
        (gymnasium.make("CartPole-v1"), {}, "a function that makes one"),
    ],
)
def test_mistakes_are_named(env, settings, message):
    with pytest.raises(UserError, match=message):
        hrleval.evaluate("random", env, **settings)
