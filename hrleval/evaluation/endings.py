"""Reads the `ending` column: the share of each cause, and which episodes count as failures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hrleval.protocols.envs import ENDING, GOAL

if TYPE_CHECKING:  # Settings reach this module, and must not load pandas.
    import pandas as pd

TIME_LIMIT = "time_limit"
UNEXPLAINED = "terminated"
"""The ending of an episode that its task ended without giving a cause."""
KNOWN_FAILURES = frozenset(
    {
        "collision",
        "died",
        "dropped_pole",
        "fell",
        "left_track",
        "missed_target",
        "out_of_bounds",
        "stepped_in_gap",
    }
)
"""Causes that mean failure in any environment. Other names are judged by their scores."""

_MOST_NAMED = 8
_CLEARLY_WORSE = 0.9
"""An ending is worse than another if its episodes score less in this share of all pairs."""


class Failures(NamedTuple):
    """Which episodes failed, and by what definition."""

    mask: pd.Series
    """True for each row whose episode failed."""
    meaning: str
    """Completes the sentence "An episode fails if it ...", as in "ends with fell"."""
    endings: tuple[str, ...] = ()
    """The endings that count as failures, if it is the ending that decides."""


def recorded_endings(rows: pd.DataFrame) -> pd.Series | None:
    """Return the cause of each row's ending, or `None` unless every row has one.

    Runs from before the column existed have none, and shares over a part would mislead.
    """
    if ENDING not in rows or rows.empty or rows[ENDING].isna().any():
        return None
    return rows[ENDING] if all(isinstance(name, str) for name in rows[ENDING].unique()) else None


def endings_of(rows: pd.DataFrame) -> pd.Series:
    """Return each row's ending. Where causes were not recorded, its outcome stands in."""
    recorded = recorded_endings(rows)
    return rows["outcome"].replace("truncated", TIME_LIMIT) if recorded is None else recorded


def ending_counts(rows: pd.DataFrame) -> dict[str, int]:
    """Return the number of episodes with each recorded ending, the commonest first."""
    if (endings := recorded_endings(rows)) is None:
        return {}
    counts = endings.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return {str(name): int(count) for name, count in counts.items()}


def telling_endings(tables: Iterable[pd.DataFrame]) -> list[str]:
    """Return the commonest endings in several tables of rows, or none if they would say nothing."""
    counts: Counter[str] = Counter()
    for rows in tables:
        counts.update(ending_counts(rows))
    names = [name for name, _ in counts.most_common(_MOST_NAMED)]
    return [] if names in ([TIME_LIMIT], [UNEXPLAINED]) else names


def ending_flags(rows: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.Series]:
    """Return a flag for each named ending, and one for all others if there are any."""
    if (endings := recorded_endings(rows)) is None:
        return {}
    flags, others = {name: endings == name for name in names}, ~endings.isin(names)
    return flags | {"(others)": others} if others.any() else flags


def failures(
    rows: pd.DataFrame, metric: str = "return", below: float | None = None, has_goal: bool = False
) -> Failures | None:
    """Decide which of one environment's scored episodes failed, or return `None` if nothing tells.

    A `metric` under `below` decides if that is given, then the `success` column, then the ending.
    The time limit is a failure only in a task with a goal to reach. The rows show that a task has
    one if any episode reached it; `has_goal` is for a caller that knows.
    """
    if below is not None:
        return Failures(rows[metric].astype(float) < below, f"has a {metric} below {below:g}")
    if "success" in rows:
        return Failures(~rows["success"].astype(bool), "does not succeed")

    endings = endings_of(rows)
    seen = sorted(endings.unique())
    if has_goal or GOAL in seen:
        missed = tuple(name for name in seen if name != GOAL)
        return Failures(endings != GOAL, "does not reach the goal", missed)

    failing = [name for name in seen if name in KNOWN_FAILURES]
    if any(name not in (*KNOWN_FAILURES, TIME_LIMIT) for name in seen):
        scores = {name: rows.loc[endings == name, "return"].to_numpy(float) for name in seen}
        best = max(seen, key=lambda name: np.median(scores[name]))
        judged = [name for name in seen if name not in (*failing, best)]
        failing += [name for name in judged if _is_clearly_worse(scores[name], scores[best])]
        if not failing:
            return None
    meaning = f"ends with {' or '.join(sorted(failing))}" if failing else "ends early"
    return Failures(endings.isin(failing), meaning, tuple(sorted(failing)))


def _is_clearly_worse(scores: np.ndarray, others: np.ndarray) -> bool:
    beaten_by = len(others) - np.searchsorted(np.sort(others), scores, side="right")
    return bool(beaten_by.mean() >= _CLEARLY_WORSE * len(others))
