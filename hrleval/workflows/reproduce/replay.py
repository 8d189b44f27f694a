"""Rebuilds a recorded run from its manifest, and plays its episodes again."""

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from hrleval.errors import UserError
from hrleval.evaluation.journal import MemoryJournal
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.parallel import open_lanes
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import progress_bar
from hrleval.io.files import sha256
from hrleval.io.secrets import hidden_keys
from hrleval.io.trust import refuse_foreign_code
from hrleval.nn.devices import resolve_device
from hrleval.settings import from_config

_EVALUATION = f"{Evaluation.__module__}.{Evaluation.__name__}"


def find_files(manifest: Manifest, folder: Path) -> dict[str, Path]:
    """Where the files that the agent's settings name are now, by role."""
    agent = manifest.config.get("agent", {})
    return {
        role: _find(Path(file["path"]), file["sha256"], folder)
        for role, file in manifest.files.items()
        if agent.get(role) is not None
    }


def _find(recorded: Path, content: str, folder: Path) -> Path:
    """Where it was or, by the end of its path, where it has moved with the run or project."""
    roots = [folder, *folder.resolve().parents, Path.cwd()]
    tails = [Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts))]
    places = [recorded, *(root / tail for tail in tails for root in roots)]
    return next((path for path in places if path.is_file() and sha256(path) == content), recorded)


def rebuild(manifest: Manifest, files: Mapping[str, Path], trust: bool) -> Evaluation:
    """The recorded job, on its own device and batch size, reading `files` for those it named.

    Only the caller's `trust` counts, never the manifest's.
    """
    moved = {role: str(path) for role, path in files.items()}
    config = manifest.config | {"agent": manifest.config.get("agent", {}) | moved}
    for key in hidden_keys({part: config.get(part) for part in ("agent", "env")}):
        raise UserError(
            f"{key} is a secret, which the manifest does not keep; run its command line again"
        )
    if not trust:
        refuse_foreign_code(config, "the run")
    how = {"num_envs": manifest.num_envs or "auto", "threads": "auto", "trust": trust}
    evaluation = from_config(config | how | {"_target_": _EVALUATION})
    return dataclasses.replace(evaluation, device=_device_or_cpu(manifest.device))


def play_again(evaluation: Evaluation, indices: pd.Series) -> pd.DataFrame:
    """The rows of the episodes with these indices."""
    wanted, journal = set(indices), MemoryJournal()
    last = max(wanted)
    if last >= evaluation.total:
        raise UserError(f"it has a row for episode {last}, but lists only {evaluation.total}")
    listed = itertools.takewhile(lambda episode: episode.index <= last, evaluation.episode_list())
    with open_lanes(evaluation) as lanes, progress_bar(len(wanted), "episode") as bar:
        for rows in lanes.rows(episode for episode in listed if episode.index in wanted):
            journal.append(rows)
            bar.update(len(rows))
    return journal.rows()


def _device_or_cpu(device: str | None) -> str:
    try:
        return resolve_device(device or "cpu")
    except ValueError:
        return "cpu"
