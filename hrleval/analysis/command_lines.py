"""Command lines for a reader to copy."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

_NEEDLESS_QUOTES = re.compile(
    r"='(?!(?:true|false|null|inf|nan)'|\.\d)([a-z./][\w./-]*)'$", re.ASCII | re.IGNORECASE
)
"""Around a name or a path that Hydra reads as text anyway."""


def command_line(overrides: Iterable[str]) -> str:
    """Return a shell command with these overrides, which starts hrleval as it was started now."""
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).name == "run.py" else ["hrleval"]
    return shlex.join([*program, *(_NEEDLESS_QUOTES.sub(r"=\1", each) for each in overrides)])
