"""Lanes take turns at Python, each while the other's physics runs.

Left to themselves, two threads of short NumPy and torch calls hand Python's lock back and forth a
dozen times a step, and each time a core falls asleep. Only the timing changes, never a result.
"""

import threading
from _thread import LockType
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class _Lane(threading.local):
    turn: LockType | None = None
    has_turn = False
    lead = 0.0
    """Seconds spent aside, less all the others."""
    since = 0.0

    def give_up_turn(self) -> None:
        if self.turn and self.has_turn:
            self.has_turn = False
            self.turn.release()


_lane = _Lane()


@contextmanager
def taking_turns(turn: LockType) -> Iterator[None]:
    """Within this, the thread waits for `turn` whenever it comes back from `aside`."""
    _lane.turn, _lane.lead, _lane.since = turn, 0.0, perf_counter()
    try:
        yield
    finally:
        _lane.give_up_turn()
        _lane.turn = None


@contextmanager
def aside() -> Iterator[None]:
    """For long work that needs no Python.

    A lane that spends most of its time elsewhere, as in a large network, takes no turns.
    """
    _lane.give_up_turn()
    left = perf_counter()
    yield
    back = perf_counter()
    _lane.lead += (back - left) - (left - _lane.since)
    _lane.since = back
    if _lane.turn and _lane.lead > 0:
        _lane.has_turn = _lane.turn.acquire()
