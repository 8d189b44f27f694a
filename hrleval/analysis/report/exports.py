"""Tables as CSV, Markdown and LaTeX, and figures as SVG and PDF. A user's text stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hrleval.analysis.canvas import Chart, fit, rendered
from hrleval.analysis.report.latex import to_latex
from hrleval.analysis.tables import Table, cell_text
from hrleval.evaluation.intervals import Estimate
from hrleval.io.files import as_cell, write_whole

_SUFFIXES = ("", " low", " high", " n", " method")
PAPER = "paper"
"""The folder of the files that a paper inputs."""
USERS_PREFIX = "panel_"
"""Starts the name of each file of a user's panel."""


def _flat_rows(table: Table) -> tuple[list[str], list[dict[str, Any]]]:
    """The table's columns and rows, unrounded, with a column for each field of an estimate."""
    rows = [_fields(row) for row in table.rows]
    names = (f"{name}{suffix}" for name in table.columns for suffix in _SUFFIXES)
    present = {name for row in rows for name in row}
    return [name for name in dict.fromkeys(names) if name in present], rows


def to_frame(table: Table) -> pd.DataFrame:
    """The table as a DataFrame, with the columns of its CSV."""
    columns, rows = _flat_rows(table)
    return pd.DataFrame(rows, columns=columns)


def to_csv(table: Table) -> str:
    """Numbers are not rounded, and an estimate has a column for each of its fields."""
    columns, rows = _flat_rows(table)
    text = io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, line) for line in lines)
    return text.getvalue()


def _fields(row: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, cell in row.items():
        parts = cell if isinstance(cell, Estimate) else [cell]
        fields |= {name + suffix: part for suffix, part in zip(_SUFFIXES, parts, strict=False)}
    return fields


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str) and not re.fullmatch(r"-[\d.e-]+", value):
        return as_cell(value)
    return value


def to_markdown(table: Table) -> str:
    """A pipe table, with the table's note under it."""
    rule = ["---:" if name in table.numeric_columns else "---" for name in table.columns]
    heading = [_markdown(name) for name in table.columns]
    rows = [[_markdown(row.get(name)) for name in table.columns] for row in table.rows]
    for i, name in table.bold:
        column = table.columns.index(name)
        rows[i][column] = f"**{rows[i][column]}**"
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows)]
    return "\n".join([*lines, "", _markdown(table.note)]).strip() + "\n"


def _markdown(cell: Any) -> str:
    if isinstance(cell, Estimate):
        return cell_text(cell)
    return re.sub(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell_text(cell))


FORMATS: dict[str, Callable[[Table], str]] = {"csv": to_csv, "md": to_markdown, "tex": to_latex}


@dataclass(frozen=True)
class Exported:
    """A table or a chart, with the content of its file in each format."""

    name: str
    exhibit: Table | Chart
    files: Mapping[str, bytes]

    @property
    def folder(self) -> str:
        """The folder of the report that its files go into."""
        return "tables" if isinstance(self.exhibit, Table) else "figures"


def export(name: str, exhibit: Table | Chart) -> Exported:
    """Render a table or a chart in each of its formats."""
    if isinstance(exhibit, Table):
        files = {kind: write(exhibit).encode() for kind, write in FORMATS.items()}
    else:
        fit(exhibit.figure)
        files = rendered(exhibit.figure, "svg", "pdf") | {"csv": to_csv(exhibit.data).encode()}
    return Exported(name, exhibit, files)


def save(exported: Sequence[Exported], names: Iterable[str], folder: Path) -> None:
    """Write the files, and remove what an earlier report wrote that this one lacks.

    `names` are those of all built-in exhibits, empty ones too. A user's other files are left alone.
    """
    for pattern in (*names, "by_*", f"{USERS_PREFIX}*"):
        for kind in (*FORMATS, "svg", "pdf"):
            for part in ("tables", "figures"):
                for earlier in (folder / part).glob(f"{pattern}.{kind}"):
                    earlier.unlink()
    for name in ("protocol", "preview", "table_results", "figure_*"):
        for earlier in (folder / PAPER).glob(f"{name}.tex"):
            earlier.unlink()
    for one in exported:
        (folder / one.folder).mkdir(parents=True, exist_ok=True)
        for kind, content in one.files.items():
            write_whole(folder / one.folder / f"{one.name}.{kind}", content)
