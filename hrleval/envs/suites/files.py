"""Users' files of routes and of episodes."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hrleval.envs.suites.suite import Options, Suite
from hrleval.errors import UserError
from hrleval.io.spreadsheets import Sheet, read_records, read_text

_OWN_COLUMNS = ("suite", "route", "start", "end", "weather", "seed")
_TOTALS = ("Total", "TOTAL", "Totals")
"""What a spreadsheet calls its row of sums."""
_FLAGS = {"true": True, "false": False}
_WHOLE = re.compile(r"\+?(\d{1,18})(?:\.0*)?")
_POSE_CELL = re.compile(r"[^\s,;|\"']+")
_DIGIT_GROUPING = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}\b)")
_PROSE = re.compile(r"[^\W\d]{2}")
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d(?:[\d.,]|[\s'\u2019]\d{3})*(?:[eE][-+]?\d\d?)?(?:\s?%)?")
_CODE = re.compile(r"0\d+|\d{16,}")
"""Digits that are a name: `007`, or more of them than a number would keep."""


def read_poses(path: Path) -> list[Options]:
    """The routes of a pose file: a line each, with the numbers of its `start` and its `end`."""
    texts = enumerate(read_text(path, "pose file").splitlines(), 1)
    lines = {n: _pose_cells(text.partition("#")[0]) for n, text in texts}
    # Words may stand above the routes and below them, but among them they are a mistake.
    data = [n for n, cells in lines.items() if cells and not _PROSE.match(cells[0])]
    if not data:
        raise UserError(f"pose file '{path}' has no routes")
    above = ([cell.lower() for cell in lines[n]] for n in range(1, data[0]))
    names = ("end", "start") if ["end", "start"] in above else ("start", "end")
    routes: list[Options] = []
    for n in filter(lines.get, range(data[0], data[-1] + 1)):
        numbers = [int(match[1]) for match in map(_WHOLE.fullmatch, lines[n]) if match]
        if not len(numbers) == len(lines[n]) == 2:
            raise UserError(f"'{path}', line {n}: expected two whole numbers, start and end")
        routes.append({name: numbers[names.index(name)] for name in ("start", "end")})
    return routes


def _pose_cells(line: str) -> list[str]:
    """A non-breaking space separates a route's two numbers, unless something else already does."""
    cells = _POSE_CELL.findall(line)
    return _POSE_CELL.findall(_DIGIT_GROUPING.sub("", line)) if len(cells) > 2 else cells


def read_episode_list(path: Path) -> list[Suite]:
    """A table with a row of reset options per episode. A column `suite` divides it into suites."""
    sheet = read_records(path, "the names of reset options, such as start,end,weather")
    names = [name.lower() if name.lower() in _OWN_COLUMNS else name for name in sheet.header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"'{path}' has two columns named '{repeated[0]}'; rename one")
    rows = {line: row for line, row in sheet.rows.items() if row[0] not in _TOTALS}
    columns = {
        name: {line: row[i] for line, row in rows.items() if row[i]}
        for i, name in enumerate(names)
        if name
    }
    suites, options = columns.pop("suite", {}), _typed(sheet, columns)
    routes = defaultdict(list)
    for line in rows:
        row = {name: values[line] for name, values in options.items() if line in values}
        routes[suites.get(line, path.stem)].append(row)
    if not routes:
        raise UserError(f"'{path}' has no episodes below its header")
    return [Suite(name, routes=own) for name, own in routes.items()]


def _typed(sheet: Sheet, columns: Mapping[str, Mapping[int, str]]) -> dict[str, dict[int, Any]]:
    """The cells' values. Where most of a column is numbers, any other cell is a mistake."""
    numeric = [name for name, cells in columns.items() if _is_numeric(cells.values())]
    numbers = sheet.numbers(cell for name in numeric for cell in columns[name].items())
    return {
        name: {
            line: _plain(numbers[cell]) if name in numeric else _literal(sheet, line, cell)
            for line, cell in cells.items()
        }
        for name, cells in columns.items()
    }


def _is_numeric(cells: Collection[str]) -> bool:
    if any(map(_CODE.fullmatch, cells)):
        return False
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _plain(number: float) -> int | float:
    return int(number) if number.is_integer() else number


def _literal(sheet: Sheet, line: int, cell: str) -> Any:
    """A list, a flag, or else the text."""
    if not cell.startswith("["):
        return _FLAGS.get(cell.lower(), cell)
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise sheet.error(line, f"'{cell}' is not a list; quote it: \"[1, 2]\"") from None
