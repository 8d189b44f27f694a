"""What a zip and RL Zoo's record say of an agent's learner and reward."""

import pytest
from sb3_contrib import ARS, QRDQN, TQC, TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

from hrleval.agents.sb3 import Sb3
from tests.agents.sb3.models import CHOICE, TORQUES, make, saved, vec, zoo_run


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, SAC, TQC, TD3, DDPG, DQN, QRDQN, ARS])
def test_a_bare_zip_shows_its_learner_but_not_its_reward(algorithm, tmp_path):
    model = make(algorithm, vec(actions=CHOICE if algorithm in (DQN, QRDQN) else TORQUES))
    provenance = Sb3(checkpoint=saved(model, tmp_path)).provenance("")
    assert (provenance.learner, provenance.reward_terms) == (algorithm.__name__.lower(), None)


def test_the_zoos_own_agents_show_the_learner_that_their_folder_names(outside):
    paths = list(outside("zoo").glob("*/*/*.zip"))
    found = [Sb3(checkpoint=path).provenance("").learner for path in paths]
    assert found == [path.parts[-3] for path in paths] != []


def test_the_keywords_and_wrappers_that_change_the_reward_are_recorded(tmp_path):
    args = {"env_kwargs": {"ctrl_cost_weight": 0.5, "reset_noise_scale": 0.1}}
    delay = {"rl_zoo3.wrappers.DelayedRewardWrapper": {"delay": 10}}
    path = zoo_run(make(PPO, vec()), tmp_path, args, env_wrapper=[delay, "NormalizeReward"])
    terms = {"ctrl_cost_weight": "0.5", "DelayedRewardWrapper": "{'delay': 10}"}
    assert Sb3(checkpoint=path).provenance("").reward_terms == terms


def test_the_verdict_on_two_users_runs_says_how_their_training_differed(cli, tmp_path):
    for name, algorithm, weight in [("mine", PPO, 0.5), ("theirs", A2C, 0.001)]:
        model = algorithm("MlpPolicy", "Hopper-v5", seed=0, device="cpu")
        args = {"env": "Hopper-v5", "env_kwargs": {"ctrl_cost_weight": weight}}
        zoo_run(model, tmp_path / name, args)
    line = "env.id=Hopper-v5 env.kwargs.ctrl_cost_weight=0.001 episodes=3 max_steps=5 logger=none"
    code, out, errors = cli(f"checkpoints={{method}}/Noise-v0.zip {line} hydra.sweep.dir=sweep -m")
    assert code == 0, errors
    for text in (" ".join(out.split()), (tmp_path / "sweep/report.html").read_text()):
        assert "different learners" in text
        assert "ctrl_cost_weight=0.5" in text
