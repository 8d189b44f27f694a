"""Sensors and actuators that fail."""

from typing import Literal

from hrleval.perturbations.channels import Channel, require_continuous
from hrleval.perturbations.delays import Hold
from hrleval.perturbations.signals import Effect, OnAction, OnObservation, Signal, require_reachable
from hrleval.perturbations.strengths import Fraction
from hrleval.protocols import PerturbationContext
from hrleval.settings import Index, settings
from hrleval.streams import Streams
from hrleval.trees import Array


@settings
class ObservationDropout(OnObservation):
    """Readings are lost, each entry's independently at each step."""

    p: Fraction = 0.1
    """The probability that a reading is lost; 1 is a dead sensor."""
    fill: Literal["zero", "last"] = "zero"
    """What the agent sees instead: zero (or the nearest valid value), or the last good reading."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        xp = context.env.xp
        hold, blank = Hold(context.env.num_slots), xp.asarray(channel.blank)

        def drop(signal: Signal) -> Array:
            kept = streams.uniform(signal.slots, channel.chosen.shape) >= xp.asarray(
                signal.strength
            )
            if self.fill == "last":
                return hold(signal, renew=kept)
            return xp.where(kept, signal.values, blank)

        return drop


@settings
class ObservationStuck(OnObservation):
    """Sensors freeze for the rest of the episode."""

    p: Fraction = 0.1
    """The probability that an entry is among those that freeze in an episode."""
    start: Index = 0
    """The step whose reading they keep; 0 is the first observation."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        require_reachable(self.start, context)
        hold, shape = Hold(context.env.num_slots), channel.chosen.shape
        xp = context.env.xp
        draws = xp.zeros((context.env.num_slots, *shape))

        def freeze(signal: Signal) -> Array:
            fresh = signal.slots[signal.step.ravel() == 0]
            if len(fresh):
                draws[xp.asarray(fresh)] = streams.uniform(fresh, shape)
            spared = draws[xp.asarray(signal.slots)] >= xp.asarray(signal.strength)
            return hold(signal, renew=spared | xp.asarray(signal.step <= self.start))

        return freeze


@settings
class ActionRandom(OnAction):
    """The action is now and then replaced by a uniformly random one."""

    p: Fraction = 0.1
    """The probability of that at each step. The random action may equal the chosen one."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        draw, xp = streams.sampler(channel.space), context.env.xp

        def replace(signal: Signal) -> Array:
            draws = streams.uniform(signal.slots, signal.strength.shape[1:])
            return xp.where(draws < xp.asarray(signal.strength), draw(signal.slots), signal.values)

        return replace


@settings
class ActionWeak(OnAction):
    """Actuators deliver only part of the action, which is clipped to its bounds first."""

    loss: Fraction = 0.5
    """The share that is lost; 1 is a dead actuator."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        require_continuous(channel, "action_weak")
        xp = context.env.xp

        def weaken(signal: Signal) -> Array:
            return channel.clip(
                xp.asarray(1 - signal.strength) * channel.clip(signal.values, xp), xp
            )

        return weaken
