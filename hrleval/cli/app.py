"""Runs the jobs of one command line through Hydra, and sums them up.

`@hydra.main` would discard the jobs' results and print a traceback for a typing mistake, so this
drives the `Hydra` object that it wraps.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from hrleval.cli import arguments, launching
from hrleval.cli.arguments import ROOT, USER_CONFIGS, key_of
from hrleval.cli.plan import Plan, plan_jobs
from hrleval.commands import Command, Outcome
from hrleval.errors import UserError, explain, missing_extra, unknown
from hrleval.evaluation.manifest import NAME
from hrleval.io.files import LOCK, refuse_links, require_room
from hrleval.io.secrets import without_secrets
from hrleval.settings import CONF, locate

_INTERRUPTED = 130
_LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}


def main(argv: Sequence[str] | None = None) -> int:
    """The entry point of `run.py` and of `hrleval`. Returns the exit code."""
    flags = arguments.parse(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        overrides = [arguments.rewrite(override) for override in flags.overrides]
        _report_hidden(flags.config_dir, overrides)
        with _short_warnings(), _hydra(flags.config_dir) as hydra:
            if flags.cfg:
                return _show(hydra, overrides, flags.cfg)
            return _run(hydra, overrides, flags.multirun)
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        print(f"error: {without_secrets(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


@contextlib.contextmanager
def _short_warnings() -> Iterator[None]:
    """Without the line of source that raised them."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual


@contextlib.contextmanager
def _hydra(config_dir: Path | None) -> Iterator[Hydra]:
    version.setbase("1.3")
    search_path = create_config_search_path(str(CONF))
    if config_dir is not None:
        if not config_dir.is_dir():
            raise UserError(f"--config-dir '{config_dir}' is not a folder")
        search_path.prepend(
            USER_CONFIGS, f"file://{config_dir.resolve()}", SearchPathQuery("schema")
        )
    try:
        yield Hydra.create_main_hydra2("hrleval", search_path)
    finally:
        GlobalHydra.instance().clear()


def _report_hidden(config_dir: Path | None, overrides: Sequence[str]) -> None:
    """Hydra would silently take a built-in file in place of the user's of the same name."""
    chosen = {
        (key_of(o).partition("@")[0], name)
        for o in overrides
        for name in o.partition("=")[2].split(",")
    }
    for path in sorted(config_dir.glob("*/*.yaml")) if config_dir else ():
        built_in = CONF / path.parent.name / path.name
        if built_in.exists() and not built_in.samefile(path):
            problem = f"'{path}' is hidden by the built-in file of that name; rename it"
            if (path.parent.name, path.stem) in chosen:
                raise UserError(problem)
            print(f"warning: {problem}", file=sys.stderr)


def _show(hydra: Hydra, overrides: list[str], which: str) -> int:
    """Print the first job's config, without looking for any files of `checkpoints`."""
    shared = hydra.compose_config(ROOT, overrides, RunMode.MULTIRUN)
    OmegaConf.update(shared, "checkpoints", None, force_add=True)
    first = _plan(hydra, shared, overrides).jobs[0]
    hydra.show_cfg(ROOT, first + arguments.for_hydra(overrides), which, package=None)
    return 0


def _run(hydra: Hydra, overrides: list[str], multirun: bool) -> int:
    shared = hydra.compose_config(ROOT, overrides, RunMode.MULTIRUN)  # Leaves out swept values.
    keys = {key_of(override) for override in overrides}
    is_requeued = int(os.environ.get("SLURM_RESTART_COUNT", 0)) and keys & {*launching.FOLDER_KEYS}
    if is_requeued and "resume" in shared:
        shared.resume, overrides = True, [*overrides, "resume=true"]
    command = locate(str(shared._target_))
    if not (isinstance(command, type) and issubclass(command, Command)):
        raise UserError(f"_target_ '{shared._target_}' is not a command; choose one with command=")
    plan = _plan(hydra, shared, overrides)
    asked = multirun or shared.hydra.mode == RunMode.MULTIRUN or shared.get("checkpoints")
    asked = bool(asked or "hydra/launcher" in keys)
    if plan.swept and not (asked and command.makes_runs):
        hint = "add -m to sweep over them" if command.makes_runs else "this command takes one"
        raise UserError(f"{plan.swept[0]} has several values; {hint}")
    if not command.makes_runs:
        return _conclude(launching.launch_one(hydra, plan, overrides, Path()))

    output = Path(shared.hydra.sweep.dir).expanduser()
    _check_output(output, shared, keys, asked)
    launch = launching.launch_sweep if asked else launching.launch_one
    is_new = not output.exists()
    try:
        outcomes = launch(hydra, plan, overrides, output)
    except KeyboardInterrupt:
        hint = f"; resume=true hydra.run.dir={shlex.quote(str(output))} continues it"
        print(f"interrupted{hint * ('resume' in shared)}", file=sys.stderr)
        return _INTERRUPTED
    finally:
        if is_new:
            _remove_if_unused(output)
    return _conclude(outcomes)


def _plan(hydra: Hydra, shared: DictConfig, overrides: Sequence[str]) -> Plan:
    """An experiment's sweep comes first, so that the command line can replace its values."""
    params = shared.hydra.sweeper.get("params") or {}
    studied = [arguments.rewrite(f"{key}={values}") for key, values in params.items()]
    of_jobs = [o for o in [*studied, *overrides] if not arguments.for_hydra([o])]
    parser = OverridesParser.create(hydra.config_loader)
    return plan_jobs(of_jobs, shared.get("checkpoints"), shared.get("episode_seeds"), parser)


def _check_output(output: Path, shared: DictConfig, keys: set[str], sweep: bool) -> None:
    require_room(output, "hydra.run.dir")
    holds_run, holds_sweep = (output / NAME).exists(), any(output.glob(f"*/{NAME}"))
    if not shared.get("resume"):
        if holds_run or holds_sweep:
            hint = "add resume=true, or use" if "resume" in shared else "use"
            raise UserError(f"'{output}' already holds a run; {hint} another folder")
    elif holds_run or holds_sweep:
        if holds_run == sweep:
            kind = "one run: leave out -m" if holds_run else "a sweep: add -m"
            raise UserError(f"'{output}' holds {kind} to resume it")
        refuse_links(output)
    elif keys & {*launching.FOLDER_KEYS}:
        print(f"note: nothing to resume in '{output}', so starting there", file=sys.stderr)
    else:
        raise UserError("resume=true needs the earlier run's folder: add hydra.run.dir=DIR")


def _remove_if_unused(output: Path) -> None:
    if output.is_dir() and all(path.name == LOCK for path in output.iterdir()):
        shutil.rmtree(output)


def _conclude(outcomes: Sequence[Outcome]) -> int:
    succeeded = [outcome.command for outcome in outcomes if outcome.command]
    failed = sum(outcome.error is not None for outcome in outcomes)
    if succeeded:
        succeeded[0].conclude(outcomes)
    if failed and len(outcomes) > 1:
        raise UserError(f"{failed} of {len(outcomes)} jobs failed")
    return int(failed > 0)


def _explain(error: Exception) -> str | None:
    """Hydra's messages run to a page; keep what names the cause."""
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
            return str(missing_extra("this launcher", _LAUNCHER_EXTRAS[name]))
        if error.options:
            return str(unknown(group, name, error.options))
    if isinstance(error, OverrideParseException):
        return f"cannot read '{error.override.removeprefix('++')}'; put quotes around its value"
    if not isinstance(error, HydraException | OmegaConfBaseException | YAMLError):
        return explain(error)
    cause = f": {error.__cause__}" if error.__cause__ else ""
    return re.sub(r"\s*\n\s*", " ", f"{error}{cause}".partition("full_key")[0]).strip()
