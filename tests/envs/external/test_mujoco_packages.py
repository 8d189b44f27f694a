"""dm_control and Gymnasium-Robotics, each against a plain loop whose model is edited by hand."""

import tempfile
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

import hrleval
from hrleval import UserError
from hrleval.envs.external import Gym
from hrleval.envs.external.mujoco_envs import mend_packages
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.push import Push
from hrleval.protocols import Episode
from tests.envs.external.toy_envs import context, start
from tests.toys import Constant

pytest.importorskip("shimmy", reason="it is installed by make test")
pytest.importorskip("gymnasium_robotics", reason="it is installed by make test")

STEPS = 12
SLOT = np.zeros(1, np.int64)
ARM = "dm_control/reach_site_features-v0"
"""A task of dm_control's Composer, which compiles a new model at every reset."""


def physics_of(env):
    base = env.unwrapped
    if hasattr(base, "physics"):
        return base.physics.model.ptr, base.physics.data.ptr
    return base.model, base.data


def flat(observation):
    return np.concatenate([np.ravel(observation[key]) for key in sorted(observation)])


def plain(env_id, seed, before=None, after=None):
    """The last observation. `before` and `after` edit the model and data around the reset."""
    mend_packages()
    env = gymnasium.make(env_id, disable_env_checker=True)
    if before:
        before(*physics_of(env))
    env.reset(seed=seed)
    if after:
        after(*physics_of(env))
    for _ in range(STEPS):
        observation, *_ = env.step(np.full(env.action_space.shape, 0.5, env.action_space.dtype))
    return flat(observation)


def ours(batch, seed, scale, push=None):
    batch.set_dynamics(SLOT, {name: np.array([factor]) for name, factor in scale.items()}, {})
    batch.reset(SLOT, [Episode(0, seed)])
    if push:
        batch.push(SLOT, push, np.array([[30.0, 0, 0]]))
    for _ in range(STEPS):
        step = batch.step(SLOT, np.full((1, *batch.action_space.shape), 0.5))
    assert not step.errors
    return flat(step.observation)


def heavier(body):
    def edit(model, data):
        model.body(body).mass *= 3
        model.body(body).inertia *= 3
        welds = model.eq_data.copy()
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.eq_data = welds
        mujoco.mj_forward(model, data)

    return edit


def pushed(body):
    def edit(model, data):
        data.body(body).xfrc_applied[0] = 30

    return edit


@pytest.mark.parametrize(
    ("env_id", "body", "when"),
    [
        ("dm_control/walker-walk-v0", "torso", "before"),
        (ARM, "jaco_arm/b_4", "after"),
        ("PointMaze_UMaze-v3", "particle", "before"),
        ("AntMaze_UMaze-v5", "torso", "before"),
        ("FetchPush-v4", "robot0:gripper_link", "before"),
    ],
)
def test_masses_and_pushes_act_as_edits_by_hand_do(env_id, body, when):
    batch = Gym(id=env_id, workers=0, fresh=False).build(context(1))
    nominal, heavy = plain(env_id, 3), plain(env_id, 3, **{when: heavier(body)})
    shoved = plain(env_id, 3, after=pushed(body))
    assert min(np.abs(heavy - nominal).max(), np.abs(shoved - nominal).max()) > 1e-4
    # One instance plays them all, so that a change that outlived its episode would show.
    for scale, push, expected in [
        ({f"mass.{body}": 3}, None, heavy),
        ({f"mass.{body}": 3}, None, heavy),
        ({}, body, shoved),
        ({}, None, nominal),
    ]:
        np.testing.assert_allclose(ours(batch, 3, scale, push), expected, atol=1e-8)
    batch.close()


def test_a_value_that_the_reset_writes_is_what_a_scale_applies_to():
    def damped(model, data):
        assert model.joint("hinge").damping == 0.03  # The model's file says 0.5.
        model.joint("hinge").damping *= 4

    def spinning(model, data):
        data.joint("hinge").qvel = 10
        mujoco.mj_forward(model, data)

    spin = "dm_control/finger-spin-v0"

    def make():
        env = gymnasium.make(spin)
        reset = env.reset
        env.reset = lambda **how: (reset(**how), spinning(*physics_of(env)))[0]
        return env

    batch = Gym(make=make, workers=0, fresh=False).build(context(1))
    expected = plain(spin, 0, after=lambda *physics: (damped(*physics), spinning(*physics)))
    for _ in range(2):
        np.testing.assert_allclose(ours(batch, 0, {"damping.hinge": 4}), expected, atol=1e-8)
    np.testing.assert_allclose(ours(batch, 0, {}), plain(spin, 0, after=spinning), atol=1e-8)
    batch.close()


def test_a_slight_change_of_mass_leaves_the_weld_of_fetchs_gripper_alone():
    batch = Gym(id="FetchPush-v4", workers=0, fresh=False).build(context(1))
    np.testing.assert_allclose(ours(batch, 3, {"mass": 1.001}), plain("FetchPush-v4", 3), atol=1e-3)


def test_dm_control_plays_to_its_own_limit_in_workers_under_a_perturbation():
    env = Gym(id="dm_control/cartpole-swingup-v0", workers=1, observe=["velocity", "position"])
    result = hrleval.evaluate(
        Constant(), env, perturbation=Dynamics(scale={"gravity": 0.5}), episode_seeds=[1]
    )
    theirs = gymnasium.make("dm_control/cartpole-swingup-v0")
    physics_of(theirs)[0].opt.gravity *= 0.5
    theirs.reset(seed=1)
    expected = sum(theirs.step(np.ones(1))[1] for _ in range(1000))
    [row] = result.episodes.to_dict("records")
    assert (row["length"], row["return"]) == (1000, pytest.approx(expected))


def test_a_push_on_a_base_that_cannot_move_is_refused():
    with pytest.raises(UserError, match=r"'robot0:base_link', would change nothing.*\.body"):
        hrleval.evaluate(Constant(), "FetchReach-v4", perturbation=Push(start=0), episodes=1)


@pytest.mark.parametrize("env_id", ["PointMaze_Open-v3", "pointmaze-medium-v0"])
def test_mazes_leave_no_file_behind_and_none_open(env_id, tmp_path, monkeypatch):
    pytest.importorskip("ogbench")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    hrleval.evaluate(Constant(), Gym(id=env_id, workers=0), episodes=2, max_steps=2)
    assert not list(scratch.glob("*.xml"))
    assert not [fd for fd in Path("/dev/fd").glob("*") if fd.resolve().parent == scratch]


def test_a_point_maze_gives_the_policy_its_goal_and_reports_success():
    def homing(seen):
        return np.clip(
            10 * (seen["desired_goal"] - seen["achieved_goal"]) - seen["observation"][..., 2:],
            -1,
            1,
        )

    env = Gym(id="PointMaze_Open-v3", kwargs={"continuing_task": False}, workers=0)
    rows = hrleval.evaluate(homing, env, episodes=4).episodes
    assert rows["success"].all()
    assert (rows["ending"] == "goal").all()


@pytest.mark.parametrize(
    ("env_id", "root", "fps"),
    [("dm_control/walker-walk-v0", 1, 40), ("Ant-v5", 0, 20), ("AntMaze_Open-v5", 0, 20)],
)
def test_the_robot_stays_in_its_video(env_id, root, fps):
    made = []

    def make():
        made.append(gymnasium.make(env_id, render_mode="rgb_array"))
        return made[-1]

    batch = Gym(make=make, workers=0, fresh=False).build(context(1, render=True))
    start(batch, 0)
    model, data = physics_of(made[-1])
    moving = model.body_weldid[model.geom_bodyid] > 0

    def robots_pixels():
        shown, groups = batch.render(0), model.geom_group.copy()
        model.geom_group[moving] = 5  # This group is not drawn.
        hidden = batch.render(0)
        model.geom_group = groups
        return np.count_nonzero((shown != hidden).any(axis=-1))

    data.qpos[root] = -6
    mujoco.mj_forward(model, data)
    here = robots_pixels()
    data.qpos[root] = 6
    mujoco.mj_forward(model, data)
    there = robots_pixels()
    batch.close()
    assert min(here, there) > 100
    assert batch.fps == pytest.approx(fps)
