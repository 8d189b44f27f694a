"""Learning curves: a method's score over `train_step`, on one task or across tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hrleval.analysis.statistics.fairness import is_same_budget
from hrleval.analysis.statistics.samples import mean_of_runs
from hrleval.analysis.statistics.suite import TaskSet
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Entry, Group, Study
from hrleval.evaluation.intervals import Estimate, mean_interval
from hrleval.trees import Array

_MAX_POINTS = 50


def learning_curve(group: Group) -> dict[int, Estimate]:
    """The mean score by training step. It is empty unless some run has several checkpoints.

    Runs seldom save at the very same steps, so each is interpolated between its own checkpoints,
    and never beyond them. A step that only one run reaches has no interval.
    """
    runs = list(_checkpoints_by_run(group).values())
    if all(len(checkpoints) < 2 for checkpoints in runs):
        return {}
    curve = {}
    for step in sorted({entry.step for run in runs for entry in run}):
        scores = [_scores_at(step, run) for run in runs if run[0].step <= step <= run[-1].step]
        if len(scores) > 1:
            curve[step] = mean_of_runs(scores, group.clusters, group.is_rate)
        else:
            curve[step] = mean_interval([scores[0].mean()])
    return curve


def _checkpoints_by_run(group: Group) -> dict[Any, list[Entry]]:
    stepped = [entry for entry in group.entries if "train_step" in entry.settings]
    stepped.sort(key=lambda entry: entry.step)
    return grouped(stepped, lambda entry: entry.settings.get("train_seed"))


class SuiteCurves(NamedTuple):
    """The IQM across tasks as training goes on."""

    curves: dict[str, dict[float, Estimate]]
    """By contender, the IQM at each point of training."""
    is_share: bool
    """Whether a point is a share of each task's training steps, since those differ by task."""


class _Progress(NamedTuple):
    """One training run's mean score at each of its checkpoints."""

    steps: Array
    means: Array


def suite_curves(study: Study, suite: TaskSet) -> SuiteCurves:
    """A curve for each contender, over the stretch of training that all of its runs cover."""
    progress = {}
    for name in suite.ranking:
        tasks = [_progress(study, group) for group in suite.played[name]]
        if all(tasks):
            progress[name] = tasks
    if not progress:
        return SuiteCurves({}, is_share=False)
    by_task = zip(*progress.values(), strict=True)
    budgets = [max(run.steps[-1] for runs in task for run in runs) for task in by_task]
    is_share = not is_same_budget(budgets)
    units = budgets if is_share else [1] * len(budgets)
    curves = {name: _iqm_curve(suite, name, tasks, units) for name, tasks in progress.items()}
    return SuiteCurves({name: own for name, own in curves.items() if len(own) > 1}, is_share)


def _progress(study: Study, group: Group) -> list[_Progress]:
    """That of each of the group's runs, or nothing unless each has several checkpoints."""
    checkpoints = _checkpoints_by_run(group)
    runs = [checkpoints.get(seed, []) for seed in study.with_errors_as_worst(group).runs]
    if min(map(len, runs)) < 2:
        return []

    def mean(entry: Entry) -> float:
        alone = replace(group, runs={0: entry.scores}, failed={0: entry.failed})
        return float(study.with_errors_as_worst(alone).runs[0].mean())

    return [_Progress(np.array([e.step for e in run]), np.array([*map(mean, run)])) for run in runs]


def _iqm_curve(
    suite: TaskSet, name: str, tasks: Sequence[Sequence[_Progress]], units: Sequence[float]
) -> dict[float, Estimate]:
    """`units` are the training steps that count as 1 on each task."""
    scaled = [
        [_Progress(run.steps / unit, run.means) for run in runs]
        for runs, unit in zip(tasks, units, strict=True)
    ]
    saved = [run.steps for runs in scaled for run in runs]
    first, last = max(steps[0] for steps in saved), min(steps[-1] for steps in saved)
    points = np.unique(np.concatenate(saved))
    points = points[(first <= points) & (points <= last)]
    if len(points) > _MAX_POINTS:
        points = np.linspace(first, last, _MAX_POINTS)
    curve = {}
    for point in points.tolist():
        means = [np.array([np.interp(point, *run) for run in runs]) for runs in scaled]
        curve[point] = suite.scores[name].with_scores(suite.normalise(means)).interquartile_mean()
    return curve


def _scores_at(step: int, checkpoints: Sequence[Entry]) -> pd.Series:
    """One run's scores by seed: those of its nearest checkpoint, moved to the interpolated mean."""
    steps = [entry.step for entry in checkpoints]
    nearest = min(checkpoints, key=lambda entry: abs(entry.step - step)).scores
    mean = np.interp(step, steps, [entry.mean for entry in checkpoints])
    return nearest + (mean - nearest.mean())
