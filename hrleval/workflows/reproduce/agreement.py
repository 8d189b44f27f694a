"""Whether a replay agrees with the run that was recorded, and what has changed since."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import mean_interval
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.summary import summarise
from hrleval.io.files import sha256

Verdict = Literal["identical", "equivalent", "cannot tell", "different"]

VERDICTS: tuple[Verdict, ...] = ("identical", "equivalent", "cannot tell", "different")
"""From best to worst. A sweep's verdict is that of its worst run."""

FEWEST_TO_JUDGE = 10
"""With fewer episodes, an interval on their differences is too fragile to call them equivalent."""


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reasons: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        return self.verdict in ("identical", "equivalent")


def compare_rows(
    recorded: pd.DataFrame, again: pd.DataFrame, metric: str, margin: float
) -> Finding:
    """`margin` is a share of the recorded mean's size, or of its standard deviation if larger."""
    old, new = _comparable(recorded, again), _comparable(again, recorded)
    old, new = old.align(new[old.columns], axis=0)
    differs = (old != new) & (old.notna() | new.notna())
    if not differs.any(axis=None):
        return Finding("identical")

    episode = differs.any(axis=1).idxmax()
    column = differs.loc[episode].idxmax()
    was, now = old.loc[episode, column], new.loc[episode, column]
    first = f"episode {episode} is the first to differ: {column} was {was}, and is now {now}"
    failed_on_one_side = (old["outcome"] == "error") != (new["outcome"] == "error")
    if differs["seed"].any() or failed_on_one_side.any():
        return Finding("different", (first,))

    before = old[metric].astype(float)
    allowed = margin * max(abs(before.mean()), before.std(ddof=0))
    shift = mean_interval((new[metric].astype(float) - before).dropna())
    evidence = (
        f"{metric} moved by {shift.value:+.4g} [{shift.low:+.4g}, {shift.high:+.4g}] "
        f"(paired {shift.method}, n={shift.n}); the margin is ±{allowed:.4g}"
    )
    verdict: Verdict = "cannot tell"
    if shift.n >= FEWEST_TO_JUDGE and -allowed <= shift.low and shift.high <= allowed:
        verdict = "equivalent"
    elif shift.low > allowed or shift.high < -allowed:
        verdict = "different"
    return Finding(verdict, (first, evidence))


def _comparable(rows: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """By episode, with both tables' columns, and without the wording of errors."""
    columns = rows.columns.union(other.columns, sort=False).drop("error", errors="ignore")
    return rows.reindex(columns=columns).set_index("episode")


def swapped_files(recorded: Manifest, files: Mapping[str, Path]) -> Iterator[str]:
    """Each of these files that exists, but is not the one that the run read."""
    for role, path in files.items():
        if path.is_file() and sha256(path) != recorded.files[role]["sha256"]:
            yield f"{role} '{path}' is not the file that was evaluated"


def changed_files(recorded: Manifest, now: Manifest) -> Iterator[str]:
    """The same for all that the agent reads, side files that have come or gone included."""
    kept = {role: Path(file["path"]) for role, file in now.files.items() if role in recorded.files}
    yield from swapped_files(recorded, kept)
    for role in sorted(recorded.files.keys() - kept.keys()):
        yield f"{role} '{recorded.files[role]['path']}' is no longer found"
    for role in sorted(now.files.keys() - kept.keys()):
        yield f"{role} '{now.files[role]['path']}' was not part of the run"


def flaws(recorded: Result) -> Iterator[str]:
    """Why a run's rows, even if they all agree, do not vouch for its result."""
    rows, summary = recorded.episodes, recorded.summary
    if len(rows) != summary["planned"]:
        yield f"it has {len(rows)} of its {summary['planned']} episodes; finish it with resume=true"
    elif not math.isclose(summarise(rows, 0)["return_mean"] or 0, summary["return_mean"] or 0):
        yield "summary.json is not the summary of episodes.csv"
