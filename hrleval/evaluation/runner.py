"""Plays an evaluation to its end, in memory or into a run folder."""

import dataclasses
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from hrleval.errors import UserError
from hrleval.evaluation import identity, precision
from hrleval.evaluation.folder import EPISODES, SUMMARY, Result, claim
from hrleval.evaluation.journal import Journal, MemoryJournal
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.observers import Row
from hrleval.evaluation.parallel import Adapter, Rollouts, open_lanes, unchanged
from hrleval.evaluation.session import Session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import Labels, summarise_run
from hrleval.evaluation.trajectories import Trajectories
from hrleval.io.console import progress_bar
from hrleval.io.files import write_json


def play_evaluation(
    evaluation: Evaluation,
    folder: Path | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
) -> Result:
    """Evaluate without recording videos. Trainers call this to validate and to collect data."""
    return play(*prepare(evaluation), folder, resume=resume, progress=progress)


def prepare(
    evaluation: Evaluation,
    names: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
    sweep: str | None = None,
) -> tuple[Evaluation, Manifest]:
    """Fill in what the settings leave open, and return them with the manifest of their run."""
    evaluation, provenance = resolve(evaluation)
    if names is None:
        parts = {"agent": evaluation.agent, **evaluation.perturbations()}
        names = {key: short_name(part) for key, part in parts.items()}
    names = {"perturbation": "none", **names}
    return evaluation, identity.describe(evaluation, provenance, names, overrides, sweep)


def short_name(part: object) -> str:
    """Return the name that the command line would have given a part, such as `obs_noise`."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(part).__name__).lower()
    return name.replace("observation_", "obs_").replace("unperturbed", "none")


def play(
    evaluation: Evaluation,
    manifest: Manifest,
    folder: Path | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
) -> Result:
    """Play the episodes of a prepared evaluation that `folder`, if any, does not have yet."""
    if folder is None:
        result = _play_in_memory(evaluation, manifest, progress)
    else:
        finished = Result.finished(folder, manifest) if resume else None
        result = finished or _play_into(folder, evaluation, manifest, resume, progress)
    _check_reported(evaluation, result.episodes)
    return result


def _play_in_memory(evaluation: Evaluation, manifest: Manifest, progress: bool) -> Result:
    if evaluation.trajectories:
        raise UserError("trajectories are files, so they need a folder")
    with open_lanes(evaluation) as lanes:
        rows, summary = _play(evaluation, lanes, MemoryJournal(), unchanged, progress)
    return Result(rows, summary, _ended(_placed(manifest, lanes), summary))


def _play_into(
    folder: Path, evaluation: Evaluation, manifest: Manifest, resume: bool, progress: bool
) -> Result:
    def saving_trajectories(session: Session) -> Session:
        saver = Trajectories(folder / "trajectories", session.env.num_slots)
        return dataclasses.replace(session, observers=[*session.observers, saver])

    observers = saving_trajectories if evaluation.trajectories else unchanged
    with (
        open_lanes(evaluation) as lanes,
        claim(folder, _placed(manifest, lanes), resume) as manifest,
    ):
        journal = Journal(folder / EPISODES, manifest.text_columns)
        rows, summary = _play(evaluation, lanes, journal, observers, progress)
        journal.sort()
        write_json(folder / SUMMARY, summary)
        manifest = _ended(manifest, summary)
        manifest.write(folder)
    return Result(rows, summary, manifest, folder)


def _play(
    evaluation: Evaluation,
    lanes: Rollouts,
    journal: Journal | MemoryJournal,
    observers: Adapter,
    progress: bool,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Add the missing episodes to the journal; return all of its rows and their summary."""
    steps, seconds, played = 0, 0.0, journal.played()
    with progress_bar(
        evaluation.planned, "episode", initial=len(played), disable=not progress
    ) as bar:
        for start, planned in _rounds(evaluation, journal):
            wanted = itertools.islice(evaluation.episode_list(), start, planned)
            missing = (episode for episode in wanted if episode.index not in played)
            began = time.perf_counter()
            with closing(lanes.rows(missing, observers)) as finishing:
                steps += _keep(finishing, journal, bar.update)
            seconds += time.perf_counter() - began
    table = journal.rows()
    summary = summarise_run(table, planned, Labels.of(evaluation.env), seconds, steps / seconds)
    if evaluation.precision:
        goal = evaluation.metric, evaluation.precision
        summary["precision_reached"] = precision.is_reached(table, *goal, Labels.of(evaluation.env))
    return table, summary


def _keep(
    finishing: Iterator[list[Row]],
    journal: Journal | MemoryJournal,
    advance: Callable[[int], object],
) -> int:
    """Append rows as they finish, and return the steps of those that were scored."""
    steps = 0
    for rows in finishing:
        if rows:
            journal.append(rows)
            steps += sum(row["length"] for row in rows if row["outcome"] != "error")
        advance(len(rows))
    return steps


def _rounds(evaluation: Evaluation, journal: Journal | MemoryJournal) -> Iterator[tuple[int, int]]:
    """Stretches of the episode list, each decided once the one before has been played."""
    limit = evaluation.planned
    start, end = 0, min(precision.FIRST_ROUND, limit) if evaluation.precision else limit
    while start < end:
        yield start, end
        if evaluation.precision is None:
            return
        rows, labels = journal.rows().head(end), Labels.of(evaluation.env)
        start = end
        end = precision.next_stop(rows, evaluation.metric, evaluation.precision, limit, labels)


def _check_reported(evaluation: Evaluation, rows: pd.DataFrame) -> None:
    wanted = (*evaluation.metrics, evaluation.metric, *evaluation.env.expected_columns)
    missing = [name for name in wanted if name not in rows]
    if missing and rows["return"].notna().any():
        raise UserError(f"{evaluation.env.name} never reported '{missing[0]}'; check its info keys")


def _placed(manifest: Manifest, lanes: Rollouts) -> Manifest:
    return dataclasses.replace(manifest, device=lanes.device, num_envs=lanes.num_slots)


def _ended(manifest: Manifest, summary: Mapping[str, Any]) -> Manifest:
    return dataclasses.replace(manifest, status="complete" if summary["complete"] else "incomplete")
