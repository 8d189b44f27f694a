"""A run folder as a W&B run: what the logger writes, and reports and downloads rely on.

The folder is the record and the W&B run a view of it, which can be written again from it alone.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pydantic
from pydantic import Field

from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.files import read_json, sha256, write_json
from hrleval.settings import Settings, describe_invalid, settings

if TYPE_CHECKING:
    import wandb

PROJECT = "hrleval"
ANSWER_SECONDS = 5
UPLOAD_SECONDS = 1800

TABLE_KEY = "episode_table"
VIDEOS_KEY = "videos"
SETTING_PREFIX = "setting/"
"""Numeric settings are also logged as metrics, because only those can be a line's x axis."""

_LINK = "wandb/run.json"
_RECORDS = (
    "manifest.json",
    "summary.json",
    "episodes.csv",
    "curves.csv",
    "stress.json",
    "stress.png",
)
_VIDEOS = "videos/*.mp4"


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
        synced = bool(logs) and all(_sync_mark(log).exists() for log in logs)
        return dataclasses.replace(link, online=link.online or synced)


def offline_logs(folder: Path) -> list[Path]:
    """The files that `wandb sync` uploads."""
    return sorted(folder.glob("wandb/offline-run-*/*.wandb"))


def _sync_mark(log: Path) -> Path:
    return log.with_suffix(".wandb.synced")


def videos(folder: Path) -> list[Path]:
    return sorted(folder.glob(_VIDEOS))


def contents(folder: Path) -> str | None:
    """Changes when an evaluation gains episodes or videos. A training has none."""
    if not (folder / "episodes.csv").exists():
        return None
    return _digest([sha256(folder / "episodes.csv"), [video.name for video in videos(folder)]])


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


# Names


def flat_key(dotted: str) -> str:
    """`perturbation.std` is `perturbation_std`: W&B reads a dot as nesting, and not everywhere."""
    return dotted.removesuffix("._target_").replace(".", "_")


def flat_config(manifest: Manifest) -> dict[str, Any]:
    """The settings under flat keys, with each part under its short name: `agent` is `hsd3`."""
    hashes = {f"{role}_sha256": file["sha256"] for role, file in manifest.files.items()}
    return _flatten(manifest.config) | _flatten(manifest.names) | _flatten(hashes)


def flat_summary(summary: Mapping[str, Any]) -> dict[str, float]:
    """The defined numbers of a summary; `return_ci` is `return_ci_low` and `return_ci_high`."""
    named = {
        key: dict(zip(("low", "high"), value, strict=True)) if key.endswith("_ci") else value
        for key, value in summary.items()
    }
    return {key: value for key, value in _flatten(named).items() if isinstance(value, int | float)}


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[flat_key(prefix + key)] = value
    return flat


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


# The client


def client() -> Any:
    """The `wandb` module, quiet, and with its own error reports and telemetry off."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


@contextmanager
def explained() -> Iterator[None]:
    """Show what the client or the server refuses as a message."""
    wandb = client()
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    try:
        yield
    except UserError:
        raise
    except (wandb.Error, WandbApiFailedError, TimeoutError, ValueError) as error:
        raise UserError("W&B: " + str(error).strip().partition("\n")[0]) from error


def connect() -> wandb.Api:
    """The server's API, once it has accepted the key. Never prompts, and waits only seconds."""
    wandb = client()
    from wandb.sdk.lib.wbauth import authenticate_session

    with explained():
        host = wandb.setup().settings.base_url
        if not authenticate_session(host=host, source="hrleval", prompt=False):
            raise UserError(f"no W&B key for {host}: run `wandb login`, or set WANDB_API_KEY")
        wandb.Api(timeout=ANSWER_SECONDS)
        return wandb.Api()


# Writing


@contextmanager
def open_run(folder: Path, link: Link, online: bool) -> Iterator[wandb.Run]:
    """The folder's run, which gets the folder and is closed however the block ends."""
    dataclasses.replace(link, logged=None).write(folder)
    try:
        with explained():
            run = _start(folder, link, online)
    except UserError:
        client().teardown()  # The client would hold on to the id, and refuse it offline too.
        raise
    exit_code = 1
    try:
        with _staging_in(folder):
            yield run
            with explained():
                _log_artifacts(run, folder, link)
        exit_code = 0
    finally:
        with explained():
            run.finish(exit_code)


def upload(folder: Path, link: Link) -> Link:
    """Send a finished evaluation. Unlike `wandb sync`, this works after the folder has moved."""
    with open_run(folder, link, online=True) as run:
        log_result(run, folder)
    for log in offline_logs(folder):
        _sync_mark(log).touch()
    return dataclasses.replace(link, entity=run.entity).mark_logged(folder, online=True)


def log_result(run: wandb.Run, folder: Path) -> None:
    """An evaluation's summary, episode table and videos."""
    from hrleval.evaluation.folder import Result

    wandb, result = client(), Result.load(folder)
    rows = result.episodes.head(wandb.Table.MAX_ROWS).astype({"seed": str})  # A browser rounds it.
    cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    logged: dict[str, Any] = flat_summary(result.summary)
    logged[TABLE_KEY] = wandb.Table(columns=list(rows), data=cells, allow_mixed_types=True)
    if recorded := videos(folder):
        logged[VIDEOS_KEY] = [wandb.Video(video, caption=video.stem) for video in recorded]
    for key, value in flat_config(result.manifest).items():
        if type(value) in (int, float):
            logged[SETTING_PREFIX + key] = value
    run.define_metric(f"{SETTING_PREFIX}*", hidden=True, summary="none")
    run.log(logged)


def _start(folder: Path, link: Link, online: bool) -> wandb.Run:
    wandb, manifest = client(), Manifest.read(folder)
    return wandb.init(
        dir=folder,
        mode="online" if online else "offline",
        id=link.id,
        resume="allow",
        reinit="create_new",
        entity=link.entity,
        project=link.project,
        tags=link.tags,
        group=manifest.sweep,
        job_type=manifest.command,
        name=manifest.config.get("name") or folder.resolve().name,
        config=flat_config(manifest),
        settings=wandb.Settings(
            init_timeout=2 * ANSWER_SECONDS,
            finish_timeout=UPLOAD_SECONDS,
            finish_timeout_raises=True,
            allow_media_symlink=True,
            # The manifest describes the machine and the code; nothing else of them is collected.
            console="off",
            disable_git=True,
            save_code=False,
            symlink=False,
            x_disable_machine_info=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        ),
    )


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """Copies that wait for an upload stay with their run, and do not pile up in the home folder."""
    key = "WANDB_DATA_DIR"
    before = {key: os.environ[key]} if key in os.environ else {}
    os.environ[key] = str(folder / "wandb")
    try:
        yield
    finally:
        del os.environ[key]
        os.environ.update(before)


def _log_artifacts(run: wandb.Run, folder: Path, link: Link) -> None:
    # Only files known to be the run's are sent: the folder may be one with other things in it.
    paths = [path for pattern in (*_RECORDS, _VIDEOS) for path in folder.glob(pattern)]
    files = {path.relative_to(folder).as_posix(): path for path in paths}
    _log_artifact(run, folder_artifact(link.id), "run", files)
    manifest = Manifest.read(folder)  # By now, a training's names its checkpoint.
    if link.checkpoints and manifest.files:
        name, entries = checkpoint_artifact(manifest)
        files = {entries[role]: Path(file["path"]) for role, file in manifest.files.items()}
        hashes = [sha256(path) if path.is_file() else None for path in files.values()]
        if hashes == [file["sha256"] for file in manifest.files.values()]:
            _log_artifact(run, name, "model", files)
        else:
            print(f"'{folder}' goes to W&B without its changed checkpoint", file=sys.stderr)


def _log_artifact(run: wandb.Run, name: str, kind: str, files: Mapping[str, Path]) -> None:
    artifact = client().Artifact(name, kind)
    for entry, path in files.items():
        # A resume rewrites the records, so they are copied. Large files are read where they lie.
        policy = "mutable" if entry in _RECORDS else "immutable"
        artifact.add_file(str(path.resolve()), entry, policy=policy, skip_cache=True)
    run.log_artifact(artifact)
    if not run.offline:
        artifact.wait(UPLOAD_SECONDS)
