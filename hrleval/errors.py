"""The errors that are shown to users as a message rather than a traceback."""

import difflib
import errno
import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_MEMORY = re.compile(r"(can't|not) allocate memory|out of memory|bad_alloc", re.IGNORECASE)
"""As torch and MuJoCo say it, neither of which raises a `MemoryError`."""


class UserError(ValueError):
    """Bad input. The message names the cause and the way out, in a line or two."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name: it offers the nearest match, or else every choice."""
    choices = sorted(known)
    hint = suggestion(name, choices) or f"known: {', '.join(choices) or 'none'}"
    return UserError(f"unknown {kind} '{name}'; {hint}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The question that offers the nearest name; empty if none is near."""
    spellings = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    return f"did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> UserError:
    """The error for an optional dependency that is not installed."""
    has_pip = importlib.util.find_spec("pip") is not None
    pip = [sys.executable, "-m", "pip", "install"]
    installer = pip if has_pip else ["uv", "pip", "install", "--python", sys.executable]
    command = shlex.join([*installer, *_requirements(extra)])
    return UserError(f"{purpose} needs the '{extra}' extra: {command}")


def _requirements(extra: str) -> list[str]:
    """Never `hrleval[extra]`: that name is not ours on PyPI, and a wheel's file may be gone."""
    checkout = Path(__file__).resolve().parents[1]
    if (checkout / "pyproject.toml").is_file():
        return ["--editable", f"{checkout}[{extra}]"]
    listed = (line.partition(";") for line in metadata.requires("hrleval") or ())
    return [name.strip() for name, _, marker in listed if re.search(rf"['\"]{extra}['\"]", marker)]


def explain(error: Exception) -> str | None:
    """The message for bad input or for what the machine refuses. A fault of ours has none."""
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return "out of memory; lower num_envs or, in training, replay_size, batch_size or hidden"
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return f"cannot write: {error.strerror}; make room, and go on with resume=true"
    if isinstance(error, OSError) and error.filename:
        return f"cannot use '{error.filename}': {error.strerror}"
    if isinstance(error, RuntimeError) and "determine home directory" in str(error):
        return (
            "a path starts with ~NAME, but there is no such user; write ~/NAME, or the whole path"
        )
    return str(error) if isinstance(error, UserError | OSError) else None
