"""The places where a policy can keep state, each of which can be saved, compared and put back."""

import copy
import operator
import random
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from hrleval.trees import Array

SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
"""Values that cannot change, and that are compared by equality."""

_ABSENT = object()
_BYTES_PER_COMPARISON = 256
"""Comparing this many bytes costs about as much as comparing one reference."""


class Variable(ABC):
    """One mutable object that a policy can reach.

    Saving is shallow. Whatever a policy creates during an episode is referred to only by that
    episode's saved values, so it is private to the episode without ever being copied.
    """

    cost: int = 1
    """Roughly how many references could be compared in the time that `changed` takes."""
    is_weight = False
    """Whether it is a network's parameter, which hardly any policy changes."""
    initial: Any
    """The value that the policy was found with."""

    @abstractmethod
    def save(self) -> Any:
        """Return the present value, in a form that later changes do not affect."""

    @abstractmethod
    def load(self, value: Any) -> None:
        """Give the object a value that `save` returned, in place."""

    @abstractmethod
    def changed(self) -> bool:
        """Return whether the present value differs from `initial`."""

    def mark(self) -> None:
        """Take the present value as the initial one."""
        self.initial = self.save()

    def first_value(self, seed: int) -> Any:
        """Return the value with which an episode starts, given a seed drawn for this variable."""
        return self.initial

    def is_scratch(self) -> bool:
        """Return whether the change since `initial` is one that cannot affect a later call."""
        return False

    def drew(self, one: Any, other: Any) -> bool:
        """Return whether random numbers were drawn between the saving of these two values."""
        return False


class Named(Variable, ABC):
    """References under names, which are saved as a dictionary."""

    def mark(self) -> None:
        super().mark()
        self.cost = 1 + len(self.initial)

    def changed(self) -> bool:
        now = self.save()
        return len(now) != len(self.initial) or bool(self._changes(now))

    def first_value(self, seed: int) -> dict[Any, Any]:
        return {name: _renewed(value, seed) for name, value in self.initial.items()}

    def is_scratch(self) -> bool:
        changes = self._changes(self.save())
        return bool(changes) and all(map(_is_scratch, changes, changes.values()))

    def undo_scratch(self, before: Mapping[Any, Any]) -> None:
        """Give the entries that `is_scratch` let pass the values that they had `before`."""
        now = self.save()
        for name, value in list(now.items()):
            if _is_scratch(name, value):
                del now[name]
                now |= {name: before[name]} if name in before else {}
        self.load(now)

    def drew(self, one: Any, other: Any) -> bool:
        if "jax" not in sys.modules:
            return False
        return any(value is not other.get(k) and is_jax_key(value) for k, value in one.items())

    def additions(self) -> list[Any] | None:
        """Return the objects that replaced `None` or nothing, if that is all that changed."""
        changes = self._changes(self.save())
        for name, value in changes.items():
            if self.initial.get(name) is not None or isinstance(value, SCALARS):
                return None
        return list(changes.values())

    def _changes(self, now: Mapping[Any, Any]) -> dict[Any, Any]:
        before = self.initial
        return {k: v for k, v in now.items() if not self._same(v, before.get(k, _ABSENT))}

    _same = staticmethod(operator.is_)


class Dictionary(Named):
    """A whole dictionary, such as an object's `__dict__`."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        self.entries = entries

    def save(self) -> dict[Any, Any]:
        return dict(self.entries)

    def load(self, value: dict[Any, Any]) -> None:
        self.entries.clear()
        for key, item in value.items():  # A `Counter` has an `update` that adds.
            self.entries[key] = item


class Globals(Named):
    """Those of a module's globals that the policy's code mentions."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self.names: set[str] = set()

    def save(self) -> dict[str, Any]:
        return {name: self._namespace[name] for name in self.names if name in self._namespace}

    def load(self, value: dict[str, Any]) -> None:
        for name in self.names - value.keys():
            self._namespace.pop(name, None)
        self._namespace.update(value)


class Attributes(Named):
    """Attributes that are in no `__dict__`: an object's `__slots__`, or a closure's cell."""

    def __init__(self, owner: Any, names: Collection[str]) -> None:
        self._owner, self._names = owner, names

    def save(self) -> dict[str, Any]:
        values = {}
        for name in self._names:
            try:
                values[name] = getattr(self._owner, name)
            except (AttributeError, ValueError):  # An empty cell raises the second.
                continue
        return values

    def load(self, value: dict[str, Any]) -> None:
        now = self.save()
        for name in now.keys() - value.keys():
            delattr(self._owner, name)
        for name, item in value.items():
            if item is not now.get(name, _ABSENT):
                setattr(self._owner, name, item)


class ClassAttributes(Attributes):
    """The attributes of a class, which all of its instances share."""

    def __init__(self, owner: type) -> None:
        super().__init__(owner, ())
        self.entries = vars(owner)

    def save(self) -> dict[str, Any]:
        return dict(self.entries)


class ScriptAttributes(Attributes):
    """The attributes of a TorchScript module, which makes a new number or list at each reading."""

    @staticmethod
    def _same(one: Any, other: Any) -> bool:
        if isinstance(one, dict) and isinstance(other, dict):
            one, other = list(one.items()), list(other.items())
        if isinstance(one, list | tuple) and isinstance(other, list | tuple):
            return len(one) == len(other) and all(map(ScriptAttributes._same, one, other))
        return one is other or (isinstance(one, SCALARS) and bool(one == other))


class Items(Variable):
    """The contents of a list, deque, set or bytearray."""

    def __init__(self, items: list[Any] | deque[Any] | set[Any] | bytearray) -> None:
        self.items, self.cost = items, 1 + len(items)

    def save(self) -> list[Any]:
        return list(self.items)

    def load(self, value: list[Any]) -> None:
        self.items.clear()
        if isinstance(self.items, set):
            self.items.update(value)
        else:
            self.items.extend(value)

    def changed(self) -> bool:
        return len(self.items) != len(self.initial) or any(
            map(operator.is_not, self.items, self.initial)
        )

    def first_value(self, seed: int) -> list[Any]:
        return [_renewed(item, seed) for item in self.initial]


class ArrayValues(Variable):
    """The numbers in a NumPy array."""

    def __init__(self, array: Array) -> None:
        self._array, self.cost = array, 4 + array.nbytes // _BYTES_PER_COMPARISON

    def mark(self) -> None:
        self._bytes = self._array.tobytes()
        self.initial = np.frombuffer(self._bytes, self._array.dtype).reshape(self._array.shape)

    def save(self) -> Array:
        return self._array.copy()

    def load(self, value: Array) -> None:
        self._array[...] = value

    def changed(self) -> bool:
        return self._array.tobytes() != self._bytes


class TensorValues(Variable):
    """The numbers in a tensor. It can be loaded with another shape, to hold a batch of states."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._memory = tensor, tensor.detach()
        self.cost = 32 + tensor.nbytes // _BYTES_PER_COMPARISON
        self.is_weight = isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad

    def save(self) -> torch.Tensor:
        with torch.inference_mode(self._tensor.is_inference()):
            return self._tensor.detach().clone()

    def load(self, value: torch.Tensor) -> None:
        with torch.inference_mode(self._tensor.is_inference()):
            fits = value.shape == self._memory.shape
            self._tensor.data = self._memory.copy_(value) if fits else value.clone()

    def changed(self) -> bool:
        now, before = self._tensor, self.initial
        if torch.equal(now, before):
            return False
        return now.shape != before.shape or not torch.allclose(now, before, 0, 0, equal_nan=True)


class Generator(Variable):
    """A source of random numbers. Each episode starts it from a seed of its own."""

    cost = 100

    def __init__(self, source: Any) -> None:
        self._source = source

    def changed(self) -> bool:
        return self.drew(self.save(), self.initial)

    def drew(self, one: Any, other: Any) -> bool:
        return bool(one != other)


class PythonGenerator(Generator):
    """A `random.Random`, or the `random` module itself."""

    def save(self) -> Any:
        return self._source.getstate()

    def load(self, value: Any) -> None:
        self._source.setstate(value)

    def first_value(self, seed: int) -> Any:
        return random.Random(seed).getstate()


class NumpyGenerator(Generator):
    """The bit generator inside a `numpy.random.Generator`."""

    def save(self) -> Any:
        return self._source.state

    def load(self, value: Any) -> None:
        self._source.state = value

    def first_value(self, seed: int) -> Any:
        return type(self._source)(seed).state

    def drew(self, one: Any, other: Any) -> bool:
        if isinstance(one, dict):
            return any(self.drew(one[key], other[key]) for key in one)
        if isinstance(one, np.ndarray):
            return bool(one.tobytes() != other.tobytes())
        return bool(one != other)


class NumpyRandomState(NumpyGenerator):
    """A `numpy.random.RandomState`, or the `numpy.random` module itself."""

    def save(self) -> Any:
        return self._source.get_state(legacy=False)

    def load(self, value: Any) -> None:
        self._source.set_state(value)

    def first_value(self, seed: int) -> Any:
        bits = getattr(np.random, self.save()["bit_generator"])
        return np.random.RandomState(bits(seed)).get_state(legacy=False)


class TorchGenerator(Generator):
    """A `torch.Generator`."""

    def save(self) -> Any:
        return self._source.get_state()

    def load(self, value: Any) -> None:
        self._source.set_state(value)

    def first_value(self, seed: int) -> Any:
        return torch.Generator(self._source.device).manual_seed(seed).get_state()

    def drew(self, one: Any, other: Any) -> bool:
        return not torch.equal(one, other)


def global_generators() -> list[Generator]:
    """Return the generators that any code can draw from without holding one."""
    of_torch = [torch.default_generator, *torch.cuda.default_generators]
    return [PythonGenerator(random), NumpyRandomState(np.random), *map(TorchGenerator, of_torch)]


def is_copyable_iterator(value: Any) -> bool:
    """Return whether this is an iterator, such as `itertools.count()`, that can be copied."""
    if not isinstance(value, Iterator) or type(value).__module__ not in ("builtins", "itertools"):
        return False
    try:
        copy.deepcopy(value)
    except TypeError:
        return False
    return True


def is_jax_key(value: Any) -> bool:
    """Return whether this is a JAX random key, typed or as a pair of integers."""
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(value, jax.Array):
        return False
    if value.shape == ():
        return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))
    return bool(value.shape == (2,) and value.dtype == np.uint32)


def _renewed(value: Any, seed: int) -> Any:
    """Iterators and JAX keys cannot be set in place, so each episode is given its own."""
    if is_jax_key(value):
        return sys.modules["jax"].random.fold_in(value, seed % 2**31)
    return copy.deepcopy(value) if is_copyable_iterator(value) else value


def _is_scratch(name: Any, value: Any) -> bool:
    """Most libraries' actors switch to evaluation mode, and keep their last distribution."""
    parts = value if isinstance(value, list) and value else [value]
    is_mode = name == "training" and value is False
    return is_mode or all(isinstance(part, torch.distributions.Distribution) for part in parts)
