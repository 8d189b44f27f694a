"""Records a high level's decisions through the agent's taps, and replaces them with others."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from hrleval.protocols import Columns, Observer, Perturbation, Transition
from hrleval.trees import Array, Tree, leaves
from hrleval.workflows.diagnose.branches import Record, Replayer, records_of

_MOST_TO_PAIR = 8
_LARGEST_PART = 512
"""Larger parts of an observation, such as images, are more than a rule can be learned from."""


class Decision(NamedTuple):
    """One decision of the high level, in an episode that was not changed."""

    record: Record
    step: int
    seen: Array
    """The observation, as a row of numbers."""
    preferences: Array
    """What passed through `high.option` (options,). It is empty if the agent has no such tap."""
    goal: Array
    """What passed through `high.goal`, flat, and likewise."""
    target: Array
    """The goal in raw units (features,), with NaN where a feature is free."""
    achieved: Array
    """The features when the decision was made."""


class Alternative(NamedTuple):
    """A change to the one decision at which a branch starts."""

    option: int = -1
    """The option to take, or -1 for the high level's own."""
    shift: Array | None = None
    """What is added to the goal."""


class Advisor(Protocol):
    """Proposes a change at any decision, with the gain that it expects."""

    def option(self, seen: Array, preferences: Array) -> tuple[Array, Array]:
        """Return the best option (n,) and its gain (n,)."""

    def goal(self, seen: Array, preferences: Array, goal: Array) -> tuple[Array, Array]:
        """Return the best goal (n, size) and its gain (n,)."""


class Rule(NamedTuple):
    """A change to every decision: take the advice where it promises more than a threshold."""

    for_options: float = np.inf
    for_goals: float = np.inf


class Decisions(Perturbation, Observer):
    """Carries out the `Alternative` or `Rule` that a branch has as its change.

    Each row gains `target`, the raw goal of the decision at its start, and `reached`, the features
    at the next decision or at its end.
    """

    def __init__(self, replayer: Replayer) -> None:
        self._agent, self._clock, slots = replayer.agent, replayer.clock, replayer.env.num_slots
        self.logged: dict[Record, list[Decision]] | None = defaultdict(list)
        """The decisions of each record. Set it to `None` once the episodes are recorded."""
        self.advisor: Advisor | None = None
        self._start = np.zeros(slots, np.int64)
        self._alternatives: dict[int, Alternative] = {}
        self._thresholds = np.full((slots, len(Rule())), np.inf)
        self._is_playing, self._tapped, self._has_moved_on = np.zeros((3, slots), bool)
        self._seen, self._preferences, self._goal = np.zeros((3, slots, 0))
        self._target, self._reached = np.zeros((2, slots, len(self._agent.features)))
        if "high.option" in self._agent.taps.offered:
            self._agent.taps.attach("high.option", self._at_option)
        if "high.goal" in self._agent.taps.offered:
            self._agent.taps.attach("high.goal", self._at_goal)

    def reset(self, slots: Array, episodes: Sequence[Any]) -> None:
        self._is_playing[slots], self._has_moved_on[slots] = True, False
        for slot, branch in zip(slots.tolist(), episodes, strict=True):
            change, self._start[slot] = branch.change, branch.start
            self._alternatives[slot] = change if isinstance(change, Alternative) else Alternative()
            self._thresholds[slot] = change if isinstance(change, Rule) else Rule()

    def observation(self, slots: Array, observation: Tree) -> Tree:
        if self.logged is not None or self.advisor:
            self._seen = _stored(self._seen, slots, _as_numbers(observation, len(slots)))
        return observation

    def watch(self, transition: Transition) -> None:
        slots, diagnostics = transition.slots, self._agent.diagnostics(transition.slots)
        decided = self._tapped[slots] & np.asarray(diagnostics.get("decided", True), bool)
        self._tapped[slots] = False
        step, start = self._clock[slots] - 1, self._start[slots]
        target = achieved = np.zeros((len(slots), 0))
        if self._agent.features:
            target, achieved = np.array(diagnostics["goal"]), np.array(diagnostics["achieved"])
            self._target[slots[step == start]] = target[step == start]
            following = ~self._has_moved_on[slots]
            self._reached[slots[following]] = achieved[following]
            self._has_moved_on[slots] |= decided & (step > start)
        if self.logged is None:
            return
        records = records_of(transition)
        for row in np.flatnonzero(decided).tolist():
            tapped = (own[slots[row]].copy() for own in (self._seen, self._preferences, self._goal))
            decision = records[row], int(step[row]), *tapped, target[row], achieved[row]
            self.logged[records[row]].append(Decision._make(decision))

    def finish(self, slots: Array) -> Columns:
        self._is_playing[slots] = False
        return {"target": self._target[slots], "reached": self._reached[slots]}

    def _at_option(self, slots: Array, preferences: Array) -> Array:
        if not self._is_playing[slots].any():  # Branches are being played without this hook.
            return preferences
        self._tapped[slots] = True
        forced = np.full(len(slots), -1)
        for row in np.flatnonzero(self._clock[slots] == self._start[slots]):
            forced[row] = self._alternatives[slots[row]].option
        threshold = self._thresholds[slots, 0]
        if self.advisor and len(rows := np.flatnonzero(threshold < np.inf)):
            best, gain = self.advisor.option(self._seen[slots[rows]], preferences[rows])
            forced[rows] = np.where(gain > threshold[rows], best, -1)
        if len(rows := np.flatnonzero(forced >= 0)):
            preferences = preferences.copy()
            preferences[rows] = -np.inf
            preferences[rows, forced[rows]] = 0
        self._preferences = _stored(self._preferences, slots, preferences)
        return preferences

    def _at_goal(self, slots: Array, goal: Array) -> Array:
        if not self._is_playing[slots].any():
            return goal
        self._tapped[slots] = True
        flat = goal.reshape(len(slots), -1).copy()
        self._goal = _stored(self._goal, slots, flat)
        for row in np.flatnonzero(self._clock[slots] == self._start[slots]):
            if (shift := self._alternatives[slots[row]].shift) is not None:
                flat[row] = flat[row] + shift
        threshold = self._thresholds[slots, 1]
        if self.advisor and len(rows := np.flatnonzero(threshold < np.inf)):
            situation = self._seen[slots[rows]], self._preferences[slots[rows]], flat[rows]
            best, gain = self.advisor.goal(*situation)
            flat[rows] = np.where((gain > threshold[rows])[:, None], best, flat[rows])
        return flat.reshape(goal.shape)


def _as_numbers(observation: Tree, count: int) -> Array:
    """Return `count` observations as rows to learn from. A small one gains its differences.

    What matters is often one entry less another, such as a target less a position, and a tree of
    splits on single entries finds that only with many more examples.
    """
    parts = [part.reshape(count, -1) for _, part in leaves(observation)]
    small = [part for part in parts if part.shape[1] <= _LARGEST_PART]
    rows = np.hstack([np.zeros((count, 0)), *small])
    first, second = np.triu_indices(rows.shape[1] * (rows.shape[1] <= _MOST_TO_PAIR), k=1)
    return np.hstack([rows, rows[:, first] - rows[:, second]])


def _stored(table: Array, slots: Array, rows: Array) -> Array:
    """Write rows (n, width) into a table (slots, width), whose width is not known before."""
    if table.shape[1] != rows.shape[1]:
        table = np.zeros((len(table), rows.shape[1]))
    table[slots] = rows
    return table
