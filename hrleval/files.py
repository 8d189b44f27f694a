"""Reading and writing files so that a kill or a wrong path does no harm."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from hrleval.errors import UserError

LOCK = ".lock"


def require_file(path: Path, what: str = "checkpoint") -> Path:
    """`path`, if it is a file with something in it."""
    path = path.expanduser()
    if path.is_dir():
        raise UserError(f"{what} '{path}' is a folder; name a file in it")
    if not path.exists():
        raise UserError(f"{what} '{path}' does not exist")
    if not path.stat().st_size:
        raise UserError(f"{what} '{path}' is empty")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which replaces any earlier one at `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, data: Any) -> None:
    write_whole(path, json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, what: str) -> dict[str, Any]:
    try:
        data = json.loads(require_file(path, what).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{what} '{path}' is not valid JSON: {error}") from error
    if not isinstance(data, dict):
        raise UserError(f"{what} '{path}' should hold a JSON object")
    return data


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Make `folder` and keep other jobs out. The lock is the system's: it dies with its holder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=wait)
    except filelock.Timeout:
        raise UserError(f"another job is writing to '{folder}'") from None
    with lock:
        yield


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_cell(value: Any) -> Any:
    """Text goes on one line, and cannot be taken for a formula by a spreadsheet."""
    if not isinstance(value, str):
        return value
    text = " ".join(value.split())
    return f"'{text}" if text.startswith(tuple("=+-@")) else text
