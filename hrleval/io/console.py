"""What the user sees while a job runs: notices, which go through `logging`, and progress bars."""

import logging
import sys
from typing import Any

from tqdm import tqdm

from hrleval.io.secrets import without_secrets

_LOG_INTERVAL = 10.0

_LOGGER = logging.getLogger("hrleval")


class _ConsoleHandler(logging.Handler):
    """Prints notices above any progress bar, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (_LOGGER.propagate and logging.getLogger().handlers):
            kind = "note" if record.levelno < logging.WARNING else record.levelname.lower()
            line = f"{kind}: {record.getMessage()}"
            if sys.stderr.isatty():
                tqdm.write(line, sys.stderr)
            else:  # tqdm would draw every open bar into the log file again.
                print(line, file=sys.stderr)


_LOGGER.addHandler(_ConsoleHandler())
if _LOGGER.level == logging.NOTSET:
    _LOGGER.setLevel(logging.INFO)


def note(message: str) -> None:
    """Tell the user of a choice that was made for them. It is logged at level INFO."""
    _LOGGER.info(without_secrets(message))


def warn(message: str) -> None:
    """Tell the user of something that they may need to act on. It is logged at level WARNING."""
    _LOGGER.warning(without_secrets(message))


def progress_bar(total: int, unit: str, **options: Any) -> "tqdm[Any]":
    """A live bar in a terminal; elsewhere, a line every ten seconds."""
    pace = {} if sys.stderr.isatty() else {"mininterval": _LOG_INTERVAL, "delay": _LOG_INTERVAL}
    defaults: dict[str, Any] = {"leave": False, "miniters": 0, **pace}
    return tqdm(total=total, unit=unit, **(defaults | options))
