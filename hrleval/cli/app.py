"""Runs the jobs of one command line through Hydra, and sums them up.

`@hydra.main` would discard the jobs' results and print a traceback for a typing mistake, so this
drives the `Hydra` object that it wraps.
"""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hrleval.cli import arguments
from hrleval.cli.arguments import key_of
from hrleval.cli.job import plain, run_job
from hrleval.commands import Command, Outcome
from hrleval.errors import UserError, unknown
from hrleval.settings import locate

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_ROOT = "config"
_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")


def main(argv: Sequence[str] | None = None) -> int:
    """The entry point of `run.py` and of `hrleval`. Returns the exit code."""
    flags = arguments.parse(argv, CONF)
    # As under `python run.py`, a `_target_` or an environment may live in the current folder.
    sys.path.append(str(Path.cwd()))
    try:
        overrides = [arguments.rewrite(override) for override in flags.overrides]
        with _hydra(flags.config_dir) as hydra:
            if flags.cfg:
                hydra.show_cfg(_ROOT, overrides, flags.cfg, package=None)
                return 0
            return _run(hydra, overrides, flags.multirun)
    except (UserError, OSError, HydraException, OmegaConfBaseException) as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; finished episodes are kept for resume=true", file=sys.stderr)
        return 130


@contextlib.contextmanager
def _hydra(config_dir: Path | None) -> Iterator[Hydra]:
    version.setbase("1.3")
    search_path = create_config_search_path(str(CONF))
    if config_dir is not None:
        if not config_dir.is_dir():
            raise UserError(f"--config-dir '{config_dir}' is not a folder")
        search_path.append("command-line", f"file://{config_dir.resolve()}")
    try:
        yield Hydra.create_main_hydra2("hrleval", search_path)
    finally:
        GlobalHydra.instance().clear()


def _run(hydra: Hydra, overrides: list[str], multirun: bool) -> int:
    shared = hydra.compose_config(_ROOT, overrides, RunMode.MULTIRUN)  # Leaves out swept values.
    command: type[Command] = locate(shared._target_)
    sweep = command.makes_runs and (multirun or shared.hydra.mode == RunMode.MULTIRUN)
    params = dict(shared.hydra.sweeper.get("params") or {})
    overrides = _replacing(params, overrides)
    swept = _swept_keys([f"{key}={values}" for key, values in params.items()] + overrides)
    if swept and not sweep:
        raise UserError(f"{swept[0]} has several values; add -m to sweep over them")

    output = _output_folder(shared, overrides) if command.makes_runs else Path()
    overrides += [f"{key}={arguments.quote(str(output))}" for key in _FOLDER_KEYS]
    overrides += [f"hydra.mode={'MULTIRUN' if sweep else 'RUN'}"]
    outcomes = _launch(hydra, overrides, swept, output if sweep else None)

    failed = sum(outcome.error is not None for outcome in outcomes)
    if failed < len(outcomes):
        settings = {key: value for key, value in shared.items() if key != "hydra"}
        command.conclude(outcomes, plain(OmegaConf.create(settings)))
    elif not any(output.iterdir()):
        output.rmdir()
    if failed and len(outcomes) > 1:
        raise UserError(f"{failed} of {len(outcomes)} jobs failed")
    return int(failed > 0)


def _launch(
    hydra: Hydra, overrides: list[str], swept: list[str], sweep_folder: Path | None
) -> list[Outcome]:
    job = partial(run_job, swept)
    if sweep_folder is None:
        return [hydra.run(_ROOT, job, overrides).return_value]
    try:
        batches = hydra.multirun(_ROOT, job, overrides)
    finally:  # The manifests are the only record: Hydra's would describe the last launch alone.
        (sweep_folder / "multirun.yaml").unlink(missing_ok=True)
    return [result.return_value for batch in batches for result in batch]


def _replacing(params: dict[str, str], overrides: list[str]) -> list[str]:
    """Spell keys as an experiment's sweep does, so that they replace its values, not cross them."""
    spelling = {key_of(key): key for key in params}
    split = [override.partition("=") for override in overrides]
    return [spelling.get(key_of(key), key) + equals + value for key, equals, value in split]


def _swept_keys(overrides: list[str]) -> list[str]:
    parsed = OverridesParser.create().parse_overrides(overrides)
    latest = {key_of(text): override for text, override in zip(overrides, parsed, strict=True)}
    return [key for key, override in latest.items() if override.is_sweep_override()]


def _output_folder(shared: DictConfig, overrides: list[str]) -> Path:
    output, resume = Path(shared.hydra.sweep.dir).expanduser(), shared.get("resume")
    if resume and not output.exists() and not any(key_of(o) in _FOLDER_KEYS for o in overrides):
        raise UserError("resume=true needs the earlier run's folder: add hydra.run.dir=DIR")
    if not resume and any([*output.glob("manifest.json"), *output.glob("*/manifest.json")]):
        hint = "add resume=true, or use" if "resume" in shared else "use"
        raise UserError(f"'{output}' already holds a run; {hint} another folder")
    return output


def _explain(error: Exception) -> str:
    """Hydra's messages run to a page; keep what names the cause."""
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return str(unknown(group, name, error.options))
    if isinstance(error, OverrideParseException):
        return f"cannot read '{error.override.removeprefix('++')}'; put quotes around its value"
    if isinstance(error, UserError | OSError):
        return str(error)
    cause = f": {error.__cause__}" if error.__cause__ else ""
    return re.sub(r"\s*\n\s*", " ", f"{error}{cause}".partition("full_key")[0]).strip()
