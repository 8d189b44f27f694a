"""Random numbers for whole batches, in which no episode's draws depend on any other's."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.protocols import Episode
from hrleval.trees import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FLOAT32_STEP = np.float32(2.0**-24)


def _scramble(state: Array) -> Array:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def hash_text(text: str) -> int:
    """Return a 64-bit hash of the text that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


class Streams:
    """A random number generator for each slot, seeded by its episode's seed and the stream's name.

    The generators are counter-based, so a whole batch draws in one call, and what a slot draws does
    not depend on the other slots.
    """

    def __init__(self, name: str, num_slots: int) -> None:
        self._name = np.uint64(hash_text(name))
        self._state = np.zeros(num_slots, np.uint64)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Seed the generators of `slots` (n,) for the episodes that they are about to play."""
        seeds = np.array([episode.seed for episode in episodes], np.uint64)
        self._state[slots] = _scramble(_scramble(seeds + _GOLDEN) ^ self._name)

    def uniform(self, slots: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw float64 numbers (n, *shape) in [0, 1)."""
        bits = self._bits(slots, math.prod(shape))
        return ((bits >> np.uint64(11)) * 2.0**-53).reshape(len(slots), *shape)

    def normal(self, slots: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw standard normal float32 numbers (n, *shape), by Box and Muller's method."""
        size = math.prod(shape)
        halves = self._bits(slots, (size + 1) // 2).view(np.uint32)
        unit = (halves >> np.uint32(8)).astype(np.float32) * _FLOAT32_STEP
        radius = np.sqrt(-2 * np.log(unit[:, 0::2] + _FLOAT32_STEP))
        angle = np.float32(2 * np.pi) * unit[:, 1::2]
        pairs = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
        return pairs[:, :size].reshape(len(slots), *shape)

    def categorical(self, slots: Array, logits: Array) -> Array:
        """Draw indices (n, ...) into the last axis of `logits` (n, ..., choices), by Gumbel-max."""
        uniform = np.maximum(self.uniform(slots, logits.shape[1:]), 2.0**-53)
        return np.argmax(logits - np.log(-np.log(uniform)), axis=-1)

    def sampler(self, space: Space[Any]) -> Callable[[Array], Array]:
        """Return a function from `slots` (n,) to uniform draws (n, *space.shape) from a space."""
        low, width = _extent(space)
        is_integer = np.issubdtype(space.dtype, np.integer)

        def draw(slots: Array) -> Array:
            steps = width * self.uniform(slots, space.shape or ())
            return (low + (np.floor(steps) if is_integer else steps)).astype(space.dtype)

        return draw

    def _bits(self, slots: Array, count: int) -> Array:
        states = self._state[slots, None] + _GOLDEN * np.arange(1, count + 1, dtype=np.uint64)
        if count:
            self._state[slots] = states[:, -1]
        return _scramble(states)


def _extent(space: Space[Any]) -> tuple[Any, Any]:
    """Return each entry's lowest value, and the width of its range or its number of choices."""
    match space:
        case spaces.Discrete():
            return space.start, space.n
        case spaces.MultiDiscrete():
            return space.start, space.nvec
        case spaces.MultiBinary():
            return 0, 2
        case spaces.Box() if space.is_bounded():
            return space.low, space.high.astype(float) - space.low + (space.low.dtype.kind != "f")
    raise UserError(f"cannot draw uniform actions from {space}: it needs bounds")
