from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import hrleval
from hrleval.envs import meta
from hrleval.envs.meta import AntDir, CheetahDir, CheetahVel, HopperParams, PointRobot, WalkerParams
from hrleval.envs.views import SingleEnv
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, Episode
from hrleval.protocols.training import TrainingJob
from hrleval.settings import from_config, to_config

ONE = np.zeros(1, np.int64)


def steps(family, task, actions, before=lambda batch: None):
    with closing(family.build(EnvContext(1, threads=1))) as batch:
        before(batch)
        batch.reset(ONE, [Episode(0, 7, {"task": task})])
        return [batch.step(ONE, action[None]) for action in actions]


def random_actions(size, count=30):
    return np.random.default_rng(0).uniform(-1, 1, (count, size)).astype(np.float32)


def test_the_point_moves_by_its_clipped_action_and_is_paid_minus_its_distance():
    first, second = steps(PointRobot(), (0.4, 0.35), np.array([[5, -0.05], [0, 0.1]]))
    np.testing.assert_allclose(second.observation, [[0.1, 0.05]], rtol=1e-6)
    np.testing.assert_allclose([first.reward, second.reward], [[-0.5], [-0.3 * 2**0.5]])


def test_the_point_robot_gives_the_known_returns():
    env = PointRobot(test_tasks=4000)
    gaps = np.maximum(np.abs(env.tasks) - 0.1 * np.arange(1, 21)[:, None, None], 0)
    assert np.linalg.norm(gaps, axis=2).sum(0).mean() == pytest.approx(2.37, abs=0.1)
    summary = hrleval.evaluate("random", env, progress=False).summary
    assert summary["return_mean"] == pytest.approx(-15.9, abs=0.3)


@pytest.mark.parametrize(
    ("family", "task", "pay"),
    [(CheetahVel(), 1.5, lambda v: -abs(v - 1.5)), (CheetahDir(), -1, lambda v: -v)],
)
def test_the_cheetahs_follow_gymnasiums(family, task, pay):
    peer, actions = gymnasium.make("HalfCheetah-v5"), random_actions(6)
    peer.reset(seed=7)
    for action, step in zip(actions, steps(family, task, actions), strict=True):
        state, _, _, _, info = peer.step(action)
        torso = peer.unwrapped.get_body_com("torso")
        np.testing.assert_array_equal(step.observation[0], np.float32([*state, *torso]))
        expected = pay(info["x_velocity"]) - 0.05 * np.square(action).sum()
        assert step.reward[0] == pytest.approx(expected, abs=1e-6)


def test_the_ant_is_paid_along_its_heading():
    peer, actions = gymnasium.make("Ant-v5"), random_actions(8)
    peer.reset(seed=7)
    for action, step in zip(actions, steps(AntDir(), 2.0, actions), strict=True):
        state, _, _, _, info = peer.step(action)
        np.testing.assert_array_equal(step.observation[0], np.float32(state[:27]))
        along = info["x_velocity"] * np.cos(2) + info["y_velocity"] * np.sin(2)
        assert step.reward[0] == pytest.approx(along + 1 - 0.5 * np.square(action).sum(), abs=1e-5)


@pytest.mark.parametrize(("family", "size"), [(HopperParams(), 3), (WalkerParams(), 6)])
def test_a_body_is_gymnasiums_with_its_factors_and_never_stops(family, size):
    import mujoco

    peer, task, actions = (
        gymnasium.make(family.robot).unwrapped,
        family.tasks[0],
        random_actions(size, 60),
    )
    model, (masses, dampings) = peer.model, np.split(task[:-1], [size + 1])
    model.opt.timestep = 0.004
    model.body_mass[1:] *= masses
    model.body_inertia[1:] *= masses[:, None]
    model.dof_damping[3:] *= dampings
    model.geom_friction[:, 0] *= task[-1]
    mujoco.mj_setConst(model, peer.data)
    peer.reset(seed=7)
    fell = False
    for action, step in zip(actions, steps(family, task, actions), strict=True):
        state, _, terminated, _, info = peer.step(action)
        fell |= terminated
        np.testing.assert_allclose(step.observation[0], state, atol=1e-4)
        expected = info["x_velocity"] + 1 - 1e-3 * np.square(action).sum()
        assert (step.reward[0], step.terminated[0]) == (pytest.approx(expected, abs=1e-4), False)
    assert fell


def test_a_dynamics_perturbation_comes_on_top_of_a_body():
    def last_state(task, scale=None, values=None):
        def perturb(batch):
            columns = ({k: np.array([v]) for k, v in (g or {}).items()} for g in (scale, values))
            batch.set_dynamics(ONE, *columns)

        return steps(HopperParams(), task, random_actions(3), perturb)[-1].observation

    plain, heavy = np.ones(8), np.array([2, *np.ones(7)])
    doubled = last_state([4, *np.ones(7)])
    np.testing.assert_array_equal(last_state(heavy, scale={"mass.torso": 2.0}), doubled)
    np.testing.assert_array_equal(*(last_state(t, values={"mass": 20.0}) for t in (plain, heavy)))
    assert not np.array_equal(last_state(heavy), doubled)


@pytest.mark.parametrize("family", [PointRobot, CheetahVel, AntDir, HopperParams])
def test_test_tasks_are_unseen_and_do_not_change_with_the_training_split(family):
    def names(env):
        return [case.labels["task"] for case in env.cases()]

    test = names(family().once_each("test"))
    assert not set(test) & set(names(family().once_each("train")))
    assert test == names(family(train_tasks=500).once_each("test"))
    assert test != names(family(task_seed=1).once_each("test"))


@pytest.mark.parametrize("family", [PointRobot, CheetahVel, AntDir, HopperParams, WalkerParams])
def test_by_default_every_episode_has_a_task_of_its_own(family):
    names = [case.labels["task"] for case in family().cases()]
    assert len(set(names)) == len(names) >= 50


def test_whoever_trains_on_a_family_gets_its_training_tasks(tmp_path):
    def first_reward(env):
        env.reset(seed=0)
        return env.step(np.zeros(2))[1]

    tasks = {"train_tasks": [[0.3, 0.4]], "test_tasks": [[1, 0]]}
    job = TrainingJob(PointRobot(**tasks, rounds=2), 0, tmp_path, print, "cpu", 1)
    assert first_reward(SingleEnv(**to_config(job.env))) == -0.5
    assert [case.options["task"] for case in job.env.cases()] == [(0.3, 0.4)]
    assert first_reward(gymnasium.make("hrleval/PointRobot-v0", **tasks)) == -0.5


def test_each_visit_plays_its_rounds_in_a_row():
    cases = CheetahVel(test_tasks=[1, 2.5], repeats=2, rounds=2).cases()
    found = [(case.labels["task"], case.labels["round"]) for case in cases]
    assert found == 2 * [(f"speed {v}", i) for v in ("1.0000", "2.5000") for i in (0, 1)]


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("PointRobot", {"test_tasks": [0.5, 0.5]}, "is 2 numbers"),
        ("PointRobot", {"test_tasks": 0}, "from 1 to 10,000"),
        ("CheetahVel", {"repeats": 10**9}, "1,000,000 at most"),
        ("HopperParams", {"train_tasks": [[0] * 8]}, "above 0"),
    ],
)
def test_bad_tasks_are_refused(family, settings, message):
    with pytest.raises(UserError, match=message):
        from_config({"_target_": f"hrleval.envs.meta.{family}", **settings})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", meta.FAMILIES)
def test_each_is_a_gymnasium_environment(family):
    meta.register()
    with closing(gymnasium.make(f"hrleval/{family.__name__}-v0")) as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert env.spec.max_episode_steps == env.unwrapped.batch.max_steps
