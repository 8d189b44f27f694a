"""Runs an object's methods in a worker process or in this one, and notices hangs and deaths.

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
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import cloudpickle
import gymnasium
import psutil

from hrleval.envs.external import process_reaper
from hrleval.envs.external.sharing import PrivateGenerators
from hrleval.errors import UserError
from hrleval.io import modules
from hrleval.protocols import Step

ActiveSlot: TypeAlias = memoryview
"""One shared integer, which the watched code sets to the slot that it is working on."""
Create: TypeAlias = Callable[[ActiveSlot], Any]

NOBODY = -1
"""The active slot during work that belongs to no slot."""

_ENTRY = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_CLOSING_SECONDS = 5 * process_reaper.GRACE_SECONDS
_ACTIVE_SLOT_BYTES = 8
_OVERHEAD_SECONDS = 120.0
"""The least time that is allowed for work of no slot's, such as a new interpreter's imports."""
_LOOKS_PER_TIMEOUT = 4
_RENEW = b"renew"
_RENEWED = 113
"""The exit code with which a forked worker asks its parent for a successor."""


class Fault(Exception):
    """The simulator went wrong without raising anything; the message is the whole cause."""


def _active_slot_in(memory: Any) -> ActiveSlot:
    return memoryview(memory).cast("q")


class Watchdog:
    """Tells a simulator that hangs from many that are merely slow, by how long one stays active."""

    def __init__(self, active: ActiveSlot, timeout: float) -> None:
        self.active, self.timeout = active, timeout
        self.restart()

    @property
    def interval(self) -> float:
        """The seconds between two looks."""
        return min(self.timeout, _OVERHEAD_SECONDS) / _LOOKS_PER_TIMEOUT

    def restart(self) -> None:
        """Start timing a new call."""
        self.active[0] = self._seen = NOBODY
        self._since = time.monotonic()

    def hang(self) -> str | None:
        """Return a cause of failure if one slot has been active for too long."""
        slot, now = self.active[0], time.monotonic()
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


class WorkerDied(Exception):
    """The process ended, or was ended for hanging, before it answered."""

    def __init__(self, cause: str, slot: int) -> None:
        super().__init__(cause)
        self.slot = slot
        """The slot that it was busy with, or `NOBODY`."""


class CannotStart(UserError):
    """What a worker should run cannot be brought into it."""


class Local:
    """Runs the object in this process, behind the interface of `Worker`.

    With `private_generators`, the object and the rest of the process do not share the draws of
    `random`, `np.random` and torch.
    """

    busy = False

    def __init__(self, create: Create, timeout: float, private_generators: bool = False) -> None:
        self.watchdog = Watchdog(_active_slot_in(bytearray(_ACTIVE_SLOT_BYTES)), timeout)
        self._generators = PrivateGenerators() if private_generators else None
        self._pid, self._real_exit = os.getpid(), os._exit
        self._target = create(self.watchdog.active)

    def send(self, method: str, *arguments: Any) -> None:
        """Make a call; `receive` gives its result."""
        generators = self._generators.in_use() if self._generators else contextlib.nullcontext()
        before, os._exit = os._exit, self._exit
        try:
            with self.watchdog.alarmed(), generators:
                self._answer = getattr(self._target, method)(*arguments)
        finally:
            os._exit = before

    def receive(self) -> Any:
        """Return the result of the last call."""
        return self._answer

    def renew(self) -> None:
        """Do nothing: this process cannot be replaced."""

    def dismiss(self) -> None:
        """Do nothing: there is no process to wait for."""

    def close(self) -> None:
        """Close the object."""
        self.send("close")

    def _exit(self, status: int) -> NoReturn:
        """Stand in for `os._exit`, which would end the whole job without a word."""
        if os.getpid() != self._pid:  # A forked child, as multiprocessing makes, has to end so.
            self._real_exit(status)
        raise Fault(f"the environment called os._exit({status})")


class Worker:
    """Runs the object in a process that ends when this one does, with all that it started.

    Only a `renewable` worker can be asked to `renew` itself.
    """

    def __init__(self, create: Create, timeout: float, renewable: bool = False) -> None:
        # The registry goes along, as the user's script may have added to it.
        setup = pack((dict(gymnasium.registry), create, renewable))
        self.busy = False
        """Whether a call has been sent, and its answer not yet received."""
        self._connection, theirs = multiprocessing.Pipe()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.write(bytes(_ACTIVE_SLOT_BYTES) + setup)
            shared.flush()
            memory = mmap.mmap(shared.fileno(), _ACTIVE_SLOT_BYTES)
            self.watchdog = Watchdog(_active_slot_in(memory), timeout)
            files = [theirs.fileno(), shared.fileno()]
            worker = [sys.executable, "-c", _ENTRY, *map(str, files), *sys.path]
            self._reaper = subprocess.Popen(
                [sys.executable, "-P", process_reaper.__file__, *worker],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=files,
                env=_ONE_THREAD | os.environ,
                process_group=0,  # Ctrl-C is for this process alone.
            )

    def fileno(self) -> int:
        """Return the file on which answers arrive, for `select`."""
        return self._connection.fileno()

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call; `receive` gives its result."""
        self.busy = True
        self.watchdog.restart()
        self._send_bytes(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        """Wait for the result of the last call; raise `WorkerDied` if none can come."""
        ready({0: self})
        self.busy = False
        if not _answered([self], 0):
            self._give_up(self.watchdog.hang() or "the simulator hung")
        try:
            error, answer, imported = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            self._reaper.wait()
            self._give_up(f"the worker died ({_ending(self._reaper.returncode)})")
        if imported:
            modules.add_from_worker(imported)
        if error:
            raise error
        return answer

    def renew(self) -> None:
        """Have later calls answered by a new process, in which no call has yet been made."""
        self._send_bytes(_RENEW)

    def dismiss(self) -> None:
        """Begin to close: the environments get a moment for that, then all is killed."""
        assert self._reaper.stdin
        self._connection.close()
        self._reaper.stdin.close()

    def close(self) -> None:
        """End the process, and wait until it is gone."""
        if self._connection.closed and self._reaper.returncode is not None:
            return
        self.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._reaper.wait(_CLOSING_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.wait()

    def _give_up(self, cause: str) -> NoReturn:
        """Have the reaper kill a hung or broken worker at once, with all that it started."""
        assert self._reaper.stdin
        slot = self.watchdog.active[0]
        with contextlib.suppress(BrokenPipeError):
            self._reaper.stdin.write(b"!")
        self.close()
        raise WorkerDied(cause, slot) from None

    def _send_bytes(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` reports the death.
            self._connection.send_bytes(message)


def pack(value: Any) -> bytes:
    """Pickle a value for a worker, with the functions and classes of the user's script."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # Objects refuse with exceptions of their own choosing.
        raise CannotStart(f"the environment cannot be sent to a worker: {error}") from error


class PickledValue:
    """Holds a value as it is now, with all that it refers to, and arrives in a worker as that."""

    def __init__(self, value: Any) -> None:
        self._packed = pack(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._packed,)


def call(host: Local | Worker, method: str, *arguments: Any) -> Any:
    """Call a method of the host's object, and wait for the result."""
    host.send(method, *arguments)
    return host.receive()


def ready(workers: Mapping[int, Worker]) -> list[int]:
    """Wait until some are idle, have answered, died or hung, and return the keys of those."""
    found = [key for key, worker in workers.items() if not worker.busy]
    interval = min(worker.watchdog.interval for worker in workers.values())
    while not found:
        files = _answered(list(workers.values()), interval)
        found = [key for key, w in workers.items() if w.fileno() in files or w.watchdog.hang()]
    return found


def _answered(workers: list[Worker], seconds: float) -> set[int]:
    """Return the files of those that have answered, after waiting at most this long for one."""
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
    """Run in the worker: make the object, and answer calls until the connection closes."""
    connection, shared = Connection(int(sys.argv[1])), mmap.mmap(int(sys.argv[2]), 0)
    active = _active_slot_in(memoryview(shared)[:_ACTIVE_SLOT_BYTES])
    command, folder, variables = sys.orig_argv, Path.cwd(), dict(os.environ)
    del sys.argv[1:]
    warnings.filterwarnings("ignore", ".*Overriding environment")  # The registry comes filled.
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            registry, create, renewable = pickle.loads(shared[_ACTIVE_SLOT_BYTES:])
            gymnasium.registry.update(registry)
            target = create(active)
        except Exception as error:
            refusal = CannotStart(f"a worker cannot load the environment: {error}")
            connection.send((refusal, None, None))
            return
        # A fork takes milliseconds, but is not safe once an import has started threads.
        forks = renewable and psutil.Process().num_threads() == 1
        if forks:
            _continue_in_forks()
        with contextlib.closing(target):
            while (message := connection.recv_bytes()) != _RENEW:
                reply = _reply(target, *pickle.loads(message))
                active[0] = NOBODY
                connection.send_bytes(reply)
        sys.stdout.flush()
        if forks:
            os._exit(_RENEWED)
        os.chdir(folder)
        os.execve(sys.executable, command, variables)


def _continue_in_forks() -> None:
    """Return in a forked child, and again in a new one whenever the last asks to be renewed."""
    sys.stdout.flush()
    modules.loaded()  # It keeps what it finds, so that no child has to search again.
    while child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code != _RENEWED:
            os._exit(code if code >= 0 else process_reaper.SIGNALLED - code)


def _reply(target: Any, method: str, arguments: tuple[Any, ...]) -> bytes:
    """Make a call, and pack its refusal or answer with the user's modules that it imported."""
    refusal = answer = None
    try:
        answer = getattr(target, method)(*arguments)
    except UserError as error:
        refusal = error
    reply = refusal, answer, modules.newly_loaded()
    if isinstance(answer, Step):  # The commonest answer, which this packs several times as fast.
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
    return cloudpickle.dumps(reply)  # Spaces may be of classes from the user's script.
