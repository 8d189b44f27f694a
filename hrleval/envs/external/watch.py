"""Tells a simulator that hangs from many that are merely slow, and says which one it is."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, TypeAlias

Marker: TypeAlias = memoryview
"""One integer, which the code being watched sets to the slot that it turns to."""
MARKER_BYTES = 8
NOBODY = -1

_OVERHEAD_SECONDS = 120.0
"""The least that is allowed for work of no slot's, such as a new interpreter's imports."""
_LOOKS_PER_TIMEOUT = 4


class Fault(Exception):
    """The simulator went wrong without raising anything; the message is the whole cause."""


def marker_in(memory: Any) -> Marker:
    return memoryview(memory).cast("q")


class Watch:
    """Times how long a marker has stayed as it is."""

    def __init__(self, marker: Marker, timeout: float) -> None:
        self.marker, self.timeout = marker, timeout
        self.restart()

    @property
    def interval(self) -> float:
        """How often to look."""
        return min(self.timeout, _OVERHEAD_SECONDS) / _LOOKS_PER_TIMEOUT

    def restart(self) -> None:
        self.marker[0] = self._seen = NOBODY
        self._since = time.monotonic()

    def hang(self) -> str | None:
        """The cause, if the marker has stood for too long."""
        slot, now = self.marker[0], time.monotonic()
        if slot != self._seen:
            self._seen, self._since = slot, now
        limit = max(self.timeout, _OVERHEAD_SECONDS) if slot == NOBODY else self.timeout
        return f"the simulator hung for over {limit:g} s" if now - self._since > limit else None

    @contextlib.contextmanager
    def alarmed(self) -> Iterator[None]:
        """Raise a `Fault` inside code of this process that hangs in Python or in a system call.

        That takes the alarm signal, which only the main thread gets, and only if it is free.
        """
        is_main = threading.current_thread() is threading.main_thread()
        if not (is_main and hasattr(signal, "SIGALRM")) or signal.getitimer(signal.ITIMER_REAL)[0]:
            yield
            return
        self.restart()
        before = signal.signal(signal.SIGALRM, self._look)
        try:
            signal.setitimer(signal.ITIMER_REAL, self.interval, self.interval)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    def _look(self, *_: object) -> None:
        if cause := self.hang():
            self._since = time.monotonic()  # Closing the instance gets its own time.
            raise Fault(cause)
