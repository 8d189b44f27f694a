"""Episodes as arrays, for datasets and for what the agent remembers of a round."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hrleval.trees import Array


class Experience(NamedTuple):
    """Raw float32 values of (..., time, entries), with a leading axis for several episodes."""

    steps: Array
    """Each step's state, action and reward, side by side."""
    next_states: Array

    @staticmethod
    def of(states: Array, actions: Array, rewards: Array, next_states: Array) -> "Experience":
        steps = np.concatenate([states, actions, rewards[..., None]], axis=-1, dtype=np.float32)
        return Experience(steps, next_states.astype(np.float32))

    @property
    def states(self) -> Array:
        return self.steps[..., : self.next_states.shape[-1]]

    @property
    def actions(self) -> Array:
        return self.steps[..., self.next_states.shape[-1] : -1]

    @property
    def rewards(self) -> Array:
        return self.steps[..., -1]

    @property
    def returns_to_go(self) -> Array:
        return np.flip(np.flip(self.rewards, -1).cumsum(-1, dtype=np.float64), -1)

    @property
    def returns(self) -> Array:
        return self.rewards.sum(-1, dtype=np.float64)

    def windows(self, horizon: int) -> Array:
        """The steps before each, (..., time, horizon, entries); zeros before an episode's start."""
        *episodes, _, entries = self.steps.shape
        blank = np.zeros((*episodes, horizon, entries), np.float32)
        padded = np.concatenate([blank, self.steps[..., :-1, :]], axis=-2)
        return sliding_window_view(padded, horizon, axis=-2).swapaxes(-1, -2)


def prompt_scores(errors: Array, horizon: int, length: int) -> Array:
    """For each start, the world model's errors summed over a prompt that begins there.

    Before `horizon`, where the encoder has not yet seen a whole window, the score is 0.
    """
    sums = sliding_window_view(errors.astype(np.float64), length, axis=-1).sum(-1)
    return np.where(np.arange(sums.shape[-1]) < horizon, 0, sums + np.finfo(np.float32).tiny)
