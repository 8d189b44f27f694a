"""Hands jobs to Hydra's launcher, without oversubscribing this machine."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from hrleval.cli.arguments import GROUPS, ROOT, key_of, quote
from hrleval.cli.job import run_job
from hrleval.cli.plan import Plan
from hrleval.commands import Outcome
from hrleval.files import locked
from hrleval.progress import progress_bar
from hrleval.protocols import available_cores

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")


def launch_one(hydra: Hydra, plan: Plan, overrides: Sequence[str], output: Path) -> list[Outcome]:
    """Run the plan's only job in this process."""
    for_hydra = [override for override in overrides if key_of(override).startswith("hydra")]
    job = [*plan.jobs[0], *for_hydra, *_placement(output, RunMode.RUN)]
    return [hydra.run(ROOT, partial(run_job, [], 1), job).return_value]


def launch_sweep(hydra: Hydra, plan: Plan, overrides: Sequence[str], output: Path) -> list[Outcome]:
    """Run every job, and return their outcomes in the order of the plan."""
    _check_choices(hydra, plan)
    placed = [*overrides, *_placement(output, RunMode.MULTIRUN)]
    shared = hydra.compose_config(ROOT, placed, RunMode.MULTIRUN)
    at_once, batch = _concurrency(shared.hydra.launcher, len(plan.jobs))
    callbacks = Callbacks(shared)
    callbacks.on_multirun_start(config=shared, config_name=ROOT)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(config_loader=hydra.config_loader, callbacks=callbacks),
        task_function=partial(run_job, plan.swept, at_once),
        config=shared,
    )
    outcomes: list[Outcome] = []
    with locked(output), progress_bar(len(plan.jobs), "job", disable=len(plan.jobs) == 1) as bar:
        for start in range(0, len(plan.jobs), batch):
            results = launcher.launch(plan.jobs[start : start + batch], initial_job_idx=start)
            outcomes += [result.return_value for result in results]
            bar.update(len(results))
    callbacks.on_multirun_end(config=shared, config_name=ROOT)
    return outcomes


def _placement(output: Path, mode: RunMode) -> list[str]:
    return [*(f"{key}={quote(str(output))}" for key in FOLDER_KEYS), f"hydra.mode={mode.name}"]


def _check_choices(hydra: Hydra, plan: Plan) -> None:
    """A misspelt choice stops the sweep before it starts, not halfway."""
    keys = [key for key in plan.swept if key in GROUPS or "@" in key]
    examples = {o: job for job in plan.jobs for o in job if key_of(o) in keys}
    for job in examples.values():
        hydra.compose_config(ROOT, job, RunMode.RUN)


def _concurrency(launcher: DictConfig, jobs: int) -> tuple[int, int]:
    """How many jobs will share this machine, and how many to hand over in one call."""
    kind, cores = launcher._target_.rpartition(".")[2], available_cores()
    if kind == "JoblibLauncher":
        workers = launcher.n_jobs if launcher.n_jobs > 0 else max(cores + 1 + launcher.n_jobs, 1)
        return min(workers, jobs), jobs
    if kind == "LocalLauncher":  # Submitit starts a process for every job that it is given.
        return min(cores, jobs), cores
    return 1, 1 if kind == "BasicLauncher" else jobs
