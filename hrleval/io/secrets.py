"""Keeps keys, tokens and passwords out of whatever is saved or shown."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

_NAME = (
    r"(?:(?:api|access|secret|private|licen[cs]e|auth|client|wandb)[_-]?key"
    r"|token|secret|passw(?:or)?d|passphrase|credentials?|authorization)"
)
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_IN_TEXT = (
    re.compile(rf"(?i){_NAME}(?:=|['\"]?: ?(?=['\"])|:(?! ))(?P<value>'[^']+'|\"[^\"]+\")"),
    re.compile(rf"(?i){_NAME}[=:](?P<value>[^\s'\"&,<{{}}\]$]+)"),
    re.compile(r"://(?P<value>[^\s/@<]+)@"),
)
_HIDDEN = re.compile(r"<hidden [0-9a-f]{4}>")
_SHORTEST = 8
"""A shorter secret is hidden only beside its name: elsewhere it may be any word or number."""


def without_secrets(data: Any, config: Any = None) -> Any:
    """Plain data with a mark for each secret.

    A secret is known by its name: that of a key, of `name=value` in text, or of an environment
    variable. The login in an address is one too. `data` may repeat those of `config` unnamed.
    """
    found = set(_named_secrets([data, config, os.environ]))
    known = sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True)
    return _cleaned(data, known)


def hidden_keys(data: Any, key: str = "") -> Iterator[str]:
    """The dotted keys of the values from which a secret was taken."""
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from hidden_keys(value, f"{key}.{name}".lstrip("."))
    elif _HIDDEN.search(str(data)):
        yield key


def _named_secrets(data: Any, name: str = "") -> Iterator[str]:
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from _named_secrets(value, str(key))
    elif isinstance(data, list | tuple):
        for value in data:
            yield from _named_secrets(value, name)
    elif _is_secret(name, data):
        yield str(data)


def _is_secret(name: str, value: Any) -> bool:
    """A short number under such a name is an id or a count, as in `pad_token=0`."""
    is_text = isinstance(value, str) and bool(value)
    is_long_number = isinstance(value, int) and len(str(value)) >= _SHORTEST
    return (is_text or is_long_number) and bool(_SECRET_NAME.search(name))


def _cleaned(data: Any, known: list[str], name: str = "") -> Any:
    if isinstance(data, Mapping):
        return {key: _cleaned(value, known, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_cleaned(value, known, name) for value in data]
    if _is_secret(name, data):
        return _mark(str(data))
    return _cleaned_text(data, known) if isinstance(data, str) else data


def _cleaned_text(text: str, known: list[str]) -> str:
    def marked(match: re.Match[str]) -> str:
        before, after = match[0].rsplit(match["value"], 1)
        return before + _mark(match["value"].strip("'\"")) + after

    for pattern in _IN_TEXT:
        text = pattern.sub(marked, text)
    for secret in known:
        text = text.replace(secret, _mark(secret))
    return text


def _mark(secret: str) -> str:
    """Too short to give a secret away, but it keeps runs with different values apart."""
    digest = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
    return secret if _HIDDEN.fullmatch(secret) else f"<hidden {digest[:4]}>"
