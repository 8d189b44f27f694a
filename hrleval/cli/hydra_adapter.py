"""Everything that hrleval asks of Hydra. No other module imports it.

`@hydra.main` would discard the jobs' results and print a traceback for a typing mistake, so this
drives the objects that it wraps. Some of them are private, which is why Hydra is pinned below 1.4.
Moving to a newer Hydra means porting this file alone.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from hrleval.errors import UserError, missing_extra, unknown
from hrleval.settings import CONF

USER_CONFIGS = "--config-dir"
"""The flag for the user's own config folder, which also names it in Hydra's search path."""

Task: TypeAlias = Callable[[DictConfig], Any]
"""Runs one job, given its composed config."""
Submit: TypeAlias = Callable[[Sequence[Sequence[str]], int], list[Any]]
"""Runs jobs, given each one's overrides and the first one's number, and returns their results."""

_ROOT = "config"
_LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}
_NO_SWEEPERS = (
    "hrleval plays every combination of the values that you list, so it takes no other sweeper; "
    "leave out hydra/sweeper, and list the values, as in perturbation.std=0,0.1,0.2 -m"
)


class HydraSession:
    """Composes configs from the YAML files, and runs jobs with them."""

    def __init__(self, hydra: Hydra) -> None:
        self._hydra = hydra
        self._parser = OverridesParser.create(hydra.config_loader)

    def shared_config(self, overrides: Sequence[str]) -> DictConfig:
        """Compose what all jobs of a command line have in common, leaving out swept values."""
        config = self._hydra.compose_config(_ROOT, list(overrides), RunMode.MULTIRUN)
        if not str(config.hydra.sweeper.get("_target_")).endswith(".BasicSweeper"):
            raise UserError(_NO_SWEEPERS)
        return config

    def job_config(self, overrides: Sequence[str]) -> DictConfig:
        """Compose the config of one job."""
        return self._hydra.compose_config(_ROOT, list(overrides), RunMode.RUN)

    def expand(self, override: str) -> Iterator[str]:
        """Yield an override for each value of `override`: `a=1,2` gives `a=1` and `a=2`."""
        parsed = self._parser.parse_override(override)
        if not parsed.is_sweep_override():
            yield override
            return
        if not parsed.is_discrete_sweep():
            raise UserError(f"cannot sweep over '{override}'; list its values")
        for value in parsed.sweep_string_iterator():
            yield f"{parsed.get_key_element()}={value}"

    def value_of(self, override: str) -> Any:
        """Return the single value of `override`, as Hydra reads it."""
        return self._parser.parse_override(override).value()

    def show(self, overrides: Sequence[str], which: str) -> None:
        """Print a job's config as YAML. `which` is `job`, `hydra` or `all`."""
        self._hydra.show_cfg(_ROOT, list(overrides), which, package=None)

    def run(self, task: Task, overrides: Sequence[str]) -> Any:
        """Run one job in this process, and return its result."""
        return self._hydra.run(_ROOT, task, list(overrides)).return_value

    @contextmanager
    def launcher(self, task: Task, shared: DictConfig) -> Iterator[Submit]:
        """Start the launcher that `shared` names, and give the function that hands it jobs."""
        callbacks = Callbacks(shared)
        callbacks.on_multirun_start(config=shared, config_name=_ROOT)
        context = HydraContext(config_loader=self._hydra.config_loader, callbacks=callbacks)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=task, config=shared
        )

        def submit(jobs: Sequence[Sequence[str]], first_number: int) -> list[Any]:
            try:
                results = launcher.launch(jobs, initial_job_idx=first_number)
            except HydraException:
                raise
            except Exception as error:
                # Jobs return their own failures, so this is a refused or a killed process.
                cause = " ".join(str(error).split())[:300]
                raise UserError(
                    f"the launcher failed; resume=true keeps what was played: {cause}"
                ) from error
            return [result.return_value for result in results]

        yield submit
        callbacks.on_multirun_end(config=shared, config_name=_ROOT)


@contextmanager
def open_hydra(config_dir: Path | None) -> Iterator[HydraSession]:
    """Set Hydra up with the built-in config files, and the user's in `config_dir`."""
    version.setbase("1.3")
    search_path = create_config_search_path(str(CONF))
    if config_dir is not None:
        if not config_dir.is_dir():
            raise UserError(f"{USER_CONFIGS} '{config_dir}' is not a folder")
        search_path.prepend(
            USER_CONFIGS, f"file://{config_dir.resolve()}", SearchPathQuery("schema")
        )
    try:
        yield HydraSession(Hydra.create_main_hydra2("hrleval", search_path))
    finally:
        GlobalHydra.instance().clear()


def asks_for_sweep(config: DictConfig) -> bool:
    """Whether a config sets `hydra.mode: MULTIRUN` or chooses a launcher; either implies `-m`."""
    has_launcher = launcher_kind(config) != "BasicLauncher"
    return has_launcher or config.hydra.mode == RunMode.MULTIRUN


def launcher_kind(config: DictConfig) -> str:
    """Return the name of the launcher's class, such as `JoblibLauncher`."""
    return str(config.hydra.launcher._target_).rpartition(".")[2]


@dataclass(frozen=True)
class RunningJob:
    """What Hydra knows of the job that is running."""

    output: Path
    number: int | None
    """Its place in the sweep, or None outside a sweep."""
    overrides: list[str]
    """As they were typed, with interpolations such as `${oc.env:NAME}` unresolved."""
    config_dirs: list[str]
    choices: dict[str, str]
    """The file chosen for each part, by config key."""


def running_job() -> RunningJob:
    """Describe the job from within which this is called."""
    hydra = HydraConfig.get()
    typed: Any = OmegaConf.to_container(hydra.overrides.task)
    return RunningJob(
        output=Path(hydra.runtime.output_dir),
        number=hydra.job.num if hydra.mode == RunMode.MULTIRUN else None,
        overrides=[override.removeprefix("++") for override in typed],
        config_dirs=[s.path for s in hydra.runtime.config_sources if s.provider == USER_CONFIGS],
        choices={
            key.rpartition("@")[2]: choice
            for key, choice in hydra.runtime.choices.items()
            if choice and not key.startswith("hydra/")
        },
    )


def quote(text: str) -> str:
    """Quote a value so that Hydra takes it as text.

    Unquoted, spaces, accents and `=` break its grammar, and it reads 2027_01 as a number.
    """
    return text if text == "null" else QuotedString(text, Quote.single).with_quotes()


def explain_config_error(error: BaseException) -> str | None:
    """Shorten a page-long error of Hydra, OmegaConf or YAML to its cause. Others give None."""
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/sweeper":
            return _NO_SWEEPERS
        if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
            return str(missing_extra("this launcher", _LAUNCHER_EXTRAS[name]))
        if error.options:
            return str(unknown(group, name, error.options))
    if isinstance(error, OverrideParseException):
        return f"cannot read '{error.override.removeprefix('++')}'; put quotes around its value"
    if not isinstance(error, HydraException | OmegaConfBaseException | YAMLError):
        return None
    cause = f": {error.__cause__}" if error.__cause__ else ""
    return re.sub(r"\s*\n\s*", " ", f"{error}{cause}".partition("full_key")[0]).strip()
