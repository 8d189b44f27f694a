"""Talks to W&B: connecting, explaining its refusals, and writing a folder as a run."""

from __future__ import annotations

import dataclasses
import io
import itertools
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.io.console import note, progress_bar, warn
from hrleval.io.files import sha256
from hrleval.io.secrets import without_secrets
from hrleval.loggers import layout
from hrleval.loggers.layout import Link

if TYPE_CHECKING:
    import wandb

ANSWER_SECONDS = 3
"""How long one attempt to reach the server may take."""
PATIENCE_SECONDS = 30
"""How long a server that is busy or silent is tried, as a rate limit may last this long."""
UPLOAD_SECONDS = 1800

_IDS_PER_QUERY = 100
_NO_MACHINE_DATA = {
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
"""W&B has no public switch for these, so each is passed only if the installed client knows it."""

_silent_hosts: set[str] = set()
"""Servers that have outlasted our patience. Each later job still tries them, but only once."""


def module() -> Any:
    """Import the `wandb` module, quiet, and with its own error reports and telemetry off."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


@contextmanager
def explained() -> Iterator[None]:
    """Show what the client or the server refuses as a message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        # Not all of the client's own errors derive from `wandb.Error`.
        is_theirs = type(error).__module__.partition(".")[0] == "wandb"
        if not (is_theirs or isinstance(error, TimeoutError | ValueError)):
            raise
        raise UserError("W&B: " + str(error).strip().partition("\n")[0]) from error


def connect() -> wandb.Api:
    """Return the server's API, once it has accepted the key. This never prompts for one."""
    with explained():
        host = module().setup().settings.base_url
    start = time.monotonic()
    deadline = start if host in _silent_hosts else start + PATIENCE_SECONDS
    while True:
        attempt = time.monotonic()
        try:
            _log_in(host)
            break
        except UserError:
            # The client itself retries what may pass, such as HTTP 429, until its time is up.
            if time.monotonic() - attempt < ANSWER_SECONDS:
                raise
            if time.monotonic() >= deadline:
                _silent_hosts.add(host)
                raise
            if attempt - start < ANSWER_SECONDS:
                note(f"{host} is busy or out of reach; trying for {PATIENCE_SECONDS} s")
    _silent_hosts.discard(host)
    with explained():
        return module().Api(timeout=PATIENCE_SECONDS)


def _log_in(host: str) -> None:
    wandb = module()
    # The client asks for a missing key only on a terminal, so it is shown none. `wandb.login` can
    # be told not to ask, but it rewrites the user's settings, and fails under WANDB_MODE=offline.
    with explained(), redirect_stderr(io.StringIO()):
        try:
            wandb.Api(timeout=ANSWER_SECONDS)
        except wandb.errors.UsageError as error:
            advice = "run `wandb login`, or set WANDB_API_KEY"
            raise UserError(f"no W&B key for {host}: {advice}") from error


def ensure_uploaded(api: wandb.Api, links: Mapping[Path, Link]) -> list[Link]:
    """Upload each folder that this server lacks, and return the links that lead to all of them.

    A folder only knows that it was sent somewhere. That may have been another server, or another
    entity than the default, and its run may have been deleted since. So the server is asked.
    """
    sent = [link for link in links.values() if link.online]
    entities = find_entities(api, sent)
    uploaded = []
    with progress_bar(len(links), "run", desc="upload", disable=len(links) == 1) as bar:
        for folder, link in links.items():
            if link.id in entities:
                link = dataclasses.replace(link, entity=entities[link.id])
            elif link.online:
                note(f"the W&B run of '{folder}' is not on this server, so it is uploaded anew")
                entity = link.entity if link.entity in [*_own_entities(api)] else None
                # W&B never lets the id of a deleted run be used again.
                link = dataclasses.replace(link, id=Link().id, entity=entity, online=False)
            uploaded.append(link if link.is_uploaded(folder) else _upload(folder, link))
            bar.update()
    return uploaded


def find_entities(api: wandb.Api, links: list[Link]) -> dict[str, str]:
    """Return the entity under which the server has each of these runs, by id, if it has it."""
    found: dict[str, str] = {}
    for project in dict.fromkeys(link.project for link in links):
        wanted = [link for link in links if link.project == project]
        named = dict.fromkeys(link.entity for link in wanted if link.entity)
        others = (entity for entity in _own_entities(api) if entity not in named)
        for entity in itertools.chain(named, others):
            missing = [link.id for link in wanted if link.id not in found]
            found |= dict.fromkeys(_existing_ids(api, f"{entity}/{project}", missing), entity)
            if all(link.id in found for link in wanted):
                break
    return found


def _own_entities(api: wandb.Api) -> Iterator[str]:
    """Yield where the user's runs may be: `WANDB_ENTITY`, their default, and then their teams."""
    with explained():
        usual = [api.settings["entity"], api.default_entity]  # The second ignores `WANDB_ENTITY`.
    yield from filter(None, dict.fromkeys(usual))
    teams = []
    with explained(), suppress(ValueError):  # The server does not describe this key's user.
        teams = api.viewer.teams
    yield from (team for team in teams if team not in usual)


def _existing_ids(api: wandb.Api, path: str, ids: list[str]) -> list[str]:
    found = []
    with explained():
        for start in range(0, len(ids), _IDS_PER_QUERY):
            wanted = {"name": {"$in": ids[start : start + _IDS_PER_QUERY]}}  # `name` is the id.
            try:
                found += [run.id for run in api.runs(path, wanted, per_page=_IDS_PER_QUERY)]
            except ValueError:  # There is no such project.
                break
    return found


@contextmanager
def open_run(folder: Path, link: Link, online: bool) -> Iterator[wandb.Run]:
    """Open the folder's run. At the end it gets the folder's files; it is closed in any case."""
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


def _upload(folder: Path, link: Link) -> Link:
    """Send a finished evaluation. Unlike `wandb sync`, this works after the folder has moved."""
    with open_run(folder, link, online=True) as run:
        log_result(run, folder)
    for log in layout.offline_logs(folder):
        layout.sync_mark(log).touch()
    return dataclasses.replace(link, entity=run.entity).mark_logged(folder, online=True)


def log_result(run: wandb.Run, folder: Path) -> None:
    """Log an evaluation's summary, episode table and videos."""
    from hrleval.evaluation.folder import Result

    wandb, result = module(), Result.load(folder)
    rows = result.episodes.head(wandb.Table.MAX_ROWS).astype({"seed": str})  # A browser rounds it.
    if "error" in rows:  # A folder that an earlier version wrote may quote a key there.
        cleaned = {text: without_secrets(text) for text in rows["error"].dropna().unique()}
        rows["error"] = rows["error"].map(cleaned)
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


def upload_figures(link: Link, figures: Mapping[str, tuple[bytes, str]]) -> None:
    """Make a run that holds nothing but a report's figures, each as a PNG and its caption by key.

    A W&B Report shows only the pictures that some run has logged.
    """
    wandb = module()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, explained():
        images = {}
        for i, (key, (png, caption)) in enumerate(figures.items()):
            (path := Path(scratch, f"{i}.png")).write_bytes(png)
            images[key] = wandb.Image(str(path), caption=caption)
        with wandb.init(
            dir=scratch,
            mode="online",
            id=link.id,
            reinit="create_new",
            entity=link.entity,
            project=link.project,
            job_type="report",
            name=link.name,
            settings=_run_settings(),
        ) as run:
            run.log(images)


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
        group=link.group or manifest.sweep,
        job_type=manifest.command,
        name=link.name or manifest.config.get("name") or folder.resolve().name,
        config=layout.flat_config(manifest),
        settings=_run_settings(),
    )


def _run_settings() -> wandb.Settings:
    wandb = module()
    known = wandb.Settings.model_fields
    return wandb.Settings(
        init_timeout=2 * PATIENCE_SECONDS,
        finish_timeout=UPLOAD_SECONDS,
        finish_timeout_raises=True,
        allow_media_symlink=True,
        # The manifest describes the machine and the code; nothing else of them is collected.
        console="off",
        disable_git=True,
        save_code=False,
        symlink=False,
        **{name: value for name, value in _NO_MACHINE_DATA.items() if name in known},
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
            warn(f"'{folder}' goes to W&B without its changed checkpoint")


def _log_artifact(run: wandb.Run, name: str, kind: str, files: Mapping[str, Path]) -> None:
    artifact = module().Artifact(name, kind)
    for entry, path in files.items():
        # A resume rewrites the records, so they are copied. Large files are read where they lie.
        policy = "mutable" if entry in layout.RECORDS else "immutable"
        artifact.add_file(str(path.resolve()), entry, policy=policy, skip_cache=True)
    run.log_artifact(artifact)
    if not run.offline:
        artifact.wait(UPLOAD_SECONDS)
