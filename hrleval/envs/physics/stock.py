"""Checks on whether a batched environment of ours may stand in for Gymnasium's own."""

from collections.abc import Collection, Sequence
from typing import Any

import gymnasium

from hrleval.errors import unknown
from hrleval.protocols import Episode


def is_stock(env_id: str) -> bool:
    """Return whether the id still means Gymnasium's own class. A user may have replaced it."""
    spec = gymnasium.spec(env_id)
    is_theirs = str(spec.entry_point).startswith("gymnasium.envs.")
    return is_theirs and not spec.kwargs and not spec.additional_wrappers


def same_kind(value: Any, default: Any) -> bool:
    """Return whether a keyword's value is a flag, count, number or range, as its default is."""
    if isinstance(default, tuple):
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        return is_pair and all(map(same_kind, value, default))
    if type(default) is int:
        return type(value) is int and value > 0
    return type(value) in ((bool,) if type(default) is bool else (int, float))


def check_options(episodes: Sequence[Episode], known: Collection[str] = ()) -> None:
    """Refuse reset options that Gymnasium would silently ignore."""
    for episode in episodes:
        for name in episode.options:
            if name not in known:
                raise unknown("reset option", name, known)
