"""One module for each choice of `command=`. Its settings class is the root of the config."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import InstanceOf

from hrleval.protocols import LoggerSettings
from hrleval.settings import Settings, Target

AnyLogger = Annotated[InstanceOf[LoggerSettings], Target]


@dataclass(frozen=True)
class Launch:
    """How the command line started one job."""

    output: Path
    """The run's folder or, in a sweep, the folder that all jobs share."""
    in_sweep: bool
    overrides: Sequence[str]
    """This job's own, as they would be typed."""
    swept: Mapping[str, str]
    """This job's value of each key that the sweep varies."""
    choices: Mapping[str, str]
    """The file chosen for each part, by config key: `{"agent": "hsd3"}`."""

    def folder(self, *name: object) -> Path:
        """Where this job writes. In a sweep that follows from what it does, not from its number."""
        return self.output / "-".join(map(str, name)) if self.in_sweep else self.output


@dataclass(frozen=True)
class Outcome:
    """How one job ended: with its run folder, or with the reason why it failed."""

    launch: Launch
    folder: Path | None = None
    error: str | None = None


class Command(Settings, ABC):
    """A job that the command line can run."""

    makes_runs: ClassVar[bool] = True
    """A command that only reads runs gets no output folder, and is never swept."""

    @abstractmethod
    def run(self, launch: Launch) -> Path | None:
        """Do the job, and return its run folder if it has one."""

    @classmethod
    def conclude(cls, outcomes: Sequence[Outcome], config: Mapping[str, Any]) -> None:
        """Sum up a command line's jobs, of which some succeeded. `config` has what they share.

        A `UserError` makes the exit code non-zero.
        """
