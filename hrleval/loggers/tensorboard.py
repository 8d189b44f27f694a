"""TensorBoard: an event file in the run folder."""

import json
import shutil
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hrleval.errors import missing_extra
from hrleval.evaluation.manifest import Manifest
from hrleval.loggers.layout import contents, flat_config, flat_summary, group_tables
from hrleval.protocols import Logger, LoggerSettings
from hrleval.settings import settings

FOLDER = "tensorboard"


@settings
class TensorBoard(LoggerSettings):
    """Events go to `tensorboard/` in the run folder; view them with `tensorboard --logdir DIR`."""

    @contextmanager
    def open(self, folder: Path) -> Iterator[Logger]:
        try:
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError as error:
            raise missing_extra("logger=tensorboard", "tensorboard") from error

        # A resumed evaluation would show each value twice; a resumed training keeps its curves.
        if (folder / FOLDER).exists() and contents(folder) is not None:
            shutil.rmtree(folder / FOLDER)
        with closing(EventFileWriter(str(folder / FOLDER), flush_secs=10)) as writer:
            logger = _EventLogger(writer)
            logger.log_config(flat_config(Manifest.read(folder)))
            yield logger


class _EventLogger(Logger):
    """Uses TensorBoard's own writer, which spares a job the import of torch."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def log(self, values: Mapping[str, float], step: int) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(Summary(value=scalars), step)

    def log_run(self, folder: Path) -> None:
        from tensorboard.plugins.text.summary_v2 import text_pb

        from hrleval.evaluation.folder import Result

        result = Result.load(folder)
        values = {f"eval/{key}": value for key, value in flat_summary(result.summary).items()}
        self.log(values, step := result.manifest.config["train_step"] or 0)
        for name, (columns, rows) in group_tables(result.summary).items():
            cells = [list(map(_cell, row)) for row in (columns, *rows)]
            self._write(text_pb(name, cells), step)

    def log_config(self, config: Mapping[str, Any]) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.plugins.text.summary_v2 import text_pb

        listing = json.dumps(config, indent=2, ensure_ascii=False)
        self._write(text_pb("config", textwrap.indent(listing, "    ")))  # A Markdown code block.
        columns = {
            key: json.dumps(value) if isinstance(value, list) else value
            for key, value in config.items()
            if value is not None
        }
        self._write(hparams_pb(columns))

    def _write(self, summary: Any, step: int = 0) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def _cell(value: str | float | None) -> str:
    """Format one cell of a table, which TensorBoard reads as Markdown."""
    if isinstance(value, str):
        return "    " + " ".join(value.split())  # A code block.
    return "" if value is None else str(round(value, 4))
