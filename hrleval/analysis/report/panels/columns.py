"""Any column of a group's rows, read as the ranking reads its metric."""

import dataclasses

import pandas as pd

from hrleval.analysis.study.arrangement import Entry, Group
from hrleval.evaluation.intervals import Estimate, mean_interval


def ranked_rows(entry: Entry) -> pd.DataFrame:
    """The episodes that the ranking counts."""
    rows = entry.result.episodes
    return rows[rows["seed"].isin(entry.scores.index) & (rows["outcome"] != "error")]


def estimate_of(group: Group, column: str) -> Estimate:
    """As the ranking would have it, were this column the metric. Empty cells are passed over."""
    cells = (ranked_rows(entry).reindex(columns=[column])[column] for entry in group.chosen)
    runs = {i: own.dropna().astype(float) for i, own in enumerate(cells) if own.count()}
    if not runs:
        return mean_interval([])
    return dataclasses.replace(group, runs=runs, is_rate=column == "success").estimate
