"""A simulator that fails as it is told to. Workers import this, so it imports little."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from hrleval.envs.external.batch import batch_of
from hrleval.protocols import EnvSettings
from hrleval.settings import settings

JOB = "FLAKY_JOB"
"""The variable that holds the process of `run_command_line`."""


@settings
class Flaky(EnvSettings):
    """`faults` are `SEED STEP KIND`, where step 0 is the reset. Each strikes once in a `folder`.

    The kind `cursed` strikes every time.
    """

    folder: str
    faults: tuple[str, ...] = ()
    workers: int = 2

    @property
    def name(self):
        return "Flaky"

    def build(self, context):
        make = partial(FlakyEnv, Path(self.folder), self.faults)
        batch = batch_of(make, context, metrics={"cost": "sum"}, workers=self.workers)
        batch.max_steps = 9
        return batch


class FlakyEnv(gymnasium.Env):
    """A random walk of 2 + seed % 5 steps, whose rewards depend on every action so far."""

    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def __init__(self, folder, faults):
        self._folder, self._faults, self._broken = folder, faults, False
        self._note("processes", os.getpid())
        if (folder / "jam").exists():
            (folder / "jam").unlink()
            time.sleep(600)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert not self._broken, "an instance that failed was used again"
        self._seed, self._clock, self._place = seed, 0, self.np_random.uniform(-1, 1, 1)
        info = self._strike()
        return self._place, info

    def step(self, action):
        self._clock += 1
        self._place = (self._place + action) / 2
        info = self._strike() | {"cost": self.np_random.random()}
        ended = self._clock == 2 + self._seed % 5
        if ended and not self._broken:
            self._note("finished", self._seed)
        return self._place, self._place[0], ended, False, info

    def _strike(self):
        for number, fault in enumerate(self._faults):
            struck = self._folder / f"struck-{number}"
            if fault.startswith(f"{self._seed} {self._clock} ") and not struck.exists():
                if not fault.endswith("cursed"):
                    struck.touch()
                self._broken = True
                return self._fail(fault.split()[2])
        return {}

    def _fail(self, kind):
        match kind:
            case "abnormal":
                return {"abnormal": True}
            case "infinite":
                self._place = np.full(1, np.inf)
                return {}
            case "die":
                self._start_server()
                os.kill(os.getpid(), signal.SIGKILL)
            case "sleep":
                time.sleep(600)
            case "hang":
                self._start_server()
                time.sleep(600)
            case "jam":  # The instance that replaces this one hangs as it is made.
                (self._folder / "jam").touch()
            case "SIGINT" | "SIGTERM" | "SIGKILL":
                self._start_server()
                os.kill(int(os.environ[JOB]), signal.Signals[kind])
                time.sleep(600)
        raise RuntimeError("lost the server")

    def _start_server(self):
        """Only on Linux can one be found that has left the worker's process group."""
        server = subprocess.Popen(["sleep", "600"], start_new_session=sys.platform == "linux")
        self._note("processes", server.pid)

    def _note(self, name, number):
        with (self._folder / name).open("a") as file:
            print(number, file=file)


def noted(folder, name):
    return [int(line) for line in (folder / name).read_text().split()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_command_line(arguments):
    from hrleval.cli import main

    os.environ[JOB] = str(os.getpid())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
    sys.exit(main(arguments))
