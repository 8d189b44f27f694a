"""MuJoCo Warp against MuJoCo: on the GPU if there is one, and else on Warp's CPU back end.

Both run the same kernels. Compiling them takes minutes, so these tests have the mark `warp`.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.props import GoalWall
from hrleval.envs.external import Gym
from hrleval.envs.meta import AntDir, CheetahVel, HopperParams
from hrleval.envs.robot import Robot
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, Episode
from hrleval.trees import leaves, to_host
from tests.envs.robot import pup
from tests.strict_gpu import with_warp

pytest.importorskip("mujoco_warp")
pytestmark = pytest.mark.warp

SLOTS = 12
ALL = np.arange(SLOTS)
EPISODES = [Episode(i, i) for i in ALL.tolist()]

OPTIONS = {
    "hurdles": {},
    "limbo": {"notouch": True},
    "hurdles_limbo": {},
    "gaps": {},
    "stairs": {},
    "goal_wall": {"touch_ball_reward": 0.5},
    "pole_balance": {},
    "goals": {},
}
ROBOTS = {"walker": OPTIONS, "humanoid_pc": OPTIONS, "humanoid": ["hurdles"]}
IDS = (
    "HalfCheetah-v5",
    "Hopper-v5",
    "Walker2d-v5",
    "Swimmer-v5",
    "Ant-v5",
    "Humanoid-v5",
    "Hopper-v3",
)
ENVS = {
    env.name: env
    for env in [
        *(Bipedal(robot=r, task=task, **OPTIONS[task]) for r in ROBOTS for task in ROBOTS[r]),
        *(Gym(id=env_id) for env_id in IDS),
        *(CheetahVel(), AntDir(), HopperParams()),
        Robot(file=pup.FILE),
    ]
}


def both(name, **how):
    contexts = (EnvContext(SLOTS, 1, physics=physics, **how) for physics in ("cpu", "warp"))
    return [ENVS[name].build(context) for context in contexts]


def actions(env, seed):
    shape = SLOTS, *env.action_space.shape
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def approach(env):
    """Throw the robot at its first obstacle, or the ball at the wall and at the robot."""
    qpos, qvel = env.physics.qpos, env.physics.qvel
    if "markers" in env.kept:
        x = env.task.robot.x_index
        qpos[:, x], qvel[:, x] = env.kept["markers"][:, 0] - np.linspace(0.7, 1.3, SLOTS), 3
        env.physics.batch.forward(ALL)
        env.observe(ALL)
    elif isinstance(getattr(env, "task", None), GoalWall):
        x, z, dof = (-3, -2, -3) if env.task.robot.planar else (-7, -5, -6)
        qpos[::2, x], qpos[::2, z], qvel[::2, dof] = 6, np.linspace(0.3, 1.6, SLOTS // 2), 5.3
        qpos[1::2, x], qpos[1::2, z], qvel[1::2, dof] = 0.5, 1.0, -3


def copy_state(cpu, warp):
    batch = cpu.physics.batch
    for name, values in warp.state.items():
        source = batch.expanded(name) if name == "geom_size" else batch.bind(name)
        values.copy_(torch.tensor(source))
    for name, values in warp.kept.items():
        values.copy_(torch.tensor(cpu.kept[name]))


def largest(a, b):
    """The largest difference in each row of two arrays or dictionaries of them."""
    errors = [np.zeros(SLOTS)]
    for (_, x), (_, y) in zip(leaves(a), leaves(b), strict=True):
        x, y = (np.nan_to_num(np.array(to_host(v), float), nan=-7) for v in (x, y))
        errors.append(np.abs(x - y).reshape(SLOTS, x.size // SLOTS).max(axis=1, initial=0))
    return np.max(errors, axis=0)


def step_like(cpu, action, target):
    """Step MuJoCo, and return its step and the number of slots whose start had to be nudged.

    A contact can begin a substep earlier if the start moves by float32's last bit, and then MuJoCo
    disagrees with itself. So a slot that ends far from `target` may start anywhere within that bit.
    """
    start, random = cpu.save_state(ALL), np.random.default_rng(0)
    exact, nudged = start["physics"]["qpos"].copy(), np.zeros(SLOTS, bool)
    for _ in range(100):
        cpu.load_state(ALL, start)
        step = cpu.step(ALL, action)
        if not (far := largest(cpu.physics.qpos, target) >= 1e-4).any():
            break
        nudged |= far
        start["physics"]["qpos"][far] = (
            exact * (1 + 2.0**-23 * random.uniform(-1, 1, exact.shape))
        )[far]
    return step, nudged.sum()


@pytest.mark.parametrize("name", ENVS)
def test_single_steps_agree_under_each_slots_own_dynamics_and_push(name, record_property):
    cpu, warp = both(name, info_keys=("x_velocity",))
    kinds = ["mass", "armature", "motor"]
    kinds += [] if name == "Swimmer-v5" else ["friction", "damping", "gravity"]
    factors = dict(zip(kinds, np.random.default_rng(0).uniform(0.7, 1.4, (6, SLOTS)), strict=False))
    latency = {"latency_ms": 4.0 * ALL} if name.startswith("Robot") else {}
    for env in (cpu, warp):
        env.set_dynamics(ALL, factors, latency)
    assert not largest(cpu.reset(ALL, EPISODES), warp.reset(ALL, EPISODES)).any()
    cpu.push(ALL[::3], None, np.array([30.0, 0, 10]))
    approach(cpu)

    errors, rewards, nudged = [], [], 0
    for seed in range(24):
        copy_state(cpu, warp)
        ours = warp.step(ALL, actions(warp, seed))
        theirs, nudges = step_like(cpu, actions(cpu, seed), warp.state["qpos"])
        nudged += nudges
        assert not ours.errors
        assert ours.info.keys() == theirs.info.keys()
        assert [x.dtype for _, x in leaves(ours.observation)] == [
            x.dtype for _, x in leaves(theirs.observation)
        ]
        assert (ours.terminated == theirs.terminated).all()
        if len(cpu.endings) > 1:
            ended = ALL[theirs.terminated]
            assert (cpu.ending(ended) == warp.ending(ended)).all()
        rewards.append(theirs.reward)
        found = {
            "position": largest(cpu.physics.qpos, warp.state["qpos"]),
            "velocity": largest(cpu.physics.qvel, warp.state["qvel"]),
            "observation": largest(theirs.observation, ours.observation),
            "reward": largest(theirs.reward, ours.reward),
            "info": largest(dict(theirs.info), dict(ours.info)),
            "kept": largest(dict(cpu.kept), warp.kept),
        }
        if "mocap_pos" in warp.state:
            found["kept"] += largest(cpu.physics.batch.bind("mocap_pos"), warp.state["mocap_pos"])
        errors.append(pd.DataFrame(found))
    errors = pd.concat(errors)
    record_property("errors", errors.quantile([0.5, 0.99, 1.0]).to_dict())
    record_property("nudged", nudged)

    assert errors["position"].max() < 1e-4
    assert nudged <= 2
    assert errors["velocity"].quantile(0.99) < 1e-2
    assert errors["observation"].quantile(0.9) < 1e-2
    assert (errors[["reward", "info", "kept"]].max() < 2e-3).all()
    assert len(np.unique(rewards)) > 1


@pytest.mark.parametrize("name", ENVS)
def test_every_task_is_a_graph_and_a_step_waits_only_for_its_flags(name):
    def played(env, device):
        env.use_tensors(device)
        env.reset(ALL, EPISODES)
        steps = [env.step(ALL[1:], actions(env, seed)[1:]) for seed in range(3)]
        env.reset(ALL[3:5], EPISODES[:2])
        env.push(ALL[:2], None, np.ones((2, 3)))
        return [*steps, *(env.step(ALL[seed:], actions(env, seed)[seed:]) for seed in range(3))]

    context = EnvContext(SLOTS, 1, physics="warp", info_keys=("distance_from_origin",))
    expected = played(ENVS[name].build(context), "neither")
    with with_warp() as gpu:
        env = ENVS[name].build(context)
        gpu.waits.clear()
        found = played(env, "cuda")
        assert gpu.waits == ["copy to cpu"] * 6
        assert gpu.replays == 2 * 5
        for ours, theirs in zip(found, expected, strict=True):
            for part in ("observation", "reward", "terminated", "info"):
                pairs = zip(leaves(getattr(ours, part)), leaves(getattr(theirs, part)), strict=True)
                for (_, tensor), (_, array) in pairs:
                    np.testing.assert_array_equal(to_host(tensor), array)


def calls_so_far(state, calls=itertools.count()):  # noqa: B008
    return state.xp.zeros((len(state.qpos), 1)) + next(calls)


def test_a_users_function_is_called_in_every_step_and_not_frozen_in_a_graph():
    robot = Robot(file=pup.FILE, set={"observation": [{"function": f"{__name__}.calls_so_far"}]})
    with with_warp():
        env = robot.build(EnvContext(SLOTS, 1, physics="warp", trust=True))
        env.reset(ALL, EPISODES)
        seen = [env.step(ALL, 0 * actions(env, 0)).observation[0, 0] for _ in range(4)]
    assert np.diff(seen).tolist() == [1, 1, 1]


def test_idle_slots_stand_still_and_change_no_bit_of_the_others():
    _, env = both("WalkerHurdles")

    def last_step(slots):
        env.reset(ALL, EPISODES)
        for seed in range(15):
            env.step(ALL, actions(env, seed))
        before, step = to_host(env.state["qpos"]), env.step(slots, actions(env, 1)[slots])
        moved = (to_host(env.state["qpos"]) != before).any(axis=1)
        assert moved.nonzero()[0].tolist() == slots.tolist()
        return step.observation["observation"]

    np.testing.assert_array_equal(last_step(ALL[3:6]), last_step(ALL)[3:6])


def test_pushes_last_until_a_reset_and_faults_are_errors_of_their_slots():
    cpu, warp = both("HalfCheetah-v5")
    steps = []
    for env in (cpu, warp):
        env.reset(ALL, EPISODES)
        env.push(ALL[:3], None, np.array([[200, 0, 0], [200, 0, 0], [1e20, 0, 0]]))
        env.reset(ALL[:1], EPISODES[:1])
        errors = env.step(ALL, actions(env, 1)).errors
        assert list(errors) == [2]
        assert "physics diverged" in errors[2]
        env.reset(ALL[2:3], EPISODES[2:3])
        steps.append(env.step(ALL, actions(env, 2)))
    assert not steps[1].errors
    np.testing.assert_allclose(steps[1].reward, steps[0].reward, atol=1e-3)
    broken = np.where(ALL[:, None] == 4, np.nan, actions(warp, 3))
    assert warp.step(ALL, broken).errors == {4: "non-finite action"}


def lying_cheetahs():
    """Each is pressed into the floor on its back, with more contacts than a small buffer holds."""
    cpu, warp = both("HalfCheetah-v5")
    for env in (cpu, warp):
        env.reset(ALL, EPISODES)
    cpu.physics.qpos[:, 1:3] = -0.68, np.pi
    copy_state(cpu, warp)
    return cpu, warp


def test_a_step_that_overflows_is_taken_again_with_larger_buffers(monkeypatch):
    monkeypatch.setattr("hrleval.envs.physics.warp._FIRST_SIZES", [(1, 16)] * 2)
    cpu, warp = lying_cheetahs()
    theirs, ours = (env.step(ALL, actions(env, 0)) for env in (cpu, warp))
    assert not ours.errors
    assert (warp.physics._contacts, warp.physics._rows) > (1, 16)
    assert largest(cpu.physics.qpos, warp.state["qpos"]).max() < 1e-4
    np.testing.assert_allclose(ours.reward, theirs.reward, atol=1e-3)


def test_an_overflow_that_no_buffer_can_hold_is_an_error(monkeypatch):
    monkeypatch.setattr("hrleval.envs.physics.warp._FIRST_SIZES", [(16, 16)] * 2)
    monkeypatch.setattr("hrleval.envs.physics.warp._MOST_ROWS", 16)
    _, warp = lying_cheetahs()
    errors = warp.step(ALL, actions(warp, 0)).errors
    assert set(errors) == set(ALL)
    assert "ran out of room" in errors[0]


def pup_with(option, folder):
    file = pup.copy_to(folder, scene=("<asset>", f"<option {option}/><asset>"))
    return Robot(file=file).build(EnvContext(1, 1, physics="warp"))


@pytest.mark.parametrize("repeatable", [True, False])
def test_the_deterministic_mode_is_spared_the_sparse_solver(repeatable):
    _, warp = both("HumanoidPCGoalWall", repeatable=repeatable)
    assert warp.physics._model.is_sparse != repeatable


def test_a_solver_that_warp_lacks_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot run this model faithfully.*PGS"):
        pup_with('solver="PGS"', tmp_path)


@pytest.mark.parametrize("iterations", [1, 10])
def test_a_solver_that_stops_early_is_warned_of(tmp_path, caplog, iterations):
    pup_with(f'iterations="{iterations}"', tmp_path)
    assert ("stops early" in caplog.text) == (iterations == 1)


def test_a_change_that_warp_has_only_once_for_all_worlds_is_refused():
    _, warp = both("HalfCheetah-v5")
    warp.host.physics.batch.expand("geom_priority")[3, 1] = 2  # As some changes of friction do.
    with pytest.raises(UserError, match="its own geom_priority"):
        warp.set_dynamics(ALL, {}, {})
