"""State that outlives an instance: random generators, globals and class attributes."""

import enum
import gc
import itertools
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from hrleval.envs.external.parameters import names_in_use, own_classes
from hrleval.envs.external.wrappers import Env, layers

_MOST_DEPTH, _MOST_ITEMS, _MOST_ENTRIES = 3, 32, 2**16
"""How much of a global is compared: levels of nesting, items of each, and entries of an array."""


class Isolation(enum.IntEnum):
    """How far apart the episodes of an environment are kept."""

    NONE = 0
    """Many instances share a process."""
    SLOT = 1
    """Each slot has a process to itself, whose global generators each episode seeds."""
    EPISODE = 2
    """As `SLOT`, and each episode starts in a new process."""


def seed_global_generators(seed: int) -> None:
    """Seed `random`, `np.random` and, if it is loaded, torch, as a plain script would."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def global_generator_states() -> dict[str, Any]:
    """Return the state of each global generator by its name, in a form that `==` compares."""
    numpy_state = pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
    states = {"random": random.getstate(), "np.random": numpy_state}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states


class PrivateGenerators:
    """States of the global generators that nothing else in this process draws from."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Give the global generators these states, and afterwards those that they had."""
        outer = global_generator_states()
        _set_global_generators(self._states)
        try:
            yield
        finally:
            self._states = global_generator_states()
            _set_global_generators(outer)


def _set_global_generators(states: Mapping[str, Any]) -> None:
    if states:
        random.setstate(states["random"])
        np.random.set_state(pickle.loads(states["np.random"]))  # noqa: NPY002
    if state := states.get("torch"):
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def seed_own_generators(env: Env, seed: int) -> None:
    """Seed the generators and spaces that an instance holds, as its `reset` may leave them out."""
    held: dict[str, Any] = {}
    for depth, layer in enumerate(layers(env)):
        spaces = {"observation_space": layer.observation_space, "action_space": layer.action_space}
        for name, value in (vars(layer) | spaces).items():
            held[f"{depth}.{name}"] = value
            if _is_plain_object(value):
                held |= {f"{depth}.{name}.{key}": part for key, part in vars(value).items()}
    seed_generators(held, seed)
    env.unwrapped.np_random = np.random.default_rng(seed)
    if callable(old_style_seed := getattr(env.unwrapped, "seed", None)):
        with suppress(TypeError, NotImplementedError):
            old_style_seed(seed)


def generators_in_process() -> dict[str, Any]:
    """Find every generator that the modules of this process have made, and number them."""
    kinds = _generator_kinds()
    found = [thing for thing in gc.get_objects() if type(thing) in kinds]
    return {str(number): generator for number, generator in enumerate(found)}


def seed_generators(values: Mapping[str, Any], seed: int) -> None:
    """Seed in place those values that are generators or spaces, each by `seed` and its name."""
    kinds = (*_generator_kinds(), gymnasium.Space)
    for name, generator in values.items():
        if not issubclass(type(generator), kinds):
            continue
        own_seed = int(
            np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0]
        )
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(own_seed)
        else:
            generator.seed(own_seed)


def _generator_kinds() -> tuple[type, ...]:
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    return (*kinds, sys.modules["torch"].Generator) if "torch" in sys.modules else kinds


class ProcessState:
    """The class attributes of an environment, and the globals that its methods name.

    A trial is too short to show what a counter does in the hundredth episode, but it does show
    that the counter moves.
    """

    def __init__(self, env: Env) -> None:
        self._places: dict[str, tuple[Mapping[str, Any], str]] = {}
        self._classes = [kind for kind in own_classes(env) if _is_foreign(kind.__module__)]
        if self._classes:
            for name, module in names_in_use(env):
                if _is_foreign(module.get("__name__", "")):
                    self._places[f"{module.get('__name__')}.{name}"] = module, name

    def values(self) -> dict[str, Any]:
        """Return each by its name."""
        values = {label: module.get(name) for label, (module, name) in self._places.items()}
        for kind in self._classes:
            values |= {f"{kind.__name__}.{name}": value for name, value in vars(kind).items()}
        return {label: value for label, value in values.items() if not label.endswith("__")}

    def snapshot(self) -> dict[str, Any]:
        """Return a copy of each by its name, in a form that `==` compares."""
        return {label: _comparable(value, _MOST_DEPTH) for label, value in self.values().items()}


def _is_foreign(module: str) -> bool:
    return module.partition(".")[0] not in {"gymnasium", "hrleval", *sys.stdlib_module_names}


def _is_plain_object(value: Any) -> bool:
    is_code = isinstance(value, type | ModuleType) or callable(value)
    is_gymnasiums = isinstance(value, gymnasium.Env | gymnasium.Space)
    return hasattr(value, "__dict__") and not (is_code or is_gymnasiums)


def _comparable(value: Any, depth: int) -> Any:
    if isinstance(value, int | float | str | bytes | np.generic):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray):
        return value.flat[:_MOST_ENTRIES].tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return _comparable(value.get_state(), 1)
    if type(value) is random.Random:
        return value.getstate()
    if isinstance(value, itertools.count):
        return repr(value)
    if _is_plain_object(value) and not type(value).__module__.startswith("logging"):
        value = vars(value)
    if depth and isinstance(value, dict | list | tuple | set | deque):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
        return len(value), [_comparable(item, depth - 1) for item in items]
    return None
