"""Plays the same episodes in a batch and in Gymnasium's own environments, side by side."""

import warnings

import gymnasium
import numpy as np

from hrleval.envs.physics.cpu import silence_mujoco_log
from hrleval.protocols import Episode


def make(env_id, **kwargs):
    silence_mujoco_log()
    with warnings.catch_warnings(action="ignore"):  # Older versions are wanted here.
        return gymnasium.make(env_id, disable_env_checker=True, **kwargs)


def flail(space, seed=0):
    """A random policy, whose continuous actions now and then leave the space."""
    random = np.random.default_rng(seed)

    def act(observation):
        if isinstance(space, gymnasium.spaces.Discrete):
            return random.integers(space.n, size=len(observation))
        unit = random.uniform(-1.1, 1.1, (len(observation), *space.shape))
        return (unit * space.high).astype(np.float32)

    return act


def assert_same_episodes(
    batch, peers, seeds, policy=None, options=None, limit=None, reward_tolerance=0, info=None
):
    """Every step must agree exactly, with slots refilled as they finish. Gives the endings."""
    assert batch.observation_space == peers[0].observation_space
    assert batch.action_space == peers[0].action_space
    assert batch.max_steps == peers[0].spec.max_episode_steps
    policy, waiting, endings = policy or flail(batch.action_space), list(seeds), []
    seen = np.zeros((len(peers), *batch.observation_space.shape), batch.observation_space.dtype)
    live, length = np.zeros(len(peers), bool), np.zeros(len(peers), int)

    while waiting or live.any():
        if len(free := np.flatnonzero(~live)[: len(waiting)]):
            episodes = [Episode(0, waiting.pop(), options or {}) for _ in free]
            seen[free] = first = batch.reset(free, episodes)
            live[free], length[free] = True, 0
            for slot, ours, episode in zip(free, first, episodes, strict=True):
                assert_identical(ours, peers[slot].reset(seed=episode.seed, options=options)[0])

        slots = np.flatnonzero(live)
        actions = policy(seen[slots])
        step = batch.step(slots, actions)
        seen[slots] = step.observation
        length[slots] += 1
        assert not step.errors
        for row, slot in enumerate(slots):
            observation, reward, terminated, truncated, theirs = peers[slot].step(actions[row])
            assert_identical(step.observation[row], observation)
            assert abs(step.reward[row] - reward) <= reward_tolerance
            assert step.terminated[row] == terminated
            if info:
                info({name: values[row] for name, values in step.info.items()}, theirs)
            if terminated or truncated or length[slot] == limit:
                live[slot] = False
                endings.append(terminated)
    return endings


def assert_identical(ours, theirs):
    assert ours.dtype == theirs.dtype
    assert np.array_equal(ours, theirs), ours - theirs
