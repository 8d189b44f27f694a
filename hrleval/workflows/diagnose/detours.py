"""Other actions than the agent's: one that is drawn at random, and held for some steps."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.analysis.diagnosis import Detour
from hrleval.protocols import Perturbation
from hrleval.trees import Array
from hrleval.workflows.diagnose.branches import Record, Replayer

_AT_A_BOUND = 0.7
"""The chance that an entry is drawn at a bound, since a last-moment rescue takes full force."""


class Detours(Perturbation):
    """Draws detours, and carries out those that branches have as their change."""

    def __init__(self, replayer: Replayer, records: Sequence[Record]) -> None:
        self._space: Space[Any] = copy.deepcopy(replayer.env.action_space)
        self._space.seed(0)
        self._bounds = _bounds(self._space, records)
        self._clock, slots = replayer.clock, replayer.env.num_slots
        self._start, self._end = np.zeros((2, slots), np.int64)
        self._weight = np.zeros(slots)
        self._held = np.zeros((slots, int(np.prod(self._space.shape or ()))))

    def draw(self, random: np.random.Generator, steps: int) -> Detour:
        """Draw a detour of this many steps. Half of the continuous ones only bend the action."""
        if self._bounds is None:
            return Detour(action=np.ravel(self._space.sample()).tolist(), weight=1, steps=steps)
        low, high = self._bounds
        place, kind = random.random((2, len(low)))
        action = low + (high - low) * np.where(kind < _AT_A_BOUND, place.round(), place)
        weight = min(random.uniform(0.2, 1.8), 1)
        return Detour(action=action.tolist(), weight=weight, steps=steps)

    def reset(self, slots: Array, episodes: Sequence[Any]) -> None:
        self._end[slots] = 0
        for slot, branch in zip(slots.tolist(), episodes, strict=True):
            if isinstance(detour := branch.change, Detour):
                self._start[slot], self._end[slot] = branch.start, branch.start + detour.steps
                self._held[slot], self._weight[slot] = detour.action, detour.weight

    def action(self, slots: Array, action: Array) -> Array:
        clock = self._clock[slots]
        rows = (self._start[slots] <= clock) & (clock < self._end[slots])
        if not rows.any():
            return action
        own, weight = action[rows].reshape(rows.sum(), -1), self._weight[slots[rows], None]
        if self._bounds is not None:
            own = own.clip(*self._bounds)
        action = action.copy()
        mixed = (1 - weight) * own + weight * self._held[slots[rows]]
        action[rows] = mixed.reshape(-1, *action.shape[1:])
        return action


def _bounds(space: Space[Any], records: Sequence[Record]) -> tuple[Array, Array] | None:
    """Return the flat bounds of continuous actions, or where they have none the agent's range."""
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return None
    reach = max((float(np.abs(record.actions).max()) for record in records), default=0) or 1
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    low = np.where(np.isfinite(low), low, np.minimum(-reach, high))
    return low, np.where(np.isfinite(high), high, np.maximum(reach, low))
