"""Signals that come late, or are held for too long."""

import numpy as np

from hrleval.perturbations.channels import Channel
from hrleval.perturbations.signals import Effect, OnAction, OnObservation, OnReward, Signal
from hrleval.perturbations.strengths import Steps
from hrleval.protocols import PerturbationContext
from hrleval.settings import settings
from hrleval.streams import Streams
from hrleval.trees import Array


@settings
class ObservationDelay(OnObservation):
    """The agent sees an earlier observation: at the start of an episode, the first."""

    steps: Steps = 1
    """The number of steps by which observations are late."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        return DelayLine(context.env.num_slots)


@settings
class ActionDelay(OnAction):
    """Actions are executed late.

    Until the first arrives, a continuous action is zero. Discrete actions have no such rest, so
    there the first is held.
    """

    steps: Steps = 1
    """The number of steps by which actions are late."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        line, rest = DelayLine(context.env.num_slots), channel.blank
        if not channel.is_real:
            return line
        return lambda signal: signal.xp.where(signal.step < signal.strength, rest, line(signal))


@settings
class ActionRepeat(OnAction):
    """Each executed action is held, and what the agent chooses meanwhile is ignored."""

    steps: Steps = 1
    """The number of extra steps for which it is held: 1 halves the control rate."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        hold = Hold(context.env.num_slots)
        return lambda signal: hold(signal, renew=signal.step % (signal.strength + 1) == 0)


@settings
class RewardDelay(OnReward):
    """Rewards are told late. The last step pays all that is owed, so their sum is unchanged."""

    steps: Steps = 1
    """The delay in steps. With more than the episode has, all reward comes at its end."""

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        xp = context.env.xp
        line, debts = DelayLine(context.env.num_slots), xp.zeros(context.env.num_slots)

        def pay(signal: Signal) -> Array:
            assert signal.done is not None
            rows = xp.asarray(signal.slots)
            owed = xp.where(signal.step == 0, 0, debts[rows]) + signal.values
            due = xp.where(signal.step < signal.strength, 0, line(signal))
            debts[rows] = owed - due
            return xp.where(signal.done, owed, due)

        return pay


class DelayLine:
    """Gives each slot its value of `strength` steps ago, or its first if it is not yet that old."""

    def __init__(self, num_slots: int) -> None:
        self._rings: Array = np.zeros((0, num_slots))

    def __call__(self, signal: Signal) -> Array:
        delay, step = signal.strength.ravel().astype(int), signal.step.ravel()
        if delay.max() >= len(self._rings):
            self._grow(int(delay.max()) + 1, signal)
        # Each slot wraps at its own length, so that growing moves nobody's history.
        places = step % (delay + 1), np.maximum(step - delay, 0) % (delay + 1), signal.slots
        now, then, rows = map(signal.xp.asarray, places)
        self._rings[now, rows] = signal.values
        return self._rings[then, rows]

    def _grow(self, length: int, signal: Signal) -> None:
        old, like = self._rings, signal.values
        self._rings = signal.xp.zeros((length, old.shape[1], *like.shape[1:]), like.dtype)
        if len(old):
            self._rings[: len(old)] = old


class Hold:
    """Gives each entry the value that it had when it was last renewed, or at the first step."""

    def __init__(self, num_slots: int) -> None:
        self._num_slots = num_slots
        self._held: Array | None = None

    def __call__(self, signal: Signal, renew: Array) -> Array:
        xp, values = signal.xp, signal.values
        if self._held is None:
            self._held = xp.zeros((self._num_slots, *values.shape[1:]), values.dtype)
        rows, renewed = xp.asarray(signal.slots), xp.asarray(renew) | xp.asarray(signal.step == 0)
        self._held[rows] = held = xp.where(renewed, values, self._held[rows])
        return held
