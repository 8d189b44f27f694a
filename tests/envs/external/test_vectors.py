import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.env_util import make_vec_env

import hrleval
from hrleval import UserError
from hrleval.agents.random import Random
from hrleval.envs.external import Gym
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations import ActionNoise
from hrleval.perturbations.push import Push
from tests.envs.external.batches import IsaacLike, LeggedLike, RslLike
from tests.envs.external.toy_envs import Walk, context, rows, start
from tests.toys import Constant

SCORES = ["episode", "seed", "return", "length", "outcome"]
BATCHES = "tests.envs.external.batches"


def cart_poles(mode=AutoresetMode.NEXT_STEP, kind="sync", size=4, **more):
    return gymnasium.make_vec("CartPole-v1", size, kind, {"autoreset_mode": mode}, **more)


def copying(env):
    """Gymnasium's `final_obs` is no copy, so the next reset would write over that of a `Walk`."""
    return wrappers.TransformObservation(env, np.copy, env.observation_space)


def evaluate(agent, env, **settings):
    return hrleval.evaluate(agent, env, progress=False, **settings)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [*((mode, "sync") for mode in AutoresetMode), (AutoresetMode.DISABLED, "async")],
)
@pytest.mark.parametrize("max_steps", [None, 15])
def test_gymnasiums_vectors_give_the_rows_of_one_environment(mode, kind, max_steps):
    job = {"episodes": 11, "max_steps": max_steps}
    result = evaluate(Random(), lambda: cart_poles(mode, kind), **job)
    alone = evaluate(Random(), "CartPole-v1", **job).episodes
    pd.testing.assert_frame_equal(result.episodes[SCORES], alone[SCORES])
    assert result.manifest.audit["outcome"] == "passed"
    assert result.manifest.names["env"] == "CartPole-v1"


@pytest.mark.parametrize("num_envs", [1, 2, "auto"])
def test_each_sub_environment_counts_the_same_however_short_its_episodes(num_envs):
    makers = [lambda: Walk(length=1), lambda: Walk(length=2), lambda: Walk(length=12)]
    env = Gym(make=lambda: SyncVectorEnv(makers), group_by="sub_env")
    result = evaluate(Random(), env, num_envs=num_envs)
    assert result.episodes["length"].tolist() == [1, 2, 12] * 17
    assert result.summary["groups"]["sub_env"]["2"]["length_mean"] == 12


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_last_info_and_observation_are_the_ended_episodes_own(mode):
    infos = [{"success": False}, {"success": True, "cost": 2.0, "ending": "left_track"}]
    makers = [lambda n=n: copying(Walk(length=n, infos=infos)) for n in (2, 1)]
    env = Gym(make=lambda: SyncVectorEnv(makers, autoreset_mode=mode))
    found = rows(env, range(2), metrics={"cost": "sum"})
    assert found["success"].tolist() == [True, False]
    assert found["cost"].tolist() == [2, 0]
    assert found["ending"].tolist() == ["left_track", "terminated"]

    batch, single = env.build(context(1)), Walk(length=2)
    slots, _ = start(batch, 5)
    single.reset(seed=5)
    for action in np.ones((2, 1, 1), np.float32):
        seen = batch.step(slots, action).observation[0]
        np.testing.assert_array_equal(seen, single.step(action[0])[0])


@pytest.mark.parametrize("kind", [IsaacLike, RslLike, LeggedLike])
def test_a_batch_of_tensors_is_scored_once_and_not_paired(kind, capsys):
    made = []
    result = evaluate(Constant(value="2"), lambda: made.append(kind()) or made[-1], episodes=8)
    assert result.episodes["return"].tolist() == [2, 6, 12] * 2 + [2, 6]
    assert result.episodes["outcome"].tolist()[:3] == ["terminated", "terminated", "truncated"]
    assert result.summary["repeatable"] is False
    assert result.manifest.audit["outcome"] == "unrepeatable"
    assert (len(made), result.manifest.config["isolated"]) == (1, False)
    assert "cannot be seeded episode by episode" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [IsaacLike, RslLike])
def test_every_wave_starts_anew_also_after_a_shorter_limit(kind):
    def policy(observation):  # It is paid half its episode's draw, and 1 for each earlier step.
        return observation[..., 1:] / 2 + observation[..., :1]

    env = Gym(make=kind, kwargs={"lengths": [4, 4]}, observe="policy")
    returns = evaluate(policy, env, episodes=6, max_steps=2).episodes["return"]
    assert returns.between(1, 2).all()
    assert returns.is_unique


def test_a_vector_with_one_seed_for_all_is_unpaired_and_does_not_score_its_reset_steps():
    result = evaluate(Random(), lambda: gymnasium.make_vec("CartPole-v1", 8), episodes=40)
    assert result.summary["repeatable"] is False
    assert (result.episodes["return"] == result.episodes["length"]).all()
    assert result.episodes["length"].min() >= 8


def test_a_sweep_makes_one_batch_for_each_job_and_is_unpaired(cli, tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(f"{BATCHES}.IsaacLike", lambda: made.append(IsaacLike()) or made[-1])
    code, _, error = cli(
        f"agent=random env.make={BATCHES}:IsaacLike seed=0 episodes=6 +labels.arm=a,b logger=none "
        "hydra.sweep.dir=sweep -m"
    )
    assert (code, len(made)) == (0, 2), error
    assert "not repeatable" in (tmp_path / "sweep/report.html").read_text("utf-8")
    assert pd.read_csv(next(tmp_path.glob("sweep/*/episodes.csv")))["success"].mean() == 1 / 3


def test_a_batch_that_takes_no_seed_is_not_continued_with_the_same_starts():
    batch = Gym(make=RslLike).build(context(1))
    later = hrleval.protocols.Episode(index=3, seed=0)
    with pytest.raises(UserError, match="could play its first episodes over again"):
        batch.reset(np.zeros(1, int), [later])


def test_the_users_own_batch_is_left_open():
    env = cart_poles()
    assert len(evaluate(Random(), env, episodes=4).episodes) == 4
    assert not env.closed


def test_perturbations_of_signals_apply_as_on_one_environment():
    job = {"episodes": 3, "max_steps": 20, "perturbation": ActionNoise(std=0.5)}
    batched = evaluate(Constant(), lambda: gymnasium.make_vec("Pendulum-v1", 2, "sync"), **job)
    alone = evaluate(Constant(), Gym(id="Pendulum-v1", native=False), **job)
    assert batched.episodes["return"].tolist() == alone.episodes["return"].tolist()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wrappers.vector.NormalizeReward(cart_poles()), "NormalizeReward, which changes"),
        (lambda: wrappers.vector.ClipReward(cart_poles(), 0, 0.5), "ClipReward.*reward=wrapped"),
        (lambda: wrappers.vector.NormalizeObservation(cart_poles()), "goes on learning"),
        (lambda: cart_poles(wrappers=[wrappers.NormalizeReward]), "NormalizeReward"),
        (lambda: cart_poles(kind="async", wrappers=[wrappers.NormalizeObservation]), "no trained"),
        (lambda: make_vec_env("CartPole-v1", 2), "DummyVecEnv is a batch of a kind that is not"),
    ],
)
def test_a_batch_that_would_give_a_wrong_score_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        evaluate(lambda observation: 0, make)


def test_a_fixed_rule_for_the_reward_can_be_part_of_the_task():
    env = Gym(make=lambda: wrappers.vector.ClipReward(cart_poles(), 0, 0.5), reward="wrapped")
    found = rows(env)
    assert (found["return"] == found["length"] / 2).all()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ({"suite": {"low": [-0.1, -0.2]}}, {}, "env.suite needs a single environment"),
        ({"workers": 1}, {}, "drop env.workers"),
        ({}, {"perturbation": Push()}, "cannot be pushed. Return a single"),
        ({}, {"video": 1}, "cannot be filmed"),
    ],
)
def test_what_needs_a_single_environment_says_so(env, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        evaluate(Random(), Gym(make=cart_poles, **env), folder=tmp_path / "run", **settings)


def test_the_settings_alone_make_no_environment():
    assert Evaluation(agent=Random(), env=Gym(make=pytest.fail)).planned == 50


def test_envpool_is_seeded_by_episode():
    envpool = pytest.importorskip("envpool", reason="EnvPool takes 740 MB: pip install envpool")
    pools = [
        Gym(make="envpool:make_gymnasium", kwargs={"task_id": "Pendulum-v1", **sizes})
        for sizes in ({"num_envs": 2}, {"num_envs": 4, "batch_size": 2})
    ]
    results = [evaluate(Constant(), pool, episodes=5) for pool in pools]
    expected = []
    for seed in results[0].episodes["seed"]:
        pool = envpool.make_gymnasium("Pendulum-v1", num_envs=1, seed=[seed])
        pool.reset()
        expected.append(sum(float(pool.step(np.ones((1, 1)))[1][0]) for _ in range(200)))
    for result in results:
        assert result.episodes["return"].tolist() == pytest.approx(expected)
        assert result.manifest.audit["outcome"] == "passed"
        assert result.manifest.names["env"] == "Pendulum-v1"
