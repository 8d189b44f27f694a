"""Puts an SB3 agent together, and chooses its actions as the algorithm's `predict` does."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from hrleval.agents.rebuilt import (
    ActionChooser,
    Categorical,
    Gaussian,
    Outputs,
    Range,
    RebuiltAgent,
    RebuiltPolicy,
)
from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.policy import rebuild
from hrleval.agents.sb3.preprocessing import Preprocessing
from hrleval.agents.sb3.training_inputs import Normalizer
from hrleval.agents.sb3.zoo import Wrapper
from hrleval.agents.stages import describe
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.protocols import Agent, AgentContext, Episode
from hrleval.protocols.gradients import PolicyOutput
from hrleval.streams import Streams
from hrleval.trees import Array


def build(
    archive: Archive,
    wrappers: Sequence[Wrapper],
    normalizer: Normalizer | None,
    context: AgentContext,
    deterministic: bool,
) -> Agent:
    """Return the archive's policy behind its training wrappers and its normaliser."""
    preprocess = Preprocessing(archive.observation_space, wrappers, normalizer, context)
    _check_actions(archive.action_space, context)
    streams = None if deterministic else Streams("policy", context.num_slots)
    with reading(archive.path, "checkpoint"):
        policy = rebuild(archive, context.device, context.num_slots)
        choose = _chooser(archive, policy, streams, context.num_slots)
        agent = RebuiltAgent(preprocess, policy, choose, context, deterministic)
    if normalizer and normalizer.moments:
        agent.observation_scale = preprocess.scale(context.observation_space)
    return agent


def _check_actions(own: Space[Any], context: AgentContext) -> None:
    given = context.action_space
    fits = describe(own) == describe(given)
    if fits and isinstance(own, spaces.Box) and isinstance(given, spaces.Box):
        fits = np.allclose(own.low, given.low) and np.allclose(own.high, given.high)
    if not fits:
        raise UserError(f"the agent acts in {own}, but {context.env_name} takes {given}")


def _chooser(
    archive: Archive, policy: RebuiltPolicy, streams: Streams | None, slots: int
) -> ActionChooser:
    space, family = archive.action_space, archive.family
    match space:
        case spaces.Box() if streams and policy.sde_std is not None:
            interval = int(archive.data.get("sde_sample_freq", -1))
            return StateDependent(streams, space, policy, slots, interval)
        case spaces.Box():
            return Gaussian(streams if policy.log_std else None, *_span_and_limits(space, policy))
        case spaces.Discrete() if family in ("dqn", "qrdqn"):
            return EpsilonGreedy(streams, float(archive.data["exploration_rate"]))
        case spaces.Discrete():
            return Categorical(None if family == "ars" else streams, [space.n])
        case spaces.MultiDiscrete():
            return Categorical(streams, space.nvec.ravel().tolist())
    return Bernoulli(streams)


def _span_and_limits(space: spaces.Box, policy: RebuiltPolicy) -> tuple[Range | None, Range | None]:
    """SB3 either squashes actions onto their bounds, or clips them there."""
    bounds = space.low.ravel(), space.high.ravel()
    return (bounds, None) if policy.squashed else (None, bounds)


class StateDependent(Gaussian):
    """gSDE: the noise is the last hidden layer times a random matrix.

    The matrix is drawn at each episode's start and, if `interval` is positive, that often.
    """

    def __init__(
        self,
        streams: Streams,
        space: spaces.Box,
        policy: RebuiltPolicy,
        num_slots: int,
        interval: int,
    ) -> None:
        super().__init__(streams, *_span_and_limits(space, policy))
        assert policy.sde_std is not None
        self._std = policy.sde_std.cpu().numpy()
        self._interval = interval if interval > 0 else math.inf
        self._matrices = np.zeros((num_slots, len(self._std), space.low.size), np.float32)
        self._steps = np.zeros(num_slots, np.int64)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        self._steps[slots] = 0

    def _noise(self, streams: Streams, slots: Array, outputs: Outputs) -> Array:
        due = slots[self._steps[slots] % self._interval == 0]
        self._steps[slots] += 1
        if len(due):
            self._matrices[due] = self._std * streams.normal(due, self._matrices.shape[1:])
        return (outputs["latent"][:, None] @ self._matrices[slots])[:, 0]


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

    def before_choosing(self, head: Tensor) -> PolicyOutput:
        return PolicyOutput(logits=torch.stack([0 * head, head], dim=-1).unbind(dim=1))
