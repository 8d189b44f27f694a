"""A robot from outside the package: a puck that is pushed towards a target."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Puck(gymnasium.Env):
    """Observes its position, its velocity and the target. Pushes are from 0 to 10; 5 is none."""

    metadata = {"render_fps": 10, "render_modes": []}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = spaces.Box(0, 10, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 0, 0, 0, *self.np_random.uniform(-1, 1, 2)], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[2:4] = 0.3 * self.state[2:4] + 0.3 * (action - 5)
        self.state[:2] += 0.1 * self.state[2:4]
        distance = np.linalg.norm(self.state[:2] - self.state[4:])
        return self.state.copy(), -float(distance), False, False, {}


def sideways(observation):
    return observation[:, 1]


gymnasium.register("Puck-v0", Puck, max_episode_steps=20)
