"""Dynamics and pushes, through to real simulators."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations import ActionNoise, Dynamics, Push

ENVS = {
    "walker": Bipedal(),
    "native": Gym(id="Hopper-v5"),
    "general": Gym(id="Hopper-v5", native=False, workers=0),
}
JOB = {"episodes": 4, "max_steps": 60, "threads": 1}
each_env = pytest.mark.parametrize("env", ENVS.values(), ids=ENVS)


def rows(env, perturbation=None, **settings):
    options = {"perturbation": perturbation, "progress": False, **JOB, **settings}
    return hrleval.evaluate(Random(), env, **options).episodes


@each_env
def test_scale_one_and_no_force_equal_no_perturbation(env):
    neutral = Dynamics(scale=dict.fromkeys(["mass", "friction", "gravity"], 1))
    assert rows(env, neutral, also={"a": Push(force=0, start=0)}).equals(rows(env))


@each_env
@pytest.mark.parametrize(
    "perturbation", [Dynamics(scale={"mass": [0.2, 0.5]}), Push(force=500, start=2)]
)
def test_physics_changes_the_same_way_at_any_batch_size(env, perturbation):
    changed, nominal = rows(env, perturbation), rows(env)
    assert not changed[nominal.columns].equals(nominal)
    assert changed.equals(rows(env, perturbation, num_envs=1))


@each_env
def test_episodes_with_their_own_dynamics_leave_nothing_behind(env):
    job = Evaluation(agent=Random(), env=env, perturbation=Dynamics(), num_envs=1, **JOB)
    episodes = [
        dataclasses.replace(episode, parameters={"perturbation.scale.mass": mass})
        for episode, mass in zip(job.episode_list(), [0.3, 1, 0.3, 1], strict=True)
    ]
    with open_session(job) as session:
        mixed = pd.DataFrame(row for finished in session.rows(episodes) for row in finished)
    assert mixed[::2].equals(rows(env, Dynamics(scale={"mass": 0.3}))[::2])
    assert mixed[1::2].equals(rows(env)[1::2])


def disturbed_rows():
    also = {"a": ActionNoise(std=0.3), "b": Push(start=2)}
    return rows(ENVS["native"], Dynamics(scale={"mass": [0.5, 2]}), also=also).to_csv()


def test_another_process_gives_the_same_rows():
    code = "from tests.perturbations.test_on_physics import *; print(disturbed_rows(), end='')"
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    assert printed == disturbed_rows()
