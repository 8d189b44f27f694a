"""Names of environments: Gymnasium ids and functions."""

import importlib
import importlib.util
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from hrleval.envs.external.retired import RETIRED
from hrleval.envs.locomotion import mujoco_py
from hrleval.errors import UserError, missing_extra, unknown
from hrleval.io.files import sha256
from hrleval.settings import allow_local_imports, locate


class Function(str):
    """A function that a config shows as `module:function`, even if it cannot be imported."""

    function: Callable[..., Any]
    token: str | None
    """Unique to a function handed over as an object: two of one name may differ."""

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            import_from_here(given.partition(":")[0])
            name, function = given, locate(given)
        else:
            home = given if hasattr(given, "__qualname__") else type(given)
            name, function = f"{home.__module__}:{home.__qualname__}", given
        if not callable(function):
            raise UserError(f"{given} is not a function that makes an environment")
        named = cls(name)
        named.function = function
        named.token = None if isinstance(given, str) else uuid.uuid4().hex
        return named


def find_spec(env_id: str) -> EnvSpec:
    """The registration of `Id` or `module:Id`."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_from_here(module)
    elif name in mujoco_py.SUCCESSORS:
        return mujoco_py.spec(name)
    elif name in RETIRED:
        raise UserError(f"{name} is retired; use {RETIRED[name]}")
    elif name not in gymnasium.registry:
        _register_atari(name)
    if name not in gymnasium.registry:
        raise unknown("environment", name, gymnasium.registry.keys() - RETIRED.keys())
    spec = gymnasium.registry[name]
    if ".box2d." in str(spec.entry_point) and not importlib.util.find_spec("Box2D"):
        raise missing_extra(name, "box2d")
    return spec


def import_from_here(module: str) -> None:
    """Import a module that is installed, or lies in the current folder."""
    allow_local_imports()
    try:
        importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(f"cannot import '{module}' from '{Path.cwd()}': {error}") from error


def source_hash(module: str) -> str | None:
    """Of the file that a user's module was imported from."""
    import_from_here(module)
    file = getattr(sys.modules[module], "__file__", None)
    return sha256(Path(file)) if file else None


def _register_atari(name: str) -> None:
    if importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")
    elif name.startswith("ALE/") or "NoFrameskip" in name:
        raise missing_extra(name, "atari")
