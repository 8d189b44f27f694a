"""A run folder as a W&B run: what the logger writes, and reports and downloads rely on.

The folder is the record and the W&B run a view of it, which can be written again from it alone.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pydantic
from pydantic import Field

from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.io.files import read_json, sha256, write_json
from hrleval.settings import Settings, describe_invalid, settings
from hrleval.trees import leaves

PROJECT = "hrleval"

TABLE_KEY = "episode_table"
VIDEOS_KEY = "videos"
SETTING_PREFIX = "setting/"
"""Numeric settings are also logged as metrics, because only those can be a line's x axis."""

_MAX_GROUPS = 100
_LINK = "wandb/run.json"
RECORDS = (
    "manifest.json",
    "summary.json",
    "episodes.csv",
    "curves.csv",
    "stress.json",
    "stress.png",
)
VIDEO_FILES = "videos/*.mp4"


@settings
class Link(Settings):
    """`wandb/run.json`: which W&B run a folder is, so that it never becomes a second one."""

    id: str = Field(default_factory=lambda: secrets.token_hex(6), pattern=r"^[\w-]+$")
    entity: str | None = None
    project: str = PROJECT
    tags: tuple[str, ...] = ()
    checkpoints: bool = False
    """Whether the agent's files go with the run."""
    logged: str | None = None
    """The `contents` of the folder when its run was last written to the end."""
    online: bool = False
    """Whether the server has what was logged."""

    def write(self, folder: Path) -> None:
        (folder / _LINK).parent.mkdir(exist_ok=True)
        write_json(folder / _LINK, dataclasses.asdict(self))

    def mark_logged(self, folder: Path, online: bool) -> Link:
        """Record that the run has all that is in the folder."""
        link = dataclasses.replace(self, logged=contents(folder), online=online)
        link.write(folder)
        return link

    def is_uploaded(self, folder: Path) -> bool:
        return self.online and self.logged == contents(folder)

    @staticmethod
    def read(folder: Path) -> Link | None:
        if not (folder / _LINK).exists():
            return None
        try:
            link = Link(**read_json(folder / _LINK, "W&B link"))
        except pydantic.ValidationError as error:
            raise UserError(f"'{folder / _LINK}' is damaged: {describe_invalid(error)}") from error
        logs = offline_logs(folder)
        synced = bool(logs) and all(sync_mark(log).exists() for log in logs)
        return dataclasses.replace(link, online=link.online or synced)


def offline_logs(folder: Path) -> list[Path]:
    """The files that `wandb sync` uploads."""
    return sorted(folder.glob("wandb/offline-run-*/*.wandb"))


def sync_mark(log: Path) -> Path:
    return log.with_suffix(".wandb.synced")


def videos(folder: Path) -> list[Path]:
    return sorted(folder.glob(VIDEO_FILES))


def contents(folder: Path) -> str | None:
    """Changes when an evaluation gains episodes or videos. A training has none."""
    if not (folder / "episodes.csv").exists():
        return None
    return _digest([sha256(folder / "episodes.csv"), [video.name for video in videos(folder)]])


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def flat_key(dotted: str) -> str:
    """`perturbation.std` is `perturbation_std`: W&B reads a dot as nesting, and not everywhere."""
    return dotted.removesuffix("._target_").replace(".", "_")


def flat_config(manifest: Manifest) -> dict[str, Any]:
    """The settings under flat keys, with each part under its short name: `agent` is `hsd3`."""
    hashes = {f"{role}_sha256": file["sha256"] for role, file in manifest.files.items()}
    return _flatten(manifest.config) | _flatten(manifest.names) | _flatten(hashes)


def flat_summary(summary: Mapping[str, Any]) -> dict[str, float]:
    """The defined numbers of a summary; `return_ci` is `return_ci_low` and `return_ci_high`."""
    return _numbers(summary) | group_figures(summary)


def group_figures(summary: Mapping[str, Any]) -> dict[str, float]:
    """Each group's numbers, as `suite/Full/success_rate`, unless its label has very many values."""
    return {
        flat_key(f"{label}/{value}/{key}"): number
        for label, groups in summary.get("groups", {}).items()
        if len(groups) <= _MAX_GROUPS
        for value, own in groups.items()
        for key, number in _numbers(own).items()
    }


def group_tables(summary: Mapping[str, Any]) -> dict[str, tuple[list[str], list[list[Any]]]]:
    """The columns and rows of a table for each label, such as `by_suite`."""
    tables = {}
    for label, groups in summary.get("groups", {}).items():
        figures = {value: _numbers(own) for value, own in groups.items()}
        keys = list(dict.fromkeys(key for numbers in figures.values() for key in numbers))
        rows = [[value, *map(numbers.get, keys)] for value, numbers in figures.items()]
        tables["by_" + re.sub(r"\W", "_", label)] = [label, *keys], rows
    return tables


def _numbers(summary: Mapping[str, Any]) -> dict[str, float]:
    named = {
        key: dict(zip(("low", "high"), value, strict=True)) if key.endswith("_ci") else value
        for key, value in summary.items()
        if key != "groups"
    }
    return {key: value for key, value in _flatten(named).items() if isinstance(value, int | float)}


def _flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    return {flat_key(key): value for key, value in leaves(nested)}


def folder_artifact(run_id: str) -> str:
    return f"folder-{run_id}"


def checkpoint_artifact(manifest: Manifest) -> tuple[str, dict[str, str]]:
    """Its name and each role's file in it. They follow from the hashes, not from the paths."""
    entries = {
        role: quote(role, safe="") + Path(file["path"]).suffix
        for role, file in manifest.files.items()
    }
    hashes = {entries[role]: file["sha256"] for role, file in manifest.files.items()}
    return f"checkpoint-{_digest(hashes)}", entries
