"""Finds every variable that a policy can reach, by following its references."""

import io
import random
import re
import sys
import sysconfig
import threading
import types
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from hrleval.agents.external import variables
from hrleval.agents.external.variables import SCALARS, Variable

MAX_OBJECTS = 100_000
MAX_WATCHED_BYTES = 64 * 2**20
"""Watching an array takes one copy of it, so the largest weights are taken to be constant."""

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NO_POLICY_STATE = frozenset(
    {
        *("_abc", "_thread", "concurrent", "enum", "jax", "jaxlib", "logging", "numpy"),
        *("onnxruntime", "pathlib", "threading", "torch", "tqdm", "typing", "weakref"),
    }
)
"""Packages whose objects hold no memory of an episode, apart from the kinds handled by name."""
_RANDOM_WORDS = re.compile(r"rand|sample|normal_?$|uniform|choice|bernoulli|multinomial|dropout")
_SCRIPT_ATTRIBUTE = re.compile(r'prim::([GS])etAttr\[name="(\w+)"\]')


class Reachable:
    """What a policy can reach: attributes, closures, default arguments, classes and globals.

    Classes and globals are followed in the user's own code and in the policy's package, but not in
    other installed libraries, whose caches are no memory of an episode.
    """

    def __init__(self, policy: Any) -> None:
        self.variables: list[Variable] = []
        """Nearest to the policy first. The order is the same in every process."""
        self.objects: dict[int, Any] = {}
        """Everything that was reached, by its `id`."""
        self.opaque: list[Any] = []
        """Objects that may hold state which cannot be saved, such as those of a C extension."""
        self.mentions_randomness = self.uses_jax = self.has_network = False
        self._package = _package_of(owner_of(policy))
        self._globals: dict[int, variables.Globals] = {}
        self._script_names: dict[str, bool] = {}
        """The attributes that TorchScript code uses, and whether it assigns to them."""
        self._mentioned = {"forward", "reset"}
        """The names that may be those of a TorchScript module's methods."""
        self._arrays: list[Any] = []

        waiting = deque([policy])
        while waiting and len(self.objects) < MAX_OBJECTS:
            thing = waiting.popleft()
            if not isinstance(thing, SCALARS) and id(thing) not in self.objects:
                self.objects[id(thing)] = thing
                waiting.extend(self._visit(thing))
        self._add_arrays()
        for variable in self.variables:
            variable.mark()

    def _visit(self, thing: Any) -> Iterable[Any]:
        """Record the variables of one object, and return the objects that it refers to."""
        if generator := _as_generator(thing):
            self.variables.append(generator)
            return ()
        match thing:
            case np.random.Generator():
                return [thing.bit_generator]
            case np.ndarray() if thing.dtype == object:
                return thing.flat
            case np.ndarray() | torch.Tensor():
                self._arrays.append(thing)
                return ()
            case dict():
                self.variables.append(variables.Dictionary(thing))
                # A torch module has a dozen empty tables of hooks, which would be checked in vain.
                self.objects |= {id(v): v for k, v in thing.items() if _is_unused_hook_table(k, v)}
                return thing.values()
            case list() | deque() | set() | bytearray():
                self.variables.append(variables.Items(thing))
                return () if isinstance(thing, set) else thing
            case tuple():
                return thing
            case types.FunctionType():
                return self._visit_function(thing)
            case types.CellType():
                return self._add(variables.Attributes(thing, ["cell_contents"]))
            case types.MethodType() | types.BuiltinMethodType() | types.MethodWrapperType():
                return thing.__self__, getattr(thing, "__func__", None)
            case threading.local():
                return [thing.__dict__]
            case partial():
                return thing.func, thing.args, thing.keywords
            case staticmethod() | classmethod():
                return [thing.__func__]
            case property():
                return thing.fget, thing.fset
            case type():
                return self._visit_class(thing)
            case types.ModuleType():
                self.uses_jax |= _package_of(thing) == "jax"
                return ()
            case torch.ScriptMethod():
                self._read_script(thing)
                return [thing.owner]
            case torch.jit.ScriptModule() | torch.ScriptObject():
                return self._visit_script(thing)
        return self._visit_instance(thing)

    def _add(self, variable: variables.Named) -> Iterable[Any]:
        self.variables.append(variable)
        return list(variable.save().values())

    def _visit_function(self, function: types.FunctionType) -> Iterator[Any]:
        yield from function.__closure__ or ()
        yield function.__defaults__
        yield function.__kwdefaults__
        yield vars(function)
        if self._is_followed(function.__globals__):
            names = sorted(_names_in(function.__code__))
            self._mentioned.update(names)
            self.mentions_randomness |= any(map(_RANDOM_WORDS.search, names))
            yield from self._visit_globals(function.__globals__, names)
            for name in names:  # The function may import a module by itself.
                if (module := sys.modules.get(name)) and self._is_followed(vars(module)):
                    yield from self._visit_globals(vars(module), names)

    def _visit_globals(self, namespace: dict[str, Any], names: list[str]) -> Iterator[Any]:
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = variables.Globals(namespace)
            self.variables.append(self._globals[id(namespace)])
        known = self._globals[id(namespace)].names
        if known.issuperset(names):
            return
        known.update(names)
        for value in [namespace[name] for name in names if name in namespace]:
            yield value
            if isinstance(value, types.ModuleType) and self._is_followed(vars(value)):
                yield from self._visit_globals(vars(value), names)

    def _visit_class(self, kind: type) -> Iterable[Any]:
        module = sys.modules.get(kind.__module__)
        if module is not None and not self._is_followed(vars(module)):
            return ()
        self.variables.append(variables.ClassAttributes(kind))
        members = [v for k, v in vars(kind).items() if callable(v) or not k.startswith("__")]
        return [*kind.__bases__, *members]

    def _read_script(self, method: Any) -> None:
        """TorchScript cannot list its attributes, but its code names those that it uses."""
        self.has_network = True
        for use, name in _SCRIPT_ATTRIBUTE.findall(str(method.inlined_graph)):
            self._script_names[name] = self._script_names.get(name, False) or use == "S"

    def _visit_script(self, module: Any) -> Iterator[Any]:
        for name in sorted(self._mentioned):
            if isinstance(method := getattr(module, name, None), torch.ScriptMethod):
                self._read_script(method)
        rebound = []
        for name, is_assigned in self._script_names.items():
            if name != "training" and hasattr(module, name):
                value = getattr(module, name)
                if is_assigned or isinstance(value, list | dict):
                    rebound.append(name)
                yield from value if isinstance(value, list) else [value]
        if rebound:
            self.variables.append(variables.ScriptAttributes(module, rebound))
        if isinstance(module, torch.nn.Module):
            yield from module.buffers(recurse=False)
            yield from module.children()

    def _visit_instance(self, thing: Any) -> Iterator[Any]:
        kind, package = type(thing), _package_of(thing)
        self.uses_jax |= kind.__module__.startswith("jax")
        is_torch_state = isinstance(thing, torch.nn.Module | torch.optim.Optimizer)
        if (package in _NO_POLICY_STATE and not is_torch_state) or isinstance(thing, io.IOBase):
            return
        self.has_network |= isinstance(thing, torch.nn.Module)
        if isinstance(thing, Space):
            yield thing.np_random  # It is made on first use, with no seed.
        slots = _slot_names(kind)
        if slots:
            yield from self._add(variables.Attributes(thing, slots))
        if hasattr(thing, "__dict__"):
            yield vars(thing)
        elif not slots and _may_hide_state(thing):
            self.opaque.append(thing)
        yield kind

    def _is_followed(self, namespace: dict[str, Any]) -> bool:
        name, file = namespace.get("__name__") or "", namespace.get("__file__")
        package = name.partition(".")[0]
        if package in _NO_POLICY_STATE or package in sys.stdlib_module_names - {"__main__"}:
            return bool(file) and not str(file).startswith(_INSTALLED)
        if package == "hrleval":
            return False
        return package == self._package or not str(file).startswith(_INSTALLED)

    def _add_arrays(self) -> None:
        room = MAX_WATCHED_BYTES
        for array in sorted(filter(_holds_numbers, self._arrays), key=lambda a: a.nbytes):
            room -= array.nbytes
            if room < 0:
                return
            if isinstance(array, np.ndarray):
                self.variables.append(variables.ArrayValues(array))
            else:
                self.variables.append(variables.TensorValues(array))


def owner_of(policy: Any) -> Any:
    """Return the object behind a partial or a bound method, or else the policy itself."""
    while isinstance(policy, partial):
        policy = policy.func
    return policy.__self__ if isinstance(policy, types.MethodType) else policy


def _package_of(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        return thing.__name__.partition(".")[0]
    named = thing if isinstance(thing, types.FunctionType) else type(thing)
    return str(named.__module__).partition(".")[0]


def _as_generator(thing: Any) -> variables.Generator | None:
    match thing:
        case random.SystemRandom():
            return None
        case random.Random():
            return variables.PythonGenerator(thing)
        case np.random.RandomState():
            return variables.NumpyRandomState(thing)
        case np.random.BitGenerator():
            return variables.NumpyGenerator(thing)
        case torch.Generator():
            return variables.TorchGenerator(thing)
    return None


def _names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that a function mentions, its inner functions included."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names_in(constant)
    return names


def _slot_names(kind: type) -> list[str]:
    names = []
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            names += [k for k, v in vars(base).items() if isinstance(v, types.MemberDescriptorType)]
    return names


def _is_unused_hook_table(key: Any, value: Any) -> bool:
    return isinstance(key, str) and "_hooks" in key and isinstance(value, dict) and not value


def _may_hide_state(thing: Any) -> bool:
    if isinstance(thing, Iterator):
        return not variables.is_copyable_iterator(thing)
    # Built-in objects without attributes are values or descriptors, as is whatever has a hash of
    # its contents.
    return _package_of(thing) != "builtins" and type(thing).__hash__ in (object.__hash__, None)


def _holds_numbers(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.flags.writeable and array.dtype.kind in "biufc"
    is_plain = type(array) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and array.layout == torch.strided and not (array.is_meta or array.is_quantized)
