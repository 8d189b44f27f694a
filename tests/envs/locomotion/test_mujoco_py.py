"""The retired v2 and v3 environments, against figures that mujoco-py printed."""

import math

import gymnasium
import mujoco
import numpy as np
import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.envs import locomotion
from hrleval.envs.external import Gym
from hrleval.envs.locomotion import mujoco_py
from hrleval.perturbations import Dynamics
from hrleval.protocols import EnvContext
from tests.envs.physics.peers import assert_same_episodes


def make(env_id, **kwargs):
    return gymnasium.make(mujoco_py.spec(env_id), **kwargs)


@pytest.mark.parametrize(
    ("env_id", "masses"),
    [
        ("Hopper-v2", [3.53429174, 3.92699082, 2.71433605, 5.0893801]),
        ("Humanoid-v3", [8.32207894, 2.03575204, 5.85278711, 4.52555626, 2.63249442, 1.76714587]),
        ("Swimmer-v3", [1000 * math.pi * 0.1**2 * 1.1] * 3),
    ],
)
def test_the_robots_have_their_old_masses(env_id, masses):
    assert make(env_id).unwrapped.model.body_mass[1 : 1 + len(masses)] == pytest.approx(masses)


def test_a_capsule_has_the_inertia_of_a_cylinder_half_a_radius_longer_at_each_end():
    mass, radius, length = 3.53429174, 0.05, 0.45
    across = mass * (3 * radius**2 + length**2) / 12
    inertia = make("Hopper-v3").unwrapped.model.body("torso").inertia
    assert inertia == pytest.approx([across, across, mass * radius**2 / 2])


def test_a_contact_has_the_margin_of_the_model_file():
    env = make("Ant-v3").unwrapped
    mujoco.mj_step(env.model, env.data, 50)
    assert set(env.data.contact.includemargin) == {0.01}


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        *((f"{name}-v3", {}) for name in ("Hopper", "Walker2d", "HalfCheetah", "Swimmer")),
        *(
            (env_id, {"contact_forces": forces})
            for env_id in ("Ant-v2", "Humanoid-v3")
            for forces in (True, False)
        ),
    ],
)
def test_the_batch_equals_the_single_environment_bit_for_bit(env_id, kwargs):
    batch = locomotion.native(env_id, kwargs, EnvContext(2, threads=1))
    assert batch.max_steps == 1000
    assert_same_episodes(batch, [make(env_id, **kwargs) for _ in range(2)], [0, 1], limit=80)


@pytest.mark.parametrize("env_id", ["Ant-v3", "Humanoid-v2", "HumanoidStandup-v2"])
def test_without_contact_forces_none_are_observed_or_paid_for(env_id):
    def play(forces):
        env = make(env_id, contact_forces=forces)
        env.reset(seed=0)
        steps = [env.step(np.zeros(env.action_space.shape))[:2] for _ in range(25)]
        return map(np.array, zip(*steps, strict=True))

    (seen, paid), (blind, free) = play(True), play(False)
    assert not blind[:, -84:].any()
    np.testing.assert_array_equal(seen[:, :-84], blind[:, :-84])
    costs = (5e-4 if env_id == "Ant-v3" else 5e-7) * np.square(seen[:, -84:]).sum(axis=1)
    assert costs.any()
    np.testing.assert_allclose(free - paid, costs, atol=1e-9)


def test_a_perturbation_scales_the_old_robot_on_both_paths():
    def returns(env_id, native, factor):
        env = Gym(id=env_id, native=native, workers=0)
        heavier = Dynamics(scale={"mass": factor})
        result = hrleval.evaluate(Random(), env, perturbation=heavier, episodes=3, progress=False)
        return result.episodes["return"].tolist()

    heavy = returns("Walker2d-v3", True, 1.5)
    assert heavy == pytest.approx(returns("Walker2d-v3", False, 1.5), rel=1e-9)
    assert heavy != returns("Walker2d-v3", True, 1.0)
    assert heavy != returns("Walker2d-v4", True, 1.5)
