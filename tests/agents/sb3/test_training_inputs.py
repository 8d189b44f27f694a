"""What a zip shows of its training: a lost normaliser, and contact forces that were always zero."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import hrleval
from hrleval import UserError
from hrleval.agents.sb3 import Sb3
from hrleval.envs.external import Gym
from tests.agents.sb3.models import CHOICE, make, saved, vec, zoo_run

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


def is_refused(path):
    try:
        Sb3(checkpoint=path).provenance("")
    except UserError as error:
        return "was trained with VecNormalize" in str(error)
    return False


@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [
        (TD3, "Pendulum-v1"),
        (DQN, "Acrobot-v1"),
        (DQN, "MountainCar-v0"),
        (SAC, "MountainCarContinuous-v0"),
        (DQN, "CartPole-v1"),
        (DQN, "LunarLander-v3"),
        (SAC, "BipedalWalker-v3"),
    ],
)
def test_an_off_policy_zip_is_refused_only_if_it_has_lost_a_normaliser(
    tmp_path, algorithm, env_id, normalised
):
    if env_id.endswith("v3"):
        pytest.importorskip("Box2D")
    env = make_vec_env(env_id, seed=11)
    model = make(algorithm, VecNormalize(env) if normalised else env, arguments={"train_freq": 1})
    model.learning_starts = 1000
    # At step 200 an episode of Pendulum or MountainCar has just been reset.
    for steps in (61, 70, 69, 1, 23):
        model.learn(steps, reset_num_timesteps=False)
        assert is_refused(saved(model, tmp_path)) == normalised


@pytest.mark.parametrize("normalised", [True, False])
def test_the_optimiser_shows_a_lost_normaliser_of_large_unbounded_observations(
    tmp_path, normalised
):
    def unbounded(env):
        space = spaces.Box(-np.inf, np.inf, (3,))
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen, space)

    env = vec(spaces.Box(50, 300, (3,)), CHOICE, unbounded)
    env = VecNormalize(env) if normalised else env
    model = make(DQN, env, arguments={"learning_starts": 10}).learn(40)
    assert is_refused(saved(model, tmp_path)) == normalised


def robot(name, forces):
    """Gymnasium's own v4, with its contact forces or with zeros for them."""
    env = gymnasium.make(f"{name}-v4", **({"use_contact_forces": True} if name == "Ant" else {}))
    kept = np.ones(env.observation_space.shape)
    kept[-84:] = forces
    return gymnasium.wrappers.TransformObservation(env, lambda x: x * kept, env.observation_space)


def trained(algorithm, name, forces, normalised=False):
    env = DummyVecEnv([lambda: robot(name, forces)])
    arguments = {
        A2C: {},
        PPO: {"n_steps": 60, "batch_size": 60, "n_epochs": 1},
        SAC: {"learning_starts": 115},
    }
    env = VecNormalize(env) if normalised else env
    return make(algorithm, env, arguments=arguments[algorithm]).learn(120)


@pytest.mark.parametrize("forces", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "name", "normalised"),
    [(PPO, "Humanoid", True), (A2C, "Ant", False), (SAC, "Ant", False), (SAC, "Humanoid", False)],
)
def test_an_old_agent_gets_contact_forces_only_if_it_was_trained_with_them(
    tmp_path, algorithm, name, normalised, forces
):
    model = trained(algorithm, name, forces, normalised)
    # As if the robot had been in the air when training ended.
    model._last_obs[:, -84:] = 0
    if model._last_original_obs is not None:
        model._last_original_obs[:, -84:] = 0
    agent = Sb3(checkpoint=zoo_run(model, tmp_path, {"env": f"{name}-v3"}))
    for env in (Gym(), Gym(id=f"{name}-v2")):
        assert env.for_agent(agent.provenance(env.name)).kwargs == {"contact_forces": forces}


def test_files_that_do_not_show_the_contact_forces_are_asked_about(tmp_path):
    path = saved(make(ARS, DummyVecEnv([lambda: robot("Ant", False)]), "LinearPolicy"), tmp_path)
    provenance = Sb3(checkpoint=path).provenance("Ant-v3")
    with pytest.raises(UserError, match=r"env\.kwargs\.contact_forces=false"):
        Gym(id="Ant-v3").for_agent(provenance)
    told = Gym(id="Ant-v3", kwargs={"contact_forces": False})
    assert told.for_agent(provenance) == told


def test_an_agent_that_never_saw_forces_gets_zeros_on_a_current_id_too(tmp_path):
    model = trained(PPO, "Humanoid", forces=False, normalised=True)
    path = zoo_run(model, tmp_path, {"env": "Humanoid-v3"})

    def returns(agent, env):
        result = hrleval.evaluate(agent, env, episodes=2, progress=False)
        return result.episodes["return"].tolist()

    expected = returns(Sb3(checkpoint=path), Gym(make=lambda: robot("Humanoid", False), workers=0))
    assert returns(Sb3(checkpoint=path), Gym(id="Humanoid-v4")) == expected
    assert returns(Sb3(checkpoint=path, contact_forces=True), Gym(id="Humanoid-v4")) != expected


@pytest.mark.parametrize(
    ("env_id", "config", "given", "deterministic"),
    [
        ("PongNoFrameskip-v4", {}, None, False),
        ("MiniGrid-DoorKey-5x5-v0", {}, None, False),
        ("Pong-v4", {"env_wrapper": ["AtariWrapper"]}, None, False),
        ("ALE/Pong-v5", {}, True, True),
        ("Hopper-v5", {}, None, True),
    ],
)
def test_actions_are_sampled_where_rl_zoo_samples_them(
    tmp_path, env_id, config, given, deterministic
):
    agent = Sb3(checkpoint=zoo_run(make(PPO, vec()), tmp_path, **config), deterministic=given)
    assert agent.for_env(Gym(id=env_id)).deterministic is deterministic


def test_a_zip_that_has_lost_gymnasiums_normaliser_is_refused(tmp_path):
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
    path, brief = saved(make(PPO, env), tmp_path), {"episodes": 1, "max_steps": 3}
    with pytest.raises(UserError, match="as NormalizeObservation gives"):
        hrleval.evaluate(path, "Pendulum-v1", **brief)
    for step in range(10):
        env.reset(seed=step)
    assert hrleval.evaluate(path, lambda: copy.deepcopy(env), **brief).summary["complete"]
    as_it_is = Sb3(checkpoint=path, normalizer="none")
    assert hrleval.evaluate(as_it_is, "Pendulum-v1", **brief).summary["complete"]
