"""An environment whose scores are set by the agent's one action, for tests of gates."""

import numpy as np
from gymnasium import spaces

from hrleval.protocols import EnvBatch, EnvSettings, Step
from hrleval.settings import settings


@settings
class Lottery(EnvSettings):
    """One step, which pays 100 plus the action plus noise of its own for each action and seed."""

    failing_action: float | None = None

    @property
    def name(self):
        return "Lottery"

    def build(self, context):
        return LotteryBatch(self, context.num_slots)


class LotteryBatch(EnvBatch):
    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Box(-100, 100, (1,), np.float32)
    fps, max_steps = 1.0, 1

    def __init__(self, settings, num_slots):
        self.num_slots, self._failing_action = num_slots, settings.failing_action
        self.metrics = {"success": "last"}
        self._seeds = np.zeros(num_slots, np.int64)

    def reset(self, slots, episodes):
        self._seeds[slots] = [episode.seed for episode in episodes]
        return np.zeros((len(slots), 1), np.float32)

    def step(self, slots, action):
        pairs = zip(self._seeds[slots], action[:, 0].view(np.uint32), strict=True)
        reward = 100.0 + action[:, 0] + [np.random.default_rng(pair).normal() for pair in pairs]
        failing = slots[action[:, 0] == self._failing_action]
        return Step(
            np.zeros((len(slots), 1), np.float32),
            reward=reward,
            terminated=np.ones(len(slots), bool),
            info={"success": reward > 95},
            errors=dict.fromkeys(failing.tolist(), "the simulator broke"),
        )
