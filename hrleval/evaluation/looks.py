"""The points at which a gate looks at its runs, to see whether it can stop playing.

A look comes after a prefix of the fixed episode list has been played to its end. The stopping point
therefore follows from the rows alone: not from the batch size, the launcher or an interruption.
"""

import math
from dataclasses import dataclass

FIRST_LOOK = 20
"""The number of episodes before the first look."""
GROWTH = 1.5
"""Each look has at least this many times the episodes of the one before."""
LAST = 100
"""The number of a look that lies beyond any list of episodes."""

_WORTHWHILE = 0.8
"""A look that comes after more than this share of the episodes would save too little."""


@dataclass(frozen=True)
class Look:
    """What a gate asks of each of its jobs next."""

    number: int = 0
    """Play up to this look, counted from 0."""
    is_closing: bool = False
    """Play nothing more, and do what ends a job: record its videos and log it."""


def episodes_at(look: int, ceiling: int, cases: int = 0) -> int:
    """Return how many episodes have been played at a look, of at most `ceiling`.

    An environment's own `cases`, such as tasks or routes, are listed in an order that is not
    random. Every look therefore comes after a whole pass through them.
    """
    step, wanted = max(cases, 1), float(FIRST_LOOK)
    for _ in range(look + 1):
        count = step * math.ceil(wanted / step)
        if count > _WORTHWHILE * ceiling:
            return ceiling
        wanted = GROWTH * count
    return count


def share_of_error(episodes: int) -> float:
    """Return the share of a test's error rate that an early look after so many episodes may use.

    The shares shrink as the looks grow apart, so that all of them together stay under one half,
    however many there are. The other half is kept for the look after the last episode.
    """
    return (1 - 1 / GROWTH) * min(FIRST_LOOK / episodes, 1) / 2
