"""Finds stored runs from what a user types: a folder, a pattern or a W&B address."""

import glob
from collections.abc import Sequence
from pathlib import Path

from hrleval.analysis.study.didrive import find_result_files, load_result_files
from hrleval.analysis.study.runs import find_runs, load_runs
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result, is_evaluation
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


def stored_runs(runs: str) -> tuple[list[Path], list[Path]]:
    """Return the run folders and DI-drive's result files under `runs`, downloading from W&B."""
    if downloads.is_wandb(runs):
        return downloads.download(runs, DOWNLOADED), []
    roots = folders_matching(runs)
    return find_runs(roots), find_result_files(roots)


def evaluation_folders(runs: str) -> list[Path]:
    """Return the folder of each evaluation under `runs`, which must hold one."""
    if folders := list(filter(is_evaluation, stored_runs(runs)[0])):
        return folders
    raise UserError(f"no evaluation in '{runs}'; a run's folder has a manifest.json")


def load_stored(
    folders: Sequence[Path], files: Sequence[Path] = ()
) -> tuple[list[Result], list[str]]:
    """Return the evaluations in these folders and files, and a note on each that is damaged."""
    loaded, _ = load_runs(folders)
    imported, skipped = load_result_files(files)
    # Read alone, a run that a newer one has replaced gives no note, and a damaged one does.
    left_out = sorted(set(folders) - {result.folder for result in loaded})
    damaged = [note for folder in left_out for note in load_runs([folder])[1]]
    return loaded + imported, damaged + skipped
