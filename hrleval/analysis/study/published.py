"""Scores from elsewhere: a paper's table, and the reference scores that normalise each task."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from hrleval.errors import UserError
from hrleval.io.spreadsheets import Sheet, is_blank, read_sheet, simplified

ENV_HEADINGS = ("env", "environment", "env_id", "env_name", "task", "game")
METHOD_HEADINGS = ("method", "algorithm", "algo", "agent", "model")
SCORE_HEADINGS = ("score", "mean", "mean_return", "return_mean", "mean_reward", "reward")
_RUN = ("train_seed", "seed", "run")
_SPREAD = ("std", "sd", "return_std", "std_reward", "stderr", "se", "sem")
_SUMMARIES = ("total", "mean", "average", "median")
_LOW = ("low", "random", "min")
_HIGH = ("high", "expert", "human", "max")

_VALUE_AND_SPREAD = re.compile(r"(.+?)(?:\s*\(?(?:±|\+/?-|\$?\\pm\$?|\()\s*(.+?)\)?)?")


class Published(NamedTuple):
    """One training run's score, or the only figure that a table gives for a method."""

    method: str
    env: str
    score: float
    spread: float | None = None
    """What followed a ±. Tables mean different things by it, so it is only ever shown."""


class Reference(NamedTuple):
    """The scores of one environment that normalise to 0 and to 1."""

    low: float
    high: float


class _Cell(NamedTuple):
    line: int
    method: str
    env: str
    run: str
    text: str

    @property
    def is_score(self) -> bool:
        """Whether the cell holds one method's score, and is neither blank nor a total."""
        sums_up = any(simplified(name) in _SUMMARIES for name in (self.method, self.env, self.run))
        return not (sums_up or is_blank(self.text))


def read_scores(path: Path, envs: Collection[str], metric: str) -> list[Published]:
    """Reads a row per score, or a grid of methods and tasks either way round.

    An environment that is one of `envs` but for case or punctuation gets that one's spelling.
    """
    known = {simplified(name) for name in (*ENV_HEADINGS, *METHOD_HEADINGS, *envs)}
    expected = "the columns method, env and score, or methods against environments"
    sheet = read_sheet(path, lambda cell: simplified(cell) in known, expected)
    cells = [cell for cell in _cells(sheet, envs, metric) if cell.is_score]
    methods = {cell.method.casefold(): cell.method for cell in reversed(cells)}
    cells = [cell._replace(method=methods[cell.method.casefold()]) for cell in cells]
    _refuse_repeats(sheet, cells)
    parts = [match.groups() for cell in cells if (match := _VALUE_AND_SPREAD.fullmatch(cell.text))]
    pairs = list(zip(cells, parts, strict=True))
    numbers = sheet.numbers((cell.line, text) for cell, texts in pairs for text in texts if text)
    return [
        Published(cell.method, _spelling(cell.env, envs), numbers[score], numbers.get(spread))
        for cell, (score, spread) in pairs
    ]


def _cells(sheet: Sheet, envs: Collection[str], metric: str) -> Iterator[_Cell]:
    method, env, score = map(
        sheet.column, (METHOD_HEADINGS, ENV_HEADINGS, [metric, *SCORE_HEADINGS])
    )
    tasks_across = any(_spelling(name, envs) in envs for name in sheet.header)
    own = {env, score, sheet.column(_RUN), sheet.column(_SPREAD)} - {None}
    if tasks_across or (method is None and (score is None or len(own) < len(sheet.header))):
        return _grid(sheet, (method if tasks_across else env) or 0, tasks_across)
    if score is None:
        raise UserError(f"'{sheet.path}' needs a column named score or {metric}")
    if env is None and len(envs) > 1:
        raise UserError(f"'{sheet.path}' needs a column named env")
    return _listed(sheet, method, env, score, min(envs))


def _listed(
    sheet: Sheet, method: int | None, env: int | None, score: int, only_env: str
) -> Iterator[_Cell]:
    run, spread = sheet.column(_RUN), sheet.column(_SPREAD)
    for line, row in sheet.rows.items():
        text, error = row[score], _at(row, spread)
        text += "" if is_blank(text) or is_blank(error) else f" ± {error}"
        yield _Cell(
            line, _at(row, method, "published"), _at(row, env, only_env), _at(row, run), text
        )


def _grid(sheet: Sheet, side: int, tasks_across: bool) -> Iterator[_Cell]:
    """A column with no digit in it holds remarks."""
    run = sheet.column(_RUN)
    for i, heading in enumerate(sheet.header):
        has_digits = any(re.search(r"\d", row[i]) for row in sheet.rows.values())
        if heading and has_digits and i not in (side, run):
            for line, row in sheet.rows.items():
                names = (row[side], heading) if tasks_across else (heading, row[side])
                yield _Cell(line, *names, _at(row, run), row[i])


def _at(row: list[str], column: int | None, default: str = "") -> str:
    return default if column is None else row[column]


def _refuse_repeats(sheet: Sheet, cells: list[_Cell]) -> None:
    seen = set()
    for line, method, env, run, _ in cells:
        if not method or not env:
            raise sheet.error(line, "a score needs both its method and its environment")
        if (method, simplified(env), run) in seen:
            hint = "give each training run its own train_seed, in a column of that name"
            raise sheet.error(line, f"a second score for {method} on {env}; {hint}")
        seen.add((method, simplified(env), run))


def read_references(path: Path, envs: Collection[str]) -> dict[str, Reference]:
    """The scores that normalise to 0 and to 1, for those of `envs` that the file has."""
    known = {simplified(name) for name in (*ENV_HEADINGS, *_LOW, *_HIGH)}
    expected = "the columns env, low and high"
    sheet = read_sheet(path, lambda cell: simplified(cell) in known, expected)
    env, low, high = sheet.column(ENV_HEADINGS) or 0, sheet.column(_LOW), sheet.column(_HIGH)
    if low is None or high is None:
        raise UserError(f"'{path}' should have {expected}")
    rows = {n: r for n, r in sheet.rows.items() if not (is_blank(r[low]) or is_blank(r[high]))}
    numbers = sheet.numbers((line, row[i]) for line, row in rows.items() for i in (low, high))
    references: dict[str, Reference] = {}
    for line, row in rows.items():
        name, reference = (
            _spelling(row[env], envs),
            Reference(numbers[row[low]], numbers[row[high]]),
        )
        if reference.low == reference.high:
            raise sheet.error(line, f"low and high are the same for {name}")
        if references.setdefault(name, reference) != reference:
            raise sheet.error(line, f"a second, different row for {name}")
    if not references.keys() & envs:
        raise UserError(f"'{path}' has none of the runs' environments: {', '.join(sorted(envs))}")
    return {name: reference for name, reference in references.items() if name in envs}


def _spelling(name: str, envs: Collection[str]) -> str:
    return next((env for env in envs if simplified(env) == simplified(name)), name)
