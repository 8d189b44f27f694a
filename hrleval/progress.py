"""Progress bars that do not flood a log file."""

import sys
from typing import Any

from tqdm import tqdm

_LOG_INTERVAL = 10.0


def progress_bar(total: int, unit: str, **options: Any) -> "tqdm[Any]":
    """A live bar in a terminal; elsewhere, a line every ten seconds."""
    pace = {} if sys.stderr.isatty() else {"mininterval": _LOG_INTERVAL, "delay": _LOG_INTERVAL}
    defaults: dict[str, Any] = {"leave": False, "miniters": 0, **pace}
    return tqdm(total=total, unit=unit, **(defaults | options))
