"""Stored configs come from strangers: they may name our own settings classes, and nothing else.

Nothing here resolves an interpolation, so `${oc.env:NAME}` in a stored config stays text.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hrleval.errors import UserError
from hrleval.settings import Part, locate

_IMPORTS = ("make", "function")
_ONLY_DATA = ("labels", "metrics")
"""Under these the user chooses the keys, and nothing is done with the values."""

_OWN_CLASS = re.compile(r"(hrleval(?:\.\w+)+)\.(\w+)")
_WORDS = re.compile(r"[\w -]*")


def refuse_foreign_code(config: Mapping[str, Any], holder: str) -> None:
    """Refuse a stored config that would run code or connect somewhere.

    `holder` says where the config was stored, as in "the run".
    """
    if setting := next(reaching_outside(config), None):
        raise UserError(
            f"{holder} names code, a file or a server outside hrleval ({setting}); "
            "add trust=true to allow it"
        )


def reaching_outside(config: Any, keys: tuple[str, ...] = ()) -> Iterator[str]:
    """Each setting that would import something, connect somewhere, or let an environment do so."""
    if isinstance(config, Mapping):
        for name, value in config.items():
            if keys or name not in _ONLY_DATA:
                yield from reaching_outside(value, (*keys, str(name)))
    elif isinstance(config, list | tuple):
        for value in config:
            yield from reaching_outside(value, keys)
    elif config is not None and _reaches_outside(keys, config):
        yield f"{'.'.join(keys)}={config!s:.200}"


def _reaches_outside(keys: tuple[str, ...], value: Any) -> bool:
    if keys[-1] == "_target_":
        part = own_part(str(value))
        return part is None or part.connects
    if "kwargs" in keys:  # Environments take dotted names, paths and addresses under any keyword.
        return isinstance(value, str) and not _WORDS.fullmatch(value)
    return keys[-1] in _IMPORTS or (keys[-1] == "id" and ":" in str(value))


def own_part(target: str) -> type[Part] | None:
    """Return the settings class of hrleval's that `target` names, if it names one.

    It may only be a module and one name in it: a chain of attributes could lead to any library's.
    """
    match = _OWN_CLASS.fullmatch(target)
    try:
        found = match and locate(":".join(match.groups()))
    except UserError:
        return None
    is_part = isinstance(found, type) and issubclass(found, Part)
    return found if is_part and dataclasses.is_dataclass(found) else None  # type: ignore[return-value]
