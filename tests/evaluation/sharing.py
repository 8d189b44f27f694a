"""Gymnasium environments and policies that keep their state in all the usual wrong places."""

import random

import gymnasium
import numpy as np

STEPS, LATE = 80, 70
"""A short trial of the environment does not reach the step `LATE`."""


class Drift(gymnasium.Env):
    """A point is to be held at 0, for a number of steps that the seed decides."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    shared = 0.0

    def __init__(self, sharing):
        self.sharing, self.wear = sharing, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-30, 30), 0
        self.length = self.np_random.integers(LATE + 5, STEPS + 5)
        if self.sharing == "class":
            Drift.shared = self.place
        if self.sharing == "generators":
            np.random.seed(seed)  # noqa: NPY002
            random.seed(seed)
        return np.float32([self.place]), {}

    def step(self, action):
        self.steps += 1
        self.place += float(action[0]) + self._disturbance()
        return np.float32([self.place]), -abs(self.place), self.steps == self.length, False, {}

    def _disturbance(self):
        if self.sharing == "class":
            return 0.01 * Drift.shared
        if self.sharing == "generators":
            return np.random.normal() + random.random()  # noqa: NPY002
        if self.steps < LATE:
            return 0
        if self.sharing == "late_class":
            Drift.shared = self.place if self.steps == LATE else Drift.shared
            return Drift.shared
        if self.sharing == "late_counter":
            Drift.shared += 1
            return min(Drift.shared, 20)
        if self.sharing == "late_instance":
            self.wear += 1
            return self.wear
        return 0


def stateless():
    return lambda seen: np.tanh(-0.02 * seen)


class Smoothing:
    """Remembers its last action."""

    last = 0.0

    def __call__(self, seen):
        self.last = 0.9 * self.last + np.tanh(-0.002 * seen)
        return np.clip(self.last, -1, 1)


class Resettable(Smoothing):
    def reset(self):
        self.last = 0.0


def closure():
    history = []

    def act(seen):
        history.append(seen.copy())
        return np.tanh(-0.02 * history[len(history) // 2])

    return act


def module():
    import torch

    class Integrator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1, 1))

        def forward(self, seen):
            self.total = 0.9 * self.total + seen
            return torch.tanh(-0.002 * self.total)

    return Integrator()


ENVIRONMENTS = ("none", "class", "generators", "late_class", "late_counter", "late_instance")
POLICIES = (stateless, Smoothing, Resettable, closure, module)
