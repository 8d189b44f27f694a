"""`episodes.csv`: a row per episode, on disk as soon as the episode ends."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from hrleval.errors import UserError
from hrleval.evaluation import sources
from hrleval.evaluation.observers import COLUMNS, Row
from hrleval.evaluation.summary import with_failures
from hrleval.io.files import as_cell, write_whole
from hrleval.io.pickles import reading
from hrleval.protocols.envs import ENDING

_text_cell = lru_cache(as_cell)
"""A few outcomes and endings recur in every row, and short episodes make very many rows."""


def is_later_column(name: str) -> bool:
    """Whether rows have this built-in column today, although stored runs may be without it."""
    return name == ENDING or name.startswith("course.")


class Journal:
    """Appends rows to a file, after any that it already has. Floats round-trip."""

    def __init__(self, path: Path, text_columns: Sequence[str] = ()) -> None:
        self._path, self._text_columns = path, text_columns
        self._watch = sources.ImportWatch(path.parent)
        text = _checked(path)
        self._columns = next(csv.reader(io.StringIO(text)), list(COLUMNS))
        write_whole(path, text or _lines([self._columns]))
        # A run that was begun without the later columns goes on so, or they would be half empty.
        outcomes = (cells[COLUMNS.index("outcome")] for cells in self._cells())
        self._keeps_old_form = ENDING not in self._columns and any(o != "error" for o in outcomes)

    def append(self, rows: Sequence[Row]) -> None:
        """Write rows to disk, once the manifest beside them names all the code that played them."""
        self._watch.check()
        if self._keeps_old_form:
            lacked = {*filter(is_later_column, itertools.chain(*rows))} - {*self._columns}
            rows = [{name: row[name] for name in row if name not in lacked} for row in rows]
        before, self._columns = self._columns, _columns_for(rows, self._columns)
        if self._columns != before:
            old = (dict(zip(before, cells, strict=False)) for cells in self._cells())
            self._rewrite([row.get(name) for name in self._columns] for row in old)
        lines = _lines(zip(*(_column(rows, name) for name in self._columns), strict=True))
        with self._path.open("a", encoding="utf-8", newline="") as file:
            file.write(lines)

    def clear(self) -> None:
        """Forget all rows, and the columns that they added."""
        self._columns, self._keeps_old_form = list(COLUMNS), False
        self._rewrite([])

    def played(self) -> set[int]:
        """Return the indices of the episodes that have a row."""
        return {int(cells[0]) for cells in self._cells()}

    def rows(self) -> pd.DataFrame:
        """Return all rows, in episode order."""
        return read_rows(self._path, self._text_columns)

    def sort(self) -> None:
        """Put the rows in episode order, so that the file is the same at any batch size."""
        rows = sorted(self._cells(), key=lambda cells: int(cells[0]))
        if "success" in self._columns:  # Whoever opens the file sees what `rows` fills in.
            column, flags = self._columns.index("success"), self.rows()["success"]
            for cells, flag in zip(rows, flags.astype(object).fillna(""), strict=True):
                cells[column] = flag
        self._rewrite(rows)

    def forget_errors(self) -> int:
        """Leave the file as if the episodes that ended in an error had not been played."""
        if self._columns[-1] != "error":
            return 0
        rows, outcome = list(self._cells()), self._columns.index("outcome")
        kept = [cells[:-1] for cells in rows if cells[outcome] != "error"]
        self._columns = self._columns[:-1]
        self._rewrite(kept)
        return len(rows) - len(kept)

    def _cells(self) -> Iterator[list[str]]:
        lines = filter(None, csv.reader(io.StringIO(_whole_lines(self._path))))
        return itertools.islice(lines, 1, None)

    def _rewrite(self, cells: Iterable[list[Any]]) -> None:
        write_whole(self._path, _lines(itertools.chain([self._columns], cells)))


class MemoryJournal:
    """Keeps rows as `Journal` does, for a run that writes no files."""

    def __init__(self) -> None:
        self._rows: list[Row] = []

    def append(self, rows: Sequence[Row]) -> None:
        """Keep these rows."""
        self._rows += rows

    def clear(self) -> None:
        """Forget all rows."""
        self._rows = []

    def played(self) -> set[int]:
        """Return the indices of the episodes that have a row."""
        return {row["episode"] for row in self._rows}

    def rows(self) -> pd.DataFrame:
        """Return all rows, in episode order."""
        return _in_order(pd.DataFrame(self._rows, columns=_columns_for(self._rows, COLUMNS)))


def read_rows(path: Path, text_columns: Sequence[str] = ()) -> pd.DataFrame:
    """A journal's rows in episode order, also while it is being written or after a kill."""
    try:
        text = _whole_lines(path) or _lines([COLUMNS])
        kinds = dict.fromkeys(text_columns, str)
        rows = pd.read_csv(io.StringIO(text), dtype=kinds, keep_default_na=False, na_values=[""])
        for name in rows.columns.intersection(list(text_columns)):  # Undoes `as_cell`.
            rows[name] = rows[name].str.replace(r"^'(?=[-=+@])", "", regex=True)
        return _in_order(rows)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise UserError(f"'{path}' is not a table of episodes: {error}") from error


def _column(rows: Sequence[Row], name: str) -> list[Any]:
    """The rows' values under one name, as the file's cells."""
    return [_text_cell(cell) if isinstance(cell := row.get(name), str) else cell for row in rows]


def _columns_for(rows: Iterable[Row], columns: Sequence[str]) -> list[str]:
    """`columns` and the rows' new ones, in an order that is the same if an error came first.

    A new one follows the column that it follows in its row, but `error` is always the last.
    """
    columns, known = list(columns), set(columns)
    for row in rows:
        if row.keys() <= known:
            continue
        place = len(COLUMNS)
        for name in row:
            if name not in known:
                columns.insert(len(columns) if name == "error" else place, name)
            place = max(place, columns.index(name) + 1)
        known.update(row)
    return columns


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    if rows["return"].dtype != float:
        rows = rows.astype({"return": float})
    if not rows["episode"].is_monotonic_increasing:
        rows = rows.sort_values("episode", ignore_index=True)
    return with_failures(rows)


def _checked(path: Path) -> str:
    """What a journal holds so far, if rows can be added to that."""
    with reading(path, "table of episodes"):
        if text := _whole_lines(path):
            header, *rows = csv.reader(io.StringIO(text))
            if header[: len(COLUMNS)] != list(COLUMNS):
                raise ValueError(f"its columns do not start with {','.join(COLUMNS)}")
            for line, cells in enumerate(rows, start=2):
                if len(cells) != len(header) or int(cells[0]) < 0:
                    raise ValueError(f"line {line} is not an episode's row; remove it")
            read_rows(path)
    return text


def _whole_lines(path: Path) -> str:
    """The file without the part of a row that a kill may have left at its end."""
    data = path.read_bytes() if path.exists() else b""
    return data[: data.rfind(b"\n") + 1].decode("utf-8-sig")


def _lines(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
