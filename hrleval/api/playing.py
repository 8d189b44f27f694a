"""`hrleval.evaluate` and `hrleval.sweep`: play episodes, in memory or into folders."""

import dataclasses
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hrleval.agents.random import Random
from hrleval.agents.sb3 import live
from hrleval.analysis.study.settings import ReportSettings
from hrleval.api.arguments import (
    AnyLogger,
    AnyPerturbation,
    Folder,
    agent_settings,
    checking,
    env_of,
    evaluation_of,
    logger_settings,
    writable,
)
from hrleval.api.results import Gate, Runs
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.identity import agent_content
from hrleval.evaluation.looks import Look
from hrleval.evaluation.manifest import NAME
from hrleval.evaluation.settings import LABELS, Evaluation
from hrleval.io.console import progress_bar, warn
from hrleval.io.files import locked
from hrleval.io.secrets import without_secrets
from hrleval.protocols import LoggerSettings, ObserverSettings
from hrleval.settings import choices
from hrleval.workflows import MAX_JOBS
from hrleval.workflows.checkpoint_sets import env_id_of, find_checkpoints
from hrleval.workflows.evaluate import job_folder, log_run, run_evaluation


def evaluate(
    agent: Any,
    env: Any = None,
    *,
    perturbation: AnyPerturbation | None = None,
    observers: Sequence[ObserverSettings] | Mapping[str, ObserverSettings] = (),
    deterministic: bool | None = None,
    folder: Folder | None = None,
    logger: AnyLogger | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Play a fixed list of seeded episodes, and return their rows and summary.

    Args:
        agent: A checkpoint's path, a live Stable-Baselines3 model, a policy (a function or a torch
            module), an `Agent`, a name such as `"hsd3"`, or an agent's settings.
        env: A Gymnasium id, a function that makes an environment, a batch such as a `VectorEnv`,
            a name such as `"walker"`, or an environment's settings. By default it is the one that
            the checkpoint names.
        perturbation: A disturbance by its name, as `"obs_noise"`, or with its settings, as
            `{"action_noise": {"std": 0.2}}`. Several names apply together, in their order. A
            settings object such as `ActionNoise(std=0.2)` will also do.
        observers: The settings of observers that add columns of your own to the rows.
        deterministic: Whether the agent takes its likeliest action, or samples one. By default the
            agent's settings decide.
        folder: The run folder to write. Without one, nothing is written.
        logger: Where the run goes besides its folder: `"wandb"`, `"tensorboard"`, or a name with
            its settings, as `{"wandb": {"mode": "online"}}`. By default it goes nowhere else.
        resume: Whether to continue the run in `folder`, playing only what is missing.
        progress: Whether to show a progress bar.
        **settings: Any other key of the command line, such as `episodes`, `seed` or `max_steps`,
            but for `report` and `checkpoints`, which `sweep` takes. Those of the agent and the
            environment keep their dots: `**{"env.task": "gaps"}`.

    Returns:
        A `Result`, whose `episodes` is a DataFrame with a row for each episode, and whose `summary`
        is a dictionary of means and rates with their 95% intervals.

    Raises:
        UserError: If a setting is wrong, or the agent does not fit the environment.
    """
    path = writable(folder, resume)
    logger = logger_settings(logger, path)
    settings |= {"perturbation": perturbation, "observers": observers}
    job = _Job.of(_Contender.of(agent), env, settings | {"deterministic": deterministic})
    result = job.keep(run_evaluation(job.evaluation, path, resume=resume, progress=progress))
    if path:
        log_run(logger, path)
    return result


def sweep(
    agents: Any = None,
    envs: Any = None,
    *,
    perturbation: AnyPerturbation | Sequence[AnyPerturbation | None] | None = None,
    checkpoints: Folder | None = None,
    report: Mapping[str, Any] | None = None,
    folder: Folder | None = None,
    logger: AnyLogger | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Runs:
    """Evaluate every combination of agents, environments and listed values, on the same episodes.

    A list is swept wherever it stands, as in `seed=[0, 1]` or `{"obs_noise": {"std": [0, 0.1]}}`.
    Write a tuple for one value that has several parts. `episode_seeds` and `observers` are never
    swept. A job that fails is warned of and listed in `Runs.failures`, and the others go on.

    Args:
        agents: An agent as `evaluate` takes it, or a list of them. A dictionary gives each its
            `method` label, and one within it each `train_seed`: `{"ppo": {1: "a.zip", 2: ...}}`.
        envs: An environment as `evaluate` takes it, or a list of them.
        perturbation: A perturbation as `evaluate` takes it, or a list of them.
        checkpoints: In place of `agents`, a folder, a table or a pattern of files, such as
            `"runs/{method}/seed{train_seed}.zip"`.
        report: The `report.*` settings. With a gate, as in `{"baseline": "old", "fail_if":
            "worse"}`, the jobs play only until it is decided, and `Runs.gate` is its answer.
        folder: The folder for the runs and their report. Without one, nothing is kept on disk.
        logger: A logger as `evaluate` takes it. It gets each run once all have been played.
        resume: Whether to continue the sweep in `folder`, playing only what is missing.
        progress: Whether to show progress bars.
        **settings: Those of `evaluate`.

    Raises:
        UserError: If a setting is wrong, or every job fails.
    """
    path = writable(folder, resume)
    logger = logger_settings(logger, path)
    with checking():
        reporting = ReportSettings(**(report or {}))
    if reporting.wandb and path is None:
        raise UserError("wandb publishes the report as it is saved, so it needs a folder")
    jobs = _plan(_contenders(agents, checkpoints), envs, settings | {"perturbation": perturbation})
    for job in jobs:
        reporting.check_can_judge(job.evaluation)
        if path is None and (job.evaluation.video or job.evaluation.trajectories):
            raise UserError("video and trajectories are files, so they need a folder")
    if path and ((path / NAME).exists() or (any(path.glob(f"*/{NAME}")) and not resume)):
        raise UserError(f"'{path}' already holds a run; add resume=True, or use another folder")

    with ExitStack() as stack:
        place = path
        if path is None and reporting.plays_in_looks:  # The rows wait there between looks.
            place = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if place:
            stack.enter_context(locked(place))
        played, failures = _play(jobs, place, reporting, progress)
    results = [result if path else dataclasses.replace(result, folder=None) for _, result in played]
    if path:
        for job, result in played:
            failures += job.log(logger, result, path.name)
    for failure in failures:
        warn(failure)
    runs = Runs(results, failures)
    # Imported here, since `evaluate` has no need of Matplotlib.
    if path:
        from hrleval.api.reporting import compare

        compare(runs, **(report or {})).save(path)
    if not reporting.is_gate:
        return runs
    from hrleval.workflows.gate import judge

    return dataclasses.replace(runs, gate=Gate(judge(results, reporting, failures)))


@dataclass(frozen=True)
class _Contender:
    """An agent, and the settings that come with it."""

    agent: Any
    labels: Mapping[str, Any]
    env: str | None = None
    """The environment that its file's path names."""
    is_snapshot: bool = False

    @staticmethod
    def of(agent: Any, env: str | None = None, **labels: Any) -> "_Contender":
        """Take one snapshot of a live model, so that all of its jobs play the same file."""
        is_live = live.is_model(agent)
        return _Contender(agent_settings(agent) if is_live else agent, labels, env, is_live)


@dataclass(frozen=True)
class _Job:
    """One evaluation of a contender."""

    evaluation: Evaluation
    contender: _Contender
    swept: Mapping[str, Any]
    """Its value of each argument that differs between the jobs."""

    @staticmethod
    def of(contender: _Contender, env: Any, settings: Mapping[str, Any], **swept: Any) -> "_Job":
        """Check the settings of a job."""
        if twice := sorted(contender.labels.keys() & settings.keys()):
            raise UserError(f"{twice[0]} comes with the agents, so it cannot be set as well")
        evaluation = evaluation_of(contender.agent, env, {**settings, **contender.labels})
        return _Job(evaluation, contender, swept)

    @property
    def label(self) -> str:
        """The values that tell it from the other jobs, for a message."""
        agent = self.contender.agent
        named = {"agent": agent} if isinstance(agent, str | PathLike) else self.contender.labels
        values = {**named, "env": self.evaluation.env.name, **self.swept}
        return " ".join(f"{key}={value}" for key, value in values.items())

    def log(self, logger: LoggerSettings, result: Result, sweep: str) -> list[str]:
        """Log the job's run as part of a sweep. Return the cause if that fails, as it is saved."""
        assert result.folder is not None
        agent = self.contender.agent
        # Loggers may average runs that differ only in their seeds, so each agent needs a name.
        name = agent if isinstance(agent, str | PathLike) else agent_content(result.manifest)
        named = self.contender.labels if "method" in self.contender.labels else {"agent": name}
        swept = without_secrets({**named, "env": self.evaluation.env.name, **self.swept})
        try:
            log_run(logger.in_sweep(sweep, swept, {"name": self.evaluation.name}), result.folder)
        except UserError as error:
            return [without_secrets(f"{self.label} was not logged: {error}")]
        return []

    def keep(self, result: Result) -> Result:
        """Keep a live model's snapshot with its result, so that the run can be reproduced."""
        if self.contender.is_snapshot:
            snapshot = self.contender.agent
            weakref.finalize(result.evaluation, lambda _: None, snapshot)
            if result.folder:
                source = snapshot.checkpoint.parent
                shutil.copytree(source, result.folder / source.name, dirs_exist_ok=True)
        return result


def _contenders(agents: Any, checkpoints: Folder | None) -> list[_Contender]:
    if (agents is None) == (checkpoints is None):
        raise UserError("sweep takes either agents or checkpoints")
    if checkpoints is not None:
        return [_of_file(*file) for file in find_checkpoints(str(checkpoints))]
    if not isinstance(agents, Mapping):
        return [_Contender.of(agent) for agent in _listed(agents)]
    contenders = []
    for method, own in agents.items():
        if isinstance(own, Mapping):
            contenders += [_Contender.of(own[seed], method=method, train_seed=seed) for seed in own]
        else:
            contenders += [_Contender.of(agent, method=method) for agent in _listed(own)]
    return contenders


def _of_file(path: Path, labels: Mapping[str, Any]) -> _Contender:
    keyed = {key if key in LABELS else f"labels.{key}": value for key, value in labels.items()}
    name = str(labels.get("env", ""))
    return _Contender(path, keyed, env_id_of(name) or (name if name in choices("env") else None))


def _plan(contenders: Sequence[_Contender], envs: Any, settings: Mapping[str, Any]) -> list[_Job]:
    """Cross every contender with every environment and every combination of listed values."""
    fixed = {key: settings[key] for key in ("episode_seeds", "observers") if key in settings}
    listed = {key: value for key, value in settings.items() if key not in fixed}
    combinations = list(itertools.islice(_variants(listed), MAX_JOBS + 1))
    count = len(contenders) * len(_listed(envs)) * len(combinations)
    if not 0 < count <= MAX_JOBS:
        raise UserError(f"a sweep takes from 1 to {MAX_JOBS:,} jobs; check its lists")
    first = combinations[0]
    varied = [key for key in first if any(each[key] is not first[key] for each in combinations)]

    jobs: list[_Job] = []
    usual = None
    # A random agent comes last, since it plays wherever the others do.
    for contender in sorted(contenders, key=_is_random):
        for env, values in itertools.product(_listed(envs), combinations):
            own = contender
            if env is None and contender.env:
                labels = {k: v for k, v in contender.labels.items() if k != "labels.env"}
                own, env = dataclasses.replace(contender, labels=labels), contender.env
            if _is_random(contender) and usual:  # An agent's settings are not for that baseline.
                values = {key: v for key, v in values.items() if not key.startswith("agent.")}
            swept = {key: values[key] for key in varied if key in values}
            jobs.append(_Job.of(own, usual if env is None else env, values | fixed, **swept))
            usual = usual or (None if _is_random(contender) else env_of(jobs[0].evaluation.agent))
    return jobs


def _is_random(contender: _Contender) -> bool:
    agent = contender.agent
    return isinstance(agent, Random) or (isinstance(agent, str) and agent == "random")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _variants(value: Any) -> Iterator[Any]:
    """Yield each value that the lists in `value` allow, however deep they lie."""
    if isinstance(value, np.ndarray | range):
        value = np.asarray(value).tolist()
    if isinstance(value, list):
        for item in value:
            yield from _variants(item) if isinstance(item, Mapping) else [item]
    elif isinstance(value, Mapping):
        for chosen in itertools.product(*map(_variants, value.values())):
            yield dict(zip(value, chosen, strict=True))
    else:
        yield value


def _play(
    jobs: Sequence[_Job], folder: Path | None, settings: ReportSettings, progress: bool
) -> tuple[list[tuple[_Job, Result]], list[str]]:
    """Run the jobs once or, for a gate, after each look. Return each one's result or failure."""
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}
    look = Look() if settings.plays_in_looks else None
    while True:
        waiting = [number for number in range(len(jobs)) if number not in errors]
        hidden = not progress or len(jobs) == 1
        for number in progress_bar(len(waiting), "job", iterable=waiting, disable=hidden):
            job = jobs[number]
            place = folder and partial(
                job_folder, folder, swept=job.swept, baseline=settings.baseline
            )
            try:
                results[number] = run_evaluation(
                    job.evaluation,
                    place,
                    resume=folder is not None,
                    progress=progress,
                    sweep=folder.name if folder else None,
                    look=look,
                )
            except Exception as error:  # One damaged file must not cost the other jobs' episodes.
                errors[number] = error
                results.pop(number, None)
        if not results:
            raise errors[0]
        if look is None:
            break
        from hrleval.workflows.gate import next_look

        if (look := next_look(look, list(results.values()), settings, bool(errors))) is None:
            break
    failures = [without_secrets(f"{jobs[n].label} failed: {e}") for n, e in errors.items()]
    return [(jobs[n], jobs[n].keep(result)) for n, result in results.items()], failures
