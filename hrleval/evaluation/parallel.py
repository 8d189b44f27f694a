"""Spreads an evaluation's episodes over threads and worker processes, which keeps every core busy.

MuJoCo and torch release Python's lock while they work, so with two threads, one's networks and
bookkeeping run while the other's physics does. Simulators in worker processes are instead served
as each becomes ready. Both ways run the steps of `rollout.Rollout`, and neither changes a row.
"""

import dataclasses
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Protocol, TypeAlias

import torch

from hrleval.evaluation.observers import Row
from hrleval.evaluation.rollout import Rollout, Schedule
from hrleval.evaluation.session import Session, open_session, without_notices
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import note
from hrleval.nn.devices import resolve_device
from hrleval.protocols import Agent, EnvBatch, Episode, Perturbation, Transition
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.protocols.families import Round
from hrleval.protocols.tuning import set_step_context, tuning_of

Adapter: TypeAlias = Callable[[Session], Session]
"""Returns a changed copy of a session, such as one with another observer."""

_EPISODES_FOR_WARP = 4096
"""Sixteen times the worlds at which Warp on an H100 was measured to keep up with a dozen cores."""
_GATHERING_SECONDS = 0.1
"""How long finished rows gather. A third thread that woke for each row would slow the other two."""


def unchanged(session: Session) -> Session:
    """Return the session as it is. This is the `Adapter` that does nothing."""
    return session


class Rollouts(Protocol):
    """Plays any episodes of one evaluation, in however many sessions that takes."""

    device: str
    num_slots: int

    def rows(
        self, episodes: Iterable[Episode], adapt: Adapter = unchanged
    ) -> Generator[list[Row], None, None]:
        """Play as `Session.rows` does. Every session first passes through `adapt`."""

    def session(self) -> AbstractContextManager[Session]:
        """Give a session in which to play one episode alone."""


class RolloutThreads(Rollouts):
    """One session on the calling thread, or two that share the episodes and have a thread each."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self.sessions, self.device = sessions, sessions[0].device
        self.num_slots = sum(session.env.num_slots for session in sessions)

    def rows(
        self, episodes: Iterable[Episode], adapt: Adapter = unchanged
    ) -> Generator[list[Row], None, None]:
        if len(self.sessions) == 1:
            yield from adapt(self.sessions[0]).rows(episodes)
        else:
            shares = zip(self.sessions, _halves(episodes), strict=True)
            lock = threading.Lock()
            streams = [
                _PythonLock(lock).held_while(adapt(session).rows(share), session.env)
                for session, share in shares
            ]
            yield from _merged(streams)

    def session(self) -> AbstractContextManager[Session]:
        return nullcontext(self.sessions[0])


class FreshSessions(Rollouts):
    """Builds every part anew for each episode, so that no object can remember another episode."""

    def __init__(self, evaluation: Evaluation) -> None:
        with open_session(evaluation) as session:  # A bad pairing is refused before anything else.
            self.device, self.num_slots = session.device, 1
        self._evaluation = evaluation

    def rows(
        self, episodes: Iterable[Episode], adapt: Adapter = unchanged
    ) -> Generator[list[Row], None, None]:
        for episode in episodes:
            with self.session() as session:
                yield from adapt(session).rows([episode])

    @contextmanager
    def session(self) -> Iterator[Session]:
        with ExitStack() as stack:
            with without_notices():  # They were given when the first session was built.
                session = stack.enter_context(open_session(self._evaluation))
            yield session


@contextmanager
def open_rollouts(evaluation: Evaluation) -> Iterator[Rollouts]:
    """Build the sessions that play a resolved evaluation fastest, and close them afterwards."""
    if evaluation.rebuilds_parts:
        yield FreshSessions(evaluation)
        return
    if _would_fill_a_gpu(evaluation):
        note("with this many episodes, physics=warp repeatable=false may be much faster")
    with ExitStack() as stack:
        sessions = []
        shares = _slots_per_thread(evaluation)
        # Each thread leaves a core free, or its physics would keep interrupting the other's Python.
        cores = max(1, evaluation.cores - len(shares) + 1)
        for slots in shares:
            share = dataclasses.replace(evaluation, num_envs=slots, threads=cores)
            session = stack.enter_context(open_session(share, tensors=True))
            if _may_run_ahead(evaluation, session):
                session = dataclasses.replace(session, loop=async_rollout)
            sessions.append(session)
        yield RolloutThreads(sessions)


def _would_fill_a_gpu(evaluation: Evaluation) -> bool:
    """Return whether the job is on the CPU's physics, though it could keep a GPU busy on Warp."""
    if evaluation.physics != "cpu" or evaluation.planned < _EPISODES_FOR_WARP:
        return False
    return evaluation.env.runs_on_warp and resolve_device(evaluation.device) != "cpu"


def _may_run_ahead(evaluation: Evaluation, session: Session) -> bool:
    """Timing decides which episodes are then acted on together, so that must not matter."""
    has_workers = isinstance(session.env, AsyncEnvBatch) and len(session.env.worker_slots) > 1
    return has_workers and evaluation.agent.batch_independent and session.device == "cpu"


def async_rollout(
    env: AsyncEnvBatch,
    agent: Agent,
    episodes: Iterable[Episode],
    max_steps: int,
    perturbations: Sequence[Perturbation] = (),
    retries: int = 0,
) -> Iterator[Transition]:
    """Play as `rollout` does, but let no worker wait for another.

    Each transition holds the slots of one worker.
    """
    schedule, workers = Schedule(episodes, retries), len(env.worker_slots)
    first = schedule.take(sum(map(len, env.worker_slots)))
    undealt, playing = iter(first), {}
    for worker, slots in enumerate(env.worker_slots):
        # Dealt one by one, a list that alternates between two suites would give a worker each.
        if dealt := list(itertools.islice(undealt, len(first[worker::workers]))):
            state = Rollout(agent, perturbations, max_steps, schedule, slots[: len(dealt)], dealt)
            playing[worker] = _worker_steps(env, state)

    while playing:
        for worker in env.ready(set(playing)):
            for transition in playing[worker]:
                if transition is None:
                    break
                yield transition
            else:
                del playing[worker]


def _worker_steps(env: AsyncEnvBatch, state: Rollout) -> Iterator[Transition | None]:
    """Run the loop for one worker's slots, yielding `None` whenever that worker is busy."""
    while state.episodes:
        if state.starting:
            first_observation = env.begin_reset(*state.prepare_reset())
            yield None
            state.start(first_observation())
        step = env.begin_step(state.slots, state.act())
        yield None
        transition = state.complete(step())
        yield transition
        state.advance(transition)


def _slots_per_thread(evaluation: Evaluation) -> list[int]:
    """Return each thread's slots. Where rows may depend on them, they follow from `num_envs`."""
    split_matters = (
        not evaluation.agent.batch_independent or resolve_device(evaluation.device) != "cpu"
    )
    can_overlap = (
        (evaluation.cores > 1 or split_matters)
        and evaluation.agent.thread_safe
        and evaluation.physics == "cpu"
        and not evaluation.isolated
    )
    slots, fewest = evaluation.slots(batches=2), tuning_of(evaluation.env).min_envs_per_thread
    if can_overlap and fewest and slots >= 2 * fewest:
        return [slots - slots // 2, slots // 2]
    return [evaluation.slots()]


def _halves(episodes: Iterable[Episode]) -> list[Iterator[Episode]]:
    """Split the episodes lazily between two threads, in an order that timing does not decide.

    The order is Thue and Morse's, ABBABAAB, because ABAB would give each thread one of two
    alternating cases. The rounds of a few-shot task stay together.
    """
    waiting, lock = iter(episodes), threading.Lock()
    queues: list[deque[Episode]] = [deque(), deque()]
    number = -1

    def draw(queue: deque[Episode]) -> Episode | None:
        nonlocal number
        with lock:
            while not queue and (episode := next(waiting, None)):
                number += not (isinstance(episode, Round) and episode.earlier)
                queues[number.bit_count() % 2].append(episode)
            return queue.popleft() if queue else None

    return [iter(partial(draw, queue), None) for queue in queues]


class _PythonLock:
    """One thread's hold on a lock that lets only one of two threads run Python at a time.

    Left to themselves, two threads of short NumPy and torch calls hand the GIL back and forth a
    dozen times a step, and each time a core falls asleep. With this lock, one thread runs all of a
    step's Python while the other's physics works. That makes 256 episodes of Walker Hurdles 6% to
    8% faster, and changes no result.
    """

    def __init__(self, lock: "threading.Lock") -> None:
        self._lock, self._is_held = lock, False
        self._physics_lead = 0.0
        """The seconds that this thread has spent in physics, less those spent elsewhere."""

    def held_while(
        self, stream: Iterator[list[Row]], env: EnvBatch
    ) -> Generator[list[Row], None, None]:
        """Yield from `stream`, holding the lock except while the physics of `env` works."""
        self._python_began = time.perf_counter()
        set_step_context(env, self._released)
        try:
            yield from stream
        finally:
            set_step_context(env, nullcontext)
            self._release()

    @contextmanager
    def _released(self) -> Iterator[None]:
        self._release()
        began = time.perf_counter()
        yield
        ended = time.perf_counter()
        self._physics_lead += (ended - began) - (began - self._python_began)
        self._python_began = ended
        # Where networks take longer than physics, they must run side by side, so no lock is taken.
        if self._physics_lead > 0:
            self._is_held = self._lock.acquire()

    def _release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._lock.release()


def _merged(streams: Sequence[Generator[list[Row], None, None]]) -> Iterator[list[Row]]:
    """Run each stream in a thread. An exception in one, or in the consumer, stops them all."""
    finished: deque[Row] = deque()
    stop = threading.Event()

    def drain(stream: Generator[list[Row], None, None]) -> None:
        with closing(stream):
            for rows in stream:
                finished.extend(rows)
                if stop.is_set():
                    return

    with ThreadPoolExecutor(len(streams), initializer=torch.set_num_threads, initargs=(1,)) as pool:
        try:
            running = {pool.submit(drain, stream) for stream in streams}
            while running:
                ended, running = wait(running, _GATHERING_SECONDS, FIRST_EXCEPTION)
                yield [finished.popleft() for _ in range(len(finished))]
                for thread in ended:
                    thread.result()
        finally:
            stop.set()
