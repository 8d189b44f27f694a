"""The base classes of perturbations that change observations, actions or rewards.

Each such perturbation has one strength, and is written as an `Effect` on one array. Only the chosen
entries of episodes whose strength is not zero take the effect's result, so that everything else
stays the same to the last bit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.perturbations.channels import Channel, Entries, choose
from hrleval.perturbations.strengths import Adjustable
from hrleval.protocols import Episode, Perturbation, PerturbationContext
from hrleval.settings import settings
from hrleval.streams import Streams
from hrleval.trees import Array, Namespace, Tree, leaves, take, tree_map

_ENTRIES_AT_ONCE = 2**18
"""Larger batches of observations are split, or an effect's arrays would outgrow the cache."""


class Signal(NamedTuple):
    """One step of one channel. `strength` and `step` broadcast against `values`."""

    slots: Array
    values: Array
    strength: Array
    step: Array
    """Counts from 0 in each episode, which is how an effect knows to forget the last one."""
    done: Array | None
    """Whether the episode ends here; known for rewards only."""
    xp: Namespace = np
    """The namespace of `values`, which is NumPy's for users' effects. The rest is always NumPy."""


Effect: TypeAlias = Callable[[Signal], Array]


class OnSignal(Adjustable, ABC):
    """Settings with one strength, which is neutral at zero."""

    takes_tensors = True

    @abstractmethod
    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        """Return the function that changes one channel.

        It is given a `Signal` at each step, and returns an array of the shape of its `values`.
        Raise a `UserError` if the perturbation makes no sense for this channel.
        """


@settings
class OnObservation(OnSignal, ABC):
    """Changes what the agent sees."""

    entries: Entries | None = None
    """Indices, spans or dictionary keys, as in `[0-3,8]` or `[goal,joints.2]`; by default all."""

    def channels(self, space: Space[Any]) -> list[Channel]:
        """Return the arrays of the observation that this perturbation changes."""
        return choose(space, self.entries)

    def build(self, context: PerturbationContext) -> Perturbation:
        return _ObservationPerturbation(self, self.channels(context.env.observation_space), context)


@settings
class OnAction(OnSignal, ABC):
    """Changes what the environment executes."""

    entries: Entries | None = None
    """Indices or spans of the action, as in `[0-2,5]`; by default all."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _ActionPerturbation(self, choose(context.env.action_space, self.entries), context)


class OnReward(OnSignal, ABC):
    """Changes the reward that the agent is told, never the recorded return."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _RewardPerturbation(
            self, choose(spaces.Box(-np.inf, np.inf, (), np.float64), None), context
        )


def require_reachable(start: int, context: PerturbationContext) -> None:
    """Refuse a first step that no episode reaches, since the run would only look perturbed.

    A job that cuts its episodes short is not refused: it is a trial of the longer one.
    """
    limit = context.env.max_steps and max(context.env.max_steps, context.max_steps or 0)
    if limit and start >= limit:
        raise UserError(
            f"{context.key}.start={start} would change nothing, as {context.env_name}'s episodes "
            f"last {limit} steps at most; set an earlier start"
        )


class SingleStrength(Perturbation):
    """A running perturbation that keeps one strength and a step count for each slot."""

    def __init__(self, settings: Adjustable, context: PerturbationContext) -> None:
        self._settings, self._key = settings, context.key
        (self._name,) = settings.strengths()
        self.strength = np.zeros(context.env.num_slots)
        self._step = np.zeros(context.env.num_slots, np.int64)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        usual = getattr(self._settings, self._name)
        own = (self._settings.episode_strengths(episode, self._key) for episode in episodes)
        self.strength[slots] = [strengths.get(self._name, usual) for strengths in own]
        self._step[slots] = 0

    def count(self, slots: Array) -> Array:
        """Count a step of these slots, and return its number in each one's episode, from 0."""
        step = self._step[slots]
        self._step[slots] = step + 1
        return step


class _SignalPerturbation(SingleStrength):
    def __init__(
        self, settings: OnSignal, channels: Sequence[Channel], context: PerturbationContext
    ) -> None:
        super().__init__(settings, context)
        self._chosen = {channel.key: channel.chosen for channel in channels}
        self._xp, count = context.env.xp, context.env.num_slots
        self._streams = [Streams(f"{context.key} {c.key}", count, self._xp) for c in channels]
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
        step, xp = self.count(slots), self._xp

        def change(key: str, values: Array) -> Array:
            if key not in self._effects:
                return values
            column = (-1,) + (1,) * (values.ndim - 1)
            level = strength.reshape(column)
            signal = Signal(slots, values, level, step.reshape(column), done, xp)
            changed = self._effects[key](signal)
            if strength.all() and self._chosen[key].all():
                return xp.array(changed, values.dtype)
            affected = xp.asarray(level != 0) & xp.asarray(self._chosen[key])
            return xp.where(affected, xp.asarray(changed, values.dtype), values)

        parts = leaves(signal)
        return tree_map(lambda _: change(*next(parts)), signal)


class _ObservationPerturbation(_SignalPerturbation):
    def observation(self, slots: Array, observation: Tree) -> Tree:
        size = max(_ENTRIES_AT_ONCE // max(c.size for c in self._chosen.values()), 1)
        if len(slots) <= size or self._xp is not np:
            return self._apply(slots, observation)
        chunks = (slice(first, first + size) for first in range(0, len(slots), size))
        changed = (self._apply(slots[rows], take(observation, rows)) for rows in chunks)
        return tree_map(lambda *parts: np.concatenate(parts), *changed)


class _ActionPerturbation(_SignalPerturbation):
    def action(self, slots: Array, action: Array) -> Array:
        return self._apply(slots, action)


class _RewardPerturbation(_SignalPerturbation):
    def reward(self, slots: Array, reward: Array, done: Array) -> Array:
        return self._apply(slots, self._xp.asarray(reward, float), done)
