"""Runs a command, and sees to it that neither it nor anything that it started is left behind.

This is a script. Its input ends when the process that started it does, however that comes about.
The command then has a moment to end by itself, or none if there was any input.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import psutil

GRACE_SECONDS = 2.0
SIGNALLED = 128
"""As in a shell, the exit code is this plus the signal that ended the command."""

_PR_SET_CHILD_SUBREAPER = 36


def run(command: list[str]) -> int:
    """Run the command until it ends or the input does, and return its exit code."""
    if sys.platform == "linux":  # Orphans come to this process, even those that left its group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
    dismissed = threading.Event()

    def end_with_input() -> None:
        at_once = os.read(sys.stdin.fileno(), 1)
        dismissed.set()
        time.sleep(0 if at_once else GRACE_SECONDS)
        _kill_descendants()

    threading.Thread(target=end_with_input, daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    with contextlib.suppress(ChildProcessError):
        while True:
            _kill_descendants()
            os.wait()
    if dismissed.is_set():  # On other systems, orphans can be found only by their group.
        os.killpg(os.getpid(), signal.SIGKILL)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else SIGNALLED - code


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
