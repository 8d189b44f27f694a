"""Runs a policy that has state: on a batch of states where it can, and otherwise slot by slot."""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from hrleval.agents.external.memory import ChangeDetector, Memory, State
from hrleval.agents.external.variables import SCALARS
from hrleval.protocols import Episode
from hrleval.trees import Array, Tree, take, tree_map

_TRIAL_EPISODES = 3
_TRIAL_STEPS = 8
_VERIFIED_STEPS = 3
"""The trial's last steps, by which a history of observations has usually reached its length."""
_MAX_LAYOUTS = 16


class StateTable:
    """The states of many slots, as arrays with a row for each slot.

    It holds states that are laid out like `example`, and differ from it only in the numbers of
    their arrays. `axes` gives the batch axis of each of those arrays.
    """

    def __init__(
        self, example: State, axes: Sequence[int], constants: Container[int], num_slots: int
    ) -> None:
        self._example, self._axes, self._constants = example, axes, constants
        self._layout, arrays = split(example, constants)
        first = np.zeros(num_slots, np.int64)
        self._tables = [a.swapaxes(0, axis)[first] for a, axis in zip(arrays, axes, strict=True)]

    def read(self, slots: Array) -> State:
        """Return one state whose arrays have a row for each of `slots`, along their batch axes."""
        arrays = []
        for table, axis in zip(self._tables, self._axes, strict=True):
            array = table[slots].swapaxes(0, axis)
            arrays.append(array.contiguous() if isinstance(array, torch.Tensor) else array)
        return dict(_join(self._example, iter(arrays), self._constants))

    def write(self, slots: Array, state: State, batch_size: int) -> bool:
        """Keep the first rows of a state of `batch_size` rows, and return whether it fitted."""
        layout, arrays = split(state, self._constants)
        if layout != self._layout:
            return False
        rows = [array.swapaxes(0, axis) for array, axis in zip(arrays, self._axes, strict=True)]
        pairs = list(zip(self._tables, rows, strict=True))
        if any(new.shape != (batch_size, *table.shape[1:]) for table, new in pairs):
            return False
        for table, new in pairs:
            table[slots] = new[: len(slots)]
        return True


def split(state: State, constants: Container[int]) -> tuple[list[Any], list[Any]]:
    """Return a description of everything in a state but its arrays' numbers, and those arrays.

    `constants` are the ids of the objects that the policy had from the start.
    """
    layout: list[Any] = []
    arrays: list[Any] = []

    def visit(value: Any) -> None:
        if isinstance(value, SCALARS):
            layout.append((type(value), value))
        elif id(value) in constants:
            layout.append(id(value))
        elif isinstance(value, np.ndarray | torch.Tensor):
            layout.append((str(value.dtype), value.ndim))
            arrays.append(value.detach() if isinstance(value, torch.Tensor) else value)
        elif type(value) in (dict, list, tuple):
            layout.append(tuple(value) if isinstance(value, dict) else (type(value), len(value)))
            for part in value.values() if isinstance(value, dict) else value:
                visit(part)
        else:
            layout.append(object())  # Unlike any other, since it may differ between episodes.

    visit(state)
    return layout, arrays


def _join(example: Any, arrays: Iterator[Any], constants: Container[int]) -> Any:
    """The inverse of `split`: a copy of `example` with other arrays."""
    if id(example) in constants:
        return example
    if isinstance(example, np.ndarray | torch.Tensor):
        return next(arrays)
    if type(example) is dict:
        return {key: _join(part, arrays, constants) for key, part in example.items()}
    if type(example) in (list, tuple):
        return type(example)([_join(part, arrays, constants) for part in example])
    return example


class StatefulRunner:
    """Gives the policy's outputs for a batch of observations, with each slot in its own state.

    `run(observation, rows)` calls the policy once, on these rows of a batch, and returns a row of
    output for each. A call for a single episode has `rows_alone` copies of its row.
    """

    def __init__(
        self,
        run: Callable[[Tree, Array], Array],
        watch: ChangeDetector,
        reset: Callable[[], Any] | None,
        num_slots: int,
        rows_alone: int = 1,
    ) -> None:
        self._run, self._watch, self._reset = run, watch, reset
        self._memory = Memory(watch, num_slots, reset)
        self._table: StateTable | None = None
        self._in_table = np.zeros(num_slots, bool)
        self._rows_alone, self._row_multiple = rows_alone, 1
        self._batched_calls = 0

    @property
    def is_batched(self) -> bool:
        """Whether the policy is called on batches of states."""
        return self._table is not None

    def forget(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Start new episodes in these slots."""
        self._memory.forget(slots, episodes)
        self._in_table[slots] = False

    def __call__(self, slots: Array, observation: Tree) -> Array:
        outputs: list[Any] = [None] * len(slots)
        with self._watch.borrowing():
            together = self._in_table[slots].nonzero()[0]
            if len(together):
                batch = self._together(slots[together], take(observation, together))
                if batch is not None and len(together) == len(slots):
                    return batch
                for row, output in zip(
                    together.tolist(), () if batch is None else batch, strict=False
                ):
                    outputs[row] = output
            for row, slot in enumerate(slots.tolist()):
                if outputs[row] is None:
                    outputs[row] = self._alone(slot, observation, row)
        return np.stack(outputs)

    def _alone(self, slot: int, observation: Tree, row: int) -> Array:
        call = partial(self._run, observation, np.full(self._rows_alone, row))
        output: Array = self._memory.call(slot, call)[0]
        if self._table is not None:
            state = self._memory.states[slot] or {}
            self._in_table[slot] = self._table.write(np.array([slot]), state, 1)
        return output

    def _together(self, slots: Array, observation: Tree) -> Array | None:
        """One call for all these slots. If its state does not fit the table, it is undone."""
        assert self._table is not None
        count, watch = len(slots), self._watch
        rows = np.minimum(np.arange(count + -count % self._row_multiple), count - 1)
        watch.restore()
        outputs = None
        watch.before_call()
        with suppress(Exception):  # A real fault is raised again when the slots are run alone.
            for variable, value in self._table.read(slots[rows]).items():
                variable.load(value)
            outputs = self._run(observation, rows)
        watch.after_call()
        state = {variable: variable.save() for variable in watch.changing}
        if outputs is not None and self._table.write(slots, state, len(rows)):
            self._batched_calls += 1
            return outputs[:count]
        for slot in self._in_table.nonzero()[0].tolist():
            self._memory.states[slot] = self._table.read(np.array([slot]))
        self._table, self._in_table[:] = None, False
        return None

    def prepare(self, observation: Tree, sizes: Sequence[int], row_multiple: int | None) -> None:
        """Find, by short trials on variations of one observation, how to call the policy.

        `sizes` are the numbers of rows to try for a single episode's call. With a `row_multiple`,
        the batch axes of the state are looked for too.
        """
        steps = trial_observations(observation)
        for size in sizes:
            reference = self._trial_runner(size)
            try:
                expected, example = reference._play(steps)
            except Exception:  # The policy may refuse the made-up observations.
                continue
            self._rows_alone = size
            if row_multiple and size == 1 and not self._watch.samples:
                self._row_multiple = row_multiple
                self._table = self._find_table(steps, expected, example)
            return

    def _find_table(self, steps: list[Tree], expected: Array, example: State) -> StateTable | None:
        """A table on whose batches the policy acts as it did on each episode alone."""
        constants = self._watch.reachable.objects
        _, arrays = split(example, constants)
        choices = [[axis for axis, size in enumerate(a.shape) if size == 1] for a in arrays]
        for axes in itertools.islice(itertools.product(*choices), _MAX_LAYOUTS):
            trial = self._trial_runner(1)
            trial._table = StateTable(example, axes, constants, _TRIAL_EPISODES)
            with suppress(Exception):
                outputs, _ = trial._play(steps)
                agrees = np.allclose(outputs, expected, rtol=1e-4, atol=1e-5)
                if agrees and trial._table and trial._batched_calls >= _VERIFIED_STEPS:
                    return StateTable(example, axes, constants, len(self._in_table))
        return None

    def _trial_runner(self, rows_alone: int) -> "StatefulRunner":
        trial = StatefulRunner(self._run, self._watch, self._reset, _TRIAL_EPISODES, rows_alone)
        trial._row_multiple = self._row_multiple
        return trial

    def _play(self, steps: list[Tree]) -> tuple[Array, State]:
        """A trial's outputs (steps, episodes, ...), and the last state of an episode."""
        slots = np.arange(_TRIAL_EPISODES)
        outputs = np.stack([self(slots, observation) for observation in steps])
        return outputs, self._memory.states[0] or {}


def trial_observations(observation: Tree) -> list[Tree]:
    """Return a batch for each step of a trial: small variations of the first observation."""
    noise = np.random.default_rng(0)

    def vary(array: Array) -> Array:
        if array.dtype.kind == "f":
            return (array + noise.normal(0, 0.1, array.shape)).astype(array.dtype)
        if array.ndim == 1:
            return noise.integers(0, np.abs(array) + 2).astype(array.dtype)
        return noise.permuted(array.reshape(len(array), -1), axis=1).reshape(array.shape)

    copies = take(observation, np.zeros(_TRIAL_EPISODES, np.int64))
    return [tree_map(vary, copies) for _ in range(_TRIAL_STEPS)]


def unlike_observations(observation: Tree) -> list[Tree]:
    """Return batches of one row that fall on either side of any usual threshold or comparison.

    They are the first observation, then all entries low, all high, rising and falling.
    """

    def spread(array: Array, first: float, last: float) -> Array:
        high = 10 * (1 + np.abs(np.nan_to_num(array.astype(float))).max(initial=0))
        if array.dtype.kind != "f":
            high = min(high, 1 if array.dtype == bool else np.iinfo(array.dtype).max)
        low = -high if array.dtype.kind == "f" else 0
        values = low + (high - low) * np.linspace(first, last, array.size)
        return values.reshape(array.shape).astype(array.dtype)

    real = take(observation, np.zeros(1, np.int64))
    ends = [(0, 0), (1, 1), (0, 1), (1, 0)]
    return [real, *(tree_map(partial(spread, first=a, last=b), real) for a, b in ends)]
