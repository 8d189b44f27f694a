"""The program's entry point: plans the jobs of one command line, runs them and sums them up."""

import contextlib
import io
import os
import shlex
import shutil
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import yaml
from omegaconf import DictConfig

from hrleval.cli import arguments, launching
from hrleval.cli.arguments import key_of
from hrleval.cli.hydra_adapter import (
    HydraSession,
    asks_for_sweep,
    explain_config_error,
    open_hydra,
)
from hrleval.cli.job import describe_failure
from hrleval.cli.plan import plan_jobs
from hrleval.commands import Command, GateFailedError, Outcome
from hrleval.errors import UserError, check_system
from hrleval.evaluation.manifest import NAME
from hrleval.io.console import note, warn
from hrleval.io.files import LOCK, refuse_links, require_room
from hrleval.io.secrets import remember_secrets, without_secrets
from hrleval.settings import CONF, locate

_GATE_FAILED = 3
"""An error exits with 1, and a flag that cannot be read with 2."""
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, as `run.py` and `hrleval` do, and return its exit code."""
    flags = arguments.parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    for override in flags.overrides:
        key, _, value = override.partition("=")
        remember_secrets({key: value.strip("'\"")})
    try:
        check_system()  # Before anything that only POSIX systems have.
        _interrupt_on_sigterm()
        overrides = [arguments.rewrite(override) for override in flags.overrides]
        _check_hidden_files(flags.config_dir, overrides)
        with _warnings_as_notices(), open_hydra(flags.config_dir) as hydra:
            if flags.cfg:
                return _show_config(hydra, overrides, flags.cfg)
            return _run(hydra, overrides, flags.multirun)
    except GateFailedError:
        return _GATE_FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BaseException as error:  # The user's module may call `sys.exit` as it is imported.
        message = explain_config_error(error) or describe_failure(error)
        print(f"error: {without_secrets(message)}", file=sys.stderr)
        return 1


def _interrupt_on_sigterm() -> None:
    """Treat a scheduler's SIGTERM as Ctrl-C, so that the run can be resumed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A process that an environment forks, as AsyncVectorEnv does, is ended quietly by that signal.
    os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))


@contextlib.contextmanager
def _warnings_as_notices() -> Iterator[None]:
    """Show libraries' warnings as our own are: one line each, and without secrets."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"warning: {without_secrets(str(message))}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual


def _check_hidden_files(config_dir: Path | None, overrides: Sequence[str]) -> None:
    """Hydra would silently take a built-in file in place of the user's of the same name."""
    chosen = set()
    for override in overrides:
        group = key_of(override).partition("@")[0]
        chosen |= {(group, name) for name in override.partition("=")[2].split(",")}
    for path in sorted(config_dir.glob("*/*.yaml")) if config_dir else ():
        built_in = CONF / path.parent.name / path.name
        if built_in.exists() and not built_in.samefile(path):
            problem = f"'{path}' is hidden by the built-in file of that name; rename it"
            if (path.parent.name, path.stem) in chosen:
                raise UserError(problem)
            warn(problem)


def _show_config(hydra: HydraSession, overrides: list[str], which: str) -> int:
    """Print the first job's config, without looking for any files of `checkpoints`."""
    first = plan_jobs(hydra, overrides, with_files=False).jobs[0]
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        hydra.show(first + arguments.for_hydra(overrides), which)
    config = without_secrets(yaml.safe_load(shown.getvalue()))
    print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")
    return 0


def _run(hydra: HydraSession, overrides: list[str], multirun: bool) -> int:
    keys = {key_of(override) for override in overrides}
    names_folder = not keys.isdisjoint(launching.FOLDER_KEYS)
    plan = plan_jobs(hydra, overrides)
    is_requeued = names_folder and int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
    if is_requeued and "resume" in plan.shared:
        plan = plan_jobs(hydra, [*overrides, "resume=true"])
    shared = plan.shared
    command = locate(str(shared._target_))
    if not (isinstance(command, type) and issubclass(command, Command)):
        raise UserError(f"_target_ '{shared._target_}' is not a command; choose one with command=")
    is_sweep = multirun or asks_for_sweep(shared) or "hydra/launcher" in keys
    is_sweep = is_sweep or bool(shared.get("checkpoints"))
    if plan.swept and not (is_sweep and command.makes_runs):
        hint = "add -m to sweep over them" if command.makes_runs else "this command takes one"
        raise UserError(f"{plan.swept[0]} has several values; {hint}")
    if not command.makes_runs:
        if "hydra/launcher" in keys:
            raise UserError("this command runs in this process; leave out hydra/launcher")
        return _conclude(launching.launch_one(hydra, plan, Path()))

    output = _output_folder(shared, keys, is_sweep)
    _check_output(output, shared, names_folder, is_sweep)
    launch = launching.launch_sweep if is_sweep else launching.launch_one
    is_new = not output.exists()
    try:
        outcomes = launch(hydra, plan, output)
    except KeyboardInterrupt:
        hint = f"; resume=true hydra.run.dir={shlex.quote(str(output))} continues it"
        print(f"interrupted{hint if 'resume' in shared else ''}", file=sys.stderr)
        return _INTERRUPTED
    finally:
        if is_new:
            _remove_if_unused(output)
    return _conclude(outcomes)


def _output_folder(shared: DictConfig, keys: set[str], is_sweep: bool) -> Path:
    """Either key names the folder. One that was typed beats one that an experiment file sets."""
    takes_run_dir = "hydra.run.dir" in keys and not (is_sweep and "hydra.sweep.dir" in keys)
    return Path(shared.hydra.run.dir if takes_run_dir else shared.hydra.sweep.dir).expanduser()


def _check_output(output: Path, shared: DictConfig, names_folder: bool, is_sweep: bool) -> None:
    """Refuse a used folder, unless `resume` continues the same kind of run that it holds."""
    require_room(output, "hydra.run.dir")
    holds_run, holds_sweep = (output / NAME).exists(), any(output.glob(f"*/{NAME}"))
    if not shared.get("resume"):
        if holds_run or holds_sweep:
            hint = "add resume=true, or use" if "resume" in shared else "use"
            raise UserError(f"'{output}' already holds a run; {hint} another folder")
    elif holds_run or holds_sweep:
        if holds_run == is_sweep:
            kind = "one run: leave out -m" if holds_run else "a sweep: add -m"
            raise UserError(f"'{output}' holds {kind} to resume it")
        refuse_links(output)
    elif names_folder:
        note(f"nothing to resume in '{output}', so starting there")
    else:
        raise UserError("resume=true needs the earlier run's folder: add hydra.run.dir=DIR")


def _remove_if_unused(output: Path) -> None:
    if output.is_dir() and all(path.name == LOCK for path in output.iterdir()):
        shutil.rmtree(output)


def _conclude(outcomes: Sequence[Outcome]) -> int:
    """Let the command sum up its jobs, and return the exit code."""
    succeeded = [outcome.command for outcome in outcomes if outcome.command]
    failed = sum(outcome.error is not None for outcome in outcomes)
    if succeeded:
        succeeded[0].conclude(outcomes)
    if failed and len(outcomes) > 1:
        raise UserError(f"{failed} of {len(outcomes)} jobs failed")
    return _GATE_FAILED if any(outcome.failed_gate for outcome in outcomes) else int(failed > 0)
