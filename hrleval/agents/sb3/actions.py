"""From a policy's outputs to actions: the likeliest ones, or samples from the episode's stream."""

import math
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.policy import Policy
from hrleval.streams import Streams
from hrleval.trees import Array

Outputs = Mapping[str, Array]


class Actions:
    """Chooses a flat action for each row. Without streams, nothing is sampled."""

    def __init__(self, streams: Streams | None) -> None:
        self._streams = streams

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        raise NotImplementedError

    def reset(self, slots: Array) -> None:
        """Forget these slots' past."""


def actions_for(archive: Archive, policy: Policy, streams: Streams | None, slots: int) -> Actions:
    space, family = archive.action_space, archive.family
    match space:
        case spaces.Box() if streams and policy.sde_std is not None:
            interval = int(archive.data.get("sde_sample_freq", -1))
            return StateDependent(streams, space, policy, slots, interval)
        case spaces.Box():
            return Gaussian(streams if policy.log_std else None, space, policy)
        case spaces.Discrete() if family in ("dqn", "qrdqn"):
            return EpsilonGreedy(streams, float(archive.data["exploration_rate"]))
        case spaces.Discrete():
            return Categorical(None if family == "ars" else streams, [space.n])
        case spaces.MultiDiscrete():
            return Categorical(streams, space.nvec.ravel().tolist())
    return Bernoulli(streams)


class Gaussian(Actions):
    """The mean plus noise, squashed or clipped into the bounds."""

    def __init__(self, streams: Streams | None, space: spaces.Box, policy: Policy) -> None:
        super().__init__(streams)
        self._low, self._high = space.low.ravel(), space.high.ravel()
        self._squashed = policy.squashed

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        action = outputs["head"]
        if self._streams:
            action = action + self._noise(self._streams, slots, outputs)
        if self._squashed:
            return self._low + 0.5 * (np.tanh(action) + 1.0) * (self._high - self._low)
        return np.minimum(np.maximum(action, self._low), self._high)

    def _noise(self, streams: Streams, slots: Array, outputs: Outputs) -> Array:
        return np.exp(outputs["log_std"]) * streams.normal(slots, self._low.shape)


class StateDependent(Gaussian):
    """gSDE: the noise is the last hidden layer times a random matrix.

    The matrix is drawn at each episode's start and, if `interval` is positive, that often.
    """

    def __init__(
        self, streams: Streams, space: spaces.Box, policy: Policy, num_slots: int, interval: int
    ) -> None:
        super().__init__(streams, space, policy)
        assert policy.sde_std is not None
        self._std = policy.sde_std.cpu().numpy()
        self._interval = interval if interval > 0 else math.inf
        self._matrices = np.zeros((num_slots, len(self._std), len(self._low)), np.float32)
        self._steps = np.zeros(num_slots, np.int64)

    def reset(self, slots: Array) -> None:
        self._steps[slots] = 0

    def _noise(self, streams: Streams, slots: Array, outputs: Outputs) -> Array:
        due = slots[self._steps[slots] % self._interval == 0]
        self._steps[slots] += 1
        if len(due):
            self._matrices[due] = self._std * streams.normal(due, self._matrices.shape[1:])
        return (outputs["latent"][:, None] @ self._matrices[slots])[:, 0]


class Categorical(Actions):
    """One choice from each run of logits."""

    def __init__(self, streams: Streams | None, sizes: list[int]) -> None:
        super().__init__(streams)
        ends = np.cumsum(sizes).tolist()
        self._runs = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        runs = [outputs["head"][:, run] for run in self._runs]
        if self._streams:
            return np.stack([self._streams.categorical(slots, run) for run in runs], axis=1)
        return np.stack([run.argmax(axis=1) for run in runs], axis=1)


class EpsilonGreedy(Actions):
    """The best action or, at the exploration rate that training ended on, any."""

    def __init__(self, streams: Streams | None, rate: float) -> None:
        super().__init__(streams)
        self._rate = rate

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        values = outputs["head"]
        best = values.argmax(axis=1)
        if not self._streams:
            return best
        coin, choice = self._streams.uniform(slots, (2,)).T
        return np.where(coin < self._rate, (choice * values.shape[1]).astype(np.int64), best)


class Bernoulli(Actions):
    """A switch for each logit."""

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        logits = outputs["head"]
        if self._streams:
            return self._streams.categorical(slots, np.stack([0 * logits, logits], axis=-1))
        return logits > 0
