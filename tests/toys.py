"""Tiny real parts whose results can be worked out by hand."""

import numpy as np
from gymnasium import spaces

from hrleval.protocols import Agent, AgentSettings, EnvBatch, EnvSettings, Provenance, Step
from hrleval.settings import settings


@settings
class Countdown(EnvSettings):
    """Lasts 1 + seed % `longest` steps, pays the action each step, and succeeds at its end."""

    longest: int = 7
    limit: int | None = 100
    failing_seeds: tuple[int, ...] = ()

    @property
    def name(self):
        return "Countdown"

    def build(self, context):
        return CountdownBatch(self, context.num_slots)


class CountdownBatch(EnvBatch):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-2.0, 2.0, (1,), np.float32)
    fps = 1.0

    def __init__(self, settings, num_slots):
        self.num_slots, self.max_steps, self._settings = num_slots, settings.limit, settings
        self.metrics = {"success": "last"}
        self._seeds = np.zeros(num_slots, np.int64)
        self._left = np.zeros(num_slots, np.int64)

    def reset(self, slots, episodes):
        self._seeds[slots] = [episode.seed for episode in episodes]
        self._left[slots] = 1 + self._seeds[slots] % self._settings.longest
        return self._left[slots, None].astype(np.float32)

    def step(self, slots, action):
        assert (self._left[slots] > 0).all(), "stepped past an episode's end"
        self._left[slots] -= 1
        ended = self._left[slots] == 0
        failing = slots[np.isin(self._seeds[slots], self._settings.failing_seeds)]
        return Step(
            self._left[slots, None].astype(np.float32),
            reward=action[:, 0].astype(float),
            terminated=ended,
            info={"success": ended},
            errors=dict.fromkeys(failing.tolist(), "the simulator broke"),
        )


@settings
class Constant(AgentSettings):
    """Always acts `value`, which may be "nan" or "inf"."""

    value: str = "1"

    def provenance(self, env_name):
        return Provenance(method="constant")

    def build(self, context):
        return ConstantAgent(float(self.value), context.action_space.shape)


class ConstantAgent(Agent):
    def __init__(self, value, shape):
        self._value, self._shape = value, shape

    def act(self, slots, observation):
        return np.full((len(slots), *self._shape), self._value, np.float32)
