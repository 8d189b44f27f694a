"""`checkpoints=`: many files with their labels, from a pattern, a folder or a table."""

import glob
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from hrleval.errors import UserError
from hrleval.evaluation.settings import LABELS
from hrleval.io import orbax
from hrleval.io.console import note
from hrleval.io.spreadsheets import Sheet, read_sheet, simplified

_WHOLE_NUMBERS = ("train_seed", "train_step")
_SUFFIXES = (".safetensors", ".zip", ".onnx", ".pt2", ".pt", ".cleanrl_model")
_TOKEN = re.compile(r"(\{[A-Za-z_]\w*\}|\*\*/|\*)", re.ASCII)
_EXAMPLES = 4
_FILE_NAME = re.compile(r"\.[A-Za-z]\w*$")
_LOCAL_NUMBER = re.compile(r"-?\d+[,\N{FULLWIDTH FULL STOP}]\d+")
"""A number with a decimal comma, or with the full-width point of East Asian keyboards."""
_SKILL_ALONE = "skill.safetensors"
_TABLES = (".csv", ".tsv", ".txt")
_PATH_COLUMNS = ("path", "checkpoint", "file")
_LABELS = {simplified(label): label for label in LABELS}
_NAMESPACES = "ALE|dm_control|hrleval|Meta-World|gym_pusht|gym_aloha"
"""The well-known beginnings of Gymnasium ids that have a slash, as `ALE/Pong-v5` does."""


class LabelledFile(NamedTuple):
    """A checkpoint, and the labels that its path or its row of a table gives it."""

    path: Path
    labels: dict[str, str | int | float]


def find_checkpoints(source: str) -> list[LabelledFile]:
    """Return the files that a pattern, a folder or a table stands for, with their labels."""
    path = Path(source).expanduser()
    if path.is_dir():
        inside = sorted(path.rglob("*"))
        files = [p for p in inside if p.suffix.lower() in _SUFFIXES or orbax.folder_of(p) == p]
        found = [LabelledFile(file, {}) for file in files if file.name != _SKILL_ALONE]
    elif path.suffix.lower() in _TABLES:
        found = _listed(path)
    else:
        found = _matching(path.as_posix())
    if not found:
        raise UserError(f"checkpoints='{source}' matches no file; {_what_is_there(path)}")
    return found


def env_id_of(label: str) -> str | None:
    """Return the Gymnasium id that a file's `env` label spells, if it is in the form of one.

    A folder's name cannot hold the slash of `ALE/Pong-v5`, so a hyphen or an underscore will do.
    `module:Id` is not accepted, because the name of a file must not choose code that is run.
    """
    env_id = re.sub(rf"^({_NAMESPACES})[-_]+", r"\1/", label)
    return env_id if re.fullmatch(r"([\w.-]+/)?[\w.-]+-v[0-9]+", env_id) else None


def _is_saved(path: Path) -> bool:
    """A checkpoint is a file or, from Brax, an Orbax folder."""
    return path.is_file() or orbax.folder_of(path) == path


def _listed(table: Path) -> list[LabelledFile]:
    """Read a row per file. Paths start from the table's folder, or else from the current one."""
    sheet = read_sheet(
        table,
        is_heading=lambda cell: simplified(cell) in _PATH_COLUMNS,
        expected="a column 'path', and one for each label",
        is_verbatim=lambda cell: _FILE_NAME.search(cell) or simplified(cell) in _PATH_COLUMNS,
    )
    at = sheet.column(_PATH_COLUMNS) or 0
    names = [
        _LABELS.get(simplified(c)) or re.sub(r"\W+", "_", c.lower(), flags=re.A)
        for c in sheet.header
    ]
    labelled = [name for name in names if name]
    if repeated := [name for name in labelled if labelled.count(name) > 1]:
        raise UserError(f"'{table}' has two columns for the label '{repeated[0]}'; rename one")
    found = []
    for line, row in sheet.rows.items():
        path = _existing(row[at], table.parent)
        if path is None:
            raise sheet.error(line, f"there is no file '{row[at]}'")
        cells = {names[i]: cell for i, cell in enumerate(row) if i != at and cell and names[i]}
        labels = {name: _cell_value(sheet, line, name, cell) for name, cell in cells.items()}
        found.append(LabelledFile(path, labels))
    return found


def _existing(cell: str, folder: Path) -> Path | None:
    """The table may come from Windows, or from a Mac, which spells accents its own way."""
    spellings = [cell, *(normalize(form, cell) for form in ("NFC", "NFD"))]
    paths = [Path(spelling.replace("\\", "/")).expanduser() for spelling in spellings]
    return next((p for path in paths for p in (folder / path, path) if _is_saved(p)), None)


def _cell_value(sheet: Sheet, line: int, name: str, text: str) -> str | int | float:
    if name not in _WHOLE_NUMBERS:
        if name == "method" or not _LOCAL_NUMBER.fullmatch(text):
            return _typed(name, text)
        text = normalize("NFKC", text)
        return sheet.numbers([(line, text)])[text]
    if re.fullmatch(r"[1-9][0-9]{0,2}([,. '][0-9]{3})+", text):  # Whole, so these are thousands.
        return int(re.sub(r"\D", "", text))
    value = sheet.numbers([(line, text)])[text]
    if value < 0 or value % 1:
        raise sheet.error(line, f"{name} '{text}' is not a whole number")
    return int(value)


def _matching(pattern: str) -> list[LabelledFile]:
    """`{name}` and `*` match within one level of the path, and `**/` across levels.

    `{env}` also matches the two levels that an id such as `ALE/Pong-v5` makes of itself.
    """
    tokens = _TOKEN.split(pattern)  # Literal text at the even places.
    expression = re.compile("".join(_expression(tokens, i) for i in range(len(tokens))))
    namespaces = [f"{name}/" for name in _NAMESPACES.split("|")] if "{env}" in tokens else []
    paths = {path for namespace in ("", *namespaces) for path in _candidates(tokens, namespace)}
    matches = {p: expression.fullmatch(p.as_posix()) for p in sorted(paths) if _is_saved(p)}
    found = [
        LabelledFile(path, {name: _typed(name, text) for name, text in match.groupdict().items()})
        for path, match in matches.items()
        if match
    ]
    if found and (left := [path for path, match in matches.items() if not match]):
        note(f"left out, since they do not fit the pattern: {_some(left)}")
    return sorted(found, key=lambda file: [(isinstance(v, str), v) for v in file.labels.values()])


def _candidates(tokens: list[str], namespace: str) -> Iterable[Path]:
    """Return the paths that may fit the pattern, with this text before each `{env}`."""
    wildcards = {"**/": "**/", "{env}": f"{namespace}*"}
    pattern = "".join(
        wildcards.get(token, "*") if i % 2 else glob.escape(token) for i, token in enumerate(tokens)
    )
    return map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207


def _expression(tokens: list[str], i: int) -> str:
    token, name = tokens[i], tokens[i][1:-1]
    if i % 2 == 0:
        return re.escape(token)
    if not token.startswith("{"):
        return "[^/]*?" if token == "*" else "(?:.*/)?"
    if token in tokens[1:i:2]:
        return f"(?P={name})"
    if name == "env":
        return f"(?P<env>(?:(?:{_NAMESPACES})/)?[^/]+?)"
    return f"(?P<{name}>{'[0-9]+' if name in _WHOLE_NUMBERS else '[^/]+?'})"


def _typed(name: str, text: str) -> str | int | float:
    """Numbers become numbers, so that they sort and plot as such. An id such as 007 stays text."""
    if name == "method":
        return text
    if name in _WHOLE_NUMBERS or re.fullmatch(r"-?(0|[1-9]\d*)", text):
        return int(text)
    is_real = re.fullmatch(r"-?\d*\.\d+|-?\d+(\.\d+)?[eE][-+]\d\d?", text)
    return float(text) if is_real else text


def _what_is_there(pattern: Path) -> str:
    folder = next(parent for parent in (pattern, *pattern.parents) if parent.is_dir())
    # The search is bounded, since the nearest folder that exists may be the root.
    nearby = [p for p in itertools.islice(folder.rglob("[!.]*"), 2000) if p.is_file()]
    alike = [path for path in nearby if path.suffix in (pattern.suffix, *_SUFFIXES)]
    return f"'{folder}' holds {_some(alike or nearby) or 'no files'}"


def _some(paths: Iterable[Path]) -> str:
    names = sorted(map(str, paths))
    more = f" and {len(names) - _EXAMPLES} more" if len(names) > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more
