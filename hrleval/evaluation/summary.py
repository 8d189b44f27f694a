"""Sums up a run's rows as counts, means and rates: the content of `summary.json`."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from hrleval.evaluation.endings import ending_counts
from hrleval.evaluation.intervals import (
    Estimate,
    clustered_interval,
    mean_interval,
    rarest_ruled_out,
    rate_interval,
)
from hrleval.evaluation.observers import COLUMNS, OPTION_PREFIX
from hrleval.evaluation.segmentation import summarise_masks
from hrleval.protocols import EnvSettings
from hrleval.protocols.families import ROUND, TASK, TaskFamily

MAX_GROUPS = 1000
"""A label with more values than this names episodes rather than groups."""


class Labels(NamedTuple):
    """The columns that say what an episode was, rather than how it went."""

    names: Sequence[str] = ()
    groups: Sequence[str] = ()
    """Those by which results are broken down."""
    has_every_task: bool = False
    """Whether the tasks are the whole of their family, so that their choice adds no error."""

    @staticmethod
    def of(env: EnvSettings) -> "Labels":
        """The labels that an environment's cases give to the rows."""
        names = dict.fromkeys(name for case in env.cases() for name in case.labels)
        has_every_task = isinstance(env, TaskFamily) and env.has_every_task
        return Labels(tuple(dict.fromkeys([*names, *env.groups])), env.groups, has_every_task)

    @staticmethod
    def recorded(summary: Mapping[str, Any]) -> "Labels":
        """The labels that a run's summary lists."""
        names, groups = summary.get("labels", ()), summary.get("group_by", ())
        return Labels(names, groups, summary.get("has_every_task", False))


class Clusters(NamedTuple):
    """Sets of episodes that are not independent, because they share a task or a route."""

    unit: str
    """What one cluster is: `task`, `route`, or `visit` for the rounds of one visit to a task."""
    ids: pd.Series
    """The cluster of each row, as a number that follows from its labels alone."""


def clusters_of(rows: pd.DataFrame, labels: Labels) -> Clusters | None:
    """The clusters among these rows, or `None` if each episode stands alone.

    If all rows have one task or route, the result is a claim about that one, and so is over its
    episodes.
    """
    for unit, keys in _cluster_keys(rows, labels):
        ids = pd.util.hash_pandas_object(keys.map(_text), index=False)
        if ids.nunique() > 1:
            return None if ids.is_unique else Clusters(unit, ids)
    return None


def _cluster_keys(rows: pd.DataFrame, labels: Labels) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each unit that the labels allow, the largest first, with the columns that name one."""
    known = {name for name in labels.names if name in rows and rows[name].notna().all()}
    if TASK in known and not labels.has_every_task:
        yield "task", rows[[TASK]]
    if {"start", "end"} <= known:  # Suites that differ only in traffic share their routes.
        yield "route", rows[sorted(known & {"town", "start", "end"})]
    elif "route" in known:
        yield "route", rows[sorted(known & {"suite", "route"})]
    if ROUND in known:
        yield "visit", (rows["episode"] - rows[ROUND]).to_frame()


def scored(rows: pd.DataFrame) -> pd.DataFrame:
    """The episodes that have a score: all but the errors."""
    return with_failures(rows[rows["outcome"] != "error"])


def with_failures(rows: pd.DataFrame) -> pd.DataFrame:
    """Count silence as false for `success`, and for any flag that is only ever reported as true.

    Many environments mention a win or a crash only when it happens.
    """
    for name, kind in rows.dtypes.items():
        if kind == "bool" or not (name == "success" or _is_only_true(rows[name])):
            continue
        silent = rows[name].isna() & (rows["outcome"] != "error")
        rows = rows.assign(**{name: rows[name].astype(object).mask(silent, False).infer_objects()})
    return rows


def _is_only_true(column: pd.Series) -> bool:
    if column.dtype != object:
        return False
    reported = column.dropna().infer_objects()
    return pd.api.types.is_bool_dtype(reported) and bool(reported.all())


def estimate(column: pd.Series, clusters: Clusters | None = None) -> Estimate | None:
    """A flag's rate or a number's mean, over the episodes that have it; `None` for text."""
    values = column.dropna().infer_objects()
    is_rate = pd.api.types.is_bool_dtype(values)
    if not pd.api.types.is_numeric_dtype(values):
        return None
    if clusters and (ids := clusters.ids[column.notna().to_numpy()]).nunique() > 1:
        return clustered_interval(values.to_numpy(float), ids, is_rate)
    return rate_interval(int(values.sum()), len(values)) if is_rate else mean_interval(values)


def has_no_spread(mean: Estimate) -> bool:
    """Whether every score behind a mean was the same, but for rounding."""
    return mean.high - mean.low <= 1e-12 * abs(mean.value)


def summarise(rows: pd.DataFrame, planned: int, labels: Labels = Labels()) -> dict[str, Any]:  # noqa: B008
    """Counts, then a mean or rate with its 95% interval for each column. Undefined is `None`."""
    good = scored(rows)
    clusters = clusters_of(good, labels)
    good = good.drop(columns=list(labels.names), errors="ignore")
    summary: dict[str, Any] = {
        "episodes": len(good),
        "planned": planned,
        "errors": len(rows) - len(good),
        "complete": len(good) == planned,
        "steps": int(good["length"].sum()),
        "return_std": _defined(good["return"].std()),
    }
    options = [name for name in good if name.startswith(OPTION_PREFIX)]
    others = [name for name in good if name not in (*COLUMNS, *options, "error")]
    if clusters:
        summary |= {"unit": clusters.unit, "units": clusters.ids.nunique()}
    for name in ["return", "length", *others]:
        if found := estimate(good[name], clusters):
            kind = "rate" if found.method == "Wilson" else "mean"
            summary[f"{name}_{kind}"] = _defined(found.value)
            summary[f"{name}_ci"] = [_defined(found.low), _defined(found.high)]
            if name == "return" and has_no_spread(found):
                summary["return_rules_out"] = rarest_ruled_out(found.n)
    if counts := ending_counts(good):
        summary["endings"] = {name: count / len(good) for name, count in counts.items()}
    if options and summary["steps"]:
        shares = good[options].mul(good["length"], axis=0).sum() / summary["steps"]
        summary["option_use"] = {k.removeprefix(OPTION_PREFIX): v for k, v in shares.items()}
    if labels.names:
        summary |= {"labels": list(labels.names), "group_by": list(labels.groups)}
    if labels.has_every_task:
        summary["has_every_task"] = True
    return summary | summarise_masks(good)


def summarise_run(
    rows: pd.DataFrame, planned: int, labels: Labels, seconds: float, steps_per_second: float
) -> dict[str, Any]:
    """The whole of `summary.json`: under `groups`, each value of a label has its own summary."""

    def of_group(own: pd.DataFrame) -> dict[str, Any]:
        summary = summarise(own, len(own), labels)
        for key in ("planned", "labels", "group_by", "has_every_task", "segmentation"):
            summary.pop(key, None)
        if summary["steps"] and steps_per_second:  # Groups share a batch, so they share its time.
            share = summary["steps"] / steps_per_second
            summary |= {"seconds": share, "seconds_per_episode": share / summary["episodes"]}
        return summary

    groups = {
        label: {value: of_group(own) for value, own in split(rows, label).items()}
        for label in labels.groups
    }
    timing = {"seconds": seconds, "steps_per_second": steps_per_second}
    return summarise(rows, planned, labels) | timing | ({"groups": groups} if groups else {})


def option_use(summary: Mapping[str, Any]) -> dict[str, float]:
    """Each option's share of the steps, under the name that people are shown."""
    labels = summary.get("option_labels", {})
    return {labels.get(name, name): share for name, share in summary.get("option_use", {}).items()}


def split(rows: pd.DataFrame, label: str) -> dict[str, pd.DataFrame]:
    """The rows for each value of a label, which is given as text."""
    if label not in rows or rows[label].nunique() > MAX_GROUPS:
        return {}
    parts = dict(iter(rows.groupby(rows[label].map(_text, na_action="ignore"))))
    return {value: parts[value] for value in in_natural_order(parts)}


def _text(label: Any) -> str:
    """The same whether or not the label has been through a file."""
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort names, with the numbers in them compared by size: `v2` comes before `v10`."""

    def place(name: str) -> list[Any]:
        parts = re.split(r"(^-?[0-9]*\.?[0-9]+(?:e[-+][0-9]+)?$|[0-9]+)", name.casefold())
        return [float(part) if i % 2 else part for i, part in enumerate(parts)]

    return sorted(sorted(names), key=place)


def _defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
