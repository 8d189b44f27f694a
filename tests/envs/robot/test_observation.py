"""Each term and each way of stacking them, against plain MuJoCo and hand-made values."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hrleval.errors import UserError
from tests.envs.robot.pup import ACTIONS, DEFAULT, JOINTS, ONE, HandLoop, copy_to, started

SITE, BODY = mujoco.mjtObj.mjOBJ_SITE, mujoco.mjtObj.mjOBJ_XBODY


def observations(terms, steps=3, keys=None, **settings):
    batch, first = started({"observation": terms, **(keys or {})}, **settings)
    later = [batch.step(ONE, action).observation[0] for action in ACTIONS[:steps]]
    return np.array([first, *later]), batch


def posed_like(batch, edit=None):
    loop = HandLoop(batch.physics.qpos[0], edit=edit)
    loop.data.qvel = batch.physics.qvel[0]
    mujoco.mj_forward(loop.model, loop.data)
    return loop


def test_the_terms_of_the_root_and_the_joints():
    terms = [
        "linear_velocity",
        {"term": "angular_velocity", "scale": 0.25},
        "gravity",
        {"term": "command", "scale": [2, 2, 0.25]},
        {"term": "joint_positions", "scale": {"*": 1, "*_roll": 0}},
        {"term": "joint_velocities", "clip": [-1, 1], "scale": 0.05, "joints": JOINTS[::-1]},
        "last_action",
    ]
    seen, batch = observations(terms, 8, {"action_clip": 0.5}, command=(0.3, -0.1, 0.4))
    loop = posed_like(batch)
    spin, speed = loop.velocity(BODY, "trunk")
    expected = [
        speed,
        0.25 * spin,
        -loop.data.body("trunk").xmat[6:],
        [0.6, -0.2, 0.1],
        (loop.data.qpos[7:] - DEFAULT) * np.tile([0, 1, 1], 4),
        0.05 * loop.data.qvel[:5:-1].clip(-1, 1),
        ACTIONS[7, 0].clip(-0.5, 0.5),
    ]
    assert_allclose(seen[-1], np.concatenate(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("body", "before"),
    [("trunk", '<site name="imu"'), ("front_left_shin", '<joint name="front_left_knee"')],
)
def test_terms_and_sensors_in_the_frame_of_a_site(tmp_path, body, before):
    site = {"name": "a", "pos": [0.1, -0.05, 0.02], "euler": [0.3, -0.5, 1]}
    text = f'<site name="a" pos="0.1 -0.05 0.02" euler="0.3 -0.5 1"/>{before}'
    sensors = '<sensor><velocimeter name="v" site="a"/><gyro name="w" site="a"/></sensor><asset>'
    file = copy_to(tmp_path, pup=(before, text), scene=("<asset>", sensors))
    terms = [{"term": t, "site": "a"} for t in ("linear_velocity", "angular_velocity", "gravity")]
    seen, batch = observations([*terms, {"sensor": "v"}, {"sensor": "w"}], 8, file=file)
    loop = posed_like(batch, lambda spec: spec.body(body).add_site(**site))
    spin, speed = loop.velocity(SITE, "a")
    expected = [speed, spin, -loop.data.site("a").xmat[6:], speed, spin]
    assert_allclose(seen[-1], np.concatenate(expected), atol=1e-6)


@pytest.mark.parametrize("speed", [0, 0.6, 2])
def test_playgrounds_clock_of_two_legs_quickens_with_the_command_and_stops_without_one(speed):
    phase = {"term": "phase", "offsets": [0, 0.5], "order": "cos_sin", "frequency": 1.25}
    phase |= {"top_frequency": 1.75, "top_command": 1.5, "still_below": 0.01, "when_still": 0.5}
    seen, _ = observations([phase], keys={"first_action_after": 4}, command=(speed, 0, 0))
    frequency = 1.25 + 0.5 * min(speed, 1.5) / 1.5
    angles = np.array([0, np.pi]) + 2 * np.pi * frequency * 0.02 * np.arange(4)[:, None]
    angles = angles if speed else np.full((4, 2), np.pi)
    assert_allclose(seen, np.hstack([np.cos(angles), np.sin(angles)]), atol=1e-6)


def test_unitrees_clock_counts_the_steps_before_the_first_action():
    phase = {"term": "phase", "period": 0.8, "order": "sin_cos", "clock": "simulation"}
    seen, _ = observations([phase], keys={"first_action_after": 5})
    angles = 2 * np.pi * np.array([0.02, 0.04, 0.06, 0.08]) / 0.8
    assert_allclose(seen, np.column_stack([np.sin(angles), np.cos(angles)]), atol=1e-6)


def step_number(state):
    return 1 + 50 * state.time[:, None]


def misshapen(state):
    return state.time


@pytest.mark.parametrize(
    ("history", "own_length", "expected"),
    [
        ("by_step oldest_first repeat", None, [1, 10, 1, 10, 2, 20]),
        ("by_step newest_first zeros", None, [2, 20, 1, 10, 0, 0]),
        ("by_term oldest_first zeros", None, [0, 1, 2, 0, 10, 20]),
        ("by_term newest_first repeat", None, [2, 1, 1, 20, 10, 10]),
        ("by_term oldest_first repeat", 2, [1, 1, 2, 10, 20]),
    ],
)
def test_histories(history, own_length, expected):
    history = dict(zip(("layout", "order", "fill"), history.split(), strict=True), length=3)
    counter = {"function": f"{__name__}.step_number"}
    terms = [counter, counter | {"scale": 10, "history": own_length}]
    seen, _ = observations(terms, 1, {"history": history}, trust=True)
    assert_allclose(seen[1], expected)


def test_a_function_needs_trust_and_a_row_for_each_robot():
    terms = [{"function": f"{__name__}.misshapen"}]
    with pytest.raises(UserError, match=r"runs the function .*misshapen; add trust=true"):
        observations(terms)
    with pytest.raises(UserError, match=r"gave the shape \(2,\) for 2 robots"):
        observations(terms, trust=True)
