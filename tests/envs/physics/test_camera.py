import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from hrleval.envs import locomotion
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.physics import opengl
from hrleval.envs.robot import Robot
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, Episode
from tests.envs.robot.pup import copy_to

BOTH = np.arange(2)
DRAWN = EnvContext(2, threads=1, render=True)


@pytest.fixture
def needs_opengl():
    try:
        opengl.open_context(16, 16).free()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture
def walker(needs_opengl):
    with closing(Bipedal().build(DRAWN)) as batch:
        batch.reset(BOTH, [Episode(0, 0)] * 2)
        yield batch


def dominant(picture, channel):
    """Where one colour is over twice the weakest: red for the robot, blue for hurdles."""
    others = np.delete(picture, channel, axis=2).astype(int)
    return picture[:, :, channel] > 2 * others.min(axis=2) + 20


def test_the_camera_keeps_the_walker_in_place_however_far_it_has_run(walker):
    walker.physics.qpos[1, 1] += 200
    near, far = (np.argwhere(dominant(walker.render(slot), 0)) for slot in BOTH)
    assert len(near) > 500
    np.testing.assert_allclose(near.mean(axis=0), far.mean(axis=0), atol=3)


def test_no_hurdle_pops_in_or_out_as_the_walker_passes_one(walker):
    ahead = walker.observe(BOTH)["next_hurdle"][0, 0]
    walker.physics.qpos[:, 1] += ahead + np.array([-1e-4, 1e-4])
    walker.observe(BOTH)
    assert walker.progress.tolist() == [0, 1]
    before, after = (dominant(walker.render(slot), 2) for slot in BOTH)
    assert before[:, 450:].sum() > 500  # The hurdle after this one is already in view.
    assert (before != after).sum() < 50


def test_a_push_shows_and_drawing_changes_no_state(walker):
    walker.push(BOTH[1:], None, np.array([[50.0, 0, 0]]))
    state = walker.physics.batch.state.copy()
    calm, pushed = (dominant(walker.render(slot), 0).sum() for slot in BOTH)
    assert pushed > calm + 100
    np.testing.assert_array_equal(walker.physics.batch.state, state)


def test_a_cheetah_past_the_edge_of_gymnasiums_floor_still_has_one(needs_opengl):
    with closing(locomotion.native("HalfCheetah-v5", {}, DRAWN)) as batch:
        batch.reset(BOTH, [Episode(0, 0)] * 2)
        batch.physics.qpos[1, 0] += 300
        near, far = (batch.render(slot) for slot in BOTH)
    assert (near.shape, near.dtype) == ((480, 480, 3), np.uint8)
    assert far[400:].std() == pytest.approx(near[400:].std(), rel=0.2)
    assert near[400:].std() > 50


def test_without_opengl_everything_runs_but_a_video_is_refused_at_once():
    code = """
import sys
sys.modules["OpenGL"] = sys.modules["glfw"] = sys.modules["mujoco.cgl"] = None
import gymnasium, hrleval
env = gymnasium.make("hrleval/WalkerHurdles-v0")
env.reset(seed=0), env.step(env.action_space.low)
try:
    gymnasium.make("hrleval/WalkerHurdles-v0", render_mode="rgb_array")
except hrleval.UserError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "apt install libegl1" in done.stdout


def test_a_robots_picture_shows_mocap_bodies_and_the_whole_arrow(needs_opengl, tmp_path):
    step = '<body mocap="true" pos="0 0.4 0"><geom size="0.1" rgba="0 1 0 1"/></body></worldbody>'
    file = copy_to(tmp_path, scene=("</worldbody>", step))
    slots = np.arange(1)
    with closing(Robot(file=file).build(EnvContext(1, threads=1, render=True))) as batch:
        batch.reset(slots, [Episode(0, 0)])
        batch.push(slots, None, np.array([[0.0, 0, 50]]))
        red, green, blue = batch.render(0).astype(int).transpose(2, 0, 1)
    assert (green > 2 * (red + blue) + 30).sum() > 100
    arrow_rows = (red > 2 * (green + blue) + 30).nonzero()[0]
    assert arrow_rows.min() > 0  # Its tip is within the picture.
