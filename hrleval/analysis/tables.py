"""Tables, and how their cells read wherever they are shown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import Estimate, rate_interval

MISSING = "n/a"


@dataclass(frozen=True)
class Table:
    """Cells are text, numbers or `Estimate`s; a row leaves out the columns that it lacks."""

    title: str
    rows: Sequence[Mapping[str, Any]]
    keys: Sequence[str] = ()
    """The leading columns, which say what a row is about."""
    note: str = ""

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, *(name for row in self.rows for name in row)]))

    @cached_property
    def interval_columns(self) -> set[str]:
        return self._holding(Estimate)

    @cached_property
    def numeric_columns(self) -> set[str]:
        return self._holding(Estimate, int, float)

    def folded(self) -> "Table":
        """Narrower: a column of text that says one thing throughout moves into the note."""
        texts = (name for name in self.columns if name not in (*self.keys, *self.numeric_columns))
        said = {name: {row.get(name) for row in self.rows} - {""} for name in texts}
        same = {name: cells for name, cells in said.items() if len(cells) < 2}
        rows = [{name: row[name] for name in row if name not in same} for row in self.rows]
        facts = [f"{name}: {cell}." for name, cells in same.items() for cell in cells]
        return Table(self.title, rows, self.keys, " ".join([*facts, self.note]))

    def _holding(self, *kinds: type) -> set[str]:
        return {name for row in self.rows for name, cell in row.items() if isinstance(cell, kinds)}


def number_text(value: float, error: float = math.nan) -> str:
    """A number to the second digit of its error or, without one, to four digits."""
    if not math.isfinite(value):
        return MISSING
    has_error = error > 1e-9 * abs(value)
    scale = error / 10 if has_error else abs(value) / 1000
    if scale and not 1e-7 < scale < 1e9:
        return f"{value:.3g}"
    decimals = max(0, -math.floor(math.log10(scale))) if scale else 0
    text = f"{value:z.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals and not has_error else text


def cell_parts(cell: Any) -> tuple[str, str]:
    """A cell's value and, if it has one, its interval."""
    if not isinstance(cell, Estimate):
        text = number_text(cell) if isinstance(cell, float) else "" if cell is None else str(cell)
        return "".join(c if c.isprintable() else " " for c in text), ""
    if cell.method == "Wilson" and cell.n:
        decimals = 0 if cell.n <= 100 else 1
        value, low, high = (f"{100 * share:.{decimals}f}" for share in cell[:3])
        return f"{value}%", f"[{low}, {high}] {round(cell.value * cell.n)}/{cell.n}"
    error = (cell.high - cell.low) / 2
    value, low, high = (number_text(number, error) for number in cell[:3])
    return value, f"[{low}, {high}]" if math.isfinite(error) else ""


def cell_text(cell: Any) -> str:
    return " ".join(filter(None, cell_parts(cell)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def mean_of(result: Result, column: str) -> Estimate:
    """A column's mean as the run's summary has it."""
    summary = result.summary
    numbers = [summary.get(f"{column}_mean"), *summary.get(f"{column}_ci", [None, None])]
    value, low, high = (math.nan if number is None else number for number in numbers)
    return Estimate(value, low, high, summary["episodes"], "Student t")


def rates_of(result: Result) -> dict[str, Estimate]:
    """The rate of each flag, such as `success` and `fell_over`, over the episodes that have it."""
    flags = [key.removesuffix("_rate") for key in result.summary if key.endswith("_rate")]
    columns = {flag: result.episodes[flag].dropna() for flag in flags}
    return {flag: rate_interval(int(c.sum()), len(c)) for flag, c in columns.items()}


def shortfall(result: Result) -> str:
    """What an incomplete run lacks; empty for a complete one."""
    summary = result.summary
    if summary["complete"]:
        return ""
    unplayed = summary["planned"] - summary["episodes"] - summary["errors"]
    counts = {"ended in an error": summary["errors"], "not played": unplayed}
    causes = ", ".join(f"{count} {cause}" for cause, count in counts.items() if count)
    return f"{summary['episodes']} of {summary['planned']} episodes scored ({causes})"
