"""Catches reset options that an environment never reads, such as a misspelt column of a suite."""

import difflib
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from hrleval.errors import UserError
from hrleval.io.console import warn

_MISSPELT = 0.75
"""How alike two names must be, from 0 to 1. This admits two swapped letters in a word of four."""


class _WatchedOptions(dict[str, Any]):
    """Reset options that record which keys were asked for. Iterating asks for all of them."""

    def __init__(self, options: Mapping[str, Any], asked: set[str]) -> None:
        super().__init__(options)
        self._asked = asked

    def __getattribute__(self, name: str) -> Any:
        if name in ("copy", "items", "keys", "values", "popitem", "setdefault"):
            self._asked.update(super().keys())
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def __contains__(self, key: Any) -> bool:
        self._asked.add(key)
        return super().__contains__(key)

    def __getitem__(self, key: str) -> Any:
        self._asked.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._asked.add(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._asked.add(key)
        return super().pop(key, *default)


def reset_with_options(reset: Callable[..., Any], seed: int, given: Mapping[str, Any]) -> Any:
    """Reset, and refuse options that did nothing: all of them, or one that looks misspelt."""
    asked: set[str] = set()
    options = _WatchedOptions(given, asked)
    result, kept = reset(seed=seed, options=options), weakref.ref(options)
    del options
    if kept() is not None:  # The environment may still read them in a step.
        return result
    unread = sorted(given.keys() - asked)
    missing = sorted(map(str, asked - given.keys()))
    for name in unread:
        for near in difflib.get_close_matches(name.lower(), missing, n=1, cutoff=_MISSPELT):
            raise UserError(f"the environment's reset ignores '{name}'; did you mean '{near}'?")
    if len(unread) == len(given):
        raise UserError(
            f"the environment's reset ignores the options {', '.join(unread)}, so they would "
            f"change nothing; it looks for {', '.join(missing) or 'no options'}"
        )
    for name in unread:
        _tell_once(name)
    return result


@cache
def _tell_once(name: str) -> None:
    """It is not refused, as it may be meant only as a label, or matter only in other episodes."""
    warn(f"the environment's reset ignores the option '{name}', so that only labels the episodes")
