"""Typed settings: frozen dataclasses that check their values, to and from plain config."""

import dataclasses
import pkgutil
import re
import reprlib
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, dataclass_transform, get_args

import pydantic
import yaml
from pydantic import BeforeValidator, Field, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from hrleval.errors import UserError, suggestion, unknown

T = TypeVar("T")

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""The built-in YAML files: inside an installed package, or beside a checkout's."""
GROUPS = ("command", "agent", "env", "perturbation", "observer", "logger", "experiment")

MAX_SLOTS = 65_536
MAX_WIDTH = 16_384
MAX_LAYERS = 64
MAX_BATCH = 1_000_000
MAX_REPLAY = 100_000_000

Count = Annotated[int, Field(gt=0, lt=2**63)]
Index = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Slots = Annotated[int, Field(gt=0, le=MAX_SLOTS)]
Width = Annotated[int, Field(gt=0, le=MAX_WIDTH)]
Layers = Annotated[tuple[Width, ...], Field(max_length=MAX_LAYERS)]
BatchSize = Annotated[int, Field(gt=0, le=MAX_BATCH)]
ReplaySize = Annotated[int, Field(gt=0, le=MAX_REPLAY)]

located_targets: set[str] = set()
"""The dotted names of the user's code that any settings of this process have named."""

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 200

_RULES = pydantic.ConfigDict(
    allow_inf_nan=False, coerce_numbers_to_str=True, arbitrary_types_allowed=True, defer_build=True
)


class Settings:
    """Base of every `@settings` class."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_misfits(cls, given: Any) -> Any:
        values = given if isinstance(given, Mapping) else getattr(given, "kwargs", None) or {}
        kinds = {field.name: field.type for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        for key, value in values.items():
            if key not in kinds:
                raise unknown("setting", key, kinds)
            if isinstance(value, bool) and _is_number(kinds[key]):  # Pydantic would take it for 1.
                raise UserError(f"{key} takes a number, not {str(value).lower()}")
        return given


def _is_number(kind: Any) -> bool:
    members = get_args(kind)
    return kind in (int, float) or (bool not in members and any(map(_is_number, members)))


@dataclass_transform(kw_only_default=True, frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    """Make a `Settings` subclass a frozen, keyword-only dataclass that checks its fields."""
    return pydantic.dataclasses.dataclass(  # type: ignore[return-value]
        cls, frozen=True, kw_only=True, config=_RULES
    )


def _instantiate(config: Any) -> Any:
    if not isinstance(config, Mapping):
        return config
    values = dict(config)
    if "_target_" not in values:
        raise UserError("it needs a _target_, the dotted name of its settings class")
    target = locate(str(values.pop("_target_")))
    if not (isinstance(target, type) and issubclass(target, Settings)):
        raise UserError(
            f"_target_ '{config['_target_']}' is not a settings class; for a policy, write "
            f"agent=external agent.policy._target_={config['_target_']}"
        )
    return target(**values)


Target = BeforeValidator(_instantiate)
"""Marks a field whose config names its settings class by `_target_`."""


def allow_local_imports() -> None:
    """Let a `_target_` or an environment be imported from the current folder.

    Call this only once the user has named such code. Libraries try optional imports, and the
    folder may be that of a downloaded checkpoint.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def locate(target: str) -> Any:
    """Import and return the object with this dotted name."""
    if not target.startswith("hrleval."):
        allow_local_imports()
        located_targets.add(target.replace(":", "."))
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import _target_ '{target}': {error}") from error


def from_config(config: Mapping[str, Any]) -> Any:
    """Build the settings class that `config` names by `_target_`."""
    try:
        return _instantiate(config)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error)) from error


def choices(group: str) -> dict[str, Path]:
    """Return the built-in files of a config group, by name."""
    return {path.stem: path for path in sorted(CONF.glob(f"{group}/*.yaml"))}


def chosen(group: str, name: str, **values: Any) -> Any:
    """Return the settings that `GROUP=NAME` gives on the command line, changed by `values`."""
    if name not in (files := choices(group)):
        raise unknown(group, name, files)
    listed = yaml.safe_load(files[name].read_bytes())
    return from_config({key: value for key, value in listed.items() if value != "???"} | values)


def choice_name(group: str, config: Mapping[str, Any]) -> str:
    """Return the NAME for which `GROUP=NAME` gives the part that has this config.

    Of several built-in files that name its class, it is the one whose values differ least. A class
    that none names goes by its own name, in snake case.
    """
    differences = {
        name: sum(config.get(key) != value for key, value in listed.items())
        for name, listed in _listed_choices(group).items()
        if listed.get("_target_") == config["_target_"]
    }
    if differences:
        return min(differences, key=differences.__getitem__)
    class_name = config["_target_"].rpartition(".")[2]
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()


@cache
def _listed_choices(group: str) -> dict[str, dict[str, Any]]:
    return {name: yaml.safe_load(path.read_bytes()) for name, path in choices(group).items()}


def to_config(value: Any) -> Any:
    """Return plain JSON data from which `from_config` rebuilds `value`."""
    if dataclasses.is_dataclass(value):
        config = {f.name: to_config(getattr(value, f.name)) for f in dataclasses.fields(value)}
        kind = type(value)
        named = {"_target_": f"{kind.__module__}.{kind.__qualname__}"}
        return named | config if isinstance(value, Part) else config
    if isinstance(value, Mapping):
        return {str(key): to_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_config(item) for item in value]
    return str(value) if isinstance(value, Path) else value


class Part(Settings):
    """Settings of an exchangeable part, which a YAML file chooses by `_target_`."""

    connects: ClassVar[bool] = False
    """Whether it talks to a server, so that a stored config may name it only under trust."""

    @property
    def runs_foreign_code(self) -> bool:
        """Whether it runs code from outside hrleval, whose episodes may not be independent."""
        return not type(self).__module__.startswith("hrleval.")


@cache
def defaults_of(kind: type) -> dict[str, Any]:
    """Return the default, as plain config, of each field of a settings class that has one."""
    defaults = {}
    for field in dataclasses.fields(kind):
        declared = field.default if isinstance(field.default, FieldInfo) else field
        if callable(declared.default_factory):
            defaults[field.name] = to_config(declared.default_factory())  # type: ignore[call-arg]
        elif (
            declared.default is not dataclasses.MISSING
            and declared.default is not PydanticUndefined
        ):
            defaults[field.name] = to_config(declared.default)
    return defaults


@cache
def nested_settings(kind: type) -> dict[str, type]:
    """Return the class of each field that holds further settings which name no `_target_`."""
    nested = {}
    for field in dataclasses.fields(kind):
        members: list[Any] = [field.type]
        for member in members:  # The list grows as unions, tuples and annotations are unpacked.
            members.extend(get_args(member))
            is_settings = isinstance(member, type) and dataclasses.is_dataclass(member)
            if is_settings and not issubclass(member, Part):
                nested[field.name] = member
    return nested


def describe_invalid(error: pydantic.ValidationError) -> str:
    """Return one line that describes the first bad value, under its dotted key."""
    problems = error.errors()
    first = problems[0]
    # Pydantic reports a union once per member, with the member's type at the end of the path.
    members = [p for p in problems if p["loc"] and p["loc"][:-1] == first["loc"][:-1]]
    is_union = len(members) > 1 and any(_is_type_name(p["loc"][-1]) for p in members)
    key = ".".join(str(part) for part in first["loc"][: -1 if is_union else None])
    if first["type"] == "value_error":
        reason = str(first["ctx"]["error"])
        return f"{key}: {reason}" if key else reason
    if first["type"] == "missing":
        return f"{key} must be set"
    reasons = dict.fromkeys(p["msg"] for p in (members if is_union else [first]))
    said = ", or ".join(r[0].lower() + r[1:] for r in reasons)
    nearest = suggestion(first["input"], re.findall(r"'(\w+)'", said))
    hint = f"; {nearest}" if nearest and first["type"] == "literal_error" else ""
    return f"{key}={_BRIEF.repr(first['input'])}: {said}{hint}"


def _is_type_name(part: str | int) -> bool:
    return part in {"int", "float", "str", "bool"} or not str(part).replace("_", "").isalnum()
