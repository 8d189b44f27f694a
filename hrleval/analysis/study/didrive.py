"""DI-drive's result files, `SUITE_seedN.csv`, as runs: one for each folder and seed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from hrleval.analysis.study.factors import grouped
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import Manifest, fingerprint
from hrleval.evaluation.summary import Labels, summarise
from hrleval.io.spreadsheets import Sheet, read_sheet, simplified
from hrleval.streams import hash_text

ENV = "DI-drive"

_NAME = re.compile(r"(?P<suite>[^.].*)_seed(?P<seed>[0-9]+)\.csv", re.IGNORECASE)
_COLUMNS = ("start", "end", "weather", "reward", "success", "collided", "timecost")
_LABELS = Labels(("suite", "start", "end", "weather"), groups=("suite", "weather"))
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def find_result_files(roots: Sequence[Path]) -> list[Path]:
    """The files under these folders that are named as DI-drive names its results."""
    paths = (path for root in roots for path in sorted(root.rglob("*_seed*")))
    found = {path.resolve(): path for path in paths if _NAME.fullmatch(path.name)}
    return [path for path in found.values() if path.is_file()]


def load_result_files(paths: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The runs, named after their folders, and a note on each file that was not wholly read."""
    tables, notes = {}, []
    for path in paths:
        try:
            tables[path], is_torn = _read(path)
            notes += [f"Left out the unfinished last line of '{path}'."] * is_torn
        except (UserError, OSError) as error:
            notes.append(f"Skipped a file that is not DI-drive's results: {error}")
    folders = grouped(tables, lambda path: path.absolute().parent)
    above = os.path.commonpath([folder.parent for folder in folders] or [Path.cwd()])
    results = []
    for folder, files in folders.items():
        suites = sorted({_named(path)[0] for path in files})
        for seed, own in grouped(files, lambda path: _named(path)[1]).items():
            rows = pd.concat([tables[path] for path in own], ignore_index=True)
            results.append(_run(rows, folder, os.path.relpath(folder, above), suites, seed))
    return results, notes


def _named(path: Path) -> tuple[str, int]:
    match = _NAME.fullmatch(path.name)
    assert match
    return match["suite"], int(match["seed"])


def _read(path: Path) -> tuple[pd.DataFrame, bool]:
    """The file's episodes, and whether it ended in the middle of a line."""
    sheet = read_sheet(path, lambda cell: simplified(cell) == "timecost", ",".join(_COLUMNS))
    places = [sheet.column([name]) for name in _COLUMNS]
    if None in places:
        raise UserError(f"'{path}' has no column '{_COLUMNS[places.index(None)]}'")
    lines = {n: [row[i] for i in places if i is not None] for n, row in sheet.rows.items()}
    cells = pd.DataFrame.from_dict(lines, orient="index", columns=_COLUMNS)
    is_torn = bool(lines) and "" in lines[max(lines)]
    if (cells := cells.iloc[: len(cells) - is_torn]).empty:
        raise UserError(f"'{path}' has no episodes")
    suite, seed = _named(path)
    labels = cells[["start", "end", "weather"]].replace(r"\.0+$", "", regex=True)
    # The same route gets the same seed in every folder, so that reports pair the episodes.
    cases = labels.assign(repeat=labels.groupby(list(labels)).cumcount()).to_numpy().tolist()
    columns = {
        "seed": [hash_text(f"{suite} {seed} {case}") >> 1 for case in cases],
        "return": _numbers(sheet, cells["reward"]),
        "length": _numbers(sheet, cells["timecost"]).astype(int),
        "outcome": "terminated",
        **{name: _flags(sheet, cells[name]) for name in ("success", "collided")},
        "suite": suite,
    }
    return pd.DataFrame(columns).join(labels), is_torn


def _numbers(sheet: Sheet, cells: pd.Series) -> pd.Series:
    return cells.map(sheet.numbers(zip(cells.index, cells, strict=True)))


def _flags(sheet: Sheet, cells: pd.Series) -> pd.Series:
    flags = cells.str.lower().map(_FLAGS)
    for line in flags.index[flags.isna()]:
        raise sheet.error(line, f"{cells.name} is '{cells[line]}', not True or False")
    return flags.astype(bool)


def _run(rows: pd.DataFrame, folder: Path, name: str, suites: list[str], seed: int) -> Result:
    config = {"method": name, "env": {"suite": suites}, "seed": seed, "metric": "success"}
    manifest = Manifest(
        command="evaluate",
        status="complete",
        config=config,
        fingerprint=fingerprint(config),
        overrides=("command=report", f"runs={folder}"),
        names={"agent": name, "env": ENV},
        planned=len(rows),
        versions={},
        commit=None,
    )
    rows = rows.rename_axis("episode").reset_index()
    return Result(rows, summarise(rows, len(rows), _LABELS), manifest)
