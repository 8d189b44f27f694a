import shutil

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.vec_env import VecNormalize

from hrleval import UserError
from hrleval.agents.sb3 import Sb3
from tests.agents.sb3.models import (
    CHOICE,
    VECTOR,
    assert_acts_like,
    build,
    make,
    normalised,
    saved,
    vec,
    zoo_run,
)


def paired(checkpoint, **settings):
    path = Sb3(checkpoint=checkpoint, **settings).provenance("").files.get("normalizer")
    return path and path.name


@pytest.fixture(scope="module")
def callbacks_output(tmp_path_factory):
    """Checkpoints at steps 10 and 20, a best model from step 15, and the final files at 25."""
    folder = tmp_path_factory.mktemp("callbacks")
    model = make(A2C, VecNormalize(vec()))
    best = EvalCallback(
        VecNormalize(vec()), eval_freq=15, best_model_save_path=folder, verbose=0, warn=False
    )
    model.learn(25, [CheckpointCallback(10, folder, save_vecnormalize=True), best])
    model.save(folder / "final")
    model.get_vec_normalize_env().save(folder / "vecnormalize.pkl")
    return folder


@pytest.fixture
def folder(callbacks_output, tmp_path):
    return shutil.copytree(callbacks_output, tmp_path / "run")


def test_each_checkpoint_gets_the_statistics_of_its_own_step(folder):
    for step in (10, 20):
        statistics = folder / f"rl_model_vecnormalize_{step}_steps.pkl"
        env = VecNormalize.load(statistics, vec())
        env.training = False
        path = folder / f"rl_model_{step}_steps.zip"
        assert paired(path) == statistics.name
        assert Sb3(checkpoint=path).provenance("").train_step == step
        assert_acts_like(A2C.load(path, env), path)
    assert paired(folder / "final.zip") == "vecnormalize.pkl"


@pytest.mark.parametrize("name", ["best_model.zip", "rl_model_10_steps.zip"])
def test_a_snapshot_does_not_borrow_another_steps_statistics(folder, name):
    (folder / "rl_model_vecnormalize_10_steps.pkl").unlink()
    with pytest.raises(UserError, match=r"another model's or step's.*agent\.normalizer=PATH"):
        paired(folder / name)
    assert paired(folder / name, normalizer=folder / "vecnormalize.pkl") == "vecnormalize.pkl"


def test_a_snapshot_takes_unnamed_statistics_that_were_saved_with_it(folder):
    (folder / "rl_model_10_steps.zip").replace(folder / "best_model.zip")
    (folder / "rl_model_vecnormalize_10_steps.pkl").replace(folder / "vecnormalize.pkl")
    assert paired(folder / "best_model.zip") == "vecnormalize.pkl"


def test_a_lone_best_model_does_not_take_the_final_statistics(folder):
    for path in folder.glob("*.zip"):
        if path.name != "best_model.zip":
            path.unlink()
    with pytest.raises(UserError, match="another model's or step's"):
        paired(folder / "best_model.zip")


@pytest.mark.parametrize(("best", "snapshots"), [("", ""), ("best", ""), ("best", "checkpoints")])
def test_a_best_model_takes_the_statistics_of_an_identical_snapshot(tmp_path, best, snapshots):
    def train(name, seed, *callbacks):
        saving = CheckpointCallback(10, tmp_path / snapshots, name, save_vecnormalize=True)
        A2C("MlpPolicy", VecNormalize(vec()), seed=seed).learn(10, [saving, *callbacks])

    judge = VecNormalize(vec())
    train("a", 0)
    train(
        "b", 1, EvalCallback(judge, eval_freq=10, best_model_save_path=tmp_path / best, warn=False)
    )
    train("c", 2)
    assert paired(tmp_path / best / "best_model.zip") == "b_vecnormalize_10_steps.pkl"


@pytest.mark.parametrize("name", ["best_model_vecnormalize.pkl", "VecNorm-best.pkl"])
def test_statistics_named_after_the_zip_are_its_own(folder, name):
    shutil.copy(folder / "vecnormalize.pkl", folder / name)
    assert paired(folder / "best_model.zip") == name


def test_one_file_of_statistics_is_not_shared_between_two_models(folder):
    shutil.copy(folder / "final.zip", folder / "other_seed.zip")
    with pytest.raises(UserError, match="another model's"):
        paired(folder / "final.zip")


def test_deleting_the_statistics_stops_the_run_unless_none_is_asked_for(folder):
    for path in folder.glob("*.pkl"):
        path.unlink()
    with pytest.raises(UserError, match="was trained with VecNormalize"):
        paired(folder / "best_model.zip")
    assert build(folder / "best_model.zip", normalizer="none").observation_scale is None


@pytest.mark.parametrize("observations", [VECTOR, spaces.Box(2, 3, (5,), np.float32)])
def test_an_off_policy_zip_shows_its_normaliser_by_its_last_observation(tmp_path, observations):
    plain = make(DQN, vec(observations, CHOICE)).learn(8)
    assert paired(saved(plain, tmp_path, "plain")) is None
    model = make(DQN, VecNormalize(vec(observations, CHOICE))).learn(8)
    with pytest.raises(UserError, match="was trained with VecNormalize"):
        paired(saved(model, tmp_path))


def test_a_model_trained_without_a_normaliser_ignores_its_neighbours(folder):
    assert paired(saved(make(A2C, vec()).learn(5), folder, "plain")) is None


@pytest.mark.parametrize(
    ("normalize", "needed"),
    [
        (True, True),
        ("dict(norm_obs=True, norm_reward=False)", True),
        ("dict(norm_obs=False, norm_reward=True)", False),
        ("{'norm_obs': False}", False),
        ({"norm_obs": False, "norm_reward": True}, False),
        (False, False),
    ],
)
def test_a_zoo_config_says_whether_statistics_are_needed(tmp_path, normalize, needed):
    path = zoo_run(make(PPO, vec()), tmp_path, normalize=normalize)
    if needed:
        with pytest.raises(UserError, match="was trained with VecNormalize"):
            paired(path)
    else:
        assert paired(path) is None


def test_statistics_stay_frozen_though_saved_while_training(folder):
    agent, slot = build(folder / "final.zip"), np.arange(1)
    first = agent.act(slot, np.ones((1, 5)))
    for _ in range(20):
        agent.act(slot, np.full((1, 5), 100.0))
    np.testing.assert_array_equal(agent.act(slot, np.ones((1, 5))), first)


def test_statistics_of_another_shape_are_refused(folder):
    normalised(vec(spaces.Box(0, 1, (2,)))).save(folder / "other.pkl")
    with pytest.raises(UserError, match=r"shape \(2,\), but the policy takes Box\(5,\)"):
        build(folder / "final.zip", normalizer=folder / "other.pkl")
