"""An object whose methods run in another process, and its stand-in for this one.

Workers are new interpreters that import nothing of the user's script, so it needs no `__main__`
guard, and no threads or locks of this process are forked into them.
"""

import contextlib
import mmap
import multiprocessing
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeAlias

import cloudpickle
import gymnasium

from hrleval.envs.external import process_reaper
from hrleval.envs.external.watch import MARKER_BYTES, NOBODY, Marker, Watch, marker_in
from hrleval.errors import UserError
from hrleval.protocols import Step

Create: TypeAlias = Callable[[Marker], Any]

_ENTRY = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_CLOSING_SECONDS = 5 * process_reaper.GRACE_SECONDS


class WorkerDied(Exception):
    """The process ended, or was ended for hanging, before it answered."""

    def __init__(self, cause: str, slot: int) -> None:
        super().__init__(cause)
        self.slot = slot
        """The one that it was busy with, or `NOBODY`."""


class CannotStart(UserError):
    """What a worker should run cannot be brought into it."""


class Local:
    """Runs the object here, behind the interface of `Worker`."""

    busy = False

    def __init__(self, create: Create, timeout: float) -> None:
        self.watch = Watch(marker_in(bytearray(MARKER_BYTES)), timeout)
        self._target = create(self.watch.marker)

    def send(self, method: str, *arguments: Any) -> None:
        with self.watch.alarmed():
            self._answer = getattr(self._target, method)(*arguments)

    def receive(self) -> Any:
        return self._answer

    def dismiss(self) -> None:
        pass

    def close(self) -> None:
        self.send("close")


class Worker:
    """Runs `create(marker)` in a process that ends when this one does, with all that it started."""

    def __init__(self, create: Create, timeout: float) -> None:
        try:
            # The registry goes along, as the user's script may have added to it.
            setup = cloudpickle.dumps((dict(gymnasium.registry), create))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise CannotStart(f"the environment cannot be sent to a worker: {error}") from error
        self.busy = False
        """Whether a call has been sent, and its answer not yet received."""
        self._connection, theirs = multiprocessing.Pipe()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(MARKER_BYTES)
            self.watch = Watch(marker_in(mmap.mmap(shared.fileno(), 0)), timeout)
            files = [theirs.fileno(), shared.fileno()]
            worker = [sys.executable, "-c", _ENTRY, *map(str, files), *sys.path]
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", process_reaper.__file__, *worker],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=files,
                env=_ONE_THREAD | os.environ,
                process_group=0,  # Ctrl-C is for this process alone.
            )
        self._send_bytes(setup)

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call; `receive` gives its result."""
        self.busy = True
        self.watch.restart()
        self._send_bytes(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        ready({0: self})
        self.busy = False
        if not _answered([self], 0):
            self._give_up(self.watch.hang() or "the simulator hung")
        try:
            error, answer = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            self._keeper.wait()
            self._give_up(f"the worker died ({_ending(self._keeper.returncode)})")
        if error:
            raise error
        return answer

    def dismiss(self) -> None:
        """Begin to close: the environments get a moment for that, then all is killed."""
        assert self._keeper.stdin
        self._connection.close()
        self._keeper.stdin.close()

    def close(self) -> None:
        if self._connection.closed and self._keeper.returncode is not None:
            return
        self.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_CLOSING_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.wait()

    def _give_up(self, cause: str) -> NoReturn:
        assert self._keeper.stdin
        slot = self.watch.marker[0]
        with contextlib.suppress(BrokenPipeError):
            self._keeper.stdin.write(b"!")
        self.close()
        raise WorkerDied(cause, slot) from None

    def _send_bytes(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` reports the death.
            self._connection.send_bytes(message)


def call(host: Local | Worker, method: str, *arguments: Any) -> Any:
    host.send(method, *arguments)
    return host.receive()


def ready(workers: Mapping[int, Worker]) -> list[int]:
    """Wait until some are idle, have answered, died or hung, and give the keys of those."""
    found = [key for key, worker in workers.items() if not worker.busy]
    interval = min(worker.watch.interval for worker in workers.values())
    while not found:
        files = _answered(list(workers.values()), interval)
        found = [key for key, w in workers.items() if w.fileno() in files or w.watch.hang()]
    return found


def _answered(workers: list[Worker], seconds: float) -> set[int]:
    """The files of those that have something to read, after waiting at most this long for one."""
    poll = select.poll()
    for worker in workers:
        poll.register(worker, select.POLLIN)
    return {file for file, _ in poll.poll(1000 * seconds)}


def _ending(code: int) -> str:
    number = abs(code) % process_reaper.SIGNALLED
    if 0 <= code <= process_reaper.SIGNALLED or number not in signal.valid_signals():
        return f"exit code {code}"
    return f"signal {number}: {signal.strsignal(number)}"


def serve() -> None:
    """The worker's side: answer calls until the connection closes."""
    connection, marker = Connection(int(sys.argv[1])), marker_in(mmap.mmap(int(sys.argv[2]), 0))
    del sys.argv[1:]
    warnings.filterwarnings("ignore", ".*Overriding environment")  # The registry comes filled.
    with contextlib.suppress(EOFError, ConnectionError):
        setup = connection.recv_bytes()
        try:
            registry, create = pickle.loads(setup)
        except Exception as error:
            connection.send((CannotStart(f"a worker cannot load the environment: {error}"), None))
            return
        gymnasium.registry.update(registry)
        with contextlib.closing(create(marker)) as target:
            while True:
                reply = _reply(target, *pickle.loads(connection.recv_bytes()))
                marker[0] = NOBODY
                connection.send_bytes(reply)


def _reply(target: Any, method: str, arguments: tuple[Any, ...]) -> bytes:
    try:
        reply: tuple[Any, Any] = None, getattr(target, method)(*arguments)
    except UserError as error:
        reply = error, None
    if isinstance(reply[1], Step):  # The commonest answer, which this packs several times as fast.
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
    return cloudpickle.dumps(reply)  # Spaces may be of classes from the user's script.
