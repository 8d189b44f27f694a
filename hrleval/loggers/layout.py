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
from hrleval.io.secrets import without_secrets
from hrleval.settings import Settings, describe_invalid, settings
from hrleval.trees import leaves

PROJECT = "hrleval"

TABLE_KEY = "episode_table"
VIDEOS_KEY = "videos"
SETTING_PREFIX = "setting/"
"""Numeric settings are also logged as metrics, because only those can be a line's x axis."""

_MAX_GROUPS = 100
_MAX_NAME = 128
_REPLICATE_KEYS = ("seed", "episode_seeds", "train_seed", "shard")
"""Runs that differ only in these are samples of one thing, so W&B may average them."""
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
    """The run's id on W&B."""
    entity: str | None = None
    """The team or user, once it has been chosen or the server has said."""
    project: str = PROJECT
    """The W&B project."""
    name: str | None = None
    """What W&B calls the run; by default the job's `name`, or else its folder's."""
    group: str | None = None
    """The W&B group; by default the name of the sweep's folder."""
    tags: tuple[str, ...] = ()
    """The run's tags."""
    checkpoints: bool = False
    """Whether the agent's files go with the run."""
    logged: str | None = None
    """The `contents` of the folder when its run was last written to the end."""
    online: bool = False
    """Whether what was logged has been sent to a server. Only a server can say that it has it."""

    def write(self, folder: Path) -> None:
        """Save this as the link of a run folder."""
        (folder / _LINK).parent.mkdir(exist_ok=True)
        write_json(folder / _LINK, dataclasses.asdict(self))

    def mark_logged(self, folder: Path, online: bool) -> Link:
        """Record that the run has all that is in the folder."""
        link = dataclasses.replace(self, logged=contents(folder), online=online)
        link.write(folder)
        return link

    def is_uploaded(self, folder: Path) -> bool:
        """Whether all that the folder now holds has been sent to a server."""
        return self.online and self.logged == contents(folder)

    @staticmethod
    def read(folder: Path) -> Link | None:
        """Return the link of a run folder, or None if it was never logged to W&B."""
        if not (folder / _LINK).exists():
            return None
        try:
            link = Link(**read_json(folder / _LINK, "W&B link"))
        except pydantic.ValidationError as error:
            raise UserError(f"'{folder / _LINK}' is damaged: {describe_invalid(error)}") from error
        logs = offline_logs(folder)
        synced = bool(logs) and all(sync_mark(log).exists() for log in logs)
        return dataclasses.replace(link, online=link.online or synced)


def sweep_names(sweep: str, swept: Mapping[str, str], labels: Mapping[str, Any]) -> tuple[str, str]:
    """Return a run's name and its group, from its values of the keys that a sweep varies.

    W&B's charts average a group, so runs share one only if they differ in nothing but their seeds.
    Checkpoints share one only if their `labels`, with `method` among them, say so.
    """
    shared = {key: value for key, value in swept.items() if key not in _REPLICATE_KEYS}
    if "agent.checkpoint" in shared and labels.get("method") is not None:
        del shared["agent.checkpoint"]
        shared |= {key: value for key, value in labels.items() if value is not None}
    title = labels.get("name") if "name" not in swept else None
    return _name(title, swept), _name(sweep, shared)


def _name(title: str | None, values: Mapping[str, Any]) -> str:
    """Join `key=value` pairs. A name that is too long for W&B is cut, and kept apart by a hash."""
    pairs = [key + "=" + str(value).strip("'\"") for key, value in values.items()]
    name = " ".join(filter(None, [title, *pairs])).strip()
    if len(name) <= _MAX_NAME:
        return name
    kept = _MAX_NAME // 2 - 6
    return f"{name[:kept]}...{name[-kept:]} {_digest(name)[:8]}"


def offline_logs(folder: Path) -> list[Path]:
    """Return the files that `wandb sync` uploads."""
    return sorted(folder.glob("wandb/offline-run-*/*.wandb"))


def sync_mark(log: Path) -> Path:
    """Return the file by which `wandb sync` knows that an offline log has been uploaded."""
    return log.with_suffix(".wandb.synced")


def videos(folder: Path) -> list[Path]:
    """Return the recorded episodes of a run folder."""
    return sorted(folder.glob(VIDEO_FILES))


def contents(folder: Path) -> str | None:
    """Return a hash of an evaluation's episodes and video names. A training has none."""
    if not (folder / "episodes.csv").exists():
        return None
    return _digest([sha256(folder / "episodes.csv"), [video.name for video in videos(folder)]])


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def flat_key(dotted: str) -> str:
    """Turn `perturbation.std` into `perturbation_std`, as parts of W&B read a dot as nesting."""
    return dotted.removesuffix("._target_").replace(".", "_")


def flat_config(manifest: Manifest) -> dict[str, Any]:
    """Return the settings under flat keys, each part by its short name: `agent` is `hsd3`."""
    hashes = {f"{role}_sha256": file["sha256"] for role, file in manifest.files.items()}
    sweep = {"sweep": manifest.sweep} if manifest.sweep else {}
    config = without_secrets(manifest.config)
    return _flatten(config) | _flatten(manifest.names) | _flatten(hashes) | sweep


def flat_summary(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return a summary's numbers; `return_ci` becomes `return_ci_low` and `return_ci_high`."""
    return _numbers(summary) | group_figures(summary)


def group_figures(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return each group's numbers, as `suite/Full/success_rate`, for labels with few values."""
    return {
        flat_key(f"{label}/{value}/{key}"): number
        for label, groups in summary.get("groups", {}).items()
        if len(groups) <= _MAX_GROUPS
        for value, own in groups.items()
        for key, number in _numbers(own).items()
    }


def group_tables(summary: Mapping[str, Any]) -> dict[str, tuple[list[str], list[list[Any]]]]:
    """Return the columns and rows of a table for each label, such as `by_suite`."""
    tables = {}
    for label, groups in summary.get("groups", {}).items():
        figures = {value: _numbers(own) for value, own in groups.items()}
        keys = list(dict.fromkeys(key for numbers in figures.values() for key in numbers))
        rows = [[value, *map(numbers.get, keys)] for value, numbers in figures.items()]
        tables["by_" + re.sub(r"\W", "_", label)] = [label, *keys], rows
    return tables


def _numbers(summary: Mapping[str, Any]) -> dict[str, float]:
    named = {key: value for key, value in summary.items() if key != "groups"}
    for key, value in named.items():
        if key.endswith("_ci") and isinstance(value, list | tuple):
            named[key] = dict(zip(("low", "high"), value, strict=True))
    return {key: value for key, value in _flatten(named).items() if isinstance(value, int | float)}


def _flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    return {flat_key(key): value for key, value in leaves(nested)}


def folder_artifact(run_id: str) -> str:
    """Return the name of the artifact that holds a run folder's records."""
    return f"folder-{run_id}"


def checkpoint_artifact(manifest: Manifest) -> tuple[str, dict[str, str]]:
    """Return the name of the artifact with the agent's files, and each role's entry in it.

    Both follow from the files' hashes and not from their paths, so a file is uploaded once.
    """
    entries = {
        role: quote(role, safe="") + Path(file["path"]).suffix
        for role, file in manifest.files.items()
    }
    hashes = {entries[role]: file["sha256"] for role, file in manifest.files.items()}
    return f"checkpoint-{_digest(hashes)}", entries
