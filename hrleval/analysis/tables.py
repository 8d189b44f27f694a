"""Tables, and how their cells read wherever they are shown."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import Estimate, rarest_ruled_out
from hrleval.evaluation.summary import Labels, clusters_of, estimate, has_no_spread, scored

MISSING = "n/a"


@dataclass(frozen=True)
class Table:
    """Cells are text, numbers or `Estimate`s; a row leaves out the columns that it lacks."""

    title: str
    rows: Sequence[Mapping[str, Any]]
    keys: Sequence[str] = ()
    """The leading columns, which say what a row is about."""
    note: str = ""
    bold: Collection[tuple[int, str]] = ()
    """The cells to stress, each as the index of its row and the name of its column."""
    totals: int = 0
    """How many rows at the end sum up the others."""

    @cached_property
    def columns(self) -> list[str]:
        """The headings: the keys, then the others in the order in which they first appear."""
        return list(dict.fromkeys([*self.keys, *(name for row in self.rows for name in row)]))

    @cached_property
    def interval_columns(self) -> set[str]:
        """The columns that hold an `Estimate`."""
        return self._holding(Estimate)

    @cached_property
    def numeric_columns(self) -> set[str]:
        """The columns that hold a number or an `Estimate`."""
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
        episodes = cell.episodes or cell.n
        decimals = 0 if episodes <= 100 else 1
        value, low, high = (f"{100 * share:.{decimals}f}" for share in cell[:3])
        return f"{value}%", f"[{low}, {high}] {round(cell.value * episodes)}/{episodes}"
    error = (cell.high - cell.low) / 2
    value, low, high = (number_text(number, error) for number in cell[:3])
    return value, f"[{low}, {high}]" if math.isfinite(error) else ""


def cell_text(cell: Any) -> str:
    """A cell as one line of printable text."""
    return " ".join(filter(None, cell_parts(cell)))


def counted(count: int, noun: str) -> str:
    """A count with its noun: `1 episode`, `2,000 episodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def mean_of(result: Result, column: str) -> Estimate:
    """A column's mean as the run's summary has it."""
    summary = result.summary
    numbers = [summary.get(f"{column}_mean"), *summary.get(f"{column}_ci", [None, None])]
    value, low, high = (math.nan if number is None else number for number in numbers)
    return Estimate(value, low, high, summary.get("units", summary["episodes"]), "Student t")


def rates_of(result: Result) -> dict[str, Estimate]:
    """The rate of each flag, such as `success` and `fell_over`, over the episodes that have it."""
    flags = [key.removesuffix("_rate") for key in result.summary if key.endswith("_rate")]
    rows = scored(result.episodes)
    clusters = clusters_of(rows, Labels.recorded(result.summary))
    return {flag: rate for flag in flags if (rate := estimate(rows[flag], clusters))}


def clusters_counted(result: Result) -> dict[str, int]:
    """If a run's episodes share tasks or routes, their number by their name: `{"tasks": 30}`."""
    summary = result.summary
    return {f"{summary['unit']}s": summary["units"]} if "unit" in summary else {}


def interval_note(units: Iterable[str] = ()) -> str:
    """Says how a table's intervals were computed. `units` name its clusters, such as `routes`."""
    over = "n episodes"
    if clusters := sorted(set(units)):
        over = f"{' or '.join(clusters)} where these are counted, and else over {over}"
    return f"[95% intervals] over {over}: Student t for means, Wilson for rates."


def cautions(result: Result, metric: str) -> list[str]:
    """What a run's interval of the metric does not show, as phrases that follow the run's name."""
    summary, mean, found = result.summary, mean_of(result, metric), []
    if not summary.get("repeatable", True):
        found.append(
            "episodes are not repeatable: their seeds do not fix them, so comparisons with it are "
            "not paired"
        )
    if result.manifest.selected_on_test:
        found.append(
            "the checkpoint was selected on routes of this test, so its score is too high; "
            "evaluate it on another suite"
        )
    if has_no_spread(mean):
        found.append(
            f"every {summary.get('unit', 'episode')} had the same {metric}, so the interval has no "
            f"width; {mean.n:,} of them only show that a failure, or any other result, is rarer "
            f"than {100 * rarest_ruled_out(mean.n):.2g}% (with 95% confidence)"
        )
    if "ceiling" in summary:
        found.append(
            f"a gate stopped the run after {summary['planned']:,} of {summary['ceiling']:,} "
            "episodes, which tends to overstate the difference that decided it; "
            "resume=true report.stop_early=false plays the rest"
        )
    if summary.get("precision_reached") is False:
        found.append(
            "the precision was not reached: it takes more episodes to narrow the interval and to "
            "rule out rare failures"
        )
    return found


def shortfall(result: Result) -> str:
    """What an incomplete run lacks; empty for a complete one."""
    summary = result.summary
    if summary["complete"]:
        return ""
    unplayed = summary["planned"] - summary["episodes"] - summary["errors"]
    counts = {"ended in an error": summary["errors"], "not played": unplayed}
    causes = ", ".join(f"{count} {cause}" for cause, count in counts.items() if count)
    return f"{summary['episodes']} of {summary['planned']} episodes scored ({causes})"
