"""The run folder: claimed by one job, and read by everything else."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from hrleval.errors import UserError
from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.journal import read_rows
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.summary import summarise
from hrleval.files import read_json

EPISODES = "episodes.csv"
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Result:
    """An evaluation's outcome."""

    episodes: pd.DataFrame
    """A row per episode, in episode order."""
    summary: dict[str, Any]
    manifest: Manifest
    folder: Path | None = None

    @staticmethod
    def load(folder: Path) -> "Result":
        """Open a run folder, also one that was cut short."""
        manifest, rows = Manifest.read(folder), read_rows(folder / EPISODES)
        if manifest.status in ("complete", "incomplete"):
            return Result(rows, read_json(folder / SUMMARY, "summary"), manifest, folder)
        planned = len(manifest.config["episode_seeds"] or ()) or manifest.config["episodes"]
        return Result(rows, summarise(rows, planned), manifest, folder)


@contextmanager
def claim(folder: Path, manifest: Manifest, resume: bool = False) -> Iterator[None]:
    """Hold `folder` for one job, and record in its manifest if the job stops early.

    The lock is the operating system's, so it dies with its process.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another job is writing to '{folder}'") from None
    with lock:
        _check_free(folder, manifest, resume)
        manifest.write(folder)
        try:
            yield
        except BaseException as error:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            cause = str(error) or type(error).__name__
            dataclasses.replace(manifest, status=status, error=cause).write(folder)
            raise


def _check_free(folder: Path, manifest: Manifest, resume: bool) -> None:
    if not any((folder / name).exists() for name in (manifests.NAME, EPISODES, SUMMARY)):
        return
    if not resume:
        raise UserError(f"'{folder}' already holds a run; add resume=true, or use another folder")
    if Manifest.read(folder).fingerprint != manifest.fingerprint:
        raise UserError(f"'{folder}' holds a run with other settings or files; use another folder")
