"""Reading and writing files so that a kill or a wrong path does no harm."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from hrleval.errors import UserError

LOCK = ".lock"
MEGABYTE = 2**20
MAX_JSON_MEGABYTES = 64


def require_file(path: Path, what: str = "checkpoint") -> Path:
    """Return `path` with `~` expanded, or refuse it unless it is a file with some content."""
    path = path.expanduser()
    if path.is_dir():
        raise UserError(f"{what} '{path}' is a folder; name a file in it")
    if not path.exists():
        raise UserError(f"{what} '{path}' does not exist")
    if not path.stat().st_size:
        raise UserError(f"{what} '{path}' is empty")
    return path


def check_size(what: str, size: int, megabytes: int) -> None:
    """Refuse something of `size` bytes that is past a limit. `what` names it in the message."""
    if size > megabytes * MEGABYTE:
        raise UserError(f"{what} holds {size / MEGABYTE:,.0f} MB; the limit is {megabytes:,} MB")


def read_limited(path: Path, what: str, megabytes: int) -> bytes:
    """Return a file's bytes, unless it is missing, empty or larger than the limit."""
    path = require_file(path, what)
    check_size(f"{what} '{path}'", path.stat().st_size, megabytes)
    return path.read_bytes()


def require_room(folder: Path, key: str) -> None:
    """Refuse, without making it, a folder that cannot take a small file. `key` sets another."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(bytes(MEGABYTE))
    except OSError as error:
        raise UserError(
            f"cannot write to '{folder}': {error.strerror}; choose another folder with {key}=DIR"
        ) from error


def refuse_links(folder: Path, part: str = "") -> None:
    """Refuse a folder with links that lead out of it, through which we would write elsewhere.

    With `part`, only that entry of the folder is to be written.
    """
    entries = [folder / part] if part else []
    for parent, folders, files in os.walk(folder / part):
        entries += [Path(parent, name) for name in (*folders, *files)]
        if Path(parent).name == "wandb":  # Its runs link to its logs, and are never written again.
            folders.clear()
    for link in filter(Path.is_symlink, entries):
        if not Path(os.path.realpath(link)).is_relative_to(folder.resolve()):
            raise UserError(f"'{link}' is a link that leads out of '{folder}'; remove it")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which replaces any earlier one at `path` once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.unlink(missing_ok=True)  # A link of that name would be followed.
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader, or a kill, finds either the old content or the new."""
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, data: Any) -> None:
    """Write plain data as strict, indented JSON, as `write_whole` does."""
    write_whole(path, json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, what: str) -> dict[str, Any]:
    """Return the JSON object in a file. `what` names the file in messages."""
    content = read_limited(path, what, MAX_JSON_MEGABYTES)
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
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
    """Return the hash of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_cell(value: Any) -> Any:
    """Return a value for a CSV cell: text on one line, which no spreadsheet takes for a formula."""
    if not isinstance(value, str):
        return value
    text = " ".join(value.split())
    return f"'{text}" if text.startswith(tuple("=+-@")) else text
