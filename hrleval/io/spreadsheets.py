"""Reads a table as people save or type it: any common separator, titles, notes, decimal commas."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

from hrleval.errors import UserError
from hrleval.io.files import require_file

MAX_BYTES = 20_000_000

Rows: TypeAlias = dict[int, list[str]]
"""The cells of each row, by its line number."""

_SEPARATORS = ",;\t|"
_BLANK = re.compile(r"[-\u2013\u2014?]*|#?n/?a|n\.a\.|nan|null|none", re.IGNORECASE)
_GROUPING = {".": ",", ",": "."}


@dataclass(frozen=True)
class Sheet:
    """A table from a file, with every cell still as text."""

    path: Path
    header: list[str]
    rows: Rows
    """The cells, by line number; each row is as long as the header."""
    separator: str

    def column(self, names: Iterable[str]) -> int | None:
        """The position of the column that has the first of these names."""
        header = [simplified(cell) for cell in self.header]
        for name in map(simplified, names):
            if header.count(name) > 1:
                raise UserError(f"'{self.path}' has two columns named '{name}'; rename one")
            if name in header:
                return header.index(name)
        return None

    def numbers(self, texts: Iterable[tuple[int, str]]) -> dict[str, float]:
        """The value of each text, given with its line, under the decimal mark that suits all."""
        lines = {text: line for line, text in texts}
        point, comma = ({text: _number(text, mark) for text in lines} for mark in _GROUPING)
        readings = [
            {text: value for text, value in reading.items() if value is not None}
            for reading in (point, comma)
        ]
        best = max(readings, key=len)
        for text, line in lines.items():
            if text not in best:
                raise self.error(line, f"'{text}' is not a number, or has another decimal mark")
        if all(len(reading) == len(lines) for reading in readings):
            for text in lines:
                if point[text] != comma[text] and ("," in text or self.separator != ","):
                    choices = f"{point[text]:g} or {comma[text]:g}"
                    raise self.error(lines[text], f"'{text}' may be {choices}; write it as 1234.0")
        return best

    def error(self, line: int, cause: str) -> UserError:
        """An error that names the file and the line."""
        return UserError(f"'{self.path}', line {line}: {cause}")


def read_text(path: Path, what: str) -> str:
    """A file's text, in whichever encoding it was saved. `what` names it in errors."""
    from bs4 import UnicodeDammit  # Slow to import, and every worker process imports this module.

    path = require_file(path, what)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"'{path}' is larger than {MAX_BYTES // 10**6} MB")
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def read_sheet(
    path: Path,
    is_heading: Callable[[str], bool],
    expected: str,
    is_verbatim: Callable[[str], object] = lambda cell: False,
) -> Sheet:
    """The table whose header is the first row with a cell that `is_heading` knows.

    A cell that `is_verbatim` keeps its inner spacing, and is data even alone in its row.
    """
    text = read_text(path, "table")
    tables = {separator: _rows(path, text, separator, is_verbatim) for separator in _SEPARATORS}
    separator, start = _find_header(path, tables, lambda row: any(map(is_heading, row)), expected)
    rows = tables[separator]
    # A task's name before numbers starts the data of a table whose corner is blank.
    if any(re.fullmatch(r"\W*\d[\d\W]*", cell) for cell in rows[start]):
        start = max((line for line in rows if line < start), default=0)
        if not start:
            raise _no_header(path, expected)
    return _sheet(path, {line: row for line, row in rows.items() if line >= start}, separator)


def read_records(path: Path, expected: str) -> Sheet:
    """A table with columns of the user's own naming: its header is the widest row of names.

    Only comments, rules and sentences are passed over. `none` is a value like any other.
    """
    text = normalize("NFC", read_text(path, "table"))
    tables = {separator: _records(path, text, separator) for separator in _SEPARATORS}
    separator, start = _find_header(path, tables, _count_of_names, expected)
    rows = tables[separator]
    width = _count_of_names(rows[start])
    if width > 1 and sum(map(bool, rows.get(start - 1, ()))) >= width:
        raise UserError(f"'{path}', line {start - 1}: expected {expected}, each one word")
    kept = {n: row for n, row in rows.items() if n >= start and not (width > 1 and _is_note(row))}
    return _sheet(path, kept, separator)


def _find_header(
    path: Path, tables: dict[str, Rows], score: Callable[[list[str]], int], expected: str
) -> tuple[str, int]:
    """The separator and line of the row with the highest score above 0; of equals, the first.

    `tables` holds the file's rows as each separator would split them.
    """
    best_score, best = 0, ("", 0)
    for separator, rows in tables.items():
        for line, row in rows.items():
            if (points := score(row)) > best_score or (points == best_score and line < best[1]):
                best_score, best = points, (separator, line)
    if not best_score:
        raise _no_header(path, expected)
    return best


def _no_header(path: Path, expected: str) -> UserError:
    return UserError(f"'{path}' has no header row; expected {expected}")


def _count_of_names(row: list[str]) -> int:
    """How many cells are filled, if each is a single word, and otherwise 0."""
    names = [cell for cell in row if cell]
    return len(names) if all(name.isidentifier() for name in names) else 0


def _records(path: Path, text: str, separator: str) -> Rows:
    rows = _cells(path, text, separator).items()
    return {n: row for n, row in rows if "".join(row).strip("-:`") and not row[0].startswith("#")}


def _is_note(row: list[str]) -> bool:
    return not any(row[1:]) and bool(re.search(r"[^\W\d]{2}:|\w\s+\w+\s+\w", row[0]))


def _rows(path: Path, text: str, separator: str, is_verbatim: Callable[[str], object]) -> Rows:
    """Without titles, notes and comments, which fill one cell or start with #."""

    def tidied(cell: str) -> str:
        return cell if is_verbatim(cell) else normalize("NFC", " ".join(cell.split()))

    def is_data(row: list[str]) -> bool:
        filled = any(not is_blank(cell.strip(":")) for cell in row[1:])
        return bool(row) and not row[0].startswith("# ") and (filled or bool(is_verbatim(row[0])))

    rows = {n: list(map(tidied, row)) for n, row in _cells(path, text, separator).items()}
    return {line: row for line, row in rows.items() if is_data(row)}


def _cells(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return {reader.line_num: [cell.strip() for cell in row] for row in reader}  # noqa: B035
    except csv.Error as error:
        raise UserError(f"'{path}', line {reader.line_num}: {error}") from error


def _sheet(path: Path, rows: Rows, separator: str) -> Sheet:
    header = rows.pop(min(rows))
    size = max(i for i, cell in enumerate(header) if cell) + 1
    for line, row in rows.items():
        if any(row[size:]):
            raise UserError(f"'{path}', line {line}: more cells than the header has names")
    padded = {n: (row + [""] * size)[:size] for n, row in rows.items() if row != header}
    used = [i for i in range(size) if header[i] or any(row[i] for row in padded.values())]
    cells = {line: [row[i] for i in used] for line, row in padded.items()}
    return Sheet(path, [header[i] for i in used], cells, separator)


def _number(text: str, mark: str) -> float | None:
    """The value of a text with this decimal mark, or `None`. Any space may group its digits."""
    plain = " ".join(text.split())
    plain = re.sub(r"^'|[*\u2020\u2021]|(?<=\D) | (?=\D)", "", plain)
    plain = re.sub(r"^[\u2212\u2013]", "-", plain)
    grouped = rf"[1-9]\d{{0,2}}(?:[{_GROUPING[mark]} '\u2019]\d{{3}})+"
    pattern = rf"([-+]?)({grouped}|\d+|(?=[{mark}]\d))(?:[{mark}](\d*))?([eE][-+]?\d\d?)?(%?)"
    if not (match := re.fullmatch(pattern, plain)):
        return None
    sign, whole, fraction, exponent, percent = match.groups("")
    digits = re.sub(r"\D", "", whole)
    return float(f"{sign}{digits}.{fraction}0{exponent}") / (100 if percent else 1)


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or says that it has no value, as a dash or `n/a` does."""
    return bool(_BLANK.fullmatch(cell))


def simplified(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())
