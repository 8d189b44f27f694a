"""Environments that share state in the ways that real ones do."""

import random

import gymnasium
import numpy as np

STEPS = 6
GENERATOR = np.random.default_rng(7)
CACHE = {}


def hidden(value):
    """A getter and a setter of state that cannot be inspected, as a C library's cannot."""

    def put(new):
        nonlocal value
        value = new

    return lambda: value, put


get_target, set_target = hidden(0.0)
is_connected, set_connected = hidden(False)
is_taken, set_taken = hidden(False)
get_level, set_level = hidden(0)


class Drift(gymnasium.Env):
    """Pays minus the distance to a random target. It shares nothing."""

    observation_space = action_space = gymnasium.spaces.Box(-9.0, 9.0, (1,), np.float32)
    gain, closed = 1.0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.clock = 0.0, 0
        self.aim(self.draw())
        return np.float32([0]), {}

    def step(self, action):
        self.place += float(action[0]) + self.noise()
        self.clock += 1
        return np.float32([self.place]), -self.gain * self.distance(), False, False, {}

    def close(self):
        self.closed = True

    def draw(self):
        return self.np_random.uniform(-2, 2)

    def aim(self, target):
        self.target = target

    def distance(self):
        return abs(self.place - self.target)

    def noise(self):
        return 0.0


class Cached(Drift):
    def aim(self, target):
        self.target = CACHE.setdefault(target, target)


class Tiring(Drift):
    def aim(self, target):
        self.target, self.gain = target, self.gain / 2


class ClassTarget(Drift):
    def aim(self, target):
        ClassTarget.target = target


class LateTarget(Drift):
    def aim(self, target):
        self.target = LateTarget.prize = target

    def noise(self):
        return self.prize if self.clock > 500 else 0.0


class HiddenHandle(Drift):
    def aim(self, target):
        set_target(target)

    def distance(self):
        return abs(self.place - get_target())


class ClosesForAll(Drift):
    def __init__(self):
        set_connected(True)

    def noise(self):
        assert is_connected()
        return 0.0

    def close(self):
        set_connected(False)


class Exclusive(Drift):
    def __init__(self):
        assert not is_taken()
        set_taken(True)

    def close(self):
        set_taken(False)


class SeedsNumpy(Drift):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def noise(self):
        return np.random.normal()  # noqa: NPY002


class NeverSeeds(Drift):
    def noise(self):
        return random.gauss(0, 1)


class UsesTorch(Drift):
    def __init__(self):
        import torch

        self.noise = lambda: torch.rand(()).item()


class Curriculum(Drift):
    episodes = 0

    def aim(self, target):
        self.target = target + Curriculum.episodes
        Curriculum.episodes += 1


class HiddenCurriculum(Drift):
    """It gets harder with each episode of a small seed, which the trial does not play."""

    def reset(self, *, seed=None, options=None):
        self.gain = 1.0 + get_level()
        set_level(get_level() + (seed < 100))
        return super().reset(seed=seed)


class SkipsSuper(Drift):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class OwnGenerator(Drift):
    def __init__(self):
        self.rng = np.random.RandomState()

    def draw(self):
        return self.rng.uniform(-2, 2)


class FixedGenerator(OwnGenerator):
    def __init__(self):
        self.rng = random.Random(0)


class ModuleGenerator(Drift):
    def draw(self):
        return GENERATOR.uniform(-2, 2)
