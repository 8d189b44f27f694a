import gc

import gymnasium
import pytest
from gymnasium.wrappers import NormalizeObservation
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

import hrleval
from hrleval import UserError
from hrleval.agents.sb3.live import from_model, is_model
from tests.agents.sb3.models import assert_acts_like, build, make, normalised, saved, vec


def test_a_live_model_states_its_algorithm_seed_and_environment():
    env = TimeFeatureWrapper(gymnasium.make("Pendulum-v1", g=5.0, render_mode="rgb_array"))
    model = make(RecurrentPPO, env, "MlpLstmPolicy")
    agent = from_model(model)
    found = agent.provenance("")
    assert (found.method, found.train_seed) == ("ppo_lstm", 3)
    assert (found.env_id, found.env_kwargs) == ("Pendulum-v1", {"g": 5.0})
    build(agent, env.unwrapped.observation_space, env.action_space)
    assert is_model(model)
    assert not is_model(model.policy)


def test_a_snapshots_files_last_as_long_as_it_does_or_stay_in_a_given_folder(tmp_path):
    model = make(PPO, normalised(vec()))
    temporary, kept = from_model(model).checkpoint, from_model(model, tmp_path).checkpoint
    gc.collect()
    assert not temporary.parent.exists()
    assert_acts_like(model, kept)


def test_a_loaded_model_that_lost_its_normaliser_is_refused(tmp_path):
    model = make(PPO, normalised(vec()), arguments={"n_steps": 4, "batch_size": 4}).learn(4)
    with pytest.raises(UserError, match="was trained with VecNormalize"):
        build(from_model(PPO.load(saved(model, tmp_path), vec())))


def test_a_live_models_unknown_wrapper_is_refused_by_name():
    with pytest.raises(UserError, match="'NormalizeObservation'"):
        build(from_model(make(PPO, vec(wrap=NormalizeObservation))))


def test_evaluate_takes_a_live_model_and_scores_it_as_sb3_does():
    model = make(PPO, VecFrameStack(normalised(make_vec_env("Pendulum-v1")), 2))
    rows = hrleval.evaluate(model, episode_seeds=[4], progress=False).episodes
    model.get_env().seed(4)
    expected, _ = evaluate_policy(model, model.get_env(), n_eval_episodes=1)
    assert rows["return"][0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_long_chaotic_episode_repeats_in_either_mode_at_any_batch_size(deterministic):
    model = PPO("MlpPolicy", "HalfCheetah-v5", seed=0)
    model.policy.action_net.weight.data *= 100  # Flailing, which amplifies any last bit.
    job = {"deterministic": deterministic, "progress": False}
    together = hrleval.evaluate(model, episode_seeds=(0, 1, 2), **job)
    alone = hrleval.evaluate(model, episode_seeds=(2,), **job)
    assert together.manifest.config["agent"]["deterministic"] is deterministic
    assert together.episodes["return"].nunique() == 3
    assert alone.episodes["return"].item() == together.episodes["return"].iloc[2]
