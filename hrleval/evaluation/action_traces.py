"""Every action of an episode in one short cell: `b3ac` stands for the actions 1, 1, 1, 0, 2."""

import re
import string
from collections.abc import Sequence

import numpy as np

from hrleval.io.files import as_cell
from hrleval.protocols import Columns, Observer, Transition
from hrleval.trees import Array

TRACE, NAMES = "actions", "action_names"
LETTERS = string.ascii_letters
"""Actions are written as letters, since a trace of digits would be read back as a number."""
MAX_STEPS = 10_000
"""A longer episode's trace is cut here."""

_CODES = np.frombuffer(LETTERS.encode(), np.uint8)
_REPEATS = re.compile(r"(.)\1\1+")
_RUN = re.compile(r"([a-zA-Z])([0-9]{0,5})")


class ActionTrace(Observer):
    """The discrete actions that the environment executed, and their names."""

    def __init__(self, names: Sequence[str], first: int, num_slots: int) -> None:
        # As the file will have them, or a replay would differ from it over a name such as `-1`.
        self._names = as_cell("|".join(name.replace("|", "/") for name in names))
        self._first = first
        self._taken = np.zeros((num_slots, MAX_STEPS + 1), np.uint8)  # The last takes the overflow.
        self._steps = np.zeros(num_slots, np.int64)

    def watch(self, transition: Transition) -> None:
        step = np.minimum(transition.length - 1, MAX_STEPS)
        self._taken[transition.slots, step] = transition.action - self._first
        self._steps[transition.slots] = transition.length

    def finish(self, slots: Array) -> Columns:
        traces = [encode(self._taken[slot, : min(self._steps[slot], MAX_STEPS)]) for slot in slots]
        return {TRACE: np.array(traces, object), NAMES: np.full(len(slots), self._names, object)}


def encode(actions: Array) -> str:
    """Return the trace of the actions (steps,), which are numbered from 0."""
    letters = _CODES[actions].tobytes().decode()
    return _REPEATS.sub(lambda run: f"{run[1]}{len(run[0])}", letters)


def decode(trace: str) -> Array:
    """Return the action of each step (steps,), numbered from 0, from a row's `actions` cell."""
    runs = _RUN.findall(trace)
    actions = np.array([LETTERS.index(letter) for letter, _ in runs], np.int64)
    ends = np.cumsum([0, *(int(count or 1) for _, count in runs)]).clip(max=MAX_STEPS)
    return np.repeat(actions, np.diff(ends))
