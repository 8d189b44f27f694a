"""Keeps keys, tokens and passwords out of whatever is saved or shown."""

import hmac
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

MARK = "<hidden>"
"""Stands for every secret alike, so it says nothing about any."""

_NAME = (
    r"(?:(?:api|access|secret|private|licen[cs]e|auth|client|wandb)[_-]?key"
    r"|token|secret|passw(?:or)?d|passphrase|passcode|credentials?|authorization)"
)
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_PIN = r"(?<![a-z])pin(?:[_-]?(?:code|number))?"
_PIN_NAME = re.compile(rf"{_PIN}$", re.IGNORECASE)
_VOCABULARY_NAME = re.compile(r"(?:pad|eos|bos|unk|mask|sep|cls|start|stop|end)_token$")
_VAGUE = r"(?:keys?|auth|pass|pwd|tokens|secrets|passwords)"
_VAGUE_NAME = re.compile(rf"{_VAGUE}$", re.IGNORECASE)
"""Such a name may be that of a secret, or one like `goal_key`, so its value decides."""
_VAGUE_IN_TEXT = re.compile(rf"(?i)(?:{_VAGUE}=\[?|bearer )['\"]?(?P<value>[\w./+~-]+=*)")
_IN_TEXT = (
    re.compile(rf"(?i){_NAME}(?:=|['\"]?: ?(?=['\"])|:(?! ))(?P<value>'[^']+'|\"[^\"]+\")"),
    re.compile(rf"(?i){_NAME}[=:](?P<value>[^\s'\"&,<{{}}\]$]+)"),
    re.compile(rf"(?i){_PIN}[=:]['\"]?(?P<value>\d{{4,}})"),
    re.compile(r"://(?P<value>[^\s/@<]+)@"),
    _VAGUE_IN_TEXT,
)
_ANY_MARK = re.compile(r"<hidden(?: [0-9a-f]{4})?>")
"""Manifests of format 1 have four digits in their marks."""
_PIN_LENGTH = 4
"""A shorter secret is hidden only beside its name, as elsewhere it may be any word or number."""
_KEY_LENGTH = 8
"""A secret this long is hidden wherever it stands, since nothing else is spelt like it."""

_remembered: set[str] = set()
_PROCESS_KEY = secrets.token_bytes(32)


def remember_secrets(config: Any) -> None:
    """Hide the secrets of this plain config in every later message of this process."""
    _remembered.update(_named_secrets(config))


def without_secrets(data: Any, config: Any = None) -> Any:
    """Return a message, or any plain data, with `MARK` in place of each secret.

    A secret is known by its name: that of a key, of `name=value` in text, or of an environment
    variable. The login in an address is one too. `data` may repeat those of `config` unnamed, and a
    message may also repeat those that were given to `remember_secrets`.
    """
    is_message = isinstance(data, str)
    own = set(_named_secrets([data, config])) | (_remembered if is_message else set())
    keys = {each for each in (*own, *_named_secrets(os.environ)) if len(each) >= _KEY_LENGTH}
    patterns = [re.escape(key) for key in sorted(keys, key=len, reverse=True)]
    if is_message:
        # A PIN counts as a whole word, and only in messages: hiding a seed of the same value in
        # a config would lose the seed and give the PIN away.
        pins = (each for each in own - keys if len(each) >= _PIN_LENGTH)
        patterns += [rf"(?<![\w<]){re.escape(pin)}(?!\w)" for pin in pins]
    return _cleaned(data, re.compile("|".join(patterns)) if patterns else None)


def hidden_keys(data: Any, key: str = "") -> Iterator[str]:
    """Yield the dotted keys of the values from which a secret was taken."""
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from hidden_keys(value, f"{key}.{name}".lstrip("."))
    elif _ANY_MARK.search(str(data)):
        yield key


def private_digest(data: Any) -> str:
    """Return a short hash of plain data that nobody can recompute without this user's private key.

    An ordinary hash of a config would let its reader try out every PIN or common password.
    """
    text = json.dumps(data, sort_keys=True)
    return hmac.digest(_private_key(), text.encode(), "sha256").hex()[:16]


def _private_key() -> bytes:
    """Return the random key that is kept in the user's home, and never in a run folder."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    path = state / "hrleval" / "key"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Jobs may start together. A link appears whole, and only the first one succeeds.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(secrets.token_bytes(32))
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        return path.read_bytes() or _PROCESS_KEY
    except OSError:  # With no home to keep a key in, no later process resumes a run with secrets.
        return _PROCESS_KEY


def _named_secrets(data: Any, name: str = "") -> Iterator[str]:
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from _named_secrets(value, str(key))
    elif isinstance(data, list | tuple):
        for value in data:
            yield from _named_secrets(value, name)
    elif _is_secret(name, data):
        yield str(data)
    elif isinstance(data, str) and name:  # A setting may be an address with a login or a token.
        for pattern in _IN_TEXT:
            for match in filter(_shows_secret, pattern.finditer(data)):
                yield match["value"].strip("'\"").rpartition(":")[2]


def _is_secret(name: str, value: Any) -> bool:
    """Short numbers are ids or counts, as in `gpio_pin=4`, and so are a vocabulary's tokens."""
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        return False
    if str(value).isdigit() and len(str(value)) >= _PIN_LENGTH and _PIN_NAME.search(name):
        return True
    if isinstance(value, int) and (len(str(value)) < _PIN_LENGTH or _VOCABULARY_NAME.search(name)):
        return False
    is_likely = _VAGUE_NAME.search(name) and _looks_generated(str(value))
    return bool(is_likely or _SECRET_NAME.search(name))


def _shows_secret(match: re.Match[str]) -> bool:
    return match.re is not _VAGUE_IN_TEXT or _looks_generated(match["value"])


def _looks_generated(text: str) -> bool:
    """Whether it has a long run of mixed letters and digits, as keys do, and is not a path."""
    runs = re.findall(r"[A-Za-z\d]{12,}", text)
    is_mixed = any(2 <= sum(map(str.isdigit, run)) < len(run) for run in runs)
    return is_mixed and not text.startswith(("/", "~/", "./"))


def _cleaned(data: Any, known: re.Pattern[str] | None, name: str = "") -> Any:
    if isinstance(data, Mapping):
        return {key: _cleaned(value, known, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_cleaned(value, known, name) for value in data]
    if _is_secret(name, data):
        return MARK
    if not isinstance(data, str):
        return data
    for pattern in _IN_TEXT:
        data = pattern.sub(_with_mark, data)
    return known.sub(MARK, data) if known else data


def _with_mark(match: re.Match[str]) -> str:
    if not _shows_secret(match):
        return match[0]
    before, after = match[0].rsplit(match["value"], 1)
    return before + MARK + after
