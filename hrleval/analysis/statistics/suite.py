"""Across tasks: each contender's normalised scores, and the difference between two contenders."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.bootstrap import Resampled, iqm_of
from hrleval.analysis.statistics.samples import TRAINING_RUN, Difference, ErrorSource
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Entry, Group, Study, paired_scores
from hrleval.analysis.study.published import Reference
from hrleval.analysis.study.reference_scores import BENCHMARKS
from hrleval.trees import Array


@dataclass(frozen=True)
class TaskSet:
    """The contenders that played every task under one condition."""

    condition: str
    """What all of the tasks have in common; empty if the runs vary nothing else."""
    tasks: Sequence[str]
    groups: Mapping[str, Sequence[Group]]
    """Each contender's group on each task, with an error counted as the worst score."""
    played: Mapping[str, Sequence[Group]]
    """The same groups as they are in the study, with their errors."""
    references: Sequence[Reference]
    """The scores that normalise to 0 and to 1 on each task."""

    @cached_property
    def ranking(self) -> dict[str, float]:
        """Each contender's IQM, highest first. It is rounded, so that equal ones tie."""
        iqms = {name: round(iqm_of(runs), 12) for name, runs in self._normalised.items()}
        return dict(sorted(iqms.items(), key=lambda item: -item[1]))

    @cached_property
    def scores(self) -> dict[str, Resampled]:
        """The normalised scores by contender, in the order of the ranking."""
        generator = np.random.default_rng(0)
        scores = {
            name: Resampled(runs, generator, list(map(agents_of, self.groups[name])))
            for name, runs in self._normalised.items()
        }
        return {name: scores[name] for name in self.ranking}

    @cached_property
    def thresholds(self) -> Array:
        """The scores at which a performance profile is drawn, which span all runs and 0 to 1."""
        every = np.concatenate([task for runs in self._normalised.values() for task in runs])
        return np.linspace(min(every.min(), 0), max(every.max(), 1), 101)

    @cached_property
    def spans(self) -> Array:
        """How far the best run is from the worst on each task, in normalised scores."""
        tasks = zip(*self._normalised.values(), strict=True)
        return np.array([np.ptp(np.concatenate(task)) for task in tasks])

    @cached_property
    def _normalised(self) -> dict[str, list[Array]]:
        return {
            name: self.normalise([_run_means(group) for group in groups])
            for name, groups in self.groups.items()
        }

    def task_means(self, name: str) -> list[float]:
        """A contender's mean normalised score on each task."""
        return [runs.mean() for runs in self._normalised[name]]

    def is_testable(self, name: str) -> bool:
        """Whether a contender has more than a single published figure on every task."""
        return not any(group.is_one_figure for group in self.groups[name])

    def normalise(self, tasks: Sequence[Array]) -> list[Array]:
        """Put each task's scores on its scale from 0 to 1."""
        scaled = zip(tasks, self.references, strict=True)
        return [(scores - low) / (high - low) for scores, (low, high) in scaled]

    def difference(self, a: str, b: str, confidence: float) -> Difference:
        """The mean normalised score of contender `a` less that of `b`.

        The errors of the tasks' two-way t intervals are added up. A task whose runs span more than
        1 is shrunk to that span, or its noise alone could drown what all the others show.
        """
        lengths = np.array([high - low for low, high in self.references])
        weights = 1 / (lengths * np.maximum(self.spans, 1) * len(self.tasks))
        errors = _Errors()
        tasks = zip(self.groups[a], self.groups[b], weights, strict=True)
        value = sum(errors.add_task(ours, theirs, weight) for ours, theirs, weight in tasks)
        by_unit = grouped(errors.noises(), lambda noise: noise.unit).values()
        noises = [samples.pooled(alike) for alike in by_unit]
        return samples.t_difference(value, noises, confidence, errors.method)


class _Errors:
    """The sources of error in a weighted sum of the tasks' differences.

    Tasks are not independent where one checkpoint played several of them, or where their episodes
    have the same seeds. Such errors are summed before their variance is taken.
    """

    def __init__(self) -> None:
        self._runs: tuple[list[dict[Hashable, float]], ...] = ([], [])
        """For each side and task, what each agent adds to the error."""
        self._episodes: dict[tuple[str, int], list[tuple[Array, float]]] = defaultdict(list)
        """By unit and count: a task's differences, and the variance that its runs explain."""
        self._unpaired: list[ErrorSource] = []

    @property
    def method(self) -> str:
        """The name of the interval that these errors make."""
        if not self._episodes:
            return "Welch t"
        return "two-way t" if any(self._runs) else "paired t"

    def add_task(self, a: Group, b: Group, weight: float) -> float:
        """Record a task's errors, and return its weighted difference."""
        if shared := paired_scores(a, b):
            ours, theirs = (weight * side for side in shared.sides)
            own = sum(samples.residual_of(s) / len(s) for s in (ours, theirs) if len(s) > 1)
            by_episode = ours.mean(axis=0) - theirs.mean(axis=0)
            self._episodes[shared.unit, len(by_episode)].append((by_episode, own))
            means = [ours.mean(axis=1), theirs.mean(axis=1)]
        else:
            means = [weight * group.sample.to_numpy() for group in (a, b)]
        for side, group, sample in zip(self._runs, (a, b), means, strict=True):
            if (n := len(group.runs)) > 1:
                shifted = sample - sample[0]  # So that equal scores leave no rounding error.
                shares = (shifted - shifted.mean()) / (n * (n - 1)) ** 0.5
                side.append(dict(zip(agents_of(group), shares, strict=True)))
            elif not shared:
                self._unpaired.append(samples.noise_of(sample, group.unit))
        return float(means[0].mean() - means[1].mean())

    def noises(self) -> list[ErrorSource]:
        """The errors, which are independent of each other."""
        noises = [*self._unpaired]
        for tasks in self._runs:
            played = Counter(agent for task in tasks for agent in task)
            linked = [task for task in tasks if any(played[agent] > 1 for agent in task)]
            alone = [[task] for task in tasks if all(played[agent] == 1 for agent in task)]
            noises += [_noise_of_runs(together) for together in (linked, *alone) if together]
        for (unit, n), alike in self._episodes.items():
            by_episode, own = (np.sum(part, axis=0) for part in zip(*alike, strict=True))
            noises.append(ErrorSource(max(samples.variance_of(by_episode) - own, 0) / n, n, unit))
        return noises


def _noise_of_runs(tasks: Sequence[Mapping[Hashable, float]]) -> ErrorSource:
    totals: dict[Hashable, float] = defaultdict(float)
    for task in tasks:
        for agent, share in task.items():
            totals[agent] += share
    return ErrorSource(
        sum(total**2 for total in totals.values()), min(map(len, tasks)), TRAINING_RUN
    )


def agents_of(group: Group) -> tuple[Hashable, ...]:
    """A name for each of a group's runs, which another task has too if the same agent played it."""
    known = dict(zip(group.runs, map(_agent, group.chosen), strict=False))
    return tuple((known.get(seed) or group.settings["env"], seed) for seed in group.runs)


def _agent(entry: Entry) -> str:
    """The content of an agent's files or, if it has none, its settings."""
    return entry.settings.get(factors.HASH) or str(entry.result.manifest.config.get("agent"))


def suites(study: Study) -> list[TaskSet]:
    """A suite for each condition under which some contender played two or more tasks."""
    if len(study.envs) < 2:
        return []
    references = _usable_references(study)
    runs = [group.settings for group in study.groups if group.chosen]
    runs = runs or [group.settings for group in study.groups]
    keys = [key for key in study.condition_keys if factors.varies_within(runs, key, ["env"])]
    usable = (group for group in study.groups if group.settings["env"] in references)
    conditions = grouped(usable, lambda group: study.wording.condition(group.settings, keys))
    found = (_suite(study, name, groups, references) for name, groups in conditions.items())
    return [suite for suite in found if suite]


def _usable_references(study: Study) -> dict[str, Reference]:
    """Those on which a higher normalised score is the better one. The others are noted."""
    references = references_of(study)
    usable = {env: own for env, own in references.items() if study.sign * (own.high - own.low) > 0}
    if backwards := [env for env in references if env not in usable]:
        study.notes.append(
            "Left out across tasks, as the reference score that counts as 1 is the worse of the"
            f" two: {', '.join(backwards)}."
        )
    if len(usable) < 2:
        return {}
    if not study.references and (tied := [env for env in study.envs if env not in references]):
        study.notes.append(f"Left out across tasks, as all runs score the same: {', '.join(tied)}.")
    return usable


def _suite(
    study: Study, condition: str, groups: Sequence[Group], references: Mapping[str, Reference]
) -> TaskSet | None:
    tasks = sorted({group.settings["env"] for group in groups})
    by_task = {
        name: {group.settings["env"]: group for group in own}
        for name, own in grouped(groups, lambda group: group.contender).items()
    }
    if partial := [name for name, own in by_task.items() if len(own) < len(tasks)]:
        study.notes.append(f"Not ranked across tasks, having not played all: {', '.join(partial)}.")
    played = {name: [own[t] for t in tasks] for name, own in by_task.items() if name not in partial}
    if len(tasks) < 2 or not played:
        return None
    scored = {name: list(map(study.with_errors_as_worst, own)) for name, own in played.items()}
    return TaskSet(condition, tasks, scored, played, [references[task] for task in tasks])


def _run_means(group: Group) -> Array:
    return np.array([scores.to_numpy().mean() for scores in group.runs.values()])


def normalisation(study: Study) -> str:
    """A sentence that says which scores count as 0 and as 1."""
    if isinstance(chosen := study.settings.references, str):
        return f"Scores are normalised by {BENCHMARKS[chosen].source.partition(', as ')[0]}."
    if study.references:
        return "Scores are normalised by fixed reference scores for each task."
    return "Scores are normalised so that each task's worst run is 0 and its best is 1."


def references_of(study: Study) -> Mapping[str, Reference]:
    """The scores that normalise to 0 and 1: the user's, or else each task's worst and best run."""
    if study.references:
        return study.references
    ranges = {}
    for env, groups in grouped(study.groups, lambda group: group.settings["env"]).items():
        means = sorted(mean for g in groups for mean in _run_means(study.with_errors_as_worst(g)))
        if means[0] < means[-1]:
            worst, *_, best = means if study.settings.higher_is_better else reversed(means)
            ranges[env] = Reference(float(worst), float(best))
    return ranges
