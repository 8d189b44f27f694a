"""Across tasks: normalised scores, their IQM, performance profiles and chances of improvement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hrleval.analysis.statistics.bootstrap import Resampled
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.published import Reference
from hrleval.trees import Array


@dataclass(frozen=True)
class Suite:
    """The contenders that played every task under one condition."""

    condition: str
    tasks: Sequence[str]
    scores: Mapping[str, Resampled]
    """By contender, best first."""
    thresholds: Array
    """Spans the normalised scores."""


def suites(study: Study) -> list[Suite]:
    """A suite for each condition under which some contender played two or more tasks."""
    references = references_of(study)
    if len(references) < 2:
        return []
    if not study.references and (tied := [env for env in study.envs if env not in references]):
        study.notes.append(f"Left out across tasks, as all runs score the same: {', '.join(tied)}.")
    runs = [group.settings for group in study.groups if group.chosen]
    keys = [key for key in study.condition_keys if factors.varies_within(runs, key, ["env"])]
    usable = (group for group in study.groups if group.settings["env"] in references)
    conditions = grouped(usable, lambda group: factors.label(group.settings, keys))
    found = (_suite(study, name, groups, references) for name, groups in conditions.items())
    return [suite for suite in found if suite]


def _suite(
    study: Study, condition: str, groups: Sequence[Group], references: Mapping[str, Reference]
) -> Suite | None:
    tasks = sorted({group.settings["env"] for group in groups})
    played = {
        name: {group.settings["env"]: _normalised(study, group, references) for group in own}
        for name, own in grouped(groups, lambda group: group.contender).items()
    }
    whole = {name: runs for name, runs in played.items() if len(runs) == len(tasks)}
    if partial := [name for name in played if name not in whole]:
        study.notes.append(f"Not ranked across tasks, having not played all: {', '.join(partial)}.")
    if len(tasks) < 2 or not whole:
        return None
    generator = np.random.default_rng(0)
    scores = {name: Resampled([runs[t] for t in tasks], generator) for name, runs in whole.items()}
    ranked = sorted(scores.items(), key=lambda item: -item[1].interquartile_mean().value)
    every = np.concatenate([task for runs in whole.values() for task in runs.values()])
    thresholds = np.linspace(min(every.min(), 0), max(every.max(), 1), 101)
    return Suite(condition, tasks, dict(ranked), thresholds)


def _normalised(study: Study, group: Group, references: Mapping[str, Reference]) -> Array:
    low, high = references[group.settings["env"]]
    return (np.array(_run_means(study, group)) - low) / (high - low)


def _run_means(study: Study, group: Group) -> list[float]:
    return [scores.mean() for scores in study.with_errors_as_worst(group).runs.values()]


def references_of(study: Study) -> Mapping[str, Reference]:
    """The scores that normalise to 0 and 1: the user's, or else each task's worst and best run."""
    if study.references:
        return study.references
    ranges = {}
    for env, groups in grouped(study.groups, lambda group: group.settings["env"]).items():
        means = sorted(mean for group in groups for mean in _run_means(study, group))
        if means[0] < means[-1]:
            worst, *_, best = means if study.settings.higher_is_better else reversed(means)
            ranges[env] = Reference(worst, best)
    return ranges
