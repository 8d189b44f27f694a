"""One job, as a launcher runs it: perhaps in another process, or on another machine."""

import sys
import traceback
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hrleval.cli.arguments import USER_CONFIGS, key_of
from hrleval.commands import Launch, Outcome, SavedAnywayError
from hrleval.errors import UserError
from hrleval.settings import from_config


def run_job(swept_keys: Collection[str], neighbours: int, config: DictConfig) -> Outcome:
    """A failure is reported at once and returned, so that the rest of a sweep goes on."""
    launch = _launch(swept_keys, neighbours)
    use_current_folder()
    saved: tuple[Any, Any] = (None, None)
    try:
        command = from_config(_plain(config))
        return Outcome(launch, command, folder=command.run(launch))
    except SavedAnywayError as error:
        cause, saved = str(error), (command, error.folder)
    except (UserError, OSError, OmegaConfBaseException) as error:
        cause = str(error).partition("\n    full_key")[0]
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
    print(": ".join(filter(None, ["error", launch.label, cause])), file=sys.stderr)
    return Outcome(launch, *saved, cause)


def use_current_folder() -> None:
    """As under `python run.py`, a `_target_` or an environment may live in the current folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _launch(swept_keys: Collection[str], neighbours: int) -> Launch:
    hydra = HydraConfig.get()
    overrides = [override.removeprefix("++") for override in hydra.overrides.task]
    folders = [s.path for s in hydra.runtime.config_sources if s.provider == USER_CONFIGS]
    return Launch(
        output=Path(hydra.runtime.output_dir),
        number=hydra.job.num if hydra.mode == RunMode.MULTIRUN else 0,
        neighbours=neighbours,
        in_sweep=hydra.mode == RunMode.MULTIRUN,
        overrides=[*overrides, *(f"{USER_CONFIGS}={folder}" for folder in folders)],
        swept={key_of(o): o.partition("=")[2] for o in overrides if key_of(o) in swept_keys},
        choices={
            key.rpartition("@")[2]: choice
            for key, choice in hydra.runtime.choices.items()
            if choice and not key.startswith("hydra/")
        },
    )
