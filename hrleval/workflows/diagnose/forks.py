"""Saves an episode in mid-flight, so that another slot can go on from there.

The environment saves its own state. Agents and perturbations need no code for this: they keep what
they remember, their random streams too, in NumPy arrays with an axis for the slots, and those are
found by looking through their attributes. Whatever that misses shows when a fork is checked against
the episode's record, and then episodes are replayed from their seeds instead.
"""

from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hrleval.protocols import Agent, EnvBatch, Perturbation
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, take, tree_map

_Path: TypeAlias = tuple[Any, ...]

FEWEST_SLOTS = 15
"""With fewer, the number of slots is too likely to be the length of some other axis."""

_PLAYING_PARTS = ("hrleval.agents.", "hrleval.perturbations.")
_LONGEST_CONTAINER = 256


class Snapshot(NamedTuple):
    """One episode between two steps. Every array has a single row."""

    world: Tree
    memory: dict[_Path, Array]
    observation: Tree
    """What the agent is about to act on, after any perturbation."""


class Forks:
    """Copies the state of one slot of an environment, its agent and its perturbations."""

    def __init__(self, env: EnvBatch, parts: Sequence[Agent | Perturbation]) -> None:
        self._env, self._parts = env, list(parts)
        self._at_first = {path: array.copy() for path, array in self._arrays().items()}
        self._changing: set[_Path] = set()

    @staticmethod
    def are_possible(env: EnvBatch) -> bool:
        """Whether the environment can save its state, and has enough slots."""
        return env.num_slots >= FEWEST_SLOTS and env.save_state(np.arange(1)) is not None

    def save(self, slots: Array, observation: Tree) -> list[Snapshot]:
        """Return a snapshot for each of `slots` (n,), given their next observations (n, ...)."""
        arrays = self._arrays()
        for path in arrays.keys() - self._changing:
            before, now = self._at_first.get(path), arrays[path]
            if before is None or before.tobytes() != now.tobytes():
                self._changing.add(path)
        world = self._env.save_state(slots)
        return [
            Snapshot(
                take(world, [row]),
                {path: array[[slot]] for path, array in arrays.items()},
                take(observation, [row]),
            )
            for row, slot in enumerate(slots.tolist())
        ]

    def load(self, slots: Array, snapshots: Sequence[Snapshot]) -> Tree:
        """Put freshly reset `slots` (n,) into these states, and return their observations."""
        self._env.load_state(slots, _joined([snapshot.world for snapshot in snapshots]))
        for path, array in self._arrays().items():
            if path not in self._changing:  # Weights are never written, whatever their shape.
                continue
            for slot, snapshot in zip(slots.tolist(), snapshots, strict=True):
                saved = snapshot.memory.get(path)
                if saved is not None and saved.shape[1:] == array.shape[1:]:
                    array[slot] = saved[0]
        return _joined([snapshot.observation for snapshot in snapshots])

    def _arrays(self) -> dict[_Path, Array]:
        """Return views, with the slots first, of the arrays that the parts hold now."""
        count = self._env.num_slots
        return {
            path: np.moveaxis(array, array.shape.index(count), 0)
            for path, array in _reachable_arrays(self._parts, (), set())
            if count in array.shape[:2] and array.flags.writeable
        }


def _reachable_arrays(thing: Any, path: _Path, seen: set[int]) -> Iterator[tuple[_Path, Array]]:
    if isinstance(thing, np.ndarray):
        yield path, thing
    elif id(thing) not in seen:
        seen.add(id(thing))
        for key, part in _contents(thing):
            yield from _reachable_arrays(part, (*path, key), seen)


def _contents(thing: Any) -> list[tuple[Any, Any]]:
    """Return what `thing` holds, by name or position, if it may hold an episode's memory."""
    if isinstance(thing, dict | list | tuple):
        items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        return list(items) if len(thing) <= _LONGEST_CONTAINER else []
    if isinstance(thing, FunctionType):  # The effect of a perturbation may be a closure.
        is_ours = (thing.__module__ or "").startswith(_PLAYING_PARTS)
        cells = (thing.__closure__ or ()) if is_ours else ()
        return [(i, cell.cell_contents) for i, cell in enumerate(cells)]
    is_ours = type(thing).__module__.startswith(_PLAYING_PARTS)
    if is_ours or isinstance(thing, Agent | Perturbation | Streams):
        return list(getattr(thing, "__dict__", {}).items())
    return []


def _joined(trees: Sequence[Tree]) -> Tree:
    return tree_map(lambda *rows: np.concatenate(rows), *trees)
