"""Users' files of routes and of episodes."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from hrleval.envs.suites.suite import Options, Suite
from hrleval.errors import UserError
from hrleval.spreadsheets import Sheet, read_records, read_text

_OWN_COLUMNS = ("suite", "route", "start", "end", "weather", "seed")
_FLAGS = {"true": True, "false": False}
_WHOLE = re.compile(r"\+?(\d{1,18})(?:\.0*)?")
_PROSE = re.compile(r"[^\W\d]{2}")
_NUMBER = re.compile(r"[-+\u2212]?(?!0\d)[.,]?\d(?:[\d.,]|[ '\u2019]\d{3})*(?:[eE][-+]?\d\d?)?%?")
"""With a leading zero, digits are a name: `007`."""


def read_poses(path: Path) -> list[Options]:
    """The routes of a pose file: a line each, with the numbers of its `start` and its `end`."""
    texts = enumerate(read_text(path, "pose file").splitlines(), 1)
    lines = {n: re.findall(r"[^\s,;|\"']+", text.partition("#")[0]) for n, text in texts}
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


def read_episode_list(path: Path) -> list[Suite]:
    """A table with a row of reset options per episode. A column `suite` divides it into suites."""
    sheet = read_records(path, "the names of reset options, such as start,end,weather")
    names = [name.lower() if name.lower() in _OWN_COLUMNS else name for name in sheet.header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"'{path}' has two columns named '{repeated[0]}'; rename one")
    rows = {
        line: {name: cell for name, cell in zip(names, row, strict=True) if name and cell}
        for line, row in sheet.rows.items()
    }
    suites = {line: row.pop("suite", path.stem) for line, row in rows.items()}
    values = _values(sheet, [(line, cell) for line, row in rows.items() for cell in row.values()])
    routes = defaultdict(list)
    for line, row in rows.items():
        routes[suites[line]].append({name: values[cell] for name, cell in row.items()})
    if not routes:
        raise UserError(f"'{path}' has no episodes below its header")
    return [Suite(name, routes=own) for name, own in routes.items()]


def _values(sheet: Sheet, cells: list[tuple[int, str]]) -> dict[str, Any]:
    """What each cell stands for: a number, a flag, a list, or else its text."""
    numbers = sheet.numbers((line, cell) for line, cell in cells if _NUMBER.fullmatch(cell))
    values: dict[str, Any] = {}
    for line, cell in cells:
        if re.fullmatch(r"-?[1-9]\d{0,18}", cell):
            values[cell] = int(cell)
        elif cell in numbers:
            values[cell] = int(numbers[cell]) if numbers[cell].is_integer() else numbers[cell]
        elif cell.startswith("["):
            try:
                values[cell] = json.loads(cell)
            except (ValueError, RecursionError):
                raise sheet.error(line, f"'{cell}' is not a list; quote it: \"[1, 2]\"") from None
        else:
            values[cell] = _FLAGS.get(cell.lower(), cell)
    return values
