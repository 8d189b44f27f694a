"""Weights & Biases: one run per job, offline until asked."""

from __future__ import annotations

import dataclasses
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from hrleval.errors import UserError
from hrleval.io.console import warn
from hrleval.loggers import layout
from hrleval.loggers.layout import Link
from hrleval.loggers.wandb import client
from hrleval.protocols import Logger, LoggerSettings
from hrleval.settings import settings

if TYPE_CHECKING:
    import wandb

STEP_KEY = "env_steps"

Name = Annotated[str, Field(pattern=r"^[^/\\#?%:,]+$", max_length=128)]
Title = Annotated[str, Field(min_length=1, max_length=128)]
Tag = Annotated[str, Field(min_length=1, max_length=64)]


@settings
class Wandb(LoggerSettings):
    """The run's files go to `wandb/` in the run folder."""

    mode: Literal["offline", "online"] = "offline"
    """`offline` needs no login and no network; upload later with `wandb sync`."""
    entity: Name | None = None
    """The W&B team or user; by default `WANDB_ENTITY`, or else the logged-in user's default."""
    project: Name = layout.PROJECT
    """The W&B project."""
    name: Title | None = None
    """The run's name on W&B; by default the job's `name` and its values of the swept keys."""
    group: Title | None = None
    """The run's group on W&B; by default the sweep's runs that differ only in their seeds."""
    tags: tuple[Tag, ...] = ()
    """W&B tags for every run."""
    checkpoints: bool = True
    """Upload the agent's files too, so that the run can be reproduced from W&B alone."""

    def in_sweep(self, sweep: str, swept: Mapping[str, str], labels: Mapping[str, Any]) -> Wandb:
        """Return these settings for one job of a sweep, with its name and group filled in."""
        name, group = layout.sweep_names(sweep, swept, labels)
        return dataclasses.replace(self, name=self.name or name or sweep, group=self.group or group)

    @contextmanager
    def open(self, folder: Path) -> Iterator[Logger]:
        """Log a finished evaluation in one go, or a training as it goes along."""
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
            warn(f"{error}\n{_advice(folder)}")

    def link(self, folder: Path) -> Link:
        """Return the folder's run, which follows these settings until it is on a server."""
        link = Link.read(folder) or Link()
        keys = ("entity", "project", "name", "group", "tags", "checkpoints")
        wanted = {key: getattr(self, key) for key in keys}
        if link.online or dataclasses.replace(link, **wanted) == link:
            return link
        return Link(id=link.id, **wanted)


class _EvaluationLogger(Logger):
    """Writes a finished evaluation in one go, unless its run has all of it already."""

    def __init__(self, settings: Wandb) -> None:
        self._settings = settings

    def log_run(self, folder: Path) -> None:
        link = self._settings.link(folder)
        if self._settings.mode == "offline":
            _keep_offline(folder, link)
            return
        try:
            client.ensure_uploaded(client.connect(), {folder: link})
        except UserError as error:
            if Link.read(folder) == link and link.is_uploaded(folder):
                raise  # It was sent earlier, and only the check of that has failed.
            link = dataclasses.replace(self._settings.link(folder), logged=None)
            _keep_offline(folder, link)
            raise UserError(f"{error}\n{_advice(folder)}") from error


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
