"""Weights & Biases: one run per job, offline until asked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from hrleval.protocols import Logger, LoggerSettings
from hrleval.settings import settings


@settings
class Wandb(LoggerSettings):
    """The run's files go to `wandb/` in the run folder."""

    mode: Literal["offline", "online"] = "offline"
    """`offline` needs no login and no network; upload later with `wandb sync`."""
    entity: str | None = None
    """The team or user; by default the logged-in one."""
    project: str = "hrleval"
    """The W&B project."""
    tags: tuple[str, ...] = ()
    """Tags for every run."""

    @contextmanager
    def open(self, folder: Path) -> Iterator[Logger]:
        import wandb

        from hrleval.evaluation.manifest import Manifest

        manifest = Manifest.read(folder)
        quiet = wandb.Settings(
            silent=True, console="off", x_disable_stats=True, x_disable_meta=True
        )
        with wandb.init(
            dir=folder,
            mode=self.mode,
            entity=self.entity,
            project=self.project,
            tags=self.tags,
            name=manifest.config.get("name") or folder.name,
            job_type=manifest.command,
            config=manifest.config,
            reinit="create_new",
            settings=quiet,
        ) as run:
            yield _WandbLogger(run)


class _WandbLogger(Logger):
    def __init__(self, run: Any) -> None:
        self._run = run

    def log(self, values: Mapping[str, float], step: int) -> None:
        self._run.log({**values, "env_steps": step})

    def log_run(self, folder: Path) -> None:
        from hrleval.evaluation.folder import Result

        self._run.summary.update(Result.load(folder).summary)
