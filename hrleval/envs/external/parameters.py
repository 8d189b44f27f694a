"""Physical parameters of an environment that is not MuJoCo's: the numbers that its code reads."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, cast

import gymnasium
import numpy as np

from hrleval.envs.classic.systems import SYSTEMS, System
from hrleval.envs.external.wrappers import Env, layers
from hrleval.envs.physics.changes import Change, changes
from hrleval.errors import UserError, unknown

_NOT_DYNAMICS = ("__init__", "render")


class Parameters:
    """Attributes of one instance, and constants of its module, as LunarLander keeps them.

    A constant has this instance's value only while this instance runs.
    """

    def __init__(self, env: Env) -> None:
        self._env = cast(Any, env.unwrapped)
        self.nominal: dict[str, float] = {}
        self._modules: dict[str, dict[str, Any]] = {}
        """The globals that hold each constant."""
        self._current: dict[str, float] = {}
        for name, module in names_in_use(env):
            if _is_number(attribute := inspect.getattr_static(self._env, name, None)):
                self.nominal[name] = attribute
            elif name.isupper() and _is_number(module.get(name)):
                self.nominal[name], self._modules[name] = module[name], module
        self.names = set(self.nominal)

        self._system = _system_of(self._env)
        if self._system:
            physical = self._system.positive + self._system.non_negative
            derived = self._system.derive(self._env)
            self.nominal |= {name: getattr(self._env, name) for name in (*physical, *derived)}
            self.names = self.names - derived.keys() | {*physical}

    def check_names(self, scale: Sequence[str], values: Sequence[str]) -> None:
        """Refuse a name that is unknown, or whose scaling could change nothing."""
        for name in (*scale, *values):
            if name not in self.names:
                raise unknown("physical parameter", name, self.names)
            if name in scale and self.nominal[name] == 0:
                raise UserError(f"scaling '{name}' would change nothing, as it is 0; set it")

    def switches(self) -> list[str]:
        """Return the constructor's keywords that the instance keeps as flags, and that are off."""
        keywords = inspect.signature(type(self._env)).parameters
        return [name for name in keywords if vars(self._env).get(name) is False]

    @contextmanager
    def switched_on(self, switch: str) -> Iterator[None]:
        """Turn one of `switches` on for the time being."""
        setattr(self._env, switch, True)
        try:
            yield
        finally:
            setattr(self._env, switch, False)

    def apply(self, scale: Mapping[str, float], values: Mapping[str, float]) -> None:
        """Scale or set the named parameters, and put all others back to their nominal values."""
        restored = {name: self.nominal[name] for name in self._current}
        self._current = {change.name: self._value(change) for change in changes(1, scale, values)}
        if self._system:
            self._current |= self._system.derive(SimpleNamespace(**self.nominal | self._current))
        for name, value in (restored | self._current).items():
            if name not in self._modules:
                setattr(self._env, name, value)

    def check_held(self) -> None:
        """Refuse a parameter that the reset just made has overwritten."""
        for name in self._current.keys() - self._modules.keys():
            if getattr(self._env, name) != self._current[name]:
                raise UserError(f"'{name}' would change nothing: the environment's reset sets it")

    def around(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return a form of `method` that runs with this instance's constants in their modules."""
        constants = [
            (self._modules[n], n, v) for n, v in self._current.items() if n in self._modules
        ]

        def with_constants(*arguments: Any, **keywords: Any) -> Any:
            for module, name, value in constants:
                module[name] = value
            try:
                return method(*arguments, **keywords)
            finally:
                for module, name, _ in constants:
                    module[name] = self.nominal[name]

        return with_constants if constants else method

    def _value(self, change: Change) -> float:
        if self._system and change.name in self._system.positive + self._system.non_negative:
            change.check(positive=change.name in self._system.positive)
        nominal = self.nominal[change.name]
        value = change.applied_to(np.array([nominal], float)).item()
        return int(value) if isinstance(nominal, Integral) and value.is_integer() else value


def _system_of(env: Any) -> System | None:
    """The classic control problem that `env` is or extends, if it derives its constants alike."""
    kinds = {f"{kind.__module__}:{kind.__name__}" for kind in type(env).__mro__}
    for env_id, system in SYSTEMS.items():
        if gymnasium.spec(env_id).entry_point in kinds:
            agrees = all(getattr(env, name) == value for name, value in system.derive(env).items())
            return system if agrees else None
    return None


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def own_classes(env: Env) -> set[type]:
    """Return the classes of an environment and its wrappers, less those that all of them have."""
    kinds = {kind for layer in layers(env) for kind in type(layer).__mro__}
    return kinds - {*gymnasium.Wrapper.__mro__}


def names_in_use(env: Env) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each name in the code that can run in an episode, with the globals of that code.

    A number that only the constructor reads is left out, as changing it would change nothing.
    """
    waiting = [method for kind in own_classes(env) for method in _methods(kind)]
    seen = set()
    while waiting:
        if (function := waiting.pop()) in seen:
            continue
        seen.add(function)
        for name in _names(function.__code__):
            yield name, function.__globals__
            if isinstance(helper := function.__globals__.get(name), FunctionType):
                waiting += [helper] if helper.__module__ == function.__module__ else []


def _methods(kind: type) -> Iterator[FunctionType]:
    for name, member in vars(kind).items():
        function = inspect.unwrap(member.fget if isinstance(member, property) else member)  # type: ignore[arg-type]
        if isinstance(function, FunctionType) and name not in _NOT_DYNAMICS:
            yield function


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
