"""`summary.json`: what a run's rows come to."""

import math
from typing import Any

import pandas as pd

from hrleval.evaluation.observers import COLUMNS, OPTION_PREFIX
from hrleval.intervals import Estimate, mean_interval, rate_interval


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


def summarise(rows: pd.DataFrame, planned: int) -> dict[str, Any]:
    """Counts, then a mean or rate with its 95% interval for each column. Undefined is `None`."""
    good = scored(rows)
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
    return summary


def _defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
