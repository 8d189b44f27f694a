"""What all perturbations of observations, actions and rewards share.

Each has one strength, and describes itself as an `Effect` on one array. Only the chosen entries of
episodes whose strength is not zero take the effect's result, so all else stays bit for bit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from hrleval.perturbations.channels import Channel, Entries, choose
from hrleval.perturbations.strengths import Adjustable
from hrleval.protocols import Episode, Perturbation, PerturbationContext
from hrleval.settings import settings
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, leaves, take, tree_map

_ENTRIES_AT_ONCE = 2**18
"""Of observations. With more, an effect's working arrays outgrow the cache."""


class Signal(NamedTuple):
    """One step of one channel. `strength` and `step` broadcast against `values`."""

    slots: Array
    values: Array
    strength: Array
    step: Array
    """Counts from 0 in each episode, which is how an effect knows to forget the last one."""
    done: Array | None
    """Whether the episode ends here; known for rewards only."""


Effect: TypeAlias = Callable[[Signal], Array]


class OnSignal(Adjustable, ABC):
    """Settings with one strength, which is neutral at zero."""

    @abstractmethod
    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        """What is done to this channel. One that makes no sense for it is a `UserError`."""


@settings
class OnObservation(OnSignal, ABC):
    """Changes what the agent sees."""

    entries: Entries | None = None
    """Indices, spans or dictionary keys, as in `[0-3,8]` or `[goal,joints.2]`; by default all."""

    def channels(self, space: Space[Any]) -> list[Channel]:
        return choose(space, self.entries)

    def build(self, context: PerturbationContext) -> Perturbation:
        return _Observations(self, self.channels(context.env.observation_space), context)


@settings
class OnAction(OnSignal, ABC):
    """Changes what the environment executes."""

    entries: Entries | None = None
    """Indices or spans of the action, as in `[0-2,5]`; by default all."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _Actions(self, choose(context.env.action_space, self.entries), context)


class OnReward(OnSignal, ABC):
    """Changes the reward that the agent is told, never the recorded return."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _Rewards(self, choose(spaces.Box(-np.inf, np.inf, (), np.float64), None), context)


class Running(Perturbation):
    """Keeps each slot's strength and step count, for settings that have one strength."""

    def __init__(self, settings: Adjustable, context: PerturbationContext) -> None:
        self._settings, self._key = settings, context.key
        (self._name,) = settings.strengths()
        self.strength = np.zeros(context.env.num_slots)
        self._step = np.zeros(context.env.num_slots, np.int64)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        usual = getattr(self._settings, self._name)
        own = (self._settings.set_by(episode, self._key) for episode in episodes)
        self.strength[slots] = [strengths.get(self._name, usual) for strengths in own]
        self._step[slots] = 0

    def count(self, slots: Array) -> Array:
        """The number of this step in each slot's episode."""
        step = self._step[slots]
        self._step[slots] = step + 1
        return step


class _Effects(Running):
    def __init__(
        self, settings: OnSignal, channels: Sequence[Channel], context: PerturbationContext
    ) -> None:
        super().__init__(settings, context)
        self._chosen = {channel.key: channel.chosen for channel in channels}
        self._streams = [Streams(f"{context.key} {c.key}", context.env.num_slots) for c in channels]
        self._effects = {
            channel.key: settings.effect(channel, streams, context)
            for channel, streams in zip(channels, self._streams, strict=True)
        }

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        for streams in self._streams:
            streams.reset(slots, episodes)

    def _apply(self, slots: Array, signal: Tree, done: Array | None = None) -> Tree:
        strength = self.strength[slots]
        if not strength.any():
            return signal
        step = self.count(slots)

        def change(key: str, values: Array) -> Array:
            if key not in self._effects:
                return values
            column = (-1,) + (1,) * (values.ndim - 1)
            level = strength.reshape(column)
            changed = self._effects[key](Signal(slots, values, level, step.reshape(column), done))
            if strength.all() and self._chosen[key].all():
                return changed.astype(values.dtype)
            affected = (level != 0) & self._chosen[key]
            return np.where(affected, changed.astype(values.dtype, copy=False), values)

        parts = leaves(signal)
        return tree_map(lambda _: change(*next(parts)), signal)


class _Observations(_Effects):
    def observation(self, slots: Array, observation: Tree) -> Tree:
        size = max(_ENTRIES_AT_ONCE // max(c.size for c in self._chosen.values()), 1)
        if len(slots) <= size:
            return self._apply(slots, observation)
        chunks = (slice(first, first + size) for first in range(0, len(slots), size))
        changed = (self._apply(slots[rows], take(observation, rows)) for rows in chunks)
        return tree_map(lambda *parts: np.concatenate(parts), *changed)


class _Actions(_Effects):
    def action(self, slots: Array, action: Array) -> Array:
        return self._apply(slots, action)


class _Rewards(_Effects):
    def reward(self, slots: Array, reward: Array, done: Array) -> Array:
        return self._apply(slots, reward.astype(float, copy=False), done)
