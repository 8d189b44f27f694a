"""One job, as a launcher runs it: perhaps in another process, or on another machine."""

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
from omegaconf.errors import OmegaConfBaseException

from hrleval.cli.arguments import USER_CONFIGS, key_of
from hrleval.commands import Launch, Outcome, SavedAnywayError
from hrleval.errors import UserError
from hrleval.settings import allow_local_imports, from_config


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
    allow_local_imports()
    outcome = _attempt(launch, config)
    if outcome.error is not None:
        print(": ".join(filter(None, ["error", launch.label, outcome.error])), file=sys.stderr)
    return outcome


def _attempt(launch: Launch, config: DictConfig) -> Outcome:
    try:
        command = from_config(_plain(config))
        return Outcome(launch, command, folder=command.run(launch))
    except SavedAnywayError as error:
        return Outcome(launch, command, error.folder, str(error))
    except (UserError, OSError, OmegaConfBaseException) as error:
        return Outcome(launch, error=str(error).partition("\n    full_key")[0])
    except Exception as error:
        traceback.print_exc()
        return Outcome(launch, error=f"{type(error).__name__}: {error}")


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


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _launch(crew: Crew) -> Launch:
    hydra = HydraConfig.get()
    overrides = [override.removeprefix("++") for override in hydra.overrides.task]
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
