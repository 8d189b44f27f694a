"""Random numbers for whole batches, in which no episode's draws depend on any other's."""

import hashlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.protocols import Episode
from hrleval.trees import Array, Namespace

_CONSTANTS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
_FLOAT32_STEP = 2.0**-24


class _Words(NamedTuple):
    """The arithmetic of 64-bit words in one kind of array."""

    whole: Any
    shift: Callable[[Array, int], Array]
    """Shifts right, and fills with zeros."""
    golden: Any
    first_factor: Any
    second_factor: Any

    def scramble(self, state: Array) -> Array:
        """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
        state = (state ^ self.shift(state, 30)) * self.first_factor
        state = (state ^ self.shift(state, 27)) * self.second_factor
        return state ^ self.shift(state, 31)


def _shift_signed(words: Array, places: int) -> Array:
    return (words >> places) & ((1 << (8 * words.itemsize - places)) - 1)


_UNSIGNED = _Words(np.uint64, operator.rshift, *_CONSTANTS)
_SIGNED = _Words(np.int64, _shift_signed, *_CONSTANTS.view(np.int64).tolist())
"""For torch, which has no unsigned arithmetic. Signed sums and products have the same bits."""


def hash_text(text: str) -> int:
    """Return a 64-bit hash of the text that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


class Streams:
    """A random number generator for each slot, seeded by its episode's seed and the stream's name.

    The generators are counter-based, so a whole batch draws in one call, and what a slot draws does
    not depend on the other slots. `slots` are NumPy arrays, and draws are arrays of `xp`.
    """

    def __init__(self, name: str, num_slots: int, xp: Namespace = np) -> None:
        self._name, self._xp = np.uint64(hash_text(name)), xp
        self._words = _UNSIGNED if xp is np else _SIGNED
        self._half: Any = np.uint32 if xp is np else xp.int32
        self._state = xp.zeros(num_slots, self._words.whole)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Seed the generators of `slots` (n,) for the episodes that they are about to play."""
        seeds = np.array([episode.seed for episode in episodes], np.uint64)
        states = _UNSIGNED.scramble(_UNSIGNED.scramble(seeds + _UNSIGNED.golden) ^ self._name)
        self._state[self._xp.asarray(slots)] = self._xp.asarray(states.view(self._words.whole))

    def uniform(self, slots: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw float64 numbers (n, *shape) in [0, 1)."""
        bits = self._words.shift(self._bits(slots, math.prod(shape)), 11)
        return (self._xp.asarray(bits, float) * 2.0**-53).reshape((len(slots), *shape))

    def normal(self, slots: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw standard normal float32 numbers (n, *shape), by Box and Muller's method."""
        xp, size = self._xp, math.prod(shape)
        halves = self._bits(slots, (size + 1) // 2).view(self._half)
        unit = xp.asarray(self._words.shift(halves, 8), np.float32) * _FLOAT32_STEP
        radius = xp.sqrt(-2 * xp.log(unit[:, 0::2] + _FLOAT32_STEP))
        angle = math.tau * unit[:, 1::2]
        pairs = xp.concatenate([radius * xp.cos(angle), radius * xp.sin(angle)], axis=1)
        return pairs[:, :size].reshape((len(slots), *shape))

    def categorical(self, slots: Array, logits: Array) -> Array:
        """Draw indices (n, ...) into the last axis of `logits` (n, ..., choices), by Gumbel-max."""
        xp = self._xp
        uniform = xp.maximum(self.uniform(slots, logits.shape[1:]), 2.0**-53)
        return (logits - xp.log(-xp.log(uniform))).argmax(axis=-1)

    def sampler(self, space: Space[Any]) -> Callable[[Array], Array]:
        """Return a function from `slots` (n,) to uniform draws (n, *space.shape) from a space.

        A `Box` with no bounds at all gets standard normal draws, as in Gymnasium.
        """
        xp = self._xp
        if isinstance(space, spaces.Box) and np.isinf([space.low, space.high]).all():
            return lambda slots: xp.asarray(self.normal(slots, space.shape), space.dtype)
        low, width = map(xp.asarray, _extent(space))
        is_integer = np.issubdtype(space.dtype, np.integer)

        def draw(slots: Array) -> Array:
            steps = width * self.uniform(slots, space.shape or ())
            return xp.asarray(low + (xp.floor(steps) if is_integer else steps), space.dtype)

        return draw

    def _bits(self, slots: Array, count: int) -> Array:
        xp, words = self._xp, self._words
        rows, counts = xp.asarray(slots), xp.arange(1, count + 1, dtype=words.whole)
        states = self._state[rows, None] + words.golden * counts
        if count:
            self._state[rows] = states[:, -1]
        return words.scramble(states)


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
