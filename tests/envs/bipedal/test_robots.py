import importlib.util
from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from hrleval.envs.bipedal.robots import ROBOTS
from tests.envs.bipedal.staging import place, started

PHYSICAL = {
    "body": "parentid pos quat mass inertia ipos iquat",
    "jnt": "type bodyid pos axis limited range stiffness solref solimp margin",
    "dof": "damping armature frictionloss",
    "geom": "type bodyid size pos quat contype conaffinity condim friction solref solimp margin",
    "actuator": "trnid gear ctrllimited ctrlrange gainprm biasprm forcelimited",
}


@pytest.mark.parametrize(("robot", "mass"), [("walker", 28.540), ("humanoid", 40.844)])
def test_total_mass(robot, mass):
    assert ROBOTS[robot].spec().compile().body_mass.sum() == pytest.approx(mass, abs=1e-3)


@pytest.mark.parametrize("robot", ["walker", "humanoid"])
def test_the_model_is_physically_dm_controls(robot):
    package = importlib.util.find_spec("dm_control")
    if package is None:
        pytest.skip("needs dm_control's model files: pip install --no-deps dm_control")
    spec = mujoco.MjSpec.from_file(str(Path(package.origin).parent / "suite" / f"{robot}.xml"))
    spec.delete(spec.geom("floor"))
    spec.body("torso").pos = 0, 0, 0
    theirs, ours = spec.compile(), ROBOTS[robot].spec().compile()
    for name in (f"{kind}_{field}" for kind in PHYSICAL for field in PHYSICAL[kind].split()):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12, err_msg=name)
    assert ours.opt == theirs.opt
    for i in range(ours.nu):
        assert ours.actuator(i).name == theirs.actuator(i).name


def test_position_control_pulls_each_joint_to_a_point_in_its_range():
    model, motors = ROBOTS["humanoid_pc"].spec().compile(), ROBOTS["humanoid"].spec().compile()
    data, random = mujoco.MjData(model), np.random.default_rng(0)
    data.qpos[7:], data.ctrl = random.uniform(-1, 1, (2, 21))
    mujoco.mj_forward(model, data)
    joints, strength = model.actuator_trnid[:, 0], motors.actuator_gear[:, 0]
    low, high = model.jnt_range[joints].T
    error = low + (data.ctrl + 1) / 2 * (high - low) - data.qpos[model.jnt_qposadr[joints]]
    assert 0 < (np.abs(error) > 1).sum() < 21
    assert_allclose(data.qfrc_actuator[model.jnt_dofadr[joints]], strength * error.clip(-1, 1))


@pytest.mark.parametrize("twist", [0.4, -3.0, 3.5])
@pytest.mark.parametrize("sign", [1, -1])
def test_twist_and_swing_are_read_at_any_heading(twist, sign):
    env = started("flat", "humanoid")
    swing = Rotation.from_rotvec([0.3, -0.5, 0])
    qpos = env.physics.model.qpos0.copy()
    qpos[3:7] = sign * (swing * Rotation.from_euler("z", twist)).as_quat(scalar_first=True)
    about_y, _, about_x = swing.as_euler("yzx")
    expected = [np.angle(np.exp(1j * twist)), about_y, about_x]
    assert_allclose(place(env, qpos)["goal_features"][3:6], expected, atol=1e-6)


def test_the_feet_turn_twice_with_the_heading_as_in_the_original():
    env = started("flat", "humanoid")
    qpos = env.physics.model.qpos0.copy()
    ahead = place(env, qpos)["goal_features"][6:]
    qpos[3:7] = Rotation.from_euler("z", np.pi / 2).as_quat(scalar_first=True)
    assert ahead[1] > 0 > ahead[4]
    assert_allclose(
        place(env, qpos)["goal_features"][6:], ahead * [-1, -1, 1, -1, -1, 1], atol=1e-6
    )
