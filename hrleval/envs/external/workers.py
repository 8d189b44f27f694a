"""An object whose methods run in another process, and its stand-in for this one.

Workers are new interpreters that import nothing of the user's script, so it needs no `__main__`
guard, and no threads or locks of this process are forked into them.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium

from hrleval.errors import UserError

_ENTRY = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_LIVENESS_SECONDS = 0.5
_CLOSING_SECONDS = 2.0


class WorkerDied(Exception):
    """The process ended before it answered."""


class CannotStart(UserError):
    """What a worker should run cannot be brought into it."""


class Local:
    """Runs the object here, behind the interface of `Worker`."""

    def __init__(self, create: Callable[[], Any]) -> None:
        self._target = create()

    def wait_until_ready(self) -> None:
        pass

    def send(self, method: str, *arguments: Any) -> None:
        self._answer = getattr(self._target, method)(*arguments)

    def receive(self) -> Any:
        return self._answer

    def close(self) -> None:
        self._target.close()


class Worker:
    """Runs `create()` in a process group of its own, which ends when this process does."""

    def __init__(self, create: Callable[[], Any]) -> None:
        try:
            # The registry goes along, as the user's script may have added to it.
            setup = cloudpickle.dumps((dict(gymnasium.registry), create))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise CannotStart(f"the environment cannot be sent to a worker: {error}") from error
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _ENTRY, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | os.environ,
                process_group=0,
            )
        # Its input ends when this process does, however that comes about. It then kills the group:
        # the worker, even if it hangs in C, and any simulator that the worker started.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read line; kill -9 -{self._process.pid}"],
            stdin=subprocess.PIPE,
            process_group=self._process.pid,
        )
        self._send_bytes(setup)

    def wait_until_ready(self) -> None:
        self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call; `receive` gives its result."""
        self._send_bytes(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        try:
            while not self._connection.poll(_LIVENESS_SECONDS):
                if self._process.poll() is not None:  # Its children may hold the pipe open.
                    raise EOFError
            error, answer = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            self.close()
            raise WorkerDied(f"the worker died ({_ending(self._process.returncode)})") from None
        if error:
            raise error
        return answer

    def close(self) -> None:
        """Give the environments a moment to close, then kill whatever is left."""
        if self._connection.closed:
            return
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._guard.communicate()

    def _send_bytes(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` reports the death.
            self._connection.send_bytes(message)


def call(host: Local | Worker, method: str, *arguments: Any) -> Any:
    host.send(method, *arguments)
    return host.receive()


def _ending(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code}: {signal.strsignal(-code)}"


def serve() -> None:
    """The worker's side: answer calls until the connection closes."""
    connection = Connection(int(sys.argv[1]))
    del sys.argv[1:]
    warnings.filterwarnings("ignore", ".*Overriding environment")  # The registry comes filled.
    try:
        registry, create = pickle.loads(connection.recv_bytes())
    except Exception as error:
        connection.send((CannotStart(f"a worker cannot load the environment: {error}"), None))
        return
    gymnasium.registry.update(registry)
    with contextlib.closing(create()) as target, contextlib.suppress(EOFError, ConnectionError):
        connection.send((None, None))
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            try:
                reply: tuple[Any, Any] = None, getattr(target, method)(*arguments)
            except UserError as error:
                reply = error, None
            # Spaces may be of classes from the user's script.
            connection.send_bytes(cloudpickle.dumps(reply))
