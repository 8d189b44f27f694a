"""LaTeX: any table as a `tabular`, and the floats of a paper. A user's text stays text."""

import math
import re
import statistics
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hrleval.analysis.canvas import COLUMN_WIDTH, PAGE_WIDTH, Chart, Width, inches
from hrleval.analysis.tables import Table, cell_parts, cell_text, number_text
from hrleval.evaluation.intervals import Estimate

_GREEK = {
    char: unicodedata.name(char).rpartition(" ")[2].lower().replace("lamda", "lambda")
    for char in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_MATHS = {char: name.title() if char.isupper() else name for char, name in _GREEK.items()} | {
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "∞": "infty",
    "±": "pm",
    "\N{MULTIPLICATION SIGN}": "times",
}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # After \\ or \midrule these would be arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"`": r"\textasciigrave{}", "\N{MINUS SIGN}": "$-$"}
    | {char: f"$\\{name}$" for char, name in _MATHS.items()}  # pdfLaTeX has these only in maths.
)
_MAX_ROWS = 45
"""With its caption, a table of more rows would not fit on a page."""
_LETTER, _SMALL_LETTER, _GAP = 0.064, 0.046, 0.14
"""The inches that a letter takes in a cell and in its interval, and those between two columns."""


def escaped(text: Any) -> str:
    """Text that LaTeX prints as it is."""
    composed = unicodedata.normalize("NFC", cell_text(text))
    return re.sub(r"-(?=-)", r"-\\kern0pt", composed.translate(_ESCAPES))  # Or -- is one dash.


def to_latex(table: Table) -> str:
    """A `tabular` for the booktabs package, to `\\input` into a `table`."""
    cells = [{name: cell_parts(row.get(name)) for name in table.columns} for row in table.rows]
    return f"{cell_text(f'% {table.title}. {table.note}').rstrip()}\n{_tabular(table, cells)}\n"


def _tabular(table: Table, cells: Sequence[dict[str, tuple[str, str]]]) -> str:
    """`cells` has the text of each value and of its interval, which gets a column of its own."""
    alignment, heading = [], []
    for name in table.columns:
        if name in table.interval_columns:
            alignment.append(r"r@{\ }l")
            heading.append(rf"\multicolumn{{2}}{{c}}{{{escaped(name)}}}")
        else:
            alignment.append("r" if name in table.numeric_columns else "l")
            heading.append(escaped(name))
    lines = [
        rf"\begin{{tabular}}{{{''.join(alignment)}}}",
        r"\toprule",
        " & ".join(heading) + r" \\",
    ]
    for i, row in enumerate(cells):
        if i in (0, len(cells) - table.totals):
            lines.append(r"\midrule")
        lines.append(
            " & ".join(_cell(table, i, name, *row[name]) for name in table.columns) + r" \\"
        )
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _cell(table: Table, row: int, column: str, value: str, interval: str) -> str:
    value, interval = escaped(value), escaped(interval)
    is_bold = (row, column) in table.bold
    if isinstance(table.rows[row].get(column), Estimate | float):
        value, interval = (re.sub(r"(?<!e)-", "$-$", part) for part in (value, interval))
    if is_bold:
        value = rf"\textbf{{\boldmath {value}}}" if "$" in value else rf"\textbf{{{value}}}"
    if column not in table.interval_columns:
        return value
    return rf"{value} & {{\scriptsize {interval}}}" if interval else f"{value} &"


def table_float(table: Table, name: str, width: Width) -> str:
    """The table with its caption, in as many floats as it takes to fit the width and the page."""
    cells = [_at_one_precision(table, row) for row in table.rows]
    needs = {column: _inches_of(table, column, cells) for column in table.columns}
    if width == "auto":
        width = "column" if sum(needs.values()) <= COLUMN_WIDTH else "page"
    floats: list[str] = []
    for columns in _column_groups(table, needs, inches(width)):
        for start in range(0, len(cells), _MAX_ROWS):
            part = _part(table, columns, start)
            body = _tabular(part, cells[start : start + _MAX_ROWS])
            # The widths above are estimates, so a table that is still too wide is shrunk.
            limit = r"\ifdim\width>\linewidth\linewidth\else\width\fi"
            lines = [r"\small\setlength{\tabcolsep}{4pt}", rf"\resizebox{{{limit}}}{{!}}{{%"]
            if floats:
                caption = [rf"\caption{{{escaped(table.title)}, continued.}}"]
            else:
                caption = _caption(f"{table.title}. {table.note}", f"tab:{name}")
            lines = [*caption, r"\medskip", *lines, body + "}"]
            floats.append(_float("table", width == "page", lines))
    return "\n".join(floats)


def _at_one_precision(table: Table, row: Any) -> dict[str, tuple[str, str]]:
    """The texts of a row's cells, all with the decimals that its typical interval calls for."""
    estimates = [cell for cell in row.values() if isinstance(cell, Estimate)]
    errors = [(cell.high - cell.low) / 2 for cell in estimates if cell.high > cell.low]
    error = statistics.median_low(errors) if errors else math.nan
    texts = {name: cell_parts(row.get(name)) for name in table.columns}
    for name, cell in row.items():
        if errors and isinstance(cell, Estimate) and cell.method != "Wilson":
            value, low, high = (number_text(number, error) for number in cell[:3])
            texts[name] = value, f"[{low}, {high}]" if math.isfinite(cell.low) else ""
    return texts


def _inches_of(table: Table, column: str, cells: Sequence[dict[str, tuple[str, str]]]) -> float:
    value, interval = (max(len(row[column][i]) for row in cells) for i in (0, 1))
    return _GAP + max(len(column) * _LETTER, value * _LETTER + interval * _SMALL_LETTER)


def _column_groups(table: Table, needs: dict[str, float], room: float) -> Iterator[list[str]]:
    """The keys, each time with as many of the other columns as fit, and with at least two."""
    group = list(table.keys)
    for column in table.columns[len(table.keys) :]:
        is_full = sum(needs[name] for name in (*group, column)) > room * 1.1  # Shrinks a little.
        if is_full and len(group) >= len(table.keys) + 2:
            yield group
            group = list(table.keys)
        group.append(column)
    yield group


def _part(table: Table, columns: Sequence[str], start: int) -> Table:
    rows = table.rows[start : start + _MAX_ROWS]
    after = len(table.rows) - start - len(rows)
    return replace(
        table,
        rows=[{name: row.get(name) for name in columns} for row in rows],
        bold={(i - start, name) for i, name in table.bold},
        totals=max(table.totals - after, 0),
    )


def figure_float(chart: Chart, name: str, path: str) -> str:
    """The figure at `path` with its caption. One that is as wide as a page spans both columns."""
    lines = [rf"\includegraphics[width=\linewidth]{{{path}}}"]
    lines += _caption(f"{chart.title}. {chart.caption}", f"fig:{name}")
    return _float("figure", chart.figure.get_figwidth() >= PAGE_WIDTH, lines)


def _caption(text: str, label: str) -> list[str]:
    return [paragraph(text.strip(), r"\caption{").rstrip() + "}", rf"\label{{{label}}}"]


def _float(kind: str, spans_columns: bool, lines: Sequence[str]) -> str:
    kind += "*" if spans_columns else ""
    return "\n".join([rf"\begin{{{kind}}}[tp]", r"\centering", *lines, rf"\end{{{kind}}}", ""])


def paragraph(text: str, opening: str = "") -> str:
    """Text as lines of LaTeX, which break between words only."""
    words = opening + escaped(text).replace("et al. ", "et al.~")
    return textwrap.fill(words, 100, break_long_words=False, break_on_hyphens=False) + "\n"


def preview(title: str, inputs: Sequence[str], width: Width) -> str:
    """A document that inputs these files, with the margins of a typical paper."""
    is_one_column = not isinstance(width, str) and width > 1.2 * COLUMN_WIDTH
    text_width = width if is_one_column else PAGE_WIDTH
    lines = [
        rf"\documentclass[{'onecolumn' if is_one_column else 'twocolumn'}]{{article}}",
        rf"\usepackage[textwidth={text_width}in,textheight=9in,columnsep=0.25in]{{geometry}}",
        r"\usepackage{booktabs,graphicx}",
        r"\extrafloats{100}",
        r"\begin{document}",
        rf"\section*{{\raggedright {escaped(title)}}}",
        *(rf"\input{{{path}}}" for path in inputs),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"
