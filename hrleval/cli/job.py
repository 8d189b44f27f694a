"""One job, as a launcher runs it: perhaps in another process, or on another machine."""

import atexit
import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from hrleval.cli.arguments import USER_CONFIGS, key_of
from hrleval.commands import Command, Launch, Outcome, SavedAnywayError
from hrleval.errors import UserError, explain
from hrleval.io.secrets import without_secrets
from hrleval.settings import from_config


@dataclass(frozen=True)
class Crew:
    """What the jobs of one command line know of each other."""

    swept_keys: Collection[str] = ()
    at_once: int = 1
    """How many of them run on one machine together."""
    leader: int | None = None
    """The command line's process, where jobs run beside it and must not outlive it."""


def run_job(crew: Crew, config: DictConfig) -> Outcome:
    """A failure is reported at once and returned, so that the rest of a sweep goes on."""
    launch = _launch(crew)
    if crew.leader not in (None, os.getpid()):
        _end_with(crew.leader)
    outcome = _attempt(launch, config)
    if outcome.error is not None:
        print(": ".join(filter(None, ["error", launch.label, outcome.error])), file=sys.stderr)
    return outcome


def _attempt(launch: Launch, config: DictConfig) -> Outcome:
    try:
        command = command_of(config)
        if command.makes_runs:
            _import_libraries()
        return Outcome(launch, command, folder=command.run(launch))
    except SavedAnywayError as error:
        return Outcome(launch, command, error.folder, _said(str(error), config))
    except OmegaConfBaseException as error:
        return Outcome(launch, error=_said(str(error).partition("\n    full_key")[0], config))
    except Exception as error:
        if (message := explain(error)) is None:
            print(_said(traceback.format_exc(), config), end="", file=sys.stderr)
        return Outcome(launch, error=_said(message or f"{type(error).__name__}: {error}", config))


def command_of(config: DictConfig) -> Command:
    """The checked settings of one job."""
    job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        plain: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} must be set: add {error.full_key}=...") from None
    return from_config(plain)


@cache
def _import_libraries() -> None:
    """Out of the garbage collector's sight, whose walks through them would cost a second."""
    gc.disable()
    try:
        import hrleval.evaluation.runner  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # A user's module may be among them, with a file to close.


def _said(text: str, config: DictConfig) -> str:
    """An environment's error may repeat a key that the config gave it."""
    return without_secrets(text, OmegaConf.to_container(config))


@cache
def _end_with(leader: int) -> None:
    """Stopping dead is safe: the journal is on disk, and the lock goes with the process."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(leader)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _launch(crew: Crew) -> Launch:
    hydra = HydraConfig.get()
    typed: Any = OmegaConf.to_container(hydra.overrides.task)  # With `${oc.env:NAME}` unresolved.
    overrides = without_secrets([override.removeprefix("++") for override in typed])
    folders = [s.path for s in hydra.runtime.config_sources if s.provider == USER_CONFIGS]
    return Launch(
        output=Path(hydra.runtime.output_dir),
        number=hydra.job.num if hydra.mode == RunMode.MULTIRUN else 0,
        neighbours=crew.at_once,
        in_sweep=hydra.mode == RunMode.MULTIRUN,
        overrides=[*overrides, *(f"{USER_CONFIGS}={folder}" for folder in folders)],
        swept={key_of(o): o.partition("=")[2] for o in overrides if key_of(o) in crew.swept_keys},
        choices={
            key.rpartition("@")[2]: choice
            for key, choice in hydra.runtime.choices.items()
            if choice and not key.startswith("hydra/")
        },
    )
