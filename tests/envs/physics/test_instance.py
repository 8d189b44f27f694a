from contextlib import closing

import numpy as np
import pytest

import hrleval
from hrleval.envs.external import Gym
from hrleval.perturbations.dynamics import Dynamics
from hrleval.protocols import EnvContext
from hrleval.protocols.envs import AsyncEnvBatch


def returns(dynamics, **perturbation):
    env = Gym(id="Hopper-v5", dynamics=dynamics)
    change = Dynamics(**perturbation) if perturbation else None
    how = {"episodes": 2, "max_steps": 8, "threads": 1}
    return hrleval.evaluate("random", env, perturbation=change, **how).episodes["return"].tolist()


def test_a_change_of_all_masses_reaches_one_that_the_instance_has_set():
    own = {"mass.torso": 9.0}
    doubled = returns({}, scale={"mass": 2}, set={"mass.torso": 18})
    assert returns(own, scale={"mass": 2}) == doubled != returns(own)
    assert returns(own, set={"mass": 3}) == returns({}, set={"mass": 3})


@pytest.mark.parametrize("native", [True, False])
def test_an_instance_is_staggered_where_its_environment_is(native):
    env = Gym(id="CartPole-v1", dynamics={"length": 2}, native=native, workers=0)
    with closing(env.build(EnvContext(1, threads=1))) as batch:
        assert isinstance(batch, AsyncEnvBatch) != native


def test_workers_that_run_ahead_play_the_instance():
    def lengths(**env):
        env = Gym(id="CartPole-v1", **env)
        return hrleval.evaluate("random", env, episodes=6, num_envs=4).episodes["length"]

    staggered = lengths(dynamics={"length": 2}, native=False, workers=2)
    np.testing.assert_array_equal(staggered, lengths(dynamics={"length": 2}))
    assert (staggered != lengths()).any()
