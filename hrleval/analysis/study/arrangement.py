"""Arranges runs into contenders (who is compared) under conditions (what they all faced)."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from hrleval.analysis.statistics.samples import Unit, as_rate
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import Flat, grouped, values
from hrleval.analysis.study.published import Reference
from hrleval.analysis.study.runs import join
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import counted
from hrleval.errors import UserError, unknown
from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import Estimate, mean_interval, rate_interval
from hrleval.trees import Array


@dataclass(frozen=True, eq=False)
class Entry:
    """One checkpoint under one condition, however many runs played its episodes."""

    settings: Flat
    result: Result
    sources: Sequence[Result]
    scores: pd.Series
    """The metric by episode seed, in ascending order of seed."""

    @property
    def step(self) -> int:
        return int(self.settings.get("train_step", -1))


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

    @property
    def unit(self) -> Unit:
        """The unit of replication. Episodes support a claim about one checkpoint only."""
        return "episode" if len(self.chosen) == 1 else "training run"

    @cached_property
    def sample(self) -> pd.Series:
        """One score for each unit."""
        if self.unit == "episode":
            return next(iter(self.runs.values()))
        return pd.Series([scores.mean() for scores in self.runs.values()], list(self.runs))

    @cached_property
    def estimate(self) -> Estimate:
        if self.is_rate and self.unit == "episode":
            return rate_interval(round(self.sample.sum()), len(self.sample))
        mean = mean_interval(self.sample)
        return as_rate(mean) if self.is_rate else mean

    @property
    def basis(self) -> str:
        """The interval's method and n."""
        if self.is_one_figure:
            return "as published" if self.spread is None else f"as published, +/- {self.spread:g}"
        return f"{self.estimate.method}, {counted(self.estimate.n, self.unit)}"

    @property
    def is_one_figure(self) -> bool:
        """Whether this is a single published score, which allows no interval and no verdict."""
        return not self.chosen and len(self.runs) == 1

    @property
    def is_complete(self) -> bool:
        return all(entry.result.summary["complete"] for entry in self.chosen)


@dataclass(frozen=True)
class Study:
    settings: ReportSettings
    metric: str
    contender_keys: Sequence[str]
    condition_keys: Sequence[str]
    groups: Sequence[Group]
    """In the order of their conditions."""
    references: Mapping[str, Reference] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What a reader must know before trusting the numbers."""

    @property
    def sign(self) -> int:
        return 1 if self.settings.higher_is_better else -1

    @property
    def envs(self) -> list[str]:
        return list(dict.fromkeys(group.settings["env"] for group in self.groups))

    @cached_property
    def rankings(self) -> dict[str, list[Group]]:
        """The groups of each condition, best first."""
        return {
            condition: sorted(groups, key=lambda group: -self.sign * group.estimate.value)
            for condition, groups in grouped(self.groups, lambda group: group.condition).items()
        }


def on_shared_episodes(*groups: Group) -> list[Array] | None:
    """Each group's scores as (training runs, episodes that all played); `None` if those are few."""
    runs = [scores for group in groups for scores in group.runs.values()]
    seeds = reduce(pd.Index.intersection, (scores.index for scores in runs))
    if len(seeds) < max(2, min(map(len, runs)) / 2):
        return None
    return [
        np.array([run.to_numpy()[run.index.get_indexer(seeds)] for run in group.runs.values()])
        for group in groups
    ]


def arrange(results: Sequence[Result], settings: ReportSettings) -> Study:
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
        sources = [results[i] for i in same]
        entry = Entry(runs[same[0]], joined := join(sources), sources, _scores(joined, metric))
        if len(joined.episodes) < sum(len(source.episodes) for source in sources):
            notes.append(
                "Some runs repeat the episodes of others; each counts once, as last played."
            )
        if len(entry.scores):
            entries.append(entry)
        else:
            notes.append(f"'{joined.folder}' has no episode with a {metric}, and is not ranked.")
    entries.sort(key=lambda entry: factors.ordering(entry.settings, identity))
    study = Study(settings, metric, contender_keys, condition_keys, (), notes=notes)
    return dataclasses.replace(study, groups=_groups(study, entries))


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


def _scores(result: Result, metric: str) -> pd.Series:
    rows = result.episodes
    if not {f"{metric}_mean", f"{metric}_rate"} & result.summary.keys():
        return pd.Series([], dtype=float)
    scores = pd.Series(rows[metric].to_numpy(float), rows["seed"].to_numpy())
    scores = scores[np.isfinite(scores.to_numpy()) & (rows["outcome"] != "error").to_numpy()]
    return scores.sort_index() if scores.index.is_unique else scores.groupby(level=0).mean()


def _groups(study: Study, entries: Sequence[Entry]) -> list[Group]:
    keys = [*study.condition_keys, *study.contender_keys]
    names = _contender_names(study.contender_keys, entries)
    merits = _merits(study, entries) if study.settings.checkpoint == "best" else None
    groups = []
    for alike in grouped(entries, lambda entry: values(entry.settings, keys)).values():
        first = alike[0]
        trainings = grouped(alike, lambda entry: entry.settings.get("train_seed")).values()
        chosen = _distinct([_choose(checkpoints, merits) for checkpoints in trainings])
        if len(chosen) < len(trainings):
            study.notes.append(
                f"{names[first]}: one checkpoint has several train_seed labels, and counts once."
            )
        condition = factors.label(first.settings, study.condition_keys) or first.settings["env"]
        runs = {entry.settings.get("train_seed"): entry.scores for entry in chosen}
        is_rate = f"{study.metric}_rate" in first.result.summary
        groups.append(Group(names[first], condition, first.settings, runs, chosen, alike, is_rate))
    return groups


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


def _is_held_out(scores: pd.Series) -> Any:
    """About half of the episodes: the same ones for every checkpoint."""
    return pd.util.hash_array(scores.index.to_numpy()) % 2 == 1


def _merits(study: Study, entries: Sequence[Entry]) -> dict[Entry, float]:
    """How each checkpoint did on the episodes kept for choosing, over all of its conditions."""
    keys = [*study.contender_keys, "env", *factors.TRAINING]
    merits: dict[Entry, float] = {}
    for same in grouped(entries, lambda entry: values(entry.settings, keys)).values():
        means = [entry.scores[~_is_held_out(entry.scores)].mean() for entry in same]
        merits |= dict.fromkeys(same, study.sign * float(np.mean(means)))
    return merits


def _choose(checkpoints: Sequence[Entry], merits: Mapping[Entry, float] | None) -> Entry:
    if merits is None or len(checkpoints) == 1:
        return max(checkpoints, key=lambda entry: entry.step)
    usable = [e for e in checkpoints if np.isfinite(merits[e]) and _is_held_out(e.scores).any()]
    if not usable:
        raise UserError("report.checkpoint=best needs more episodes: it chooses on half of them")
    best = max(usable, key=lambda entry: (merits[entry], entry.step))
    return dataclasses.replace(best, scores=best.scores[_is_held_out(best.scores)])


def _distinct(chosen: Sequence[Entry]) -> list[Entry]:
    """Labelling one checkpoint with more training seeds does not make it more runs."""
    same = grouped(chosen, lambda e: e.settings.get(factors.HASH) or e.scores.to_numpy().tobytes())
    return [entries[0] for entries in same.values()]
