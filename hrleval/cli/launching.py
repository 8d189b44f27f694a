"""Hands jobs to Hydra's launcher, without oversubscribing this machine."""

import dataclasses
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from omegaconf import DictConfig
from omegaconf.errors import InterpolationResolutionError

from hrleval.cli.arguments import for_hydra, key_of
from hrleval.cli.hydra_adapter import HydraSession, launcher_kind, quote
from hrleval.cli.job import SweepContext, command_of, plan_job, run_job
from hrleval.cli.plan import SweepPlan, check_same_launch
from hrleval.commands import Outcome
from hrleval.errors import UserError
from hrleval.evaluation.looks import Look
from hrleval.io.console import progress_bar
from hrleval.io.files import locked
from hrleval.protocols import available_cores
from hrleval.settings import GROUPS

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")

_CHECKED_AT_EACH_END = 4


def launch_one(hydra: HydraSession, plan: SweepPlan, output: Path) -> list[Outcome]:
    """Run the plan's only job in this process."""
    job = [*plan.jobs[0], *for_hydra(plan.overrides), *_placement(output, "RUN")]

    def run(look: Look, _: Sequence[int]) -> list[Outcome]:
        return [hydra.run(partial(run_job, SweepContext(look=look)), job)]

    return _in_looks(run, 1)


def launch_sweep(hydra: HydraSession, plan: SweepPlan, output: Path) -> list[Outcome]:
    """Run every job, and return their outcomes in the order of the plan."""
    if len(plan.jobs) > 1:
        _check_settings(hydra, plan)
    shared = hydra.shared_config([*plan.overrides, *_placement(output, "MULTIRUN")])
    context, batch_size = _share_machine(shared, plan)
    batch_size = min(batch_size, shared.hydra.sweeper.get("max_batch_size") or batch_size)

    def run(look: Look, numbers: Sequence[int]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        task = partial(run_job, dataclasses.replace(context, look=look))
        with (
            hydra.launcher(task, shared) as submit,
            progress_bar(len(numbers), "job", disable=len(numbers) == 1) as bar,
        ):
            for start in range(0, len(numbers), batch_size):
                jobs = [plan.jobs[number] for number in numbers[start : start + batch_size]]
                outcomes += submit(jobs, start)
                bar.update(len(jobs))
        return outcomes

    with locked(output):
        may_use_warp = shared.get("physics") == "warp" or "physics" in plan.swept
        if may_use_warp and launcher_kind(shared) == "BasicLauncher":
            _play_ahead(hydra, shared, context, plan)
        outcomes = _in_looks(run, len(plan.jobs))
    # Submitit passes each job its config in a pickle, with any key or password as it was typed.
    for path in output.glob(".submitit/**/*.pkl"):
        path.unlink()
    return outcomes


def _play_ahead(
    hydra: HydraSession, shared: DictConfig, context: SweepContext, plan: SweepPlan
) -> None:
    """Show the command all of its jobs, since one at a time they would leave a GPU mostly idle."""
    with hydra.launcher(partial(plan_job, context), shared) as submit:
        planned = [outcome for outcome in submit(plan.jobs, 0) if outcome.command]
    if len(planned) > 1:
        planned[0].command.play_ahead(planned)


def _in_looks(run: Callable[[Look, Sequence[int]], list[Outcome]], jobs: int) -> list[Outcome]:
    """Run the jobs with these numbers once or, for a gate, again after each of its looks."""
    outcomes: dict[int, Outcome] = {}
    look: Look | None = Look()
    numbers = list(range(jobs))
    while look is not None:
        outcomes |= zip(numbers, run(look, numbers), strict=True)
        numbers = [number for number in numbers if outcomes[number].error is None]
        command = outcomes[numbers[0]].command if numbers else None
        look = command.next_look(look, list(outcomes.values())) if command else None
    return list(outcomes.values())


def _placement(output: Path, mode: str) -> list[str]:
    return [*(f"{key}={quote(str(output))}" for key in FOLDER_KEYS), f"hydra.mode={mode}"]


def _check_settings(hydra: HydraSession, plan: SweepPlan) -> None:
    """Stop a sweep with a mistake before it starts, so that the mistake is told once."""
    reports = []
    for job in _sample_jobs(plan):
        config = hydra.job_config([*job, *for_hydra(plan.overrides)])
        check_same_launch(plan.shared, config)
        with suppress(InterpolationResolutionError):  # Some resolve only inside their job.
            reports.append(getattr(command_of(config), "report", None))
    # The first job's settings sum up the sweep, so any other job's gate would go unheard.
    gates = [report for report in reports if report and report.is_gate]
    if gates and any(report != gates[0] for report in reports):
        raise UserError(
            "a sweep has one gate, so its jobs must agree in report.*; give each key one value, "
            "and apply another gate afterwards with command=report"
        )


def _sample_jobs(plan: SweepPlan) -> Collection[tuple[str, ...]]:
    """Pick a job for each swept value; of a long list of numbers, only for those at its ends."""
    samples = [plan.jobs[0]]
    for key in set(plan.swept) - {"agent.checkpoint"}:  # A damaged file fails only its own job.
        first_with_value: dict[str, list[str]] = {}
        for job in plan.jobs:
            for override in job:
                if key_of(override) == key:
                    first_with_value.setdefault(override, job)
        jobs = list(first_with_value.values())
        is_choice = key in GROUPS or "@" in key
        samples += jobs if is_choice else jobs[:_CHECKED_AT_EACH_END] + jobs[-_CHECKED_AT_EACH_END:]
    return sorted(set(map(tuple, samples)))


def _share_machine(shared: DictConfig, plan: SweepPlan) -> tuple[SweepContext, int]:
    """Return how the jobs will share this machine, and how many to hand over in one call."""
    kind, cores, jobs = launcher_kind(shared), available_cores(), len(plan.jobs)
    if kind == "JoblibLauncher":
        n_jobs = shared.hydra.launcher.n_jobs  # Joblib counts a negative one back from all cores.
        workers = n_jobs if n_jobs > 0 else max(cores + 1 + n_jobs, 1)
        return SweepContext(plan.swept, min(workers, jobs), os.getpid()), jobs
    if kind == "LocalLauncher":  # Submitit starts a process for every job that it is given.
        return SweepContext(plan.swept, min(cores, jobs), os.getpid()), cores
    return SweepContext(plan.swept), 1 if kind == "BasicLauncher" else jobs
