"""Batches in the manner of Isaac Lab and rsl_rl, whose results can be worked out by hand."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space


class Clocks:
    """Sub-environment i ends after `lengths[i]` steps, or times out after 6, and resets at once.

    It observes its step count and a draw that differs in every episode, and pays the action. Like
    the simulators that it stands for, it writes into the tensors that it has handed out.
    """

    max_episode_length = 6

    def __init__(self, lengths=(1, 3, 9)):
        self.num_envs, self._lengths = len(lengths), torch.tensor(lengths)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self._seen = torch.zeros(self.num_envs, 2)
        self._random = torch.Generator()

    def _advance(self, action):
        assert action.shape == (self.num_envs, 1)
        self.episode_length_buf += 1
        fell = self.episode_length_buf == self._lengths
        timed_out = self.episode_length_buf >= self.max_episode_length
        self._restart(fell | timed_out)
        return action[:, 0].clone(), fell, timed_out

    def _restart(self, mask):
        self.episode_length_buf[mask] = 0
        self._seen[:, 0] = self.episode_length_buf
        self._seen[mask, 1] = torch.rand(int(mask.sum()), generator=self._random)


class IsaacLike(Clocks, gymnasium.Env):
    single_observation_space = spaces.Dict(
        policy=spaces.Box(-np.inf, np.inf, (2,)), critic=spaces.Box(-np.inf, np.inf, (1,))
    )
    single_action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed=None, options=None):
        self._random.manual_seed(seed)
        self._restart(torch.ones(self.num_envs, dtype=torch.bool))
        return self._groups(), {}

    def step(self, action):
        reward, fell, timed_out = self._advance(action)
        extras = {"success": timed_out, "log": {"mean": torch.tensor(0.0)}}
        return self._groups(), reward, fell, timed_out, extras

    def _groups(self):
        return {"policy": self._seen, "critic": self._lengths[:, None].float()}


class RslLike(Clocks):
    """Only what rsl_rl's `VecEnv` asks for: it has no spaces, no `reset` and no seed."""

    num_actions = 1

    def get_observations(self):
        return {"policy": self._seen}

    def step(self, action):
        reward, fell, timed_out = self._advance(action)
        return self.get_observations(), reward, (fell | timed_out).long(), {"time_outs": timed_out}


class LeggedLike(RslLike):
    """legged_gym's older form, with plain tensors and the privileged observations second."""

    def get_observations(self):
        return self._seen

    def reset(self):
        self._restart(torch.ones(self.num_envs, dtype=torch.bool))
        return self._seen, None

    def step(self, action):
        seen, *rest = super().step(action)
        return seen, None, *rest
