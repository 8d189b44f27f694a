"""Stored configs come from strangers: they may name our own settings classes, and no other code."""

from collections.abc import Iterator, Mapping
from typing import Any

from hrleval.errors import UserError
from hrleval.settings import Part, locate

_NAMES_CODE = ("make", "policy", "function")
"""The last part of each key whose value is imported."""


def refuse_foreign_code(config: Mapping[str, Any], holder: str) -> None:
    """`holder` says where the config was stored, as in "the run"."""
    if code := next(_foreign_code(config), None):
        raise UserError(
            f"{holder} names code from outside hrleval ({code}); add trust=true to run it"
        )


def _foreign_code(config: Any, key: str = "") -> Iterator[str]:
    if isinstance(config, Mapping):
        for name, value in config.items():
            yield from _foreign_code(value, f"{key}.{name}".lstrip("."))
    elif isinstance(config, list | tuple):
        for value in config:
            yield from _foreign_code(value, key)
    elif config is not None and _imports(key, str(config)):
        yield f"{key}={config}"


def _imports(key: str, value: str) -> bool:
    name = key.rpartition(".")[2]
    if name == "_target_":
        target = locate(value) if value.startswith("hrleval.") else None
        return not (isinstance(target, type) and issubclass(target, Part))
    return name in _NAMES_CODE or (name == "id" and ":" in value)
