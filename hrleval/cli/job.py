"""One job, as a launcher runs it: perhaps in another process, or on another machine."""

import atexit
import dataclasses
import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import psutil
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from hrleval.cli.arguments import key_of
from hrleval.cli.hydra_adapter import USER_CONFIGS, running_job
from hrleval.commands import Command, GateFailedError, Launch, Outcome, SavedAnywayError
from hrleval.errors import UserError, explain
from hrleval.evaluation.looks import Look
from hrleval.io.secrets import remember_secrets, without_secrets
from hrleval.settings import from_config


@dataclass(frozen=True)
class SweepContext:
    """What the jobs of one command line know of each other."""

    swept_keys: Collection[str] = ()
    concurrent_jobs: int = 1
    """How many of them run on one machine together."""
    parent_pid: int | None = None
    """The command line's process, where jobs run beside it and must not outlive it."""
    look: Look = Look()  # noqa: RUF009
    """What a gate asks of them this time."""


def run_job(context: SweepContext, config: DictConfig) -> Outcome:
    """Run one job. A failure is printed at once and returned, so that a sweep goes on."""
    launch = _launch(context)
    if context.parent_pid not in (None, os.getpid()):
        _exit_with(context.parent_pid)
    with _requeueing_as_interrupt():
        outcome = _attempt(launch, config)
    if outcome.error is not None:
        print(": ".join(filter(None, ["error", launch.label, outcome.error])), file=sys.stderr)
    return outcome


def plan_job(context: SweepContext, config: DictConfig) -> Outcome:
    """Return a job's settings without running it. A mistake in them is left for `run_job`."""
    try:
        return Outcome(_launch(context), command_of(config))
    except (ValueError, OmegaConfBaseException):
        return Outcome(_launch(context))


def _attempt(launch: Launch, config: DictConfig) -> Outcome:
    try:
        command = _with_run_names(command_of(config), launch)
        if command.makes_runs:
            _import_libraries()
        return Outcome(launch, command, folder=command.run(launch))
    except GateFailedError:
        return Outcome(launch, command, failed_gate=True)
    except SavedAnywayError as error:
        return Outcome(launch, command, error.folder, without_secrets(str(error)))
    except OmegaConfBaseException as error:
        message = str(error).partition("\n    full_key")[0]
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Such as a `sys.exit` in the user's code.
        message = describe_failure(error)
    return Outcome(launch, error=without_secrets(message))


def describe_failure(error: BaseException) -> str:
    """Return one line on why a job stopped. For a fault, first print its cleaned traceback."""
    if (message := explain(error)) is not None:
        return message
    lines = "".join(traceback.format_exception(error))
    print(without_secrets(lines), end="", file=sys.stderr)
    return f"{type(error).__name__}: {error}"


class _Requeued(KeyboardInterrupt):
    """Submitit has put this job back in Slurm's queue. Its argument is the exit code."""


@contextmanager
def _requeueing_as_interrupt() -> Iterator[None]:
    """Let submitit end a job that it requeues, which its signal handler does by `sys.exit`.

    Raised inside a simulator or a policy, that would be taken for a fault of the user's code, and
    the job would go on. It therefore travels up as an interrupt, and is an exit again at the top.
    """

    def handle(theirs: Callable[..., Any], *arguments: Any) -> None:
        try:
            theirs(*arguments)
        except SystemExit as error:
            raise _Requeued(error.code) from None

    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if callable(handler) and getattr(handler, "__module__", "").startswith("submitit."):
            signal.signal(number, partial(handle, handler))
    try:
        yield
    except _Requeued as requeued:
        raise SystemExit(*requeued.args) from None


def _with_run_names(command: Any, launch: Launch) -> Command:
    """Have the logged runs of a sweep named and grouped by what the sweep varies."""
    logger = getattr(command, "logger", None)
    if logger is None or not launch.sweep:
        return command
    labels = {key: getattr(command, key, None) for key in ("name", "method", "train_step")}
    labels |= getattr(command, "labels", {})
    return dataclasses.replace(command, logger=logger.in_sweep(launch.sweep, launch.swept, labels))


def command_of(config: DictConfig) -> Command:
    """Turn one job's config into its checked settings."""
    job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        plain: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} must be set: add {error.full_key}=...") from None
    remember_secrets(plain)  # An environment's error may repeat a key that the config gave it.
    return from_config(plain)


@cache
def _import_libraries() -> None:
    """Import the heavy libraries with the garbage collector off, which saves about a second."""
    gc.disable()
    try:
        import hrleval.evaluation.runner  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # A user's module may be among them, with a file to close.


@cache
def _exit_with(parent_pid: int) -> None:
    """End this process as soon as its parent has ended.

    Stopping dead is safe: the rows are on disk, and the folder's lock goes with the process.
    """

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _launch(context: SweepContext) -> Launch:
    job = running_job()
    overrides = without_secrets(job.overrides)
    values = {key_of(override): override.partition("=")[2] for override in overrides}
    return Launch(
        output=job.output,
        number=job.number or 0,
        neighbours=context.concurrent_jobs,
        in_sweep=job.number is not None,
        overrides=[*overrides, *(f"{USER_CONFIGS}={folder}" for folder in job.config_dirs)],
        swept={key: value for key, value in values.items() if key in context.swept_keys},
        choices=job.choices,
        look=context.look,
    )
