"""Splits a space into its arrays, and marks the entries that `perturbation.entries` chooses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from gymnasium import Space, spaces
from pydantic import BeforeValidator, Field

from hrleval.errors import UserError, unknown
from hrleval.trees import Array, Namespace, leaves

Entries = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]

_SPAN = re.compile(r"(?:(?P<key>.+)\.)?(?P<first>\d+)(?:-(?P<last>\d+))?")


@dataclass(frozen=True)
class Channel:
    """One array of a signal: all of it, or one key of a dictionary."""

    key: str
    """Dotted; empty where the signal is a single array."""
    space: Space[Any]
    chosen: Array
    """Whether each entry is perturbed."""

    @property
    def is_real(self) -> bool:
        """Whether its values are floating-point numbers."""
        return isinstance(self.space, spaces.Box) and self.space.low.dtype.kind == "f"

    @property
    def is_image(self) -> bool:
        """Whether it is a grid of values from 0 to 255 or, for real values, from 0 to 1."""
        if not isinstance(self.space, spaces.Box) or self.space.low.ndim < 2:
            return False
        tops = (1, 255) if self.is_real else (255,)
        return not self.space.low.any() and any((self.space.high == top).all() for top in tops)

    @property
    def blank(self) -> Array:
        """Zero, or the nearest value to it that the space has."""
        if isinstance(self.space, spaces.Box):
            return self.clip(np.zeros_like(self.space.low))
        return np.asarray(getattr(self.space, "start", 0))

    def clip(self, values: Array, xp: Namespace = np) -> Array:
        """Return `values` within the bounds of the space."""
        assert isinstance(self.space, spaces.Box)
        return xp.minimum(xp.maximum(values, self.space.low), self.space.high)


def require_continuous(actions: Channel, perturbation: str) -> None:
    """Refuse discrete actions, on behalf of the perturbation with this name."""
    if not actions.is_real:
        raise UserError(
            f"{perturbation} needs continuous actions, not {actions.space}; "
            "use action_random, which takes a random action with probability p"
        )


def choose(space: Space[Any], entries: Sequence[str] | None) -> list[Channel]:
    """Return the channels in which `entries` choose something. `None` chooses everything."""
    channels = {
        key: Channel(key, part, np.full(part.shape or (), entries is None))
        for key, part in leaves(space)
    }
    for entry in entries or ():
        whole = [c for key, c in channels.items() if f"{key}.".startswith(f"{entry}.")]
        for channel in whole:
            channel.chosen[...] = True
        if not whole:
            _choose_span(channels, entry)
    return [channel for channel in channels.values() if channel.chosen.any()]


def _choose_span(channels: dict[str, Channel], entry: str) -> None:
    span = _SPAN.fullmatch(entry)
    key = (span["key"] or "") if span else entry
    if span is None or key not in channels:
        if "" in channels:
            raise UserError(f"entries: '{entry}' is not an index such as 3 or a span such as 0-7")
        if not key:
            raise UserError(f"entries: write KEY.{entry}, with one of: {', '.join(channels)}")
        raise unknown("observation key", key, channels)
    chosen = channels[key].chosen.reshape(-1)
    first, last = int(span["first"]), int(span["last"] or span["first"])
    if not first <= last < len(chosen):
        raise UserError(f"entries: '{entry}' is not within 0-{len(chosen) - 1}")
    chosen[first : last + 1] = True
