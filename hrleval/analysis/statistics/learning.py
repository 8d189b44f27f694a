"""Learning curves: a method's score over `train_step`, across its training runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hrleval.analysis.statistics.samples import mean_of_runs
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Entry, Group
from hrleval.evaluation.intervals import Estimate, mean_interval


def learning_curve(group: Group) -> dict[int, Estimate]:
    """The mean score by training step. It is empty unless some run has several checkpoints.

    Runs seldom save at the very same steps, so each is interpolated between its own checkpoints,
    and never beyond them. A step that only one run reaches has no interval.
    """
    stepped = [entry for entry in group.entries if "train_step" in entry.settings]
    stepped.sort(key=lambda entry: entry.step)
    runs = grouped(stepped, lambda entry: entry.settings.get("train_seed")).values()
    if all(len(checkpoints) < 2 for checkpoints in runs):
        return {}
    curve = {}
    for step in dict.fromkeys(entry.step for entry in stepped):
        scores = [_scores_at(step, run) for run in runs if run[0].step <= step <= run[-1].step]
        if len(scores) > 1:
            curve[step] = mean_of_runs(scores, group.clusters, group.is_rate)
        else:
            curve[step] = mean_interval([scores[0].mean()])
    return curve


def _scores_at(step: int, checkpoints: Sequence[Entry]) -> pd.Series:
    """One run's scores by seed: those of its nearest checkpoint, moved to the interpolated mean."""
    steps = [entry.step for entry in checkpoints]
    nearest = min(checkpoints, key=lambda entry: abs(entry.step - step)).scores
    mean = np.interp(step, steps, [entry.mean for entry in checkpoints])
    return nearest + (mean - nearest.mean())
