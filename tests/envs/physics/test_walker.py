"""Dynamics and pushes on the Bipedal Skills Walker, whose reset takes a step of physics."""

import copy

import mujoco
import numpy as np
import pytest

from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import _legacy_seed
from hrleval.envs.physics import cpu
from hrleval.envs.physics.dynamics import KINDS, ModelParameters
from hrleval.protocols import EnvContext, Episode

BOTH = np.arange(2)


def walker(task="hurdles"):
    return Bipedal(task=task).build(EnvContext(2, threads=1))


def observations(batch, steps=60):
    """Both slots play one episode with the same actions, tumbling into the first hurdle."""
    seen = [batch.reset(BOTH, [Episode(0, 0)] * 2)["observation"]]
    batch.physics.qpos[:, 1], batch.physics.qvel[:, 1] = 4, 4
    for action in np.random.default_rng(0).uniform(-1, 1, (steps, 1, 6)):
        seen.append(batch.step(BOTH, action.repeat(2, axis=0)).observation["observation"])
    return np.stack(seen, axis=1)


@pytest.mark.parametrize("name", [*KINDS, "friction.right_foot", "mass.torso"])
def test_a_factor_of_one_changes_no_bit_and_another_changes_its_slot_alone(name):
    batch, nominal = walker(), observations(walker())
    batch.set_dynamics(BOTH, {name: np.array([1.0, 0.5])}, {})
    changed = observations(batch)
    np.testing.assert_array_equal(changed[0], nominal[0])
    assert np.abs(changed[1] - nominal[1]).max() > 0.01
    batch.set_dynamics(BOTH, {}, {})
    np.testing.assert_array_equal(observations(batch), nominal)


def test_the_stale_first_substep_has_the_changed_dynamics():
    batch, scale = walker(), {"gravity": 0.3, "mass.torso": 2.0}
    batch.set_dynamics(BOTH[1:], {name: np.array([x]) for name, x in scale.items()}, {})
    batch.reset(BOTH, [Episode(0, 3)] * 2)

    # The original's reset, call for call: no forward pass comes between noise and step.
    model = copy.copy(batch.physics.model)
    ModelParameters(model).apply_to_model(model, scale, {})
    data, random = mujoco.MjData(model), np.random.RandomState(_legacy_seed(3))
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    mujoco.mj_step1(model, data)
    model.opt.disableflags = 0
    data.qpos += random.uniform(-0.1, 0.1, model.nq)
    data.qpos[0] += 1.3
    data.qvel = 0.1 * random.randn(model.nv)
    for _ in range(10):
        mujoco.mj_step2(model, data)
        mujoco.mj_step1(model, data)
    np.testing.assert_allclose(batch.physics.qpos[1], data.qpos, atol=1e-12)
    np.testing.assert_allclose(batch.physics.qvel[1], data.qvel, atol=1e-10)


def test_a_push_in_the_air_adds_force_times_time_to_the_momentum():
    batch = walker()
    batch.reset(BOTH, [Episode(0, 0)] * 2)
    batch.physics.qpos[:, 0] = 5
    batch.push(BOTH[1:], None, np.array([[100.0, 0, 0]]))
    batch.step(BOTH, np.zeros((2, 6)))
    model, momenta = batch.physics.model, []
    for slot in BOTH:
        data = batch.physics.batch.get_data(slot)
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        momenta.append(model.body_subtreemass[1] * data.subtree_linvel[1, 0])
    assert momenta[1] - momenta[0] == pytest.approx(100 / batch.fps, rel=1e-2)


def test_switching_off_idle_stages_changes_no_bit(monkeypatch):
    lean = walker()
    monkeypatch.setattr(cpu, "_idle_stages", lambda model: 0)
    assert lean.physics.model.opt.disableflags
    np.testing.assert_array_equal(observations(lean, 300), observations(walker(), 300))


@pytest.mark.parametrize("task", ["hurdles_limbo", "stairs", "goal_wall"])
def test_listing_the_pairs_that_can_touch_changes_no_bit(task, monkeypatch):
    listed = walker(task)
    monkeypatch.setattr("hrleval.envs.bipedal.batch.list_pairs", lambda spec: None)
    searched = walker(task)
    assert listed.physics.model.npair > searched.physics.model.npair == 0
    np.testing.assert_array_equal(observations(listed, 200), observations(searched, 200))
