"""Learning curves: a method's score over `train_step`, across its training runs."""

import numpy as np

from hrleval.analysis.study.arrangement import Group
from hrleval.analysis.study.factors import grouped
from hrleval.evaluation.intervals import Estimate, mean_interval


def learning_curve(group: Group) -> dict[int, Estimate]:
    """Empty unless some run has several checkpoints.

    Runs seldom save at the very same steps, so each is interpolated between its own checkpoints,
    and never beyond them.
    """
    stepped = [entry for entry in group.entries if "train_step" in entry.settings]
    runs = grouped(stepped, lambda entry: entry.settings.get("train_seed")).values()
    if all(len(checkpoints) < 2 for checkpoints in runs):
        return {}
    steps = sorted({entry.step for entry in stepped})
    scores = np.array([
        np.interp(steps, [e.step for e in run], [e.scores.mean() for e in run], np.nan, np.nan)
        for run in runs
    ])  # fmt: skip
    return {step: mean_interval(s[np.isfinite(s)]) for step, s in zip(steps, scores.T, strict=True)}
