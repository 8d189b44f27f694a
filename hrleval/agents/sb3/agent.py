"""An SB3 policy with its preprocessing, memory and random stream in every slot."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.policy import Policy, rebuild
from hrleval.agents.sb3.preprocessing import Preprocessing, describe
from hrleval.agents.sb3.training_inputs import Normalizer
from hrleval.agents.sb3.zoo import Wrapper
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.nn.networks import infer
from hrleval.protocols import Agent, AgentContext, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, zeros_for

Outputs = Mapping[str, Array]


class Sb3Agent(Agent):
    """Preprocesses as in training, runs the rebuilt policy, and turns its outputs into actions."""

    def __init__(
        self,
        archive: Archive,
        wrappers: Sequence[Wrapper],
        normalizer: Normalizer | None,
        context: AgentContext,
        deterministic: bool,
    ) -> None:
        self._preprocess = Preprocessing(archive.observation_space, wrappers, normalizer, context)
        self.observation_scale = self._preprocess.scale
        _check_actions(archive.action_space, context)
        self._action_space, self._device = context.action_space, context.device
        self._streams = Streams("policy", context.num_slots)
        streams = None if deterministic else self._streams

        with reading(archive.path, "checkpoint"):
            policy = rebuild(archive, context.device, context.num_slots)
            self._memory = policy.lstm.memory if policy.lstm else None
            self._network = partial(policy, sampling=not deterministic)
            self._choose = _chooser(archive, policy, streams, context.num_slots)
            # Weights that do not fit each other show here, rather than in the first episode.
            self._decide(np.arange(1), zeros_for(archive.observation_space, 1))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._streams.reset(slots, episodes)
        self._preprocess.reset(slots)
        self._choose.reset(slots)
        if self._memory is not None:
            self._memory.clear(slots)

    def act(self, slots: Array, observation: Tree) -> Array:
        action = self._decide(slots, self._preprocess(slots, observation))
        self._preprocess.remember(slots, action)
        return action

    def _decide(self, slots: Array, observation: Tree) -> Array:
        inputs = {"observation": observation}
        if self._memory is not None:
            inputs["keys"] = self._memory.keys(slots)
        outputs = infer(self._network, inputs, self._device)
        space = self._action_space
        action = self._choose(slots, outputs).reshape(len(slots), *(space.shape or ()))
        return action.astype(space.dtype, copy=False)


def _check_actions(own: Space[Any], context: AgentContext) -> None:
    given = context.action_space
    fits = describe(own) == describe(given)
    if fits and isinstance(own, spaces.Box) and isinstance(given, spaces.Box):
        fits = np.allclose(own.low, given.low) and np.allclose(own.high, given.high)
    if not fits:
        raise UserError(f"the agent acts in {own}, but {context.env_name} takes {given}")


class ActionChooser:
    """Turns a policy's outputs into actions (n, size). Without streams, nothing is sampled."""

    def __init__(self, streams: Streams | None) -> None:
        self._streams = streams

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        raise NotImplementedError

    def reset(self, slots: Array) -> None:
        """Forget these slots' past."""


def _chooser(
    archive: Archive, policy: Policy, streams: Streams | None, slots: int
) -> ActionChooser:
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


class Gaussian(ActionChooser):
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


class Categorical(ActionChooser):
    """One choice for each discrete action, from that action's stretch of the logits."""

    def __init__(self, streams: Streams | None, sizes: list[int]) -> None:
        super().__init__(streams)
        ends = np.cumsum(sizes).tolist()
        self._runs = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        runs = [outputs["head"][:, run] for run in self._runs]
        if self._streams:
            return np.stack([self._streams.categorical(slots, run) for run in runs], axis=1)
        return np.stack([run.argmax(axis=1) for run in runs], axis=1)


class EpsilonGreedy(ActionChooser):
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


class Bernoulli(ActionChooser):
    """An independent 0 or 1 for each logit."""

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        logits = outputs["head"]
        if self._streams:
            return self._streams.categorical(slots, np.stack([0 * logits, logits], axis=-1))
        return logits > 0
