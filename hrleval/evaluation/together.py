"""Plays the jobs of a sweep over perturbation strengths in one batch, which fills a GPU.

Fifty episodes at a time would leave most of a GPU idle. An episode can carry its own strengths,
so jobs that differ in nothing else share one session. Each keeps its own run folder.
"""

import dataclasses
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from hrleval.errors import UserError
from hrleval.evaluation import runner
from hrleval.evaluation.folder import EPISODES, Result, claim
from hrleval.evaluation.journal import Journal
from hrleval.evaluation.observers import Row
from hrleval.evaluation.parallel import open_rollouts
from hrleval.evaluation.runner import Job
from hrleval.evaluation.settings import MAX_EPISODES, Evaluation
from hrleval.evaluation.summary import Labels, summarise_run
from hrleval.io.console import note, progress_bar
from hrleval.protocols import Episode
from hrleval.settings import to_config
from hrleval.trees import leaves

MOST_JOBS = 200
"""The most jobs in one batch. Each keeps its folder locked, which takes an open file."""
_JOB = " job"
"""The label that leads a row back to its job. No column can have this name."""


def play_together(jobs: Sequence[Job]) -> None:
    """Finish the run folders of those jobs that can share a batch, and leave the others alone.

    A group that is refused is left alone too, so that each of its jobs gives its own message.
    """
    groups = defaultdict(list)
    for job in {job.folder: job for job in jobs}.values():  # A sweep may list one job twice.
        if _can_share(job):
            groups[_all_but_strengths(job.evaluation)].append(job)
    for group in groups.values():
        for first in range(0, len(group), MOST_JOBS):
            if len(batch := group[first : first + MOST_JOBS]) > 1:
                with suppress(UserError):
                    _play_group(batch)


def _can_share(job: Job) -> bool:
    """Return whether the job is on Warp, is unfinished, and needs nothing but its plain rows."""
    settings = job.evaluation
    needs_more = settings.video or settings.trajectories or settings.precision or settings.metrics
    if settings.physics != "warp" or needs_more or settings.runs_foreign_code:
        return False
    return job.folder is not None and Result.finished(job.folder, job.manifest) is None


def _strengths(evaluation: Evaluation) -> dict[str, float]:
    """Return the settings that an episode can carry, by config key. A range cannot be one."""
    found = {}
    for key, perturbation in evaluation.perturbations().items():
        values = dict(leaves(to_config(perturbation)))
        for name in getattr(perturbation, "strengths", dict)():
            if isinstance(values.get(name), int | float):
                found[f"{key}.{name}"] = values[name]
    return found


def _all_but_strengths(evaluation: Evaluation) -> str:
    """Return a text that is equal for evaluations which differ only in their strengths."""
    config = {
        f.name: to_config(getattr(evaluation, f.name)) for f in dataclasses.fields(Evaluation)
    }
    return json.dumps(dict(leaves(config)) | dict.fromkeys(_strengths(evaluation)), default=str)


def _play_group(jobs: Sequence[Job]) -> None:
    first = jobs[0].evaluation
    planned = min(len(jobs) * first.planned, MAX_EPISODES)
    sized = dataclasses.replace(first, episodes=planned, episode_seeds=None, shard=None)
    with open_rollouts(sized) as rollouts, ExitStack() as folders:
        placement: dict[str, Any] = {"device": rollouts.device, "num_envs": rollouts.num_slots}
        manifests, journals = [], []
        for job in jobs:
            assert job.folder is not None
            placed = dataclasses.replace(job.manifest, **placement)
            manifests.append(folders.enter_context(claim(job.folder, placed, resume=True)))
            journals.append(Journal(job.folder / EPISODES, manifests[-1].text_columns))

        note(f"playing {len(jobs)} jobs in one batch, as they differ only in their strengths")
        steps, began = [0] * len(jobs), time.perf_counter()
        done = sum(len(journal.played()) for journal in journals)
        with (
            progress_bar(planned, "episode", initial=done) as bar,
            closing(rollouts.rows(_missing_episodes(jobs, journals))) as finishing,
        ):
            for rows in finishing:
                for number, own in _by_job(rows).items():
                    journals[number].append(own)
                    steps[number] += sum(row["length"] for row in own if row["outcome"] != "error")
                bar.update(len(rows))
        seconds = time.perf_counter() - began

        rate, labels = sum(steps) / seconds, Labels.of(first.env)
        for job, manifest, journal, own_steps in zip(jobs, manifests, journals, steps, strict=True):
            share = seconds * own_steps / max(sum(steps), 1)
            summary = summarise_run(journal.rows(), first.planned, labels, share, rate)
            assert job.folder is not None
            runner.close_run(
                job.folder, dataclasses.replace(manifest, **placement), journal, summary
            )


def _missing_episodes(jobs: Sequence[Job], journals: Sequence[Journal]) -> Iterator[Episode]:
    """Yield every job's episodes that its journal lacks, each with that job's strengths."""
    for number, (job, journal) in enumerate(zip(jobs, journals, strict=True)):
        played, strengths = journal.played(), _strengths(job.evaluation)
        for episode in job.evaluation.episode_list():
            if episode.index not in played:
                labels = {**episode.labels, _JOB: number}
                yield dataclasses.replace(episode, parameters=strengths, labels=labels)


def _by_job(rows: list[Row]) -> dict[int, list[Row]]:
    sorted_rows = defaultdict(list)
    for row in rows:
        sorted_rows[row.pop(_JOB)].append(row)
    return sorted_rows
