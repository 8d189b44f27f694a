"""The robot on MuJoCo Warp, against the CPU. Compiling Warp's kernels takes minutes."""

import numpy as np
import pytest

from hrleval.envs.robot import Robot
from hrleval.protocols import EnvContext, Episode
from tests.envs.robot.pup import FILE

pytest.importorskip("mujoco_warp")
pytestmark = pytest.mark.warp

SLOTS = np.arange(4)
ACTIONS = np.random.default_rng(0).normal(0, 1, (6, 4, 12)).astype(np.float32)
PHASE = {"term": "phase", "period": 1, "order": "sin_cos", "still_below": 0.1, "when_still": 0.5}
KEYS = {
    "observation": ["linear_velocity", "gravity", "joint_positions", "last_action", PHASE],
    "history": {"length": 2, "layout": "by_term", "order": "oldest_first", "fill": "zeros"},
    "action_clip": 2,
    "target_clip": [[-2, 1]] * 12,
}


def played(physics):
    robot = Robot(file=FILE, set=KEYS, command=((0, 1), 0, 0.2))
    env = robot.build(EnvContext(4, 1, physics=physics))
    amounts = np.array([0, 0.5, 1, 1.5])
    values = {"payload": amounts, "com_x": 0.03 * amounts, "latency_ms": 20 * amounts}
    env.set_dynamics(SLOTS, {"kp": 1 + amounts / 3}, values)
    env.reset(SLOTS, [Episode(i, i) for i in SLOTS.tolist()])
    return [env.step(SLOTS, action) for action in ACTIONS][-1]


def test_warp_agrees_with_the_cpu_under_each_slots_own_hardware():
    cpu, warp = played("cpu"), played("warp")
    assert not warp.errors
    np.testing.assert_allclose(warp.observation, cpu.observation, atol=5e-3)
    np.testing.assert_allclose(warp.reward, cpu.reward, atol=5e-3)
    for name, values in cpu.info.items():
        np.testing.assert_allclose(warp.info[name], values, rtol=0.02, atol=5e-3, err_msg=name)
