"""`curves.csv`: a training job's figures against environment steps."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hrleval.io.files import write_whole
from hrleval.protocols import Logger

NAME = "curves.csv"
_HEADER = ["env_steps", "name", "value"]


class _Point(NamedTuple):
    step: int
    name: str
    value: str


class Curves:
    """Records a training job's figures in `curves.csv`, and passes them on to a logger."""

    def __init__(self, folder: Path, logger: Logger) -> None:
        self._path, self._logger = folder / NAME, logger
        lines = self._path.read_text("utf-8").splitlines() if self._path.exists() else []
        rows = csv.reader(lines[1:])
        self._points = [_Point(int(step), name, value) for step, name, value in rows]

    def log(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        """Record each figure as `stage/name`.

        A resumed job may repeat its last steps. Its new points then replace the old ones.
        """
        values = {f"{stage}/{name}": value for name, value in figures.items()}
        self._logger.log(values, step)
        self._points = [old for old in self._points if old.step < step or old.name not in values]
        self._points += [_Point(step, name, str(value)) for name, value in values.items()]
        text = io.StringIO()
        csv.writer(text).writerows([_HEADER, *self._points])
        write_whole(self._path, text.getvalue())
