import inspect
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from hrleval.envs import locomotion
from hrleval.envs.locomotion.catalogue import TASKS
from hrleval.envs.physics.dynamics import ModelParameters
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, Episode
from tests.envs.physics.peers import assert_same_episodes, make

BOTH = np.arange(2)


def pair(env_id, info_keys=(), **kwargs):
    batch = locomotion.native(env_id, kwargs, EnvContext(2, threads=2, info_keys=info_keys))
    return batch, [make(env_id, **kwargs) for _ in BOTH]


def assert_same_info(ours, theirs):
    numbers = {name: value for name, value in theirs.items() if np.ndim(value) == 0}
    assert ours == pytest.approx(numbers, rel=1e-15, abs=0)


def info_keys_of(env_id, **kwargs):
    env = make(env_id, **kwargs)
    env.reset(seed=0)
    return tuple(env.step(env.action_space.low)[-1])


@pytest.mark.parametrize("env_id", TASKS)
def test_whole_episodes_equal_gymnasiums_bit_for_bit(env_id):
    batch, peers = pair(env_id, info_keys_of(env_id))
    falls = TASKS[env_id].healthy_z_range is not None
    seeds = [0, 1, 2**31 - 1] if falls else [7]
    endings = assert_same_episodes(batch, peers, seeds, info=assert_same_info)
    assert any(endings) == falls
    assert batch.fps == pytest.approx(1 / peers[0].unwrapped.dt)


def test_a_humanoid_that_writhes_on_the_floor_stays_exact_among_its_many_contacts():
    batch, peers = pair("Humanoid-v5", terminate_when_unhealthy=False)
    assert assert_same_episodes(batch, peers, range(2)) == [False, False]


def another(default):
    if isinstance(default, bool):
        return not default
    return [0.9 * limit for limit in default] if isinstance(default, tuple) else default + 1


@pytest.mark.parametrize(
    ("env_id", "fixed"),
    [*[(env_id, {}) for env_id in TASKS], ("Ant-v4", {"use_contact_forces": True})],
)
def test_every_covered_keyword_acts_as_in_gymnasium(env_id, fixed):
    task = locomotion.native(env_id, fixed, EnvContext(1, threads=1)).task
    signature = inspect.signature(type(make(env_id).unwrapped)).parameters
    kwargs = fixed | {name: another(signature[name].default) for name in task.keywords}
    kwargs["reset_noise_scale"] = 0.02
    batch, peers = pair(env_id, info_keys_of(env_id, **kwargs), **kwargs)
    # Nothing ends these episodes, so the robots lie on the floor with many contacts.
    endings = assert_same_episodes(batch, peers, [3], limit=150, info=assert_same_info)
    assert endings == [False]


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "Humanoid-v5"])
def test_each_slot_has_the_dynamics_of_a_gymnasium_model_changed_alike(env_id):
    batch, peers = pair(env_id)
    names = ["mass.torso", "friction.floor", "damping", "armature", "gravity", "motor"]
    factors = np.array([0.7, 1.4])
    batch.set_dynamics(BOTH, dict.fromkeys(names, factors), {})
    for peer, factor in zip(peers, factors, strict=True):
        model = peer.unwrapped.model
        ModelParameters(model).apply_to_model(model, dict.fromkeys(names, factor), {})
    assert_same_episodes(batch, peers, range(4), limit=40)


@pytest.mark.parametrize("env_id", ["Walker2d-v4", "HalfCheetah-v5", "Humanoid-v5"])
def test_factors_of_one_and_a_return_to_nominal_change_no_bit(env_id):
    batch, peers = pair(env_id)
    names = ["mass", "friction", "friction.floor", "damping", "armature", "gravity", "motor"]
    batch.set_dynamics(BOTH, dict.fromkeys(names, np.array([1.0, 2.0])), {})
    batch.set_dynamics(BOTH[1:], {}, {})
    assert_same_episodes(batch, peers, range(2), limit=60)


def test_a_push_is_held_on_its_slot_until_the_next_push_or_reset():
    batch, (pushed, calm) = pair("Hopper-v5")
    action = np.zeros((2, 3), np.float32)

    def assert_same_steps():
        for _ in range(3):
            theirs = [env.step(action[0])[0] for env in (pushed, calm)]
            np.testing.assert_array_equal(batch.step(BOTH, action).observation, theirs)

    for _ in range(2):
        batch.reset(BOTH, [Episode(0, 5)] * 2)
        pushed.reset(seed=5), calm.reset(seed=5)
        assert_same_steps()
        for name, body in [(None, "torso"), ("foot", "foot")]:
            batch.push(BOTH[:1], name, np.array([[40.0, 0, 10]]))
            pushed.unwrapped.data.xfrc_applied = 0
            pushed.unwrapped.data.body(body).xfrc_applied[:3] = [40, 0, 10]
            assert_same_steps()


@pytest.mark.parametrize(("body", "message"), [("fot", "did you mean 'foot'"), ("world", "fixed")])
def test_a_body_that_cannot_be_pushed_is_refused_with_no_slots(body, message):
    with pytest.raises(UserError, match=message):
        pair("Hopper-v5")[0].push(BOTH[:0], body, np.zeros((0, 3)))


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_a_divergence_is_an_error_of_that_slot_until_its_reset(env_id):
    batch, peers = pair(env_id)
    batch.reset(BOTH, [Episode(0, 0)] * 2)
    batch.push(BOTH[:1], None, np.array([[1e30, 0, 0]]))
    errors = batch.step(BOTH, np.zeros((2, *batch.action_space.shape))).errors
    assert list(errors) == [0]
    assert "diverged" in errors[0]
    assert_same_episodes(batch, peers, range(2), limit=5)


def test_info_has_only_the_entries_asked_for():
    batch, _ = pair("Hopper-v5", ("x_velocity", "is_success"))
    batch.reset(BOTH, [Episode(0, 0)] * 2)
    assert list(batch.step(BOTH, np.zeros((2, 3))).info) == ["x_velocity"]


def test_reset_options_are_refused_as_gymnasium_has_none():
    with pytest.raises(UserError, match="unknown reset option 'low'"):
        pair("Hopper-v5")[0].reset(BOTH[:1], [Episode(0, 0, {"low": 0})])


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("Reacher-v5", {}),
        ("Hopper-v5", {"xml_file": "mine.xml"}),
        ("Hopper-v4", {"frame_skip": 2}),
        ("Hopper-v5", {"frame_skip": 0}),
        ("Hopper-v5", {"healthy_z_range": 1.0}),
        ("Swimmer-v5", {"healthy_reward": 1.0}),
        ("Ant-v5", {"healthy_reward": "high"}),
    ],
)
def test_other_ids_and_keywords_are_left_to_gymnasium(env_id, kwargs):
    assert not locomotion.covers(env_id, kwargs)
    assert locomotion.native(env_id, kwargs, EnvContext(1)) is None


def test_an_id_that_the_user_registered_anew_is_left_to_gymnasium(monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Hopper-v5"), "entry_point", "mine:Hopper")
    assert not locomotion.covers("Hopper-v5", {})


def test_asking_what_is_covered_imports_no_mujoco():
    code = """
import sys
from hrleval.envs import classic, locomotion
assert locomotion.covers("Ant-v5", {"frame_skip": 2}) and classic.covers("Pendulum-v1", {"g": 9})
assert "mujoco" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
