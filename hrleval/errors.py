"""The one error that is shown to users as a message rather than a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and the way out, in a line or two."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name: it offers the nearest match, or else every choice."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"known: {', '.join(choices) or 'none'}"
    return UserError(f"unknown {kind} '{name}'; {hint}")


def missing_extra(purpose: str, extra: str) -> UserError:
    """The error for an optional dependency that is not installed."""
    return UserError(f"{purpose} needs the '{extra}' extra: pip install '.[{extra}]' in a checkout")
