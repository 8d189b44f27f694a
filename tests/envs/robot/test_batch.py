"""Actuation, what hardware varies, and the columns, against a hand-written loop."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hrleval.errors import UserError
from hrleval.protocols import Episode
from tests.envs.robot.pup import ACTIONS, DEFAULT, JOINTS, ONE, HandLoop, copy_to, started


def play_both(batch, actions=ACTIONS, **loop_settings):
    loop = HandLoop(batch.physics.qpos[0], **loop_settings)
    for action in actions:
        step = batch.step(ONE, action)
        loop.step(action[0])
    assert_allclose(batch.physics.qpos[0], loop.data.qpos, atol=1e-7)
    return step, loop


def with_trunk(mass=0, shift=0):
    def edit(spec):
        nominal, trunk = spec.compile().body("trunk"), spec.body("trunk")
        trunk.explicitinertial = True
        trunk.mass, trunk.ipos = nominal.mass[0] + mass, nominal.ipos + shift
        trunk.inertia, trunk.iquat = nominal.inertia, nominal.iquat

    return edit


@pytest.mark.parametrize(
    ("scale", "values", "by_hand"),
    [
        ({}, {}, {}),
        ({"kp": 1.5, "kd": 0.5}, {}, {"kp": 30, "kd": 0.2}),
        ({}, {"kp": 12, "kd": 0.3}, {"kp": 12, "kd": 0.3}),
        ({}, {"payload": 2}, {"edit": with_trunk(mass=2)}),
        ({}, {"com_x": -0.05, "com_z": 0.02}, {"edit": with_trunk(shift=[-0.05, 0, 0.02])}),
        ({}, {"latency_ms": 8}, {"late_by": 2}),
        ({}, {"latency_ms": 20}, {"late_by": 5}),
        ({}, {"latency_ms": 53}, {"late_by": 13}),
    ],
)
def test_the_robot_moves_as_under_a_torque_loop(scale, values, by_hand):
    play_both(started(dynamics=(scale, values))[0], 2 * ACTIONS, **by_hand)


def test_the_policys_order_of_joints_need_not_be_the_models():
    order = np.random.default_rng(1).permutation(12)
    shuffled, _ = started({"joints": [JOINTS[i] for i in order]})
    plain, _ = started()
    for action in ACTIONS:
        shuffled.step(ONE, action[:, order])
        plain.step(ONE, action)
    assert_allclose(shuffled.physics.qpos, plain.physics.qpos, atol=1e-12)


def test_joints_outside_the_action_hold_their_default_angles():
    batch, _ = started({"action_joints": JOINTS[:3], "target_clip": [[-9, 0.1]] * 3})
    batch.step(ONE, np.array([[1.0, -4, 2]]))
    assert_allclose(batch.physics.ctrl[0], [0.1, -0.3, -0.9, *DEFAULT[3:]])


def test_missing_actuators_are_added(tmp_path):
    file = copy_to(tmp_path, pup=('<motor joint="front_left_hip"/>', ""))
    play_both(started({"torque_limit": 6}, file=file)[0], 2 * ACTIONS)


def test_a_robot_that_is_attached_under_a_prefix_keeps_its_joints_names(tmp_path):
    attached = '<asset><model name="m" file="pup.xml"/></asset><worldbody>'
    attached += '<attach model="m" body="trunk" prefix="robot/"/></worldbody>'
    file = copy_to(tmp_path, scene=('<include file="pup.xml"/>', attached))
    play_both(started({"observation": ["gravity"]}, file=file)[0])


def test_the_columns_and_the_reward():
    command = np.array([0.4, -0.1, 0.3])
    batch, _ = started(command=tuple(command))
    loop, actions = HandLoop(batch.physics.qpos[0]), 1.5 * ACTIONS
    speeds, path = [], [np.zeros(2)]
    for action in actions:
        step = batch.step(ONE, action)
        loop.step(action[0])
        axes = loop.data.body("trunk").xmat.reshape(3, 3)
        along = complex(*loop.data.qvel[:2]) * np.exp(-1j * np.arctan2(axes[1, 0], axes[0, 0]))
        speeds.append([along.real, along.imag, (axes @ loop.data.qvel[3:6])[2]])
        path.append(loop.data.qpos[:2].copy())
    misses = np.array(speeds) - command
    linear, distance = np.hypot(*misses.T[:2]), np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    expected = {
        "tracking_error": linear.mean(),
        "angular_tracking_error": np.abs(misses[:, 2]).mean(),
        "velocity_x": np.mean(speeds, axis=0)[0],
        "distance": distance,
        "cost_of_transport": loop.work / (4.4 * 9.81 * distance),
        "torque_saturation": (np.abs(loop.torques) >= 0.99 * 6).mean(),
        "action_rate": np.linalg.norm(np.diff(actions[:, 0], axis=0, prepend=0), axis=1).mean(),
        "command_yaw": 0.3,
    }
    assert expected["torque_saturation"] > 0
    assert {name: step.info[name][0] for name in expected} == pytest.approx(expected, rel=1e-5)
    reward = np.exp(-4 * (misses[-1] ** 2).sum())
    assert step.reward[0] == pytest.approx(reward)


def test_feet_on_ice_slip_at_the_robots_speed():
    batch, _ = started(dynamics=({}, {"friction": 1e-4}))
    batch.physics.qvel[0, 1] = 0.7
    for _ in range(50):
        step = batch.step(ONE, np.zeros((1, 12)))
    assert step.info["foot_slip"][0] == pytest.approx(0.7, abs=0.05)
    assert not step.info["success"][0]


PLATFORM = '<body pos="0 0 1"><geom type="box" size="1 1 0.05" contype="1"/></body></worldbody>'


@pytest.mark.parametrize("raised", [False, True])
def test_a_robot_that_collapses_upright_has_fallen_on_any_ground(tmp_path, raised):
    edits = {"scene": ("</worldbody>", PLATFORM), "pup": ('pos="0 0 0.29"', 'pos="0 0 1.5"')}
    file = copy_to(tmp_path, **edits if raised else {})
    for kp, falls in ((20, False), (0.01, True)):
        batch, _ = started({"kp": kp, "kd": 0.1}, file=file)
        # Two links of 0.13 m at 0.7 rad to the vertical, and a foot of 0.02 m.
        height = 0.26 * np.cos(0.7) + 0.02 + 1.05 * raised
        assert batch.physics.qpos[0, 2] == pytest.approx(height, abs=1e-3)
        assert any(batch.step(ONE, np.zeros((1, 12))).terminated[0] for _ in range(40)) == falls


@pytest.mark.parametrize(("degrees", "falls"), [(55, False), (65, True)])
def test_a_robot_that_leans_far_has_fallen(degrees, falls):
    batch, _ = started()
    batch.physics.qpos[0, 2] = 1
    mujoco.mju_axisAngle2Quat(batch.physics.qpos[0, 3:7], [1, 0, 0], np.radians(degrees))
    step = batch.step(ONE, np.zeros((1, 12)))
    assert (step.terminated[0], step.reward[0] == 0) == (falls, falls)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"joints": ["front_left_nee"]}, "unknown joint .*did you mean 'front_left_knee'"),
        ({"kp": [20] * 11}, "kp has 11 numbers, but there are 12 joints"),
        ({"kd": {"*_hip": 1}}, "kd has no number for 'front_left_roll'"),
        ({"kp": None, "kd": None}, "is no position servo; give the gains"),
        ({"control_rate": 60}, r"60 Hz is 4\.167 physics steps"),
        ({"start": "home"}, "unknown start 'home'"),
        ({"observation": [{"sensor": "giro"}]}, "did you mean 'gyro'"),
        ({"observation": [{"term": "gravity", "site": "im"}]}, "did you mean 'imu'"),
        ({"observation": [{"term": "command", "scale": [1, 2]}]}, "command has 2 numbers"),
        ({"model": "pup.xml"}, "no ground under the robot"),
    ],
)
def test_a_mismatch_with_the_model_is_named(keys, message):
    with pytest.raises(UserError, match=message):
        started(keys)


def test_a_steps_columns_outlast_the_next_step_and_reset():
    batch, _ = started(command=((0, 1), 0, 0))
    step = batch.step(ONE, ACTIONS[0])
    before = {name: values.copy() for name, values in step.info.items()}
    batch.reset(ONE, [Episode(1, 1)])
    batch.step(ONE, ACTIONS[1])
    np.testing.assert_equal(dict(step.info), before)


def test_a_box_on_its_back_is_not_taken_for_the_ground(tmp_path):
    box = '<body pos="0 0 0.34"><freejoint/><geom type="box" size=".05 .05 .01" contype="1"/>'
    batch, _ = started(file=copy_to(tmp_path, scene=("</worldbody>", f"{box}</body></worldbody>")))
    assert not any(batch.step(ONE, np.zeros((1, 12))).terminated[0] for _ in range(25))
    height, box_height = batch.physics.qpos[0, [2, 21]]
    assert box_height - height == pytest.approx(0.045, abs=0.005)


def test_a_start_has_its_keyframes_velocities(tmp_path):
    qvel = np.arange(18) / 10
    key = f'<keyframe><key name="moving" qvel="{" ".join(map(str, qvel))}"/></keyframe></mujoco>'
    batch, _ = started({"start": "moving"}, file=copy_to(tmp_path, scene=("</mujoco>", key)))
    assert_allclose(batch.physics.qvel[0], qvel)
