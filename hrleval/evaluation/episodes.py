"""Lists the episodes of an evaluation, with their seeds, before anything runs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from hrleval.errors import UserError
from hrleval.protocols import Case, Episode
from hrleval.streams import hash_text

Purpose: TypeAlias = Literal["evaluation", "training", "validation"]

_BITS = 29
_MASK = (1 << _BITS) - 1
_RANGES: dict[Purpose, int] = {"evaluation": 0, "training": 1 << _BITS, "validation": 2 << _BITS}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Drawn(Episode):
    """An episode that knows its list, so that a case can take another of the list's seeds."""

    purpose: Purpose
    key: int


def seeded_episodes(seed: int, purpose: Purpose = "evaluation") -> Iterator[Episode]:
    """Yield the endless list of episodes for `seed`, so a longer run extends a shorter one.

    Seeds fit a signed 32-bit integer and do not repeat within a list. Each purpose has its own
    range of them, so that no agent is scored on an episode that it was trained or selected on.
    """
    key = hash_text(f"{purpose} {seed}")
    for index in itertools.count():
        yield _Drawn(index, _RANGES[purpose] + _shuffle(index, key), purpose=purpose, key=key)


def with_cases(episodes: Iterable[Episode], cases: Sequence[Case]) -> Iterator[Episode]:
    """Give the episodes the environment's cases in turn, if it has any."""
    if not cases:
        return iter(episodes)
    places = _places(cases)

    def given(episode: Episode) -> Episode:
        case, seed = cases[episode.index % len(cases)], episode.seed
        if case.key and isinstance(episode, _Drawn) and episode.purpose != "training":
            check_count(episode.index + 1, cases)
            seed = _RANGES[episode.purpose] + _shuffle(places[case.key], episode.key)
        return Episode(episode.index, seed, case.options, labels=case.labels)

    return map(given, episodes)


def check_count(episodes: int, cases: Sequence[Case]) -> None:
    """Refuse a list of episodes that would play a named case twice."""
    if episodes > len(cases) > 0 and cases[0].key:
        raise UserError(
            f"the suites have {len(cases):,} episodes, and each is played once; leave out "
            "episodes, and for more, sweep over seeds: seed=0,1,2 -m"
        )


def _places(cases: Sequence[Case]) -> dict[str, int]:
    """Return the place of each named case in the list of seeds, whichever others are played."""
    taken: dict[int, str] = {}
    for key in sorted(case.key for case in cases if case.key):
        place = hash_text(key) & _MASK
        while place in taken:  # One pair of names in 500 million.
            place = (place + 1) & _MASK
        taken[place] = key
    return {key: place for place, key in taken.items()}


def _shuffle(index: int, key: int) -> int:
    """Permute the 29-bit numbers by a key. No two collide, because each step can be undone."""
    for round_key in (key, key >> 32):
        index = ((index ^ round_key) * 0x2C1B3C6D) & _MASK
        index ^= index >> 14
    return index
