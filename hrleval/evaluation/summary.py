"""`summary.json`: what a run's rows come to."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from hrleval.evaluation.intervals import Estimate, mean_interval, rate_interval
from hrleval.evaluation.observers import COLUMNS, OPTION_PREFIX
from hrleval.evaluation.segmentation import summarise_masks
from hrleval.protocols import EnvSettings

MAX_GROUPS = 1000
"""A label with more values than this names episodes rather than groups."""


class Labels(NamedTuple):
    """The columns that say what an episode was, rather than how it went."""

    names: Sequence[str] = ()
    groups: Sequence[str] = ()
    """Those by which results are broken down."""

    @staticmethod
    def of(env: EnvSettings) -> "Labels":
        names = dict.fromkeys(name for case in env.cases() for name in case.labels)
        return Labels(tuple(dict.fromkeys([*names, *env.groups])), env.groups)

    @staticmethod
    def recorded(summary: Mapping[str, Any]) -> "Labels":
        return Labels(summary.get("labels", ()), summary.get("group_by", ()))


def scored(rows: pd.DataFrame) -> pd.DataFrame:
    """The episodes that have a score: all but the errors."""
    return with_failures(rows[rows["outcome"] != "error"])


def with_failures(rows: pd.DataFrame) -> pd.DataFrame:
    """Some environments mention success only when they win. Silence then counts as failure."""
    if "success" not in rows or rows["success"].dtype == bool:
        return rows
    silent = rows["success"].isna() & (rows["outcome"] != "error")
    return rows.assign(success=rows["success"].astype(object).mask(silent, False).infer_objects())


def estimate(column: pd.Series) -> Estimate | None:
    """A flag's rate or a number's mean, over the episodes that have it; `None` for text."""
    values = column.dropna().infer_objects()
    if pd.api.types.is_bool_dtype(values):
        return rate_interval(int(values.sum()), len(values))
    return mean_interval(values) if pd.api.types.is_numeric_dtype(values) else None


def summarise(rows: pd.DataFrame, planned: int, labels: Labels = Labels()) -> dict[str, Any]:  # noqa: B008
    """Counts, then a mean or rate with its 95% interval for each column. Undefined is `None`."""
    good = scored(rows).drop(columns=list(labels.names), errors="ignore")
    summary: dict[str, Any] = {
        "episodes": len(good),
        "planned": planned,
        "errors": len(rows) - len(good),
        "complete": len(good) == planned,
        "steps": int(good["length"].sum()),
        "return_std": _defined(good["return"].std()),
    }
    options = [name for name in good if name.startswith(OPTION_PREFIX)]
    for name in ["return", "length", *(c for c in good if c not in (*COLUMNS, *options, "error"))]:
        if found := estimate(good[name]):
            kind = "rate" if found.method == "Wilson" else "mean"
            summary[f"{name}_{kind}"] = _defined(found.value)
            summary[f"{name}_ci"] = [_defined(found.low), _defined(found.high)]
    if options and summary["steps"]:
        shares = good[options].mul(good["length"], axis=0).sum() / summary["steps"]
        summary["option_use"] = {k.removeprefix(OPTION_PREFIX): v for k, v in shares.items()}
    if labels.names:
        summary |= {"labels": list(labels.names), "group_by": list(labels.groups)}
    return summary | summarise_masks(good)


def summarise_run(
    rows: pd.DataFrame, planned: int, labels: Labels, seconds: float, steps_per_second: float
) -> dict[str, Any]:
    """The whole of `summary.json`: under `groups`, each value of a label has its own summary."""

    def of_group(own: pd.DataFrame) -> dict[str, Any]:
        summary = summarise(own, len(own), labels)
        for key in ("planned", "labels", "group_by", "segmentation"):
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
    """Numbers go by their size, also within a name: `v2` is before `v10`."""

    def place(name: str) -> list[Any]:
        parts = re.split(r"(^-?[0-9]*\.?[0-9]+(?:e[-+][0-9]+)?$|[0-9]+)", name.casefold())
        return [float(part) if i % 2 else part for i, part in enumerate(parts)]

    return sorted(sorted(names), key=place)


def _defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
