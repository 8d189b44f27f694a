"""Where results go besides the run folder."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from hrleval.protocols import Logger, LoggerSettings
from hrleval.settings import settings


@settings
class NoLogger(LoggerSettings):
    """The run folder is the only record."""

    def open(self, folder: Path) -> AbstractContextManager[Logger]:
        return nullcontext(Logger())
