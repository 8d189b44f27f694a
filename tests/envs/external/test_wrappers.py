"""Wrappers from training change neither the score nor, by learning, what the agent sees."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd

import hrleval
from hrleval import UserError
from hrleval.envs.external import Gym
from hrleval.envs.external.wrappers import find_training_wrappers
from tests.envs.external.sharing_envs import STEPS, Drift
from tests.envs.external.test_isolation import SEEDS, job, plain_loop, play
from tests.envs.external.toy_envs import rows


class Scaled(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, self.change(reward), *rest

    def change(self, reward):
        return 0.01 * reward


class Costly(Scaled):
    def change(self, reward):
        return reward - 1


class Centred(Scaled):
    mean = 0.0

    def change(self, reward):
        self.mean += 0.1 * (reward - self.mean)
        return reward - self.mean


class Standardised(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.obs_rms = RunningMeanStd(shape=(1,))

    def observation(self, observation):
        self.obs_rms.update(observation[None])
        return np.float32((observation - self.obs_rms.mean) / np.sqrt(self.obs_rms.var))


class MovingAverage(gymnasium.ObservationWrapper):
    average = 0.5

    def observation(self, observation):
        self.average = 0.9 * self.average + 0.1 * observation
        return np.float32(observation - self.average)


class Advantage(Scaled):
    baseline = 0.0

    def change(self, reward):
        self.baseline += 0.1 * (reward - self.baseline)
        return reward - self.baseline


class Welford(gymnasium.ObservationWrapper):
    n, m = 0, 0.0

    def observation(self, observation):
        self.n += 1
        self.m = self.m + (observation - self.m) / self.n
        return np.float32(observation - self.m)


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.noise = np.random.default_rng(0)

    def observation(self, observation):
        return np.float32(observation + self.noise.normal())


class Lagging(gymnasium.ObservationWrapper):
    """It does not forget its last observation at a reset."""

    last = np.zeros(1, np.float32)

    def observation(self, observation):
        shown, self.last = self.last, observation
        return shown


def homing(observation):
    return np.clip(-observation, -1, 1)


def returns(make, **settings):
    played = hrleval.evaluate(homing, Gym(make=make, **settings), episode_seeds=SEEDS, max_steps=6)
    return played.episodes["return"].tolist()


def settled(env):
    return env.for_agent(hrleval.protocols.Provenance())


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeReward,
        lambda env: wrappers.ClipReward(env, -0.1, 0.1),
        lambda env: wrappers.TransformReward(wrappers.NormalizeReward(env), np.sign),
        lambda env: wrappers.RecordEpisodeStatistics(wrappers.ClipAction(Scaled(env))),
        Centred,
        Advantage,
    ],
)
def test_the_score_is_the_tasks_own(wrap, caplog):
    env = settled(Gym(make=lambda: wrap(Drift()), workers=0))
    assert env.reward == "task"
    assert play(env.build(job())) == plain_loop(Drift)
    assert "scoring the task's own reward" in caplog.text


def test_steps_that_a_wrapper_repeats_all_count():
    def repeated(env):
        return wrappers.MaxAndSkipObservation(env, 2)

    env = settled(Gym(make=lambda: Scaled(repeated(Scaled(Drift()))), workers=0))
    assert play(env.build(job())) == plain_loop(lambda: repeated(Drift()))


@pytest.mark.parametrize(
    "rule", [lambda reward: reward - 1, lambda reward: float(reward > -0.5), lambda reward: -reward]
)
def test_a_reward_wrapper_that_shifts_or_thresholds_defines_the_task(rule):
    class Own(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, rule(reward), *rest

    wrapped = returns(lambda: wrappers.TransformReward(Drift(), rule))
    assert wrapped == returns(lambda: Own(Drift()), reward="wrapped") != returns(Drift)


def test_a_wrapper_that_adds_a_cost_is_part_of_the_task():
    env = settled(Gym(make=lambda: Costly(Drift()), workers=0))
    assert env.reward is None
    assert play(env.build(job())) == pytest.approx(np.array(plain_loop(Drift)) - STEPS)


@pytest.mark.parametrize("kind", [Noisy, Lagging])
def test_noise_and_a_short_history_are_no_statistics(kind):
    assert not find_training_wrappers(kind(Drift()), seed=0)


def test_the_wrapped_reward_keeps_fixed_rules_but_no_statistics():
    env = Gym(make=lambda: Scaled(wrappers.NormalizeReward(Drift())), reward="wrapped", workers=0)
    assert play(settled(env).build(job())) == plain_loop(lambda: Scaled(Drift()))


def test_settings_stored_without_a_choice_of_reward_play_as_they_did():
    def make():
        return wrappers.NormalizeReward(Drift())

    assert play(Gym(make=make, workers=0).build(job())) == plain_loop(make)


@pytest.mark.parametrize("kind", [wrappers.NormalizeObservation, Standardised])
def test_trained_statistics_are_used_and_left_as_they_were(kind):
    saved = RunningMeanStd(shape=(1,))
    saved.mean[:], saved.var[:], saved.count = 0.5, 4, 10

    def make():
        env = kind(Drift())
        env.obs_rms = saved
        return wrappers.ClipAction(env)

    def fixed():
        return wrappers.TransformObservation(Drift(), lambda seen: (seen - 0.5) / 2, None)

    assert returns(make, workers=0) == pytest.approx(returns(fixed, workers=0), rel=1e-6)
    assert (saved.mean[0], saved.count) == (0.5, 10)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (wrappers.NormalizeObservation, r"no trained statistics.*wrapper\.obs_rms = saved"),
        (Standardised, "Standardised holds no trained statistics"),
        (MovingAverage, "MovingAverage goes on learning"),
        (Welford, "Welford goes on learning"),
    ],
)
def test_other_statistics_are_refused_unless_the_agent_never_looks(kind, message):
    def make():
        return wrappers.ClipAction(kind(Drift()))

    with pytest.raises(UserError, match=message):
        returns(make)
    plain = rows(Gym(make=Drift), SEEDS, max_steps=STEPS)
    assert rows(Gym(make=lambda: kind(Drift())), SEEDS, max_steps=STEPS).equals(plain)


def test_statistics_of_one_reset_are_not_trained_ones():
    def make():
        env = wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
        env.reset(seed=0)
        return env

    with pytest.raises(UserError, match="no trained statistics"):
        settled(Gym(make=make))
