"""Arranges runs into contenders (who is compared) under conditions (what they all faced)."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.samples import EPISODE, TRAINING_RUN, SharedScores, mean_of_runs
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import Flat, grouped, values
from hrleval.analysis.study.published import Reference
from hrleval.analysis.study.runs import is_repeatable, join, overtaking_seeds
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import counted
from hrleval.errors import UserError, unknown
from hrleval.evaluation.folder import Result
from hrleval.evaluation.identity import agent_content
from hrleval.evaluation.intervals import Estimate, cluster_scores
from hrleval.evaluation.summary import Clusters, Labels, clusters_of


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
            runs[name] = _filled(runs.get(name, pd.Series(dtype=float)), seeds, score)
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
        return group.with_errors_as(self._range(group).penalty) if group.errors else group

    def with_errors_as_worst(self, group: Group) -> Group:
        """The group with each error counted as the worst score seen in its environment."""
        return group.with_errors_as(self._range(group).worst) if group.errors else group

    def _range(self, group: Group) -> "_Range":
        return self._ranges[group.settings["env"]]

    @cached_property
    def _ranges(self) -> "dict[str, _Range]":
        by_env = grouped(self.groups, lambda group: group.settings["env"])
        return {
            env: _Range.of([s for g in own for s in g.runs.values()], self.sign, own[0].is_rate)
            for env, own in by_env.items()
        }


@dataclass(frozen=True)
class _Range:
    """The scores that stand in for an error."""

    worst: float
    penalty: float
    """As far beyond the worst score as the best is ahead of it, or for a flag its bad value."""

    @staticmethod
    def of(runs: Sequence[pd.Series], sign: int, is_rate: bool) -> "_Range":
        if is_rate:
            return _Range(float(sign < 0), float(sign < 0))
        scores = sign * np.concatenate(runs)
        return _Range(sign * scores.min(), sign * (scores.min() - np.ptp(scores)))


def _filled(scores: pd.Series, failed: pd.Index, score: float) -> pd.Series:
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


def arrange(results: Sequence[Result], settings: ReportSettings) -> Study:
    """Work out from the runs' settings who is compared, and under which conditions."""
    runs, keys = factors.factors_of([result.manifest for result in results], settings.group_by)
    contender_keys, condition_keys = _split(runs, keys, settings.group_by)
    metric, notes = _metric(runs, results, settings)
    if "physics" in keys:
        notes.append(
            "The runs use different physics back ends, across which pairing is not exact: "
            "episodes start alike, and then drift apart."
        )
    identity = [*condition_keys, *contender_keys, *keys, *factors.TRAINING]
    entries = []
    for same in grouped(range(len(runs)), lambda i: values(runs[i], identity)).values():
        entry = _entry(runs[same[0]], [results[i] for i in same], metric, notes)
        if len(entry.scores) or len(entry.failed):
            entries.append(entry)
    entries.sort(key=lambda entry: factors.ordering(entry.settings, identity))
    study = Study(settings, metric, contender_keys, condition_keys, (), notes=notes)
    notes += _unlabelled_note(entries, contender_keys)
    return dataclasses.replace(study, groups=_groups(study, entries))


def _entry(settings: Flat, sources: Sequence[Result], metric: str, notes: list[str]) -> Entry:
    """Join the runs of one checkpoint under one condition, and note what does not count."""
    joined = join(sources)
    rows = joined.episodes
    if len(rows) < sum(len(source.episodes) for source in sources):
        notes.append("Some runs repeat the episodes of others; each counts once, as last played.")

    fair = [set(run.episodes["seed"]).difference(overtaking_seeds(run)) for run in sources]
    counts = rows["seed"].isin(set.union(*fair))
    if not counts.all():
        notes.append(
            f"'{joined.folder}' was cut short. The ranking leaves out the "
            f"{counted(int((~counts).sum()), 'episode')} that finished ahead of unfinished ones, "
            "which would favour short episodes; resume=true finishes the run."
        )
    rows = rows[counts].set_index("seed")
    is_error = (rows["outcome"] == "error").to_numpy()
    scores = pd.Series([], dtype=float)
    if {f"{metric}_mean", f"{metric}_rate"} & joined.summary.keys():
        scores = rows[metric][~is_error].astype(float)
        scores = by_seed(scores[np.isfinite(scores.to_numpy())])
    if scores.empty:
        notes.append(f"'{joined.folder}' has no episode with a {metric}, and is not ranked.")
    return Entry(settings, joined, sources, scores, rows.index[is_error].difference(scores.index))


def _unlabelled_note(entries: Sequence[Entry], contender_keys: Sequence[str]) -> list[str]:
    """Tell how to pool files that look like the seeds or snapshots of one method."""
    unlabelled = [e.settings for e in entries if not factors.is_labelled(e.result.manifest)]
    has_weights = {"agent.checkpoint", factors.HASH} & set(contender_keys)
    if not has_weights or len({values(run, factors.TRAINING) for run in unlabelled}) < 2:
        return []
    return [
        "Checkpoints without a method label are separate contenders. To pool the seeds or "
        "snapshots of one method, evaluate them with method=NAME."
    ]


def _split(
    runs: Sequence[Flat], keys: list[str], group_by: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The keys that name contenders, and those that name conditions."""
    if group_by:
        known = {*factors.TRAINING, "name", *(key for run in runs for key in run)}
        for key in group_by:
            if key not in known:
                raise unknown("report.group_by key", key, known)
        rest = [key for key in keys if key == "env" or factors.varies_within(runs, key, group_by)]
        return list(group_by), [key for key in rest if key == "env" or key not in group_by]
    contenders = [key for key in keys if factors.root(key) in ("agent", "method", "labels")]
    if not contenders and not any(map(factors.is_perturbation, keys)):
        contenders = [key for key in keys if key not in ("env", "env.suite")]
    return contenders, [key for key in keys if key not in contenders]


def _metric(
    runs: Sequence[Flat], results: Sequence[Result], settings: ReportSettings
) -> tuple[str, list[str]]:
    asked = sorted({settings.metric or run.get("metric", "return") for run in runs})
    if len(asked) > 1:
        return "return", [
            f"The runs name different metrics ({', '.join(asked)}); ranked by return."
        ]
    measured = (key.rpartition("_") for result in results for key in result.summary)
    known = {"return", *(column for column, _, kind in measured if kind in ("mean", "rate"))}
    if asked[0] not in known:
        raise unknown("metric", asked[0], known)
    return asked[0], []


def _groups(study: Study, entries: Sequence[Entry]) -> list[Group]:
    """A group for each contender under each condition in which it has any score."""
    keys = [*study.condition_keys, *study.contender_keys]
    names = _contender_names(study.contender_keys, entries)
    best = _BestCheckpoint(study, entries) if study.settings.checkpoint == "best" else None
    groups = []
    for alike in grouped(entries, lambda entry: values(entry.settings, keys)).values():
        first = alike[0]
        trainings = grouped(alike, _train_seed).values()
        chosen = _distinct([best.of(own) if best else _last(own) for own in trainings])
        if len(chosen) < len(trainings):
            study.notes.append(
                f"{names[first]}: one checkpoint has several train_seed labels, and counts once."
            )
        if not (scored := [entry for entry in chosen if len(entry.scores)]):
            continue
        group = Group(
            contender=names[first],
            condition=factors.label(first.settings, study.condition_keys) or first.settings["env"],
            settings=first.settings,
            runs={_train_seed(entry): entry.scores for entry in scored},
            chosen=scored,
            entries=[entry for entry in alike if len(entry.scores)],
            is_rate=f"{study.metric}_rate" in scored[0].result.summary,
            clusters=_clusters(alike),
            failed={_train_seed(entry): entry.failed for entry in chosen if len(entry.failed)},
        )
        groups.append(group)
    return groups


def _train_seed(entry: Entry) -> Any:
    return entry.settings.get("train_seed")


def _last(checkpoints: Sequence[Entry]) -> Entry:
    return max(checkpoints, key=lambda entry: entry.step)


def _clusters(entries: Sequence[Entry]) -> Clusters | None:
    """The task or route of every episode that these checkpoints played, by seed."""
    labels = Labels.recorded(entries[0].result.summary)
    if not labels.names:
        return None
    rows = pd.concat(entry.result.episodes for entry in entries)
    return clusters_of(rows.drop_duplicates("seed").set_index("seed"), labels)


def _contender_names(keys: Sequence[str], entries: Sequence[Entry]) -> dict[Entry, str]:
    """Paths lose the folder that they share, and a method needs no word on what loads it."""
    shown = [dict(entry.settings) for entry in entries]
    if "method" in keys and not factors.varies_within(shown, "agent", ["method"]):
        keys = [key for key in keys if key != "agent"]
    for key in keys:
        paths = [run for run in shown if isinstance(run.get(key), str)]
        shared = os.path.commonprefix([run[key] for run in paths]).rfind("/") + 1  # noqa: RUF071
        for run in paths:
            run[key] = run[key][shared:]
    names = [factors.label(run, keys) for run in shown]
    if not all(names):  # One has no more to its name than its method, so all say theirs.
        names = [f"{run['method']} {name}".strip() for run, name in zip(shown, names, strict=True)]
    return dict(zip(entries, names, strict=True))


class _BestCheckpoint:
    """Chooses a training run's checkpoint on half of the episodes, and scores it on the others."""

    def __init__(self, study: Study, entries: Sequence[Entry]) -> None:
        self._merits: dict[Entry, float] = {}
        self._held_out: dict[Entry, pd.Index] = {}
        for in_env in grouped(entries, lambda entry: entry.settings["env"]).values():
            if scores := [entry.scores for entry in in_env if len(entry.scores)]:
                self._judge(study, in_env, _Range.of(scores, study.sign, False).penalty)

    def _judge(self, study: Study, entries: Sequence[Entry], penalty: float) -> None:
        """Give each checkpoint one merit, from its choosing half under all of its conditions."""
        keys = [*study.contender_keys, *factors.TRAINING]
        for same in grouped(entries, lambda entry: values(entry.settings, keys)).values():
            means = []
            for entry in same:
                scores, clusters = _filled(entry.scores, entry.failed, penalty), _clusters([entry])
                # A task or route falls wholly into one half, the same one for every checkpoint.
                units = clusters.ids.loc[scores.index] if clusters else scores.index
                is_held_out = pd.util.hash_array(units.to_numpy()) % 2 == 1
                self._held_out[entry] = scores.index[is_held_out]
                means.append(scores[~is_held_out].mean())
            self._merits |= dict.fromkeys(same, study.sign * float(np.mean(means)))

    def of(self, checkpoints: Sequence[Entry]) -> Entry:
        """The best of one training run's checkpoints, with only its held-out episodes."""
        if len(checkpoints) == 1 or checkpoints[0] not in self._merits:
            return _last(checkpoints)
        usable = [e for e in checkpoints if np.isfinite(self._merits[e]) and len(self._held_out[e])]
        if not usable:
            raise UserError(
                "report.checkpoint=best needs more episodes: it chooses on half of them"
            )
        best = max(usable, key=lambda entry: (self._merits[entry], entry.step))
        held_out = self._held_out[best]
        scores = best.scores[best.scores.index.isin(held_out)]
        return dataclasses.replace(best, scores=scores, failed=best.failed.intersection(held_out))


def _distinct(chosen: Sequence[Entry]) -> list[Entry]:
    """Labelling one checkpoint with more training seeds does not make it more runs."""
    return [entries[0] for entries in grouped(chosen, _weights).values()]


def _weights(entry: Entry) -> Any:
    """What tells one checkpoint from another: its files and its policy, or else its scores."""
    manifest = entry.result.manifest
    if content := agent_content(manifest):
        return content, str(manifest.config.get("agent", {}).get("policy"))
    return entry.scores.to_numpy().tobytes()
