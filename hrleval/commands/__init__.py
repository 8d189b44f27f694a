"""One module for each choice of `command=`. Its settings class is the root of the config."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import InstanceOf

from hrleval.errors import UserError
from hrleval.evaluation.looks import Look
from hrleval.protocols import LoggerSettings, available_cores
from hrleval.settings import Settings, Target

AnyLogger = Annotated[InstanceOf[LoggerSettings], Target]

_Job = TypeVar("_Job", bound=Any)


@dataclass(frozen=True)
class Launch:
    """How the command line started one job."""

    output: Path
    """The run's folder or, in a sweep, the folder that all jobs share."""
    in_sweep: bool
    """Whether the job is part of a sweep."""
    overrides: Sequence[str]
    """This job's own overrides, as they would be typed."""
    swept: Mapping[str, str]
    """This job's value of each key that the sweep varies."""
    choices: Mapping[str, str]
    """The file chosen for each part, by config key: `{"agent": "hsd3"}`."""
    number: int = 0
    """This job's place in the sweep, from 0."""
    neighbours: int = 1
    """How many jobs run on this machine at once, this one included."""
    look: Look = Look()  # noqa: RUF009
    """What is asked of the job this time, if it is a gate's."""

    @property
    def label(self) -> str:
        """The swept values that tell this job from the others, as `key=value` pairs."""
        return " ".join(f"{key}={value}" for key, value in self.swept.items())

    @property
    def sweep(self) -> str | None:
        """The name of the sweep's folder, or `None` for a single run."""
        return self.output.name if self.in_sweep else None

    def with_its_share(self, job: _Job) -> _Job:
        """Return `job` with `threads=auto` and `device=auto` cut to its share of the machine."""
        share: dict[str, Any] = {}
        if self.neighbours > 1 and job.threads == "auto":
            share["threads"] = max(available_cores() // self.neighbours, 1)
        if self.neighbours > 1 and job.device in ("auto", "cuda"):
            import torch

            if (gpus := torch.cuda.device_count()) > 1:
                share["device"] = f"cuda:{self.number % gpus}"
        return dataclasses.replace(job, **share)

    def folder(self, *name: object) -> Path:
        """Return the job's run folder. In a sweep it is named by `name`, not by its number."""
        return self.output / "-".join(map(str, name)) if self.in_sweep else self.output


@dataclass(frozen=True)
class Outcome:
    """How one job ended: with its settings and run folder, the reason why it failed, or both."""

    launch: Launch
    command: "Command | None" = None
    folder: Path | None = None
    error: str | None = None
    failed_gate: bool = False
    """Whether the job itself applied a gate, and its answer was no."""


class SavedAnywayError(UserError):
    """The job failed after its results were safe, so they still count in the closing table."""

    def __init__(self, cause: Exception, folder: Path) -> None:
        super().__init__(str(cause))
        self.folder = folder


class GateFailedError(Exception):
    """The command worked, and its gate's answer is no. The command line has an exit code for it."""


class Command(Settings, ABC):
    """A job that the command line can run."""

    makes_runs: ClassVar[bool] = True
    """A command that only reads runs gets no output folder, and is never swept."""

    @abstractmethod
    def run(self, launch: Launch) -> Path | None:
        """Do the job, and return its run folder if it has one."""

    def play_ahead(self, planned: Sequence[Outcome]) -> None:
        """Do work that the jobs of a sweep on Warp can share; called on the first, before any."""

    def next_look(self, look: Look, outcomes: Sequence[Outcome]) -> Look | None:
        """Return what all jobs are to do after `look`, if anything; called as `conclude` is."""
        return None

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """Sum up all the jobs of a command line; called on the first that succeeded.

        A `UserError` makes the exit code non-zero.
        """
