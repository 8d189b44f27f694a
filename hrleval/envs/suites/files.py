"""Users' files of routes and of episodes."""

import re
from pathlib import Path

from hrleval.envs.suites.suite import Options, Suite
from hrleval.errors import UserError
from hrleval.spreadsheets import read_sheet, read_text


def read_poses(path: Path) -> list[Options]:
    """The routes of a pose file: a line each, with the numbers of its `start` and its `end`."""
    routes: list[Options] = []
    for number, line in enumerate(read_text(path, "pose file").splitlines(), 1):
        cells = re.findall(r"[^\s,;\"]+", line.partition("#")[0])
        if len(cells) == 2 and all(map(str.isdecimal, cells)):
            routes.append({"start": int(cells[0]), "end": int(cells[1])})
        elif cells:
            raise UserError(f"'{path}', line {number}: expected two whole numbers, start and end")
    if not routes:
        raise UserError(f"pose file '{path}' has no routes")
    return routes


def read_episode_list(path: Path) -> list[Suite]:
    sheet = read_sheet(path, str.isidentifier, "the names of reset options")
    rows = [[int(c) if c.isdecimal() else c for c in row] for row in sheet.rows.values()]
    return [Suite(path.stem, routes=[dict(zip(sheet.header, row, strict=True)) for row in rows])]
