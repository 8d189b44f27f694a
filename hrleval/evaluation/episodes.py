"""Which episodes are played: decided before anything runs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from hrleval.protocols import Case, Episode
from hrleval.streams import hash_text

Purpose: TypeAlias = Literal["evaluation", "training", "validation"]

_BITS = 29
_MASK = (1 << _BITS) - 1
_RANGES: dict[Purpose, int] = {"evaluation": 0, "training": 1 << _BITS, "validation": 2 << _BITS}


def seeded_episodes(seed: int, purpose: Purpose = "evaluation") -> Iterator[Episode]:
    """The endless list of episodes for `seed`; a longer run starts with a shorter run's episodes.

    Seeds fit a signed 32-bit integer and do not repeat within a list. Each purpose has its own
    range of them, so that no agent is scored on an episode that it was trained or selected on.
    """
    key = hash_text(f"{purpose} {seed}")
    for index in itertools.count():
        yield Episode(index, _RANGES[purpose] + _shuffle(index, key))


def with_cases(episodes: Iterable[Episode], cases: Sequence[Case]) -> Iterator[Episode]:
    """Give the episodes the environment's cases in turn, if it has any."""
    if not cases:
        return iter(episodes)
    turns = ((episode, cases[episode.index % len(cases)]) for episode in episodes)
    return (Episode(e.index, e.seed, case.options, labels=case.labels) for e, case in turns)


def _shuffle(index: int, key: int) -> int:
    """A keyed permutation of the 29-bit numbers: each step can be undone."""
    for round_key in (key, key >> 32):
        index = ((index ^ round_key) * 0x2C1B3C6D) & _MASK
        index ^= index >> 14
    return index
