"""Plays an evaluation to its end, in memory or into a run folder."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hrleval.errors import UserError, unknown
from hrleval.evaluation import identity, looks, poses, precision, sources
from hrleval.evaluation.audit import AuditedRollouts
from hrleval.evaluation.folder import EPISODES, SUMMARY, Result, claim
from hrleval.evaluation.journal import Journal, MemoryJournal
from hrleval.evaluation.manifest import Manifest, Status
from hrleval.evaluation.observers import Unreported
from hrleval.evaluation.session import Session, check_step_limit, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import Labels, summarise_run
from hrleval.evaluation.trajectories import Trajectories
from hrleval.io.console import progress_bar
from hrleval.io.files import write_json
from hrleval.settings import choice_name, to_config


@dataclass(frozen=True)
class Job:
    """An evaluation that is ready to be played."""

    evaluation: Evaluation
    """Its settings, with nothing left open."""
    manifest: Manifest
    folder: Path | None
    resume: bool
    look: int | None = None
    """For a gate, the look up to which to play. The job's folder keeps the rows between looks."""


def play_evaluation(
    evaluation: Evaluation,
    folder: Path | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
) -> Result:
    """Evaluate without recording videos. Trainers call this to validate and to collect data."""
    return play(prepare(evaluation, folder, resume=resume), progress)


def prepare(
    asked: Evaluation,
    folder: Path | Callable[[Manifest], Path] | None = None,
    *,
    resume: bool = False,
    names: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
    sweep: str | None = None,
) -> Job:
    """Fill in what the settings leave open, and describe the run. Nothing is written yet.

    The arguments are those of `workflows.evaluate.run_evaluation`.
    """
    if folder is None and (asked.video or asked.trajectories):
        raise UserError("video and trajectories are files, so they need a folder")
    evaluation, provenance = resolve(asked)
    if names is None:
        names = {"agent": choice_name("agent", to_config(evaluation.agent))}
        for key, part in evaluation.perturbations().items():
            names[key] = choice_name("perturbation", to_config(part))
    names = {"perturbation": "none", **names}
    manifest = identity.describe(evaluation, provenance, names, overrides, sweep)
    if callable(folder):
        folder = folder(manifest)
    if resume and folder is not None:
        evaluation, manifest, folder = identity.continued(asked, evaluation, manifest, folder)
    check_step_limit(evaluation, folder if resume else None)
    return Job(evaluation, manifest, folder, resume)


def play(job: Job, progress: bool = True) -> Result:
    """Play and audit the episodes that the job's folder, if it has one, does not hold yet."""
    if job.folder is None:
        result = _play_in_memory(job, progress)
    else:
        earlier = Result.finished(job.folder, job.manifest) if job.resume else None
        if earlier and _is_far_enough(earlier, job.look):
            result = earlier
        else:
            seconds = earlier.summary["seconds"] if earlier else 0.0
            result = _play_into(job.folder, job, progress, seconds)
    _check_reported(job.evaluation, result.episodes)
    return result


def _is_far_enough(result: Result, look: int | None) -> bool:
    """Whether a run has been played to its end or, if a gate stopped it, up to this look."""
    return "look" not in result.summary or (look is not None and look <= result.summary["look"])


def _play_in_memory(job: Job, progress: bool) -> Result:
    with AuditedRollouts(job.evaluation) as rollouts:
        journal = MemoryJournal()
        summary = _play_missing(job, rollouts, journal, progress)
        while rollouts.must_replay():
            journal.clear()
            summary = _play_missing(job, rollouts, journal, progress)
    manifest = _ended(rollouts.recorded_in(job.manifest), summary)
    return Result(journal.rows(), summary | rollouts.summary, manifest)


def _play_into(folder: Path, job: Job, progress: bool, earlier_seconds: float) -> Result:
    """Play into a run folder. `earlier_seconds` were spent on a gate's looks before this one."""
    with (
        AuditedRollouts(job.evaluation, folder if job.resume else None) as rollouts,
        claim(folder, rollouts.recorded_in(job.manifest), job.resume) as manifest,
    ):
        journal = Journal(folder / EPISODES, manifest.text_columns)
        job = _with_look_past(job, journal)
        summary = _play_missing(job, rollouts, journal, progress)
        summary["seconds"] += earlier_seconds
        while rollouts.must_replay():
            journal.clear()
            rollouts.recorded_in(manifest).write(folder)  # A resumed run goes on in isolation.
            summary = _play_missing(job, rollouts, journal, progress)
        rows, summary = journal.rows(), summary | rollouts.summary
        manifest = close_run(folder, rollouts.recorded_in(manifest), journal, summary)
    return Result(rows, summary, manifest, folder)


def close_run(
    folder: Path, manifest: Manifest, journal: Journal, summary: Mapping[str, Any]
) -> Manifest:
    """Sort a played run's rows, and write its summary and its final manifest, which is returned."""
    journal.sort()
    write_json(folder / SUMMARY, summary)
    manifest = _ended(manifest, summary)
    manifest.write(folder)
    return manifest


def _with_look_past(job: Job, journal: Journal) -> Job:
    """Move the job's look on until it covers every row that an interrupted gate has left."""
    if job.look is None:
        return job
    furthest = max(journal.played(), default=-1)
    numbers = range(job.look, looks.LAST)
    look = next((n for n in numbers if _episodes_at(job.evaluation, n) > furthest), looks.LAST)
    return dataclasses.replace(job, look=look)


def _episodes_at(evaluation: Evaluation, look: int | None) -> int:
    """Return the number of episodes at a gate's look. A shard has no say in when to stop."""
    if look is None or evaluation.shard:
        return evaluation.planned
    return looks.episodes_at(look, evaluation.planned, len(evaluation.env.cases()))


def _play_missing(
    job: Job, rollouts: AuditedRollouts, journal: Journal | MemoryJournal, progress: bool
) -> dict[str, Any]:
    """Add the missing episodes to the journal, and return the summary of all its rows."""
    evaluation, labels = job.evaluation, Labels.of(job.evaluation.env)
    unreported = {name for name, reduction in evaluation.metrics.items() if reduction == "sum"}

    def adapt(session: Session) -> Session:
        observers = [*session.observers, *([Unreported(unreported)] if unreported else [])]
        if job.folder and evaluation.trajectories:
            observers.append(Trajectories(job.folder / "trajectories", session.env.num_slots))
        session = dataclasses.replace(session, observers=observers)
        if job.folder and evaluation.video and evaluation.physics == "warp":
            return poses.recording(session, evaluation, job.folder / "videos")
        return session

    steps, seconds, done = 0, 0.0, len(journal.played())
    limit = _episodes_at(evaluation, job.look)
    with progress_bar(limit, "episode", initial=done, disable=not progress) as bar:
        for start, end in _stretches(evaluation, limit, journal, labels):
            episodes = itertools.islice(evaluation.episode_list(), start, end)
            began = time.perf_counter()
            steps += rollouts.play(episodes, journal, bar.update, adapt)
            seconds += time.perf_counter() - began
    if steps and unreported and not done:  # Their columns hold zeros, which hide a misspelt name.
        raise _never_reported(evaluation, min(unreported))
    rows = journal.rows()
    summary = summarise_run(rows, end, labels, seconds, steps / seconds)
    if evaluation.precision:
        reached = precision.is_reached(rows, evaluation.metric, evaluation.precision, labels)
        summary["precision_reached"] = reached
    if limit < evaluation.planned:
        summary |= {"ceiling": evaluation.planned, "look": job.look}
    return summary


def _stretches(
    evaluation: Evaluation, limit: int, journal: Journal | MemoryJournal, labels: Labels
) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each stretch of the episode list that is to be played.

    There is only one, unless `precision` decides on each from the rows of those before it.
    """
    if evaluation.precision is None:
        yield 0, limit
        return
    start, end = 0, min(precision.FIRST_ROUND, limit)
    while start < end:
        yield start, end
        start, rows = end, journal.rows().head(end)
        end = precision.next_stop(rows, evaluation.metric, evaluation.precision, limit, labels)


def _check_reported(evaluation: Evaluation, rows: pd.DataFrame) -> None:
    """Refuse a run that lacks a column which the user asked for by name."""
    wanted = (*evaluation.metrics, evaluation.metric, *evaluation.env.expected_columns)
    missing = [name for name in wanted if name not in rows]
    if not missing or rows["return"].isna().all():
        return
    if evaluation.chosen_observers() and missing[0] not in evaluation.metrics:
        raise unknown("metric", missing[0], rows.columns)
    raise _never_reported(evaluation, missing[0])


def _never_reported(evaluation: Evaluation, name: str) -> UserError:
    return UserError(f"{evaluation.env.name} never reported '{name}'; check its info keys")


def _ended(manifest: Manifest, summary: Mapping[str, Any]) -> Manifest:
    """Return the manifest with its final status, and the modules that playing imported."""
    status: Status = "complete" if summary["complete"] else "incomplete"
    return dataclasses.replace(sources.with_modules(manifest), status=status)
