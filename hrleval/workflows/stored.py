"""Finds stored runs from what a user types: a folder, a pattern or a W&B address."""

import glob
from pathlib import Path

from hrleval.errors import UserError
from hrleval.loggers.wandb import downloads

DOWNLOADED = Path("outputs", "downloaded")
"""Where runs from W&B are kept, unless a report has a folder for them."""


def folders_matching(pattern: str) -> list[Path]:
    """Return the folder of this name, or else all that the pattern matches."""
    path = Path(pattern).expanduser()
    matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path))))  # noqa: PTH207
    if folders := [match for match in matches if match.is_dir()]:
        return folders
    raise UserError(f"runs: '{pattern}' is not a folder")


def evaluation_folders(runs: str) -> list[Path]:
    """Return the folder of each evaluation under `runs`, downloading those on W&B."""
    from hrleval.analysis.study.runs import find_runs
    from hrleval.evaluation.folder import is_evaluation

    if downloads.is_wandb(runs):
        folders = downloads.download(runs, DOWNLOADED)
    else:
        folders = list(filter(is_evaluation, find_runs(folders_matching(runs))))
    if not folders:
        raise UserError(f"no evaluation in '{runs}'; a run's folder has a manifest.json")
    return folders
