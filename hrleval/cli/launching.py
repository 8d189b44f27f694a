"""Hands jobs to Hydra's launcher, without oversubscribing this machine."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig
from omegaconf.errors import InterpolationResolutionError

from hrleval.cli.arguments import ROOT, for_hydra, key_of, quote
from hrleval.cli.job import Crew, command_of, run_job
from hrleval.cli.plan import Plan
from hrleval.commands import Outcome
from hrleval.errors import UserError
from hrleval.io.console import progress_bar
from hrleval.io.files import locked
from hrleval.protocols import available_cores
from hrleval.settings import GROUPS

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")

_CHECKED_AT_EACH_END = 4


def launch_one(hydra: Hydra, plan: Plan, overrides: Sequence[str], output: Path) -> list[Outcome]:
    """Run the plan's only job in this process."""
    job = [*plan.jobs[0], *for_hydra(overrides), *_placement(output, RunMode.RUN)]
    return [hydra.run(ROOT, partial(run_job, Crew()), job).return_value]


def launch_sweep(hydra: Hydra, plan: Plan, overrides: Sequence[str], output: Path) -> list[Outcome]:
    """Run every job, and return their outcomes in the order of the plan."""
    if len(plan.jobs) > 1:
        _check_settings(hydra, plan)
    placed = [*overrides, *_placement(output, RunMode.MULTIRUN)]
    shared = hydra.compose_config(ROOT, placed, RunMode.MULTIRUN)
    crew, batch = _crew(shared.hydra.launcher, plan)
    callbacks = Callbacks(shared)
    callbacks.on_multirun_start(config=shared, config_name=ROOT)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(config_loader=hydra.config_loader, callbacks=callbacks),
        task_function=partial(run_job, crew),
        config=shared,
    )
    outcomes: list[Outcome] = []
    with locked(output), progress_bar(len(plan.jobs), "job", disable=len(plan.jobs) == 1) as bar:
        for start in range(0, len(plan.jobs), batch):
            results = _launched(launcher, plan.jobs[start : start + batch], start)
            outcomes += [result.return_value for result in results]
            bar.update(len(results))
    callbacks.on_multirun_end(config=shared, config_name=ROOT)
    return outcomes


def _placement(output: Path, mode: RunMode) -> list[str]:
    return [*(f"{key}={quote(str(output))}" for key in FOLDER_KEYS), f"hydra.mode={mode.name}"]


def _check_settings(hydra: Hydra, plan: Plan) -> None:
    """A mistake stops the sweep before it starts, and is told once."""
    for job in _examples(plan):
        config = hydra.compose_config(ROOT, list(job), RunMode.RUN)
        with suppress(InterpolationResolutionError):  # Some resolve only inside their job.
            command_of(config)


def _examples(plan: Plan) -> Collection[tuple[str, ...]]:
    """A job for each swept value; of a long list of numbers or files, for those at its ends."""
    examples = [plan.jobs[0]]
    for key in set(plan.swept) - {"agent.checkpoint"}:  # A damaged file fails only its own job.
        jobs = [*{o: job for job in plan.jobs[::-1] for o in job if key_of(o) == key}.values()]
        ends = jobs[:_CHECKED_AT_EACH_END] + jobs[-_CHECKED_AT_EACH_END:]
        examples += jobs if key in GROUPS or "@" in key else ends
    return sorted(set(map(tuple, examples)))


def _launched(launcher: Launcher, jobs: list[list[str]], start: int) -> Sequence[JobReturn]:
    """Jobs return their own failures, so what is raised here is a refused or a killed process."""
    try:
        return launcher.launch(jobs, initial_job_idx=start)
    except HydraException:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"the launcher failed; resume=true keeps what was played: {cause}"
        ) from error


def _crew(launcher: DictConfig, plan: Plan) -> tuple[Crew, int]:
    """How the jobs will share this machine, and how many to hand over in one call."""
    kind, cores, jobs = launcher._target_.rpartition(".")[2], available_cores(), len(plan.jobs)
    if kind == "JoblibLauncher":
        workers = launcher.n_jobs if launcher.n_jobs > 0 else max(cores + 1 + launcher.n_jobs, 1)
        return Crew(plan.swept, min(workers, jobs), os.getpid()), jobs
    if kind == "LocalLauncher":  # Submitit starts a process for every job that it is given.
        return Crew(plan.swept, min(cores, jobs), os.getpid()), cores
    return Crew(plan.swept), 1 if kind == "BasicLauncher" else jobs
