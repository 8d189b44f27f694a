"""MJX against MuJoCo, on JAX's default device.

Each task is compiled once. HRLEVAL_ALL_MJX=1 adds those that would take too long for every run.
"""

import os

import numpy as np
import pandas as pd
import pytest
import torch

import hrleval
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.envs.meta import CheetahVel
from hrleval.envs.physics.dynamics import KINDS
from hrleval.evaluation.intervals import mean_interval
from hrleval.evaluation.session import Session
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.noise import ActionNoise
from hrleval.perturbations.push import Push
from hrleval.protocols import Agent, AgentContext, EnvContext, Episode
from hrleval.trees import leaves
from hrleval.viewer.video import check_can_record

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.xdist_group("mjx")  # One worker compiles for all.
if jax.__version__.startswith("0.10."):  # A third less compiling; an XLA without it would abort.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

SLOTS = 12
ALL = np.arange(SLOTS)
EPISODES = [Episode(i, i) for i in ALL.tolist()]
ON_MJX = {"physics": "mjx", "num_envs": SLOTS, "threads": 1, "progress": False}

USUAL = {
    "Hurdles": Bipedal(),
    "GoalWall": Bipedal(task="goal_wall", touch_ball_reward=0.5),
    "HalfCheetah": Gym(id="HalfCheetah-v5"),
}
OTHERS = {
    "Limbo": Bipedal(task="limbo", notouch=True),
    "Alternating": Bipedal(task="hurdles_limbo"),
    "Gaps": Bipedal(task="gaps"),
    "Stairs": Bipedal(task="stairs"),
    "PoleBalance": Bipedal(task="pole_balance"),
    "Goals": Bipedal(task="goals"),
    "Hopper": Gym(id="Hopper-v5"),
    "Walker2d": Gym(id="Walker2d-v5"),
}
TASKS = USUAL | (OTHERS if os.environ.get("HRLEVAL_ALL_MJX") else {})
WITH_BOXES = {"Hurdles", "Alternating", "Gaps", "Stairs"}

# By quantile of a control step's largest error in position and in velocity.
TOLERANCES = {0.5: [2e-6, 1e-4], 1.0: [1e-3, 0.05]}
BOX_TOLERANCES = {0.5: [2e-6, 1e-4], 0.9: [1e-3, 0.05]}


class Hurdler(Agent):
    """The shipped agent. Where there are no hurdles, it runs blindly into what there is."""

    def __init__(self):
        env = Bipedal().build(EnvContext(1, 1))
        context = AgentContext(Bipedal().name, env.observation_space, env.action_space, SLOTS)
        self._agent = Hsd3().build(context)

    def reset(self, slots, episodes):
        self._agent.reset(slots, episodes)

    def act(self, slots, observation):
        seen = {"next_hurdle": np.tile([3, 0.4, 1], (len(slots), 1))} | observation
        keys = "next_hurdle", "observation", "goal_features"
        return self._agent.act(slots, {key: seen[key] for key in keys})


def both(name):
    return [TASKS[name].build(EnvContext(SLOTS, 1, physics=p)) for p in ("cpu", "mjx")]


def on_device(env, field="qpos"):
    return np.array(env._resident["worlds"][field])


def actions(env, seed):
    return np.random.default_rng(seed).uniform(-1, 1, (SLOTS, *env.action_space.shape))


def approach(env, name):
    """Throw the Walker at its first obstacle, or the ball at the wall and at the Walker."""
    qpos, qvel = env.physics.qpos, env.physics.qvel
    if name == "GoalWall":
        qpos[::2, -3], qpos[::2, -2], qvel[::2, -3] = 6, np.linspace(0.3, 1.6, SLOTS // 2), 5.3
        qpos[1::2, -3], qvel[1::2, -3] = 0.7, -3
    elif "markers" in getattr(env, "courses", ()):
        qpos[:, 1], qvel[:, 1] = env.courses["markers"][:, 0] - np.linspace(0.6, 1.3, SLOTS), 3
        env.physics.batch.forward(ALL)
        env.observe(ALL)


def copy_state(cpu, mjx):
    """What a reset leaves on the host goes to the device with the next step."""
    mjx.reset(ALL, EPISODES)
    for field in ("qpos", "qvel", "qacc_warmstart", "xfrc_applied"):
        mjx.physics.batch.bind(field)[:] = cpu.physics.batch.bind(field)
    for name, values in mjx._kept.items():
        values[:] = cpu._position if name == "position" else cpu.courses[name]


def largest(a, b):
    """The largest difference in each row of two arrays or observations."""
    pairs = zip(leaves(a), leaves(b), strict=True)
    return np.max([np.abs(x - y).reshape(SLOTS, -1).max(1) for (_, x), (_, y) in pairs], axis=0)


@pytest.mark.parametrize("name", TASKS)
def test_single_steps_agree_under_each_slots_own_dynamics_and_push(name, record_property):
    cpu, mjx = both(name)
    factors = dict(zip(KINDS, np.random.default_rng(0).uniform(0.5, 2, (6, SLOTS)), strict=True))
    for env in (cpu, mjx):
        env.set_dynamics(ALL, factors, {})
    assert not largest(cpu.reset(ALL, EPISODES), mjx.reset(ALL, EPISODES)).any()
    cpu.push(ALL[::3], None, np.array([30.0, 0, 10]))
    approach(cpu, name)

    errors, rewards = [], []
    for seed in range(24):
        copy_state(cpu, mjx)
        theirs, ours = (env.step(ALL, actions(env, seed)) for env in (cpu, mjx))
        assert not ours.errors
        assert ours.info.keys() == theirs.info.keys()
        rewards.append(theirs.reward)
        found = {
            "position": largest(cpu.physics.qpos, on_device(mjx)),
            "velocity": largest(cpu.physics.qvel, on_device(mjx, "qvel")),
            "observation": largest(theirs.observation, ours.observation),
            "reward": largest(theirs.reward, ours.reward),
            "ending": 1.0 * (theirs.terminated != ours.terminated),
        }
        errors.append(pd.DataFrame(found))
    errors = pd.concat(errors)
    record_property("errors", errors.quantile([0.5, 0.9, 0.99, 1.0]).to_dict())

    for quantile, limits in (BOX_TOLERANCES if name in WITH_BOXES else TOLERANCES).items():
        assert (errors[["position", "velocity"]].quantile(quantile) < limits).all()
    assert errors["observation"].quantile(0.75) < 0.01
    assert (errors[["reward", "ending"]].quantile(0.99) < 1e-3).all()
    assert len(np.unique(rewards)) > 1


@pytest.mark.parametrize("name", TASKS)
def test_mean_returns_and_lengths_lie_within_each_others_intervals(name, record_property):
    walks = isinstance(TASKS[name], Bipedal)
    count, limit = (SLOTS, 130 if name == "Hurdles" else 120) if walks else (2 * SLOTS, 30)

    def played(env):
        context = AgentContext(name, env.observation_space, env.action_space, SLOTS)
        agent = Hurdler() if walks else Random().build(context)
        steps = Session(env, agent, (), limit, "cpu").rows(Episode(i, i) for i in range(count))
        return pd.DataFrame([row for rows in steps for row in rows])

    theirs, ours = map(played, both(name))
    assert len(ours) == count
    for column in ("return", "length"):
        means = mean_interval(theirs[column]), mean_interval(ours[column])
        record_property(column, [mean[:3] for mean in means])
        for mean, other in (means, means[::-1]):
            assert mean.value == other.value or other.low <= mean.value <= other.high
    assert name != "Hurdles" or ours["return"].mean() > 0.5


def test_idle_slots_stand_still_and_change_no_bit_of_the_others():
    _, env = both("Hurdles")

    def last_step(slots):
        env.reset(ALL, EPISODES)
        for seed in range(15):
            env.step(ALL, actions(env, seed))
        before, step = on_device(env), env.step(slots, actions(env, 1)[slots])
        assert (on_device(env) != before).any(axis=1).nonzero()[0].tolist() == slots.tolist()
        return step.observation["observation"]

    np.testing.assert_array_equal(last_step(ALL[3:6]), last_step(ALL)[3:6])


def test_resets_of_any_count_compile_nothing(caplog):
    _, env = both("Hurdles")

    def start(count):
        env.reset(ALL[:count], EPISODES[:count])
        env.step(ALL[:count], actions(env, 0)[:count])

    start(SLOTS)
    with jax.log_compiles():
        for count in (1, 5, 7):
            start(count)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


def test_pushes_last_until_a_reset_and_divergence_is_an_error_of_its_slot():
    steps = []
    for env in both("HalfCheetah"):
        env.reset(ALL, EPISODES)
        env.step(ALL, actions(env, 0))
        env.push(ALL[:3], None, np.array([[200, 0, 0], [200, 0, 0], [1e20, 0, 0]]))
        env.reset(ALL[:1], EPISODES[:1])
        assert env.step(ALL, actions(env, 1)).errors == {2: "physics diverged (mjWARN_BADQACC)"}
        env.reset(ALL[2:3], EPISODES[2:3])
        steps.append(env.step(ALL, actions(env, 2)))
    assert not steps[1].errors
    assert steps[1].observation.dtype == steps[0].observation.dtype
    np.testing.assert_allclose(steps[1].reward, steps[0].reward, atol=1e-3)


def test_a_gymnasium_id_reaches_mjx():
    result = hrleval.evaluate("random", "HalfCheetah-v5", **ON_MJX, episodes=SLOTS, max_steps=2)
    same = hrleval.evaluate("random", "HalfCheetah-v5", episodes=SLOTS, max_steps=2)
    assert 0 < (result.episodes["return"] - same.episodes["return"]).abs().max() < 1e-3


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a JAX that finds no GPU")
def test_a_gpu_that_only_torch_finds_is_an_error_unless_the_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    brief = ON_MJX | {"episodes": SLOTS, "max_steps": 1}
    with pytest.raises(hrleval.UserError, match="JAX does not find it"):
        hrleval.evaluate("random", "HalfCheetah-v5", **brief)
    assert hrleval.evaluate("random", "HalfCheetah-v5", **brief, device="cpu").summary["complete"]


def test_a_video_is_of_the_scored_episode(tmp_path):
    try:
        check_can_record(Evaluation(agent=Hsd3(), env=Bipedal(), episodes=1))
    except hrleval.UserError as error:
        pytest.skip(str(error))
    short = {"episodes": SLOTS, "max_steps": 3, "video": "best", "folder": tmp_path}
    hrleval.evaluate("hsd3", "walker", **ON_MJX, **short, perturbation=ActionNoise(std=0.1))
    assert len(list(tmp_path.glob("videos/episode-*.mp4"))) == 1


def test_a_run_repeats_and_its_back_end_is_part_of_what_it_is():
    def run(**how):
        disturbed = {"a": Push(start=1), "b": Dynamics(scale={"mass": (0.5, 2)})}
        short = {"episodes": SLOTS + 2, "max_steps": 3, "also": disturbed}
        return hrleval.evaluate("hsd3", "walker", **short, **ON_MJX | how)

    first, cpu = run(), run(physics="cpu")
    assert first.episodes.equals(run().episodes)
    assert list(first.episodes) == list(cpu.episodes)
    assert first.manifest.config["physics"] == "mjx"
    assert first.manifest.fingerprint != cpu.manifest.fingerprint


@pytest.mark.parametrize(
    "env",
    [
        Bipedal(robot="humanoid"),
        Gym(id="Ant-v5"),
        Gym(id="Hopper-v5", native=False),
        Gym(id="CartPole-v1"),
        CheetahVel(),
    ],
    ids=lambda env: type(env).__name__,
)
def test_what_mjx_cannot_run_is_refused_by_name(env, tmp_path):
    with pytest.raises(hrleval.UserError, match=f"cannot run {env.name} faithfully"):
        hrleval.evaluate("random", env, physics="mjx", folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()
