"""Noise and bias."""

import dataclasses
from abc import ABC, abstractmethod
from contextlib import closing
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space

from hrleval.errors import UserError
from hrleval.perturbations import reference
from hrleval.perturbations.channels import Channel, require_continuous
from hrleval.perturbations.signals import Effect, OnAction, OnObservation, OnReward, Signal
from hrleval.perturbations.strengths import Amount, Signed
from hrleval.protocols import EnvBatch, EnvContext, EnvSettings, Perturbation, PerturbationContext
from hrleval.protocols.tuning import tuning_of
from hrleval.settings import Count, NonNegative, settings
from hrleval.streams import Streams
from hrleval.trees import Array, leaves


@settings
class AddedToObservation(OnObservation, ABC):
    """Adds something to real entries and to images, which are then rounded and clipped."""

    units: Literal["raw", "reference", "agent"] = "raw"
    """`raw`: the observation's own. `reference`: a scale per entry that all agents share. `agent`:
    after the agent's own normaliser, if it has one, so that agents are not treated alike."""
    reference: tuple[NonNegative, ...] | dict[str, tuple[NonNegative, ...]] | None = None
    """The scale for `units=reference`, by key for a dictionary; by default each entry's standard
    deviation under random actions."""

    def __post_init__(self) -> None:
        if self.reference is not None and self.units != "reference":
            raise UserError(
                f"reference would be ignored in {self.units} units; set units=reference"
            )

    @abstractmethod
    def added(self, signal: Signal, streams: Streams) -> Array:
        """Return what is added to `signal.values`, in `units`."""

    def channels(self, space: Space[Any]) -> list[Channel]:
        chosen = super().channels(space)
        discrete = [c for c in chosen if not (c.is_real or c.is_image)]
        if discrete and (self.entries or len(discrete) == len(chosen)):
            raise UserError(
                f"nothing can be added to the discrete observation {discrete[0].space}; "
                "use obs_dropout, obs_stuck or obs_delay"
            )
        return [c for c in chosen if c.is_real or c.is_image]

    def for_env(self, env: EnvSettings) -> Self:
        if not self._unmeasured:
            return self
        # Resolving the job has already refused files that need a trust which was not given.
        context = EnvContext(min(reference.EPISODES, tuning_of(env).preferred_slots), trust=True)
        with closing(env.build(context)) as batch:
            return self._measured(batch)

    def build(self, context: PerturbationContext) -> Perturbation:
        if self._unmeasured:
            return self._measured(context.env).build(context)
        return super().build(context)

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        scale = context.env.xp.asarray(self._scale(channel, context))

        def add(signal: Signal) -> Array:
            return signal.values + scale * self.added(signal, streams)

        if not channel.is_image:
            return add
        if channel.is_real:
            return lambda signal: channel.clip(add(signal))
        return lambda signal: channel.clip(np.rint(add(signal)))

    @property
    def _unmeasured(self) -> bool:
        return self.units == "reference" and self.reference is None

    def _measured(self, env: EnvBatch) -> Self:
        return dataclasses.replace(self, reference=reference.measure(env))

    def _scale(self, channel: Channel, context: PerturbationContext) -> Array:
        if self.units == "reference":
            scale = np.array(dict(leaves(self.reference)).get(channel.key, ()))
        else:
            own = context.agent.observation_scale if self.units == "agent" else None
            found = dict(leaves(own)).get(channel.key)
            scale = np.array(1.0 if found is None else found)
        if scale.size not in (1, channel.chosen.size):
            raise UserError(
                f"the {self.units} scale has {scale.size} values for "
                f"{channel.key or 'the observation'}, which has {channel.chosen.size} entries"
            )
        return scale.reshape(channel.chosen.shape if scale.size > 1 else ())


@settings
class ObservationNoise(AddedToObservation):
    """Adds fresh Gaussian noise to every observation."""

    std: Amount = 0.1
    """The standard deviation, in `units`."""

    def added(self, signal: Signal, streams: Streams) -> Array:
        return _noise(signal, streams)


@settings
class OpeningNoise(ObservationNoise):
    """Adds that noise only at the start of each episode."""

    duration: Count = 1
    """How many observations are noisy."""

    def added(self, signal: Signal, streams: Streams) -> Array:
        return _noise(signal, streams) * signal.xp.asarray(signal.step < self.duration)


@settings
class ObservationBias(AddedToObservation):
    """Adds a constant, as a badly calibrated sensor does."""

    offset: Signed = 0.1
    """The constant, in `units`."""

    def added(self, signal: Signal, streams: Streams) -> Array:
        return signal.xp.asarray(signal.strength)


@settings
class ActionNoise(OnAction):
    """Adds Gaussian noise to the action, which is clipped to its bounds before and after."""

    std: Amount = 0.1
    """The standard deviation, in the action's own units."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        require_continuous(channel, "action_noise")
        clip = partial(channel.clip, xp=context.env.xp)
        return lambda signal: clip(clip(signal.values) + _noise(signal, streams))


@settings
class RewardNoise(OnReward):
    """Adds Gaussian noise to the reward that the agent is told."""

    std: Amount = 0.1
    """The standard deviation, in the reward's own units."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        return lambda signal: signal.values + _noise(signal, streams)


def _noise(signal: Signal, streams: Streams) -> Array:
    return signal.xp.asarray(signal.strength) * streams.normal(
        signal.slots, signal.values.shape[1:]
    )
