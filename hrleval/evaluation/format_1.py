"""Relates today's settings to those of format 1, so that stored runs stay the runs that they were.

A setting that was added after format 1 enters the fingerprint only when it is not at its default.
That default must therefore play as hrleval did without the setting. `format_1.json` lists the
settings of format 1, and never changes.
"""

import dataclasses
import json
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from hrleval.evaluation.settings import Evaluation
from hrleval.io.trust import own_part
from hrleval.settings import Part, defaults_of, nested_settings

E = TypeVar("E", bound=Evaluation)

FIELDS: dict[str, list[str]] = json.loads(Path(__file__).with_name("format_1.json").read_bytes())
"""The dotted fields of each part's class, and those of the commands `evaluate` and `stress`."""
_RETIRED_ROBOT = re.compile(
    r"(?P<robot>Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum|Reacher"
    r"|Swimmer|Walker2d)-v[23]"
)
"""Format 1 played these ids as their v4."""


def without_later_defaults(
    config: Any, kind: type | None = None, first_fields: Sequence[str] = ()
) -> Any:
    """Return `config` without the settings that format 1 lacked and that are at their default.

    `kind` is its settings class, and `first_fields` the dotted fields that this had in format 1.
    A config with a `_target_` says both itself.
    """
    if isinstance(config, list):
        return [without_later_defaults(item, kind, first_fields) for item in config]
    if not isinstance(config, Mapping):
        return config
    if part := _class_of(config):
        kind, first_fields = part, _first_fields(part)
    defaults, nested = (_our_defaults(kind), nested_settings(kind)) if kind else ({}, {})
    kept = {}
    for key, value in config.items():
        if key in first_fields or key not in defaults or value != defaults[key]:
            inner = [name.partition(".")[2] for name in first_fields if name.startswith(f"{key}.")]
            kept[key] = without_later_defaults(value, nested.get(key), inner)
    return kept


def with_later_defaults(config: Any, kind: type | None = None) -> Any:
    """Return a stored config with the default of each setting that was added since."""
    if isinstance(config, list):
        return [with_later_defaults(item, kind) for item in config]
    if not isinstance(config, Mapping):
        return config
    kind = _class_of(config) or kind
    defaults, nested = (_our_defaults(kind), nested_settings(kind)) if kind else ({}, {})
    filled = {key: with_later_defaults(value, nested.get(key)) for key, value in config.items()}
    # An evaluation leaves out how its agent was trained on purpose.
    missing = [key for key in defaults if key not in filled and key != "training"]
    return filled | {key: defaults[key] for key in missing}


def _class_of(config: Mapping[str, Any]) -> type | None:
    """Return the part's settings class. A config may be a stranger's, so only ours are imported."""
    target = str(config.get("_target_", ""))
    module, _, name = target.rpartition(".")
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(kind, type) and issubclass(kind, Part) and dataclasses.is_dataclass(kind):
        return kind
    return own_part(target)


@cache
def _first_fields(part: type) -> list[str]:
    names = (f"{base.__module__}.{base.__qualname__}" for base in part.__mro__)
    return [field for name in names for field in FIELDS.get(name, ())]


@cache
def _our_defaults(kind: type) -> dict[str, Any]:
    """Return the defaults of the fields that hrleval declares. A user's own fields always count."""
    users = [base for base in kind.__mro__ if not base.__module__.startswith("hrleval.")]
    theirs = {name for base in users for name in getattr(base, "__annotations__", ())}
    return {name: value for name, value in defaults_of(kind).items() if name not in theirs}


def without_later_files(files: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of an agent's files, by role, that format 1 recorded too."""
    return {role: file for role, file in files.items() if not role.startswith("external_data_")}


def as_resolved_then(asked: Evaluation, job: E) -> E:
    """Return `job` with what `asked` left open filled in as it was under format 1."""
    parts = {}
    for key in ("agent", "env"):
        given, resolved = getattr(asked, key), getattr(job, key)
        if type(given) is not type(resolved):
            continue
        kind: type = type(given)
        later = _our_defaults(kind).keys() - _first_fields(kind)
        values = {name: getattr(given, name) for name in later} | _first_choices(given, resolved)
        if any(getattr(resolved, name) != value for name, value in values.items()):
            parts[key] = dataclasses.replace(resolved, **values)
    return dataclasses.replace(job, **parts) if parts else job


def _first_choices(given: Any, resolved: Any) -> dict[str, Any]:
    """Return what format 1 chose for those of its settings that now resolve otherwise."""
    if getattr(given, "deterministic", False) is None:  # Atari agents did not sample.
        return {"deterministic": True}
    if not {"id", "kwargs"} <= {field.name for field in dataclasses.fields(given)}:
        return {}
    # An id that the user gave did not inherit the keywords of the agent's training.
    kwargs = dict(given.kwargs if given.id else resolved.kwargs)
    if not (retired := _RETIRED_ROBOT.fullmatch(resolved.id or "")):
        return {"kwargs": kwargs}
    if "contact_forces" not in given.kwargs:
        kwargs.pop("contact_forces", None)
    usual = {"use_contact_forces": True} if retired["robot"] == "Ant" else {}
    return {"id": f"{retired['robot']}-v4", "kwargs": usual | kwargs}
