"""Talks to W&B: connecting, explaining its refusals, and writing a folder as a run."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.io.files import sha256
from hrleval.loggers import layout
from hrleval.loggers.layout import Link

if TYPE_CHECKING:
    import wandb

ANSWER_SECONDS = 5
UPLOAD_SECONDS = 1800


def module() -> Any:
    """The `wandb` module, quiet, and with its own error reports and telemetry off."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


@contextmanager
def explained() -> Iterator[None]:
    """Show what the client or the server refuses as a message."""
    wandb = module()
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    try:
        yield
    except UserError:
        raise
    except (wandb.Error, WandbApiFailedError, TimeoutError, ValueError) as error:
        raise UserError("W&B: " + str(error).strip().partition("\n")[0]) from error


def connect() -> wandb.Api:
    """The server's API, once it has accepted the key. Never prompts, and waits only seconds."""
    wandb = module()
    from wandb.sdk.lib.wbauth import authenticate_session

    with explained():
        host = wandb.setup().settings.base_url
        if not authenticate_session(host=host, source="hrleval", prompt=False):
            raise UserError(f"no W&B key for {host}: run `wandb login`, or set WANDB_API_KEY")
        wandb.Api(timeout=ANSWER_SECONDS)
        return wandb.Api()


@contextmanager
def open_run(folder: Path, link: Link, online: bool) -> Iterator[wandb.Run]:
    """The folder's run, which gets the folder and is closed however the block ends."""
    dataclasses.replace(link, logged=None).write(folder)
    try:
        with explained():
            run = _start(folder, link, online)
    except UserError:
        module().teardown()  # The client would hold on to the id, and refuse it offline too.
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
    for log in layout.offline_logs(folder):
        layout.sync_mark(log).touch()
    return dataclasses.replace(link, entity=run.entity).mark_logged(folder, online=True)


def log_result(run: wandb.Run, folder: Path) -> None:
    """An evaluation's summary, episode table and videos."""
    from hrleval.evaluation.folder import Result

    wandb, result = module(), Result.load(folder)
    rows = result.episodes.head(wandb.Table.MAX_ROWS).astype({"seed": str})  # A browser rounds it.
    cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    logged: dict[str, Any] = layout.flat_summary(result.summary)
    logged[layout.TABLE_KEY] = wandb.Table(columns=list(rows), data=cells, allow_mixed_types=True)
    for key, (columns, data) in layout.group_tables(result.summary).items():
        logged[key] = wandb.Table(columns=columns, data=data, allow_mixed_types=True)
    if recorded := layout.videos(folder):
        logged[layout.VIDEOS_KEY] = [wandb.Video(video, caption=video.stem) for video in recorded]
    for key, value in layout.flat_config(result.manifest).items():
        if type(value) in (int, float):
            logged[layout.SETTING_PREFIX + key] = value
    run.define_metric(f"{layout.SETTING_PREFIX}*", hidden=True, summary="none")
    run.log(logged)


def _start(folder: Path, link: Link, online: bool) -> wandb.Run:
    wandb, manifest = module(), Manifest.read(folder)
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
        config=layout.flat_config(manifest),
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
    paths = [
        path for pattern in (*layout.RECORDS, layout.VIDEO_FILES) for path in folder.glob(pattern)
    ]
    files = {path.relative_to(folder).as_posix(): path for path in paths}
    _log_artifact(run, layout.folder_artifact(link.id), "run", files)
    manifest = Manifest.read(folder)  # By now, a training's names its checkpoint.
    if link.checkpoints and manifest.files:
        name, entries = layout.checkpoint_artifact(manifest)
        files = {entries[role]: Path(file["path"]) for role, file in manifest.files.items()}
        hashes = [sha256(path) if path.is_file() else None for path in files.values()]
        if hashes == [file["sha256"] for file in manifest.files.values()]:
            _log_artifact(run, name, "model", files)
        else:
            print(f"'{folder}' goes to W&B without its changed checkpoint", file=sys.stderr)


def _log_artifact(run: wandb.Run, name: str, kind: str, files: Mapping[str, Path]) -> None:
    artifact = module().Artifact(name, kind)
    for entry, path in files.items():
        # A resume rewrites the records, so they are copied. Large files are read where they lie.
        policy = "mutable" if entry in layout.RECORDS else "immutable"
        artifact.add_file(str(path.resolve()), entry, policy=policy, skip_cache=True)
    run.log_artifact(artifact)
    if not run.offline:
        artifact.wait(UPLOAD_SECONDS)
