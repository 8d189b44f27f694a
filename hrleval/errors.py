"""The errors that are shown to users as a message rather than a traceback."""

from __future__ import annotations  # An old Python must get as far as `check_system`.

import difflib
import errno
import importlib.util
import platform
import re
import shlex
import sys
import traceback
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

_OLDEST_PYTHON = (3, 11)
_SYSTEMS = ("linux", "darwin")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_MEMORY = re.compile(r"(can't|not) allocate memory|out of memory|bad_alloc", re.IGNORECASE)
"""As torch and MuJoCo say it, neither of which raises a `MemoryError`."""


class UserError(ValueError):
    """Bad input. The message names the cause and the way out, in a line or two."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Make the error for a misspelt name. It offers the nearest match, or else every choice."""
    choices = sorted(known)
    hint = suggestion(name, choices) or f"known: {', '.join(choices) or 'none'}"
    return UserError(f"unknown {kind} '{name}'; {hint}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a question that offers the nearest known name, or "" if none is near."""
    spellings = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    return f"did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> UserError:
    """Make the error for an optional dependency that is missing, with the command to add it."""
    has_pip = importlib.util.find_spec("pip") is not None
    pip = [sys.executable, "-m", "pip", "install"]
    installer = pip if has_pip else ["uv", "pip", "install", "--python", sys.executable]
    command = shlex.join([*installer, *_requirements(extra)])
    return UserError(f"{purpose} needs the '{extra}' extra: {command}")


def _requirements(extra: str) -> list[str]:
    """Return pip's arguments for an extra.

    They are never `hrleval[extra]`: that name is not ours on PyPI, and a wheel's file may be gone.
    """
    checkout = Path(__file__).resolve().parents[1]
    if (checkout / "pyproject.toml").is_file():
        return ["--editable", f"{checkout}[{extra}]"]
    listed = (line.partition(";") for line in metadata.requires("hrleval") or ())
    return [name.strip() for name, _, marker in listed if re.search(rf"['\"]{extra}['\"]", marker)]


def check_system() -> None:
    """Refuse a Python or an operating system on which hrleval cannot run."""
    if sys.version_info[:2] < _OLDEST_PYTHON:
        oldest, found = ("{}.{}".format(*v) for v in (_OLDEST_PYTHON, sys.version_info))
        raise UserError(f"hrleval needs Python {oldest} or newer, and this is Python {found}")
    if sys.platform not in _SYSTEMS:
        # Worker processes need process groups and inherited file descriptors.
        way_out = "use WSL 2" if sys.platform in ("win32", "cygwin") else "use a Linux container"
        raise UserError(f"hrleval runs on Linux and macOS, not on {sys.platform}; {way_out}")


def explain(error: BaseException) -> str | None:
    """Return the message for bad input or for what the machine refuses, and None for a fault."""
    if isinstance(error, SystemExit):
        return _explain_exit(error)
    if isinstance(error, ImportError) and (message := _explain_import(error)):
        return message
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


def raised_at(error: BaseException) -> traceback.FrameSummary:
    """Return the line that raised `error` or, for `sys.exit`, the line that asked for the exit."""
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, SystemExit):
        go_betweens = {"argparse.py", "wandb"}  # W&B wraps `sys.exit` in a function of its own.
        while len(frames) > 1 and go_betweens.intersection(Path(frames[-1].filename).parts):
            frames.pop()
    return frames[-1]


def _explain_exit(error: SystemExit) -> str:
    """Name the line that ended the process."""
    place = raised_at(error)
    message = f"'{place.filename}' called sys.exit({error.code!r}) at line {place.lineno}"
    if place.name == "<module>":
        return f"{message}; put a script's own work under `if __name__ == '__main__':`"
    return f"{message}, before the job had finished"


def _explain_import(error: ImportError) -> str | None:
    """Explain a missing MuJoCo or torch, the two libraries that lack wheels for some systems."""
    package = (error.name or "").partition(".")[0]
    system = f"Python {platform.python_version()} on {sys.platform} {platform.machine()}"
    if package == "mujoco":
        return (
            f"MuJoCo cannot be loaded ({error}). Uninstall the older package `mujoco` if you have "
            f"it, and reinstall 'mujoco-core[rendering]', which needs a wheel for {system}"
        )
    if package == "torch":
        return f"PyTorch cannot be loaded ({error}); install torch for {system}"
    return None
