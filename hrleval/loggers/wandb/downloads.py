"""Runs on W&B, fetched back as ordinary run folders."""

import os
import re
import shutil
import tempfile
import textwrap
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.io.console import progress_bar, warn
from hrleval.io.files import sha256
from hrleval.loggers import layout
from hrleval.loggers.wandb import client

_PATH = re.compile(r"/*([^/]+)/([^/]+)(?:/([\w-]+))?/?")
_WEB_PATH = re.compile(r"/([^/]+)/([^/]+)(?:/runs/([\w-]+)(?:/.*)?|/workspace|/table|/)?")
_FORMS = "wandb://entity/project, wandb://entity/project/id or the address of a run's page"


def is_wandb(text: str) -> bool:
    """Whether `text` is an address for `download`, rather than a folder."""
    return text.strip().lower().startswith(("wandb:/", "https://", "http://"))


def download(url: str, into: Path) -> list[Path]:
    """Fetch one run, or all the evaluations of a project, each as a folder under `into`."""
    entity, project, run_id = _parse(url)
    api = client.connect()
    with client.explained():
        path = f"{entity}/{project}"
        ids = [run_id] if run_id else [run.id for run in api.runs(path, {"jobType": "evaluate"})]
        folders, lacking = [], []
        with progress_bar(len(ids), "run", desc="download") as bar:
            for found in ids:
                name = f"{path}/{layout.folder_artifact(found)}:latest"
                if api.artifact_exists(name):
                    link = layout.Link(id=found, entity=entity, project=project)
                    api.artifact(name).download(into / link.id, skip_cache=True)
                    link.mark_logged(into / link.id, online=True)
                    folders.append(into / link.id)
                else:
                    lacking.append(found)
                bar.update()
    if not folders:
        raise UserError(f"'{url}' has no run that hrleval logged; was it synced?")
    if lacking:
        listed = textwrap.shorten(", ".join(lacking), 80)
        warn(f"left out, as their run folders never reached W&B: the runs {listed}")
    return folders


def download_files(folder: Path, into: Path) -> dict[str, Path]:
    """Fetch the agent's files of a run folder, check their hashes, and return them by role.

    They lie under `into` with their own names, and placed as they were relative to each other.
    """
    manifest, link = Manifest.read(folder), layout.Link.read(folder)
    if not manifest.files:
        return {}
    missing = UserError(f"the checkpoint of '{folder}' is not on W&B; give agent.checkpoint=PATH")
    if link is None or not link.online:
        raise missing
    api = client.connect()
    entity = client.find_entities(api, [link]).get(link.id)
    if entity is None:
        raise missing
    artifact, entries = layout.checkpoint_artifact(manifest)
    targets = {role: into / path for role, path in _relative_paths(manifest).items()}
    into.mkdir(parents=True, exist_ok=True)
    with client.explained(), tempfile.TemporaryDirectory(dir=into) as scratch:
        name = f"{entity}/{link.project}/{artifact}:latest"
        if not api.artifact_exists(name):
            raise missing
        api.artifact(name).download(scratch, skip_cache=True)
        for role, target in targets.items():
            fetched = Path(scratch, entries[role])
            if not fetched.is_file() or sha256(fetched) != manifest.files[role]["sha256"]:
                raise UserError(f"'{target.name}' on W&B is not the file that the run read")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(fetched, target)
    return targets


def _relative_paths(manifest: Manifest) -> dict[str, Path]:
    """Return each file's path from the folder that holds them all. None of them leads upwards."""
    paths = {
        role: Path(os.path.normpath("/" + file["path"].lstrip("/")))
        for role, file in manifest.files.items()
    }
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {role: path.relative_to(root) for role, path in paths.items()}


def _parse(url: str) -> tuple[str, str, str | None]:
    """Return the entity, the project and, if there is one, the run's id in an address."""
    parts = urlsplit(url.strip())
    is_web = parts.scheme != "wandb"
    match = (
        _WEB_PATH.fullmatch(parts.path) if is_web else _PATH.fullmatch(parts.netloc + parts.path)
    )
    if not match:
        raise UserError(f"'{url}' is not {_FORMS}")
    if is_web:  # The key goes only to the server that the user set up, whatever a link names.
        site = client.module().setup().settings.app_url
        if parts.netloc.lower().removeprefix("www.") != urlsplit(site).netloc:
            raise UserError(f"'{url}' is not on {site}; set WANDB_BASE_URL to use another server")
    return unquote(match[1]), unquote(match[2]), match[3]
