"""Environments whose instances share something give the rows of a plain loop all the same."""

import random
import threading
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import hrleval
from hrleval.envs.external import Gym
from hrleval.envs.external.sharing import Isolation
from tests.envs.external import sharing_envs as envs
from tests.envs.external.toy_envs import context, start

SEEDS = (3, 14, 15, 92, 65)
ACTION = np.float32([0.25])


def play(batch, seeds=SEEDS):
    """The return of each seed, played as many at a time as the batch has slots."""
    returns = []
    with closing(batch):
        for first in range(0, len(seeds), batch.num_slots):
            slots, _ = start(batch, *seeds[first : first + batch.num_slots])
            steps = [batch.step(slots, np.tile(ACTION, (len(slots), 1))) for _ in range(envs.STEPS)]
            assert not any(step.errors for step in steps)
            returns += sum(step.reward for step in steps).tolist()
    return returns


def plain_loop(make, seeds=SEEDS):
    returns = []
    for seed in seeds:
        with closing(make()) as env:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            env.reset(seed=seed)
            returns.append(sum(env.step(ACTION)[1] for _ in range(envs.STEPS)))
    return returns


def job(num_slots=4, **more):
    return context(num_slots, episodes=len(SEEDS), **more)


@pytest.mark.parametrize(
    ("kind", "isolation", "reason"),
    [
        (envs.Drift, Isolation.NONE, ""),
        (envs.Cached, Isolation.NONE, ""),
        (envs.ClassTarget, Isolation.SLOT, "writes to ClassTarget.target"),
        (envs.LateTarget, Isolation.SLOT, "writes to LateTarget.prize"),
        (envs.HiddenHandle, Isolation.SLOT, "while another instance"),
        (envs.ClosesForAll, Isolation.SLOT, "while another instance"),
        (envs.SeedsNumpy, Isolation.SLOT, "generator of np.random"),
        (envs.NeverSeeds, Isolation.SLOT, "generator of random"),
        (envs.UsesTorch, Isolation.SLOT, "generator of torch"),
        (envs.Curriculum, Isolation.EPISODE, "carries Curriculum.episodes"),
        (envs.Exclusive, Isolation.EPISODE, "cannot be made twice"),
    ],
)
def test_the_trial_finds_what_is_shared(kind, isolation, reason, caplog):
    assert Gym(make=kind)._profile.isolation == isolation
    assert reason in caplog.text
    assert ("a process to itself" in caplog.text) == bool(isolation)


@pytest.mark.parametrize("kind", [envs.HiddenHandle, envs.NeverSeeds])
def test_a_process_each_gives_the_plain_loops_returns(kind):
    batch = Gym(make=kind).build(job(64))
    assert (batch.num_slots, batch.workers) == (2, 2)
    assert play(batch) == plain_loop(kind)


@pytest.mark.parametrize("kind", [envs.ClassTarget, envs.SeedsNumpy, envs.NeverSeeds])
def test_without_workers_they_are_played_one_at_a_time(kind):
    assert play(Gym(make=kind, workers=0).build(job())) == plain_loop(kind)


def test_every_episode_of_a_curriculum_is_its_first():
    assert play(Gym(make=envs.Curriculum).build(job())) == plain_loop(envs.Drift)


def test_a_function_that_returns_one_object_leaves_it_as_it_was():
    kept = gymnasium.wrappers.TimeLimit(envs.Tiring(), envs.STEPS)
    batch = Gym(make=lambda: kept).build(job())
    assert batch.max_steps == envs.STEPS
    assert play(batch) == plain_loop(envs.Tiring)
    kept.reset(seed=0)
    assert [kept.step(ACTION)[3] for _ in range(envs.STEPS)][-2:] == [False, True]
    assert not kept.unwrapped.closed


def test_isolation_that_is_asked_for_catches_what_no_trial_sees():
    env = Gym(make=envs.HiddenCurriculum)
    assert env._profile.isolation == Isolation.NONE
    seeds = (2, 4, 6)
    assert play(env.build(job(1, isolated=True)), seeds) == plain_loop(envs.Drift, seeds)


def test_a_process_with_threads_is_renewed_without_a_fork():
    env = Gym(id="tests.envs.external.threaded_env:Threaded-v0")
    assert play(env.build(job(1)), SEEDS[:2]) == plain_loop(envs.Drift, SEEDS[:2])


@pytest.mark.parametrize(
    "kind", [envs.SkipsSuper, envs.OwnGenerator, envs.FixedGenerator, envs.ModuleGenerator]
)
def test_generators_that_reset_never_seeds_follow_the_episodes_seed(kind, caplog):
    returns = play(Gym(make=kind).build(job(2)), (1, 2, 3, 3, 2, 1))
    assert returns == returns[::-1]
    assert len(set(returns)) == 3
    assert "WARNING" not in caplog.text


def test_a_policy_and_an_environment_in_one_process_do_not_share_a_generator(caplog):
    lock = threading.Lock()  # It cannot be sent to a worker.

    def make():
        with lock:
            return envs.SeedsNumpy()

    def policy(observation):
        np.random.normal()  # noqa: NPY002
        return np.broadcast_to(ACTION, observation.shape)

    played = hrleval.evaluate(policy, make, episode_seeds=SEEDS, max_steps=envs.STEPS)
    assert played.episodes["return"].tolist() == plain_loop(make)
    assert "one episode at a time" in caplog.text


def test_the_trial_leaves_the_callers_generators_alone():
    random.seed(5)
    assert Gym(make=envs.NeverSeeds)._profile.isolation
    assert random.random() == random.Random(5).random()


def test_physical_parameters_are_tried_away_from_the_slots_own_instance():
    batch = Gym(make=envs.ClosesForAll, fresh=False).build(job(1))
    start(batch, 0)
    batch.set_dynamics(np.arange(1), {"gain": np.array([2.0])}, {})
    assert play(batch, SEEDS[:1]) == [2 * plain_loop(envs.Drift)[0]]
