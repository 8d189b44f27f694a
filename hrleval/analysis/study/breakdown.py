"""Results by the labels that an environment groups them by, gathered over runs and seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hrleval.analysis.statistics.samples import mean_of_runs
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Entry, Group, Study, by_seed
from hrleval.analysis.tables import Table, interval_note, number_text
from hrleval.evaluation.intervals import Estimate
from hrleval.evaluation.summary import Clusters, Labels, clusters_of, in_natural_order, split

_SEED, _TRAINING, _REPEAT = "evaluation seed", "training run", "use of its seed"


@dataclass(frozen=True)
class Share:
    """How one contender did on the episodes with one value of a label."""

    contender: str
    condition: str
    value: str
    scores: Mapping[str, Estimate]
    by_seed: Mapping[int, float]
    """The mean of the breakdown's measure, for each value of `seed`."""
    episodes: int
    errors: int
    clusters: Mapping[str, int]
    """If its episodes share tasks or routes, the number of those by their name: `routes`."""


@dataclass(frozen=True)
class Breakdown:
    """Every contender's results for each value of one label."""

    label: str
    measure: str
    """The column that matters most: the metric that was asked for, or else success."""
    shares: Sequence[Share]
    note: str

    def table(self) -> Table:
        """A row for each value, contender and condition."""
        varying = [k for k in ("condition", "contender") if self._varies(k)]
        has_seeds = any(len(share.by_seed) > 1 for share in self.shares)
        has_errors = any(share.errors for share in self.shares)
        rows = []
        for share in self.shares:
            row = {key: getattr(share, key) for key in varying}
            row |= {self.label: share.value, "n": share.episodes, **share.clusters}
            if has_errors:
                row["errors"] = share.errors
            row[self.measure] = share.scores.get(self.measure)
            if has_seeds:
                row |= self._over_seeds(share)
            rows.append(row | dict(share.scores))
        keys = [key for key in ("condition", self.label, "contender") if key in rows[0]]
        spread = " Over seeds: mean ± standard deviation of each seed's result." * has_seeds
        return Table(f"By {self.label}", rows, keys, self.note + spread)

    def _varies(self, key: str) -> bool:
        return key != self.label and len({getattr(share, key) for share in self.shares}) > 1

    def _over_seeds(self, share: Share) -> dict[str, Any]:
        means = pd.Series(share.by_seed, dtype=float)
        mean, spread = means.mean(), means.std()
        if len(means) < 2:
            text = ""
        elif self.is_rate:
            text = f"{100 * mean:.1f}% ± {100 * spread:.1f}"
        else:
            text = f"{number_text(mean, spread)} ± {number_text(spread, spread)}"
        return {"over seeds": text, "seeds": ",".join(map(str, share.by_seed))}

    @property
    def is_rate(self) -> bool:
        """Whether the measure is the rate of a flag."""
        scores = (share.scores.get(self.measure) for share in self.shares)
        return any(score and score.method == "Wilson" for score in scores)


def breakdowns(study: Study) -> list[Breakdown]:
    """Break the results down by each label that has several values, and always by suite."""
    played = [group for group in study.groups if any(_labels(e) for e in group.chosen)]
    # Runs that differ only in their suites fill one table.
    keys = [key for key in study.condition_keys if key != "env.suite"]
    pools = grouped(played, lambda g: (study.wording.condition(g.settings, keys), g.contender))
    episodes = {names: _episodes(groups) for names, groups in pools.items()}
    entries = [entry for group in played for entry in group.chosen]
    columns = _columns(study, entries)
    recorded = [Labels.recorded(entry.result.summary) for entry in entries]
    labels = max(recorded, key=lambda own: len(own.names), default=Labels())
    found = []
    for label in dict.fromkeys(label for entry in entries for label in _labels(entry)):
        shares = list(_shares(episodes, label, columns, labels))
        if len({share.value for share in shares}) > (label != "suite"):
            found.append(Breakdown(label, columns[0], shares, _note(played, shares)))
    return found


def _labels(entry: Entry) -> Sequence[str]:
    return Labels.recorded(entry.result.summary).groups


def _columns(study: Study, entries: Sequence[Entry]) -> list[str]:
    keys = [key for entry in entries for key in entry.result.summary]
    flags = [key.removesuffix("_rate") for key in keys if key.endswith("_rate")]
    asked = [name for entry in entries for name in entry.result.manifest.config.get("metrics", ())]
    is_default = study.metric == "return" and not study.settings.metric
    first = "success" if is_default and "success" in flags else study.metric
    return list(dict.fromkeys([first, *flags, "goal_distance", "return", "length", *asked]))


def _episodes(groups: Sequence[Group]) -> pd.DataFrame:
    """The rows behind these groups, each episode of a training run once."""
    parts = []
    for entry in (entry for group in groups for entry in group.chosen):
        rows, sources = entry.result.episodes, entry.sources
        seeds = {s: run.manifest.config["seed"] for run in sources for s in run.episodes["seed"]}
        counted = rows["seed"].isin(entry.scores.index) | (rows["outcome"] == "error")
        origin = {_SEED: rows["seed"].map(seeds), _TRAINING: str(entry.settings.get("train_seed"))}
        origin[_REPEAT] = rows.groupby("seed").cumcount()
        parts.append(rows.assign(**origin)[counted])
    rows = pd.concat(parts, ignore_index=True)
    rows = rows.sort_values("outcome", key=lambda outcome: outcome == "error", kind="stable")
    return rows.drop_duplicates([_TRAINING, "seed", _REPEAT])


def _shares(
    episodes: Mapping[tuple[str, str], pd.DataFrame],
    label: str,
    columns: Sequence[str],
    labels: Labels,
) -> Iterator[Share]:
    """`episodes` has the rows of each condition and contender."""
    for condition, pools in grouped(episodes, lambda names: names[0]).items():
        parts = {contender: split(episodes[condition, contender], label) for _, contender in pools}
        for value in in_natural_order({value for part in parts.values() for value in part}):
            for contender, part in parts.items():
                if value in part:
                    yield _share(contender, condition, value, part[value], columns, labels)


def _share(
    contender: str,
    condition: str,
    value: str,
    rows: pd.DataFrame,
    columns: Sequence[str],
    labels: Labels,
) -> Share:
    good = rows[rows["outcome"] != "error"].set_index("seed")
    clusters = clusters_of(good[~good.index.duplicated()], labels)
    scores = {name: score for name in columns if (score := _score(good, name, clusters))}
    means = {}
    if columns[0] in scores:
        by_evaluation_seed = good[columns[0]].astype(float).groupby(good[_SEED].to_numpy())
        means = by_evaluation_seed.mean().dropna().to_dict()
    counts = {f"{clusters.unit}s": clusters.ids.nunique()} if clusters else {}
    errors = len(rows) - len(good)
    return Share(contender, condition, value, scores, means, len(good), errors, counts)


def _score(rows: pd.DataFrame, column: str, clusters: Clusters | None) -> Estimate | None:
    """The mean of a column of rows that are indexed by seed, as the ranking would give it."""
    if column not in rows:
        return None
    has_value = rows[column].notna().to_numpy()
    cells = rows[column][has_value].infer_objects()
    if cells.empty or not pd.api.types.is_numeric_dtype(cells):
        return None
    trainings = cells.astype(float).groupby(rows[_TRAINING].to_numpy()[has_value])
    runs = [by_seed(scores) for _, scores in trainings]
    return mean_of_runs(runs, clusters, pd.api.types.is_bool_dtype(cells))


def _note(groups: Sequence[Group], shares: Sequence[Share]) -> str:
    notes = [interval_note(unit for share in shares for unit in share.clusters)]
    if any(len(group.chosen) > 1 for group in groups):
        notes.append("With several training runs: two-way t over the runs and their episodes.")
    if any("env.episodes_per_suite" in group.settings for group in groups):
        notes.append("env.episodes_per_suite took a balanced subset of each larger suite.")
    if not all(group.is_complete for group in groups):
        notes.append("Incomplete: not every planned episode has a score.")
    return " ".join(notes)
