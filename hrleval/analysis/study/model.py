"""A study: checkpoints, gathered into groups that are each one contender under one condition."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.samples import EPISODE, TRAINING_RUN, SharedScores, mean_of_runs
from hrleval.analysis.study.factors import Flat, grouped
from hrleval.analysis.study.published import Reference
from hrleval.analysis.study.runs import ceiling_of, is_repeatable
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.study.wording import Wording
from hrleval.analysis.tables import counted
from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import Estimate, cluster_scores
from hrleval.evaluation.summary import Clusters


@dataclass(frozen=True, eq=False)
class Entry:
    """One checkpoint under one condition, however many runs played its episodes."""

    settings: Flat
    result: Result
    """The rows of all of those runs, with each episode once."""
    sources: Sequence[Result]
    scores: pd.Series
    """The metric by episode seed, in ascending order of seed."""
    failed: pd.Index
    """The seeds of the episodes that ended in an error, and so have no score."""

    @property
    def step(self) -> int:
        """The checkpoint's `train_step`, or -1 if it has none."""
        return int(self.settings.get("train_step", -1))

    @property
    def ceiling(self) -> int:
        """The number of episodes that it was to play, had no gate stopped it early."""
        return ceiling_of(self.sources) or int(self.result.summary["planned"])

    @cached_property
    def mean(self) -> float:
        """The mean of its scores."""
        return float(self.scores.mean())

    @property
    def episodes(self) -> pd.DataFrame:
        """The rows of the episodes that the ranking counts."""
        rows = self.result.episodes
        return rows[rows["seed"].isin(self.scores.index) & (rows["outcome"] != "error")]


@dataclass(frozen=True, eq=False)
class Group:
    """One contender under one condition."""

    contender: str
    condition: str
    settings: Flat
    runs: Mapping[Any, pd.Series]
    """The scores of the checkpoint that stands for each training run, by `train_seed`."""
    chosen: Sequence[Entry] = ()
    """Those checkpoints. Scores from elsewhere have none, and one score for each run."""
    entries: Sequence[Entry] = ()
    """Every checkpoint, chosen or not."""
    is_rate: bool = False
    spread: float | None = None
    """What a published score gave after its ±."""
    clusters: Clusters | None = None
    """The task or route of each episode, by seed, if episodes share them."""
    failed: Mapping[Any, pd.Index] = field(default_factory=dict)
    """The seeds of the episodes that ended in an error, by `train_seed`."""

    @property
    def unit(self) -> str:
        """The unit of replication. Any but training runs support a claim about one checkpoint."""
        if len(self.runs) > 1 or not self.chosen:
            return TRAINING_RUN
        return self.clusters.unit if self.clusters else EPISODE

    @cached_property
    def sample(self) -> pd.Series:
        """One score for each unit."""
        if self.unit == TRAINING_RUN:
            return pd.Series([scores.mean() for scores in self.runs.values()], list(self.runs))
        [scores] = self.runs.values()
        if not self.clusters:
            return scores
        ids = self.clusters.ids.loc[scores.index]
        return pd.Series(cluster_scores(scores.to_numpy(), ids), np.unique(ids))

    @cached_property
    def estimate(self) -> Estimate:
        """The mean of the metric, with its 95% interval."""
        return mean_of_runs(list(self.runs.values()), self.clusters, self.is_rate)

    def estimate_of(self, column: str) -> Estimate:
        """The mean of any column of the rows, with the interval that the ranking would give it."""
        runs, is_rate = [], False
        for entry in self.chosen:
            rows = entry.episodes.set_index("seed")
            if column in rows and len(cells := rows[column].dropna().infer_objects()):
                is_rate = pd.api.types.is_bool_dtype(cells)
                runs.append(by_seed(cells.astype(float)))
        return mean_of_runs(runs, self.clusters, is_rate)

    @property
    def episodes(self) -> pd.DataFrame:
        """The rows of the episodes that the ranking counts, from all of its training runs."""
        parts = [entry.episodes for entry in self.chosen]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    @property
    def errors(self) -> int:
        """The number of its episodes that ended in an error."""
        return sum(map(len, self.failed.values()))

    def with_errors_as(self, score: float) -> "Group":
        """This group with a score for each episode that ended in an error."""
        runs = dict(self.runs)
        for name, seeds in self.failed.items():
            runs[name] = filled(runs.get(name, pd.Series(dtype=float)), seeds, score)
        return dataclasses.replace(self, runs=runs, failed={}) if self.errors else self

    @property
    def basis(self) -> str:
        """The interval's method and n, in words."""
        if self.is_one_figure:
            return "as published" if self.spread is None else f"as published, +/- {self.spread:g}"
        return f"{self.estimate.method}, {counted(self.estimate.n, self.unit)}"

    @property
    def is_one_figure(self) -> bool:
        """Whether this is a single published score, which allows no interval and no verdict."""
        return not self.chosen and len(self.runs) == 1

    @property
    def is_complete(self) -> bool:
        """Whether every planned episode has a score."""
        return not self.errors and all(entry.result.summary["complete"] for entry in self.chosen)

    @property
    def stopped_after(self) -> int | None:
        """The number of episodes after which a gate stopped it, if that was before the last."""
        played = ((entry.result.summary["planned"], entry.ceiling) for entry in self.chosen)
        return min((count for count, ceiling in played if count < ceiling), default=None)

    @property
    def is_repeatable(self) -> bool:
        """Whether an episode's seed decides its result, which is what pairing rests on."""
        return all(is_repeatable(entry.result) for entry in self.chosen)


@dataclass(frozen=True)
class Study:
    """Runs, arranged as contenders under conditions."""

    settings: ReportSettings
    metric: str
    """The column that is ranked."""
    contender_keys: Sequence[str]
    condition_keys: Sequence[str]
    groups: Sequence[Group]
    """In the order of their conditions."""
    references: Mapping[str, Reference] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What a reader must know before trusting the numbers."""
    wording: Wording = field(default_factory=Wording)
    """Gives display names, and says settings in words."""

    @property
    def sign(self) -> int:
        """1 if a higher score is better, or else -1."""
        return 1 if self.settings.higher_is_better else -1

    @property
    def envs(self) -> list[str]:
        """The names of the environments."""
        return list(dict.fromkeys(group.settings["env"] for group in self.groups))

    @cached_property
    def rankings(self) -> dict[str, list[Group]]:
        """The groups of each condition, by `merit`, best first."""
        return {
            condition: sorted(groups, key=self.merit, reverse=True)
            for condition, groups in grouped(self.groups, lambda group: group.condition).items()
        }

    def merit(self, group: Group) -> tuple[float, int]:
        """What groups are sorted by: the mean with errors penalised, then the fewest errors."""
        runs = self.penalised(group).runs.values()
        return self.sign * float(np.mean([scores.mean() for scores in runs])), -group.errors

    def penalised(self, group: Group) -> Group:
        """The group with each error counted as worse than any score, so that none can help it."""
        return (
            group.with_errors_as(self._error_scores[group.settings["env"]].penalty)
            if group.errors
            else group
        )

    def with_errors_as_worst(self, group: Group) -> Group:
        """The group with each error counted as the worst score seen in its environment."""
        return (
            group.with_errors_as(self._error_scores[group.settings["env"]].worst)
            if group.errors
            else group
        )

    @cached_property
    def _error_scores(self) -> "dict[str, ErrorScores]":
        by_env = grouped(self.groups, lambda group: group.settings["env"])
        return {
            env: ErrorScores.of(
                [s for g in own for s in g.runs.values()], self.sign, own[0].is_rate
            )
            for env, own in by_env.items()
        }


@dataclass(frozen=True)
class ErrorScores:
    """The scores that stand in for an error."""

    worst: float
    """The worst score of any episode."""
    penalty: float
    """As far beyond the worst score as the best is ahead of it, or for a flag its bad value."""

    @staticmethod
    def of(runs: Sequence[pd.Series], sign: int, is_rate: bool) -> "ErrorScores":
        """Work them out from all runs' scores in one environment."""
        if is_rate:
            return ErrorScores(float(sign < 0), float(sign < 0))
        scores = sign * np.concatenate(runs)
        return ErrorScores(sign * scores.min(), sign * (scores.min() - np.ptp(scores)))


def filled(scores: pd.Series, failed: pd.Index, score: float) -> pd.Series:
    """Scores by seed, with `score` for each of the `failed` seeds."""
    return scores.reindex(failed.union(scores.index.astype(failed.dtype)), fill_value=score)


def by_seed(scores: pd.Series) -> pd.Series:
    """Scores that are indexed by seed, sorted, with the mean for a seed that occurs twice."""
    return scores.sort_index() if scores.index.is_unique else scores.groupby(level=0).mean()


def paired_scores(a: Group, b: Group) -> SharedScores | None:
    """Both groups' scores on the same episodes, or `None` if they cannot be paired."""
    if not (a.is_repeatable and b.is_repeatable):
        return None
    sides = [list(group.runs.values()) for group in (a, b)]
    return samples.on_shared_episodes(sides, a.clusters or b.clusters)
