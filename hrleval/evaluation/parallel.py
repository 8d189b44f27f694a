"""Keeps every core busy: the one loop, run twice side by side over one list of episodes.

MuJoCo and torch release Python's lock while they work, so one lane's networks and bookkeeping run
while the other's physics does. Each lane is dealt half of the episodes, in a fixed order: timing
decides nothing, and both have as much to do however few there are.
"""

import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from hrleval.evaluation.observers import Observer, Row
from hrleval.evaluation.session import Session, open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.devices import resolve_device
from hrleval.protocols import Episode
from hrleval.protocols.families import Round
from hrleval.protocols.tuning import tuning_of

_PATIENCE = 0.1
"""Seconds for which finished rows gather: a third thread that woke for each would slow both."""


@dataclasses.dataclass(frozen=True)
class Lanes:
    """One session, or two that share the episodes."""

    sessions: Sequence[Session]

    @property
    def num_slots(self) -> int:
        return sum(session.env.num_slots for session in self.sessions)

    def rows(
        self,
        episodes: Iterable[Episode],
        observers: Callable[[Session], Sequence[Observer]] = lambda session: (),
    ) -> Generator[list[Row], None, None]:
        """As `Session.rows`, with `observers` made for each lane."""
        shares = [episodes] if len(self.sessions) == 1 else _halves(episodes)
        sources = zip(self.sessions, shares, strict=True)
        streams = [session.rows(source, observers(session)) for session, source in sources]
        yield from streams[0] if len(streams) == 1 else _merged(streams)


@contextmanager
def open_lanes(evaluation: Evaluation) -> Iterator[Lanes]:
    with ExitStack() as stack:
        sessions, device = [], evaluation.device
        shares = _split(evaluation)
        # Each lane leaves a core free, or its physics would keep interrupting the other's Python.
        threads = max(1, evaluation.cores - len(shares) + 1)
        for slots in shares:
            part = dataclasses.replace(evaluation, num_envs=slots, device=device, threads=threads)
            sessions.append(stack.enter_context(open_session(part)))
            device = sessions[0].device
        yield Lanes(sessions)


def _split(evaluation: Evaluation) -> list[int]:
    """The slots of each lane. On a GPU they follow from `num_envs` alone, since rows may too."""
    overlap = (
        (evaluation.cores > 1 or resolve_device(evaluation.device) != "cpu")
        and evaluation.agent.batch_independent
        and evaluation.physics == "cpu"
    )
    slots, smallest = evaluation.slots(lanes=2), tuning_of(evaluation.env).min_envs_per_thread
    if overlap and smallest and slots >= 2 * smallest:
        return [slots - slots // 2, slots // 2]
    return [evaluation.slots()]


def _halves(episodes: Iterable[Episode]) -> list[Iterator[Episode]]:
    """Two lazy lists, for two threads. The rounds of a few-shot task stay together.

    They are dealt in the Thue-Morse order, ABBABAAB, as ABAB would give a lane each of two cases.
    """
    waiting, lock = iter(episodes), threading.Lock()
    hands: list[deque[Episode]] = [deque(), deque()]
    number = -1

    def draw(hand: deque[Episode]) -> Episode | None:
        nonlocal number
        with lock:
            while not hand and (episode := next(waiting, None)):
                number += not (isinstance(episode, Round) and episode.earlier)
                hands[number.bit_count() % 2].append(episode)
            return hand.popleft() if hand else None

    return [iter(partial(draw, hand), None) for hand in hands]


def _merged(streams: Sequence[Iterator[list[Row]]]) -> Iterator[list[Row]]:
    """Run each stream in a thread. An exception in one, or in the consumer, stops them all."""
    finished: deque[Row] = deque()
    stop = threading.Event()

    def drain(stream: Iterator[list[Row]]) -> None:
        for rows in stream:
            finished.extend(rows)
            if stop.is_set():
                return

    with ThreadPoolExecutor(len(streams), initializer=torch.set_num_threads, initargs=(1,)) as pool:
        try:
            running = {pool.submit(drain, stream) for stream in streams}
            while running:
                ended, running = wait(running, _PATIENCE, FIRST_EXCEPTION)
                yield [finished.popleft() for _ in range(len(finished))]
                for lane in ended:
                    lane.result()
        finally:
            stop.set()
