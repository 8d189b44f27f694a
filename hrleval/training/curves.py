"""`curves.csv`: a training job's figures against environment steps."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from hrleval.io.files import write_whole
from hrleval.protocols import Logger

NAME = "curves.csv"
_HEADER = ["env_steps", "name", "value"]


class Curves:
    """Records figures in the run folder and in a logger."""

    def __init__(self, folder: Path, logger: Logger) -> None:
        self._path, self._logger = folder / NAME, logger
        lines = self._path.read_text("utf-8").splitlines() if self._path.exists() else []
        self._rows = [(int(step), name, value) for step, name, value in csv.reader(lines[1:])]

    def log(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        """A resumed job may repeat its last steps; the new points then replace the old."""
        values = {f"{stage}/{name}": value for name, value in figures.items()}
        self._logger.log(values, step)
        self._rows = [row for row in self._rows if row[0] < step or row[1] not in values]
        self._rows += [(step, name, str(value)) for name, value in values.items()]
        csv.writer(text := io.StringIO()).writerows([_HEADER, *self._rows])
        write_whole(self._path, text.getvalue())
