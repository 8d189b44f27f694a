"""The interface of a logger, which sends results somewhere besides the run folder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from hrleval.settings import Part


class Logger:
    """Sends one job's results elsewhere. This base class sends nothing."""

    def log(self, values: Mapping[str, float], step: int) -> None:
        """Record a point of a learning curve, against environment steps."""

    def log_run(self, folder: Path) -> None:
        """Record a finished evaluation from its run folder."""


class LoggerSettings(Part, ABC):
    """Chooses a logger, as `logger=NAME` does on the command line."""

    @abstractmethod
    def open(self, folder: Path) -> AbstractContextManager[Logger]:
        """Start logging the job whose manifest is in `folder`."""

    def in_sweep(self, sweep: str, swept: Mapping[str, Any], labels: Mapping[str, Any]) -> Self:
        """Return the settings for one job of a sweep, which has these values of what varies."""
        return self
