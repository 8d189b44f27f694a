"""Weights & Biases: one run per job, offline until asked."""

from __future__ import annotations

import dataclasses
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from hrleval.errors import UserError
from hrleval.loggers import layout
from hrleval.loggers.layout import Link
from hrleval.loggers.wandb import client
from hrleval.protocols import Logger, LoggerSettings
from hrleval.settings import settings

if TYPE_CHECKING:
    import wandb

STEP_KEY = "env_steps"

Name = Annotated[str, Field(pattern=r"^[^/\\#?%:,]+$", max_length=128)]
Tag = Annotated[str, Field(min_length=1, max_length=64)]

_failures: dict[object, str] = {}
"""Why an upload failed, by client session: a sweep waits for a dead server only once."""


@settings
class Wandb(LoggerSettings):
    """The run's files go to `wandb/` in the run folder."""

    mode: Literal["offline", "online"] = "offline"
    """`offline` needs no login and no network; upload later with `wandb sync`."""
    entity: Name | None = None
    """The team or user; by default the logged-in one."""
    project: Name = layout.PROJECT
    """The W&B project."""
    tags: tuple[Tag, ...] = ()
    """Tags for every run."""
    checkpoints: bool = True
    """Upload the agent's files too, so that the run can be reproduced from W&B alone."""

    @contextmanager
    def open(self, folder: Path) -> Iterator[Logger]:
        if layout.contents(folder) is not None:
            yield _EvaluationLogger(self)
            return
        online = self.mode == "online"
        if online:
            try:
                client.connect()
            except UserError as error:
                raise UserError(f"{error}\nTo go on without it: logger.mode=offline") from error
        trained = False
        try:
            with client.open_run(folder, self.link(folder), online) as run:
                yield (logger := _TrainingLogger(run))
                trained = True
        except UserError as error:
            if not trained:
                raise
            # An online log holds no artifacts; this leaves them for `wandb sync`.
            with client.open_run(folder, self.link(folder), online=False) as run:
                run.summary.update(logger.latest)
            # Raising would record a finished training as a failed one.
            print(f"warning: {error}\n{_advice(folder)}", file=sys.stderr)

    def link(self, folder: Path) -> Link:
        """The folder's run. It follows these settings until it is on the server."""
        link = Link.read(folder) or Link()
        wanted = {key: getattr(self, key) for key in ("entity", "project", "tags", "checkpoints")}
        if link.online or dataclasses.replace(link, **wanted) == link:
            return link
        return Link(id=link.id, **wanted)


class _EvaluationLogger(Logger):
    """Writes a finished evaluation in one go, unless its run has all of it already."""

    def __init__(self, settings: Wandb) -> None:
        self._settings = settings

    def log_run(self, folder: Path) -> None:
        link = self._settings.link(folder)
        if link.is_uploaded(folder):
            return
        if self._settings.mode == "offline":
            _keep_offline(folder, link)
        elif failure := _try_upload(folder, link):
            _keep_offline(folder, dataclasses.replace(link, logged=None))
            raise UserError(f"{failure}\n{_advice(folder)}")


class _TrainingLogger(Logger):
    def __init__(self, run: wandb.Run) -> None:
        self._run = run
        self.latest: dict[str, float] = {}
        run.define_metric(STEP_KEY, hidden=True)
        run.define_metric("*", step_metric=STEP_KEY)

    def log(self, values: Mapping[str, float], step: int) -> None:
        self.latest |= values
        self._run.log({**values, STEP_KEY: step})

    def log_run(self, folder: Path) -> None:
        client.log_result(self._run, folder)


def _advice(folder: Path) -> str:
    command = shlex.join(["wandb", "sync", str(folder / "wandb")])
    return f"The results are safe; upload them with: {command}"


def _keep_offline(folder: Path, link: Link) -> None:
    if link.logged == layout.contents(folder):
        return
    for superseded in layout.offline_logs(folder):
        shutil.rmtree(superseded.parent)
    with client.open_run(folder, link, online=False) as run:
        client.log_result(run, folder)
    link.mark_logged(folder, online=False)


def _try_upload(folder: Path, link: Link) -> str | None:
    """The reason why the run is not on the server, if it is not."""
    session = client.module().setup
    if session() not in _failures:
        try:
            client.connect()
            client.upload(folder, link)
        except UserError as error:
            _failures[session()] = str(error)
    return _failures.get(session())
