"""Records single episodes step by step, and compares each with a replay of it.

Comparing returns would not do. A network's last bit can depend on the size of its batch, and
chaotic physics turns that bit into another return. So in a replay the agent is shown the recorded
observations and the environment executes the recorded actions. Neither can lead the other astray,
and each is compared with what it did before.
"""

import dataclasses
import time
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hrleval.evaluation.observers import Row
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.session import Session
from hrleval.protocols import Episode, Perturbation
from hrleval.trees import Array, Tree, leaves, tree_map

TOLERANCE = 1e-3
"""A relative difference up to this is never taken for a mismatch."""
_ROUNDING = 1e-4
"""A difference that rounding caused starts below this, though it may grow."""
_JUMP = 1000
"""Chaos does not multiply a difference by this much in one step."""
_SMALLEST_SCALE = 0.01
"""Values near zero are compared as if they had this size, as they come from larger ones."""
_STEPS_PER_TIE = 200
"""Rounding may tip a near tie between discrete actions, but only in one of so many steps."""

_ENDING_COLUMNS = ("outcome", "success")
_MOST_STEPS = 20_000
_MOST_BYTES = 2**25
_LARGE_BYTES = 2**12


@dataclass
class Trace:
    """What passed between the agent and the environment in one episode, or in its first steps."""

    episode: Episode
    observations: list[Tree] = field(default_factory=list)
    """As the agent saw them. There is one more than there are steps."""
    actions: list[Array] = field(default_factory=list)
    """As the environment executed them."""
    rewards: list[float] = field(default_factory=list)
    done: list[bool] = field(default_factory=list)
    row: Row = field(default_factory=dict)
    """The episode's row, once it has ended."""

    @property
    def steps(self) -> int:
        """The number of real steps. One that failed holds nothing of what the simulator gave."""
        ends_in_error = self.row.get("outcome") == "error" and any(self.done[-1:])
        return len(self.done) - ends_in_error


@dataclass(frozen=True)
class Mismatch:
    """Where an episode first departed from its record."""

    episode: int
    side: Literal["agent", "environment"]
    """Perturbations of actions count with the agent, and all others with the environment."""
    step: int
    """Counted from 1; 0 is the reset."""

    def __str__(self) -> str:
        if self.side == "agent":
            difference = f"the agent acted differently in step {self.step}"
        elif self.step:
            difference = f"the environment answered step {self.step} differently"
        else:
            difference = "the environment started differently"
        return f"when episode {self.episode} was played again, {difference}"


class Recorder(Perturbation):
    """Fills in the traces of chosen episodes. It goes after every real perturbation.

    `traces` has the chosen episodes' indices as keys, and may gain more during the rollout.
    """

    def __init__(self, traces: MutableMapping[int, Trace]) -> None:
        self._traces = traces
        self._playing: dict[int, Trace] = {}
        self._most_steps = 0
        self._last_slots: Array | None = None
        self._last_rows: list[tuple[int, Trace]] = []

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        for row, episode in enumerate(episodes):
            if episode.index in self._traces:  # A new attempt replaces the trace of a failed one.
                self._traces[episode.index] = self._playing[int(slots[row])] = Trace(episode)
                self._last_slots = None

    def observation(self, slots: Array, observation: Tree) -> Tree:
        for row, trace in self._rows(slots):
            trace.observations.append(_copy_of_row(observation, row))
            if not self._most_steps:
                size = _bytes_of(trace.observations[0])
                self._most_steps = min(1 + _MOST_BYTES // max(size, 1), _MOST_STEPS)
        return observation

    def action(self, slots: Array, action: Array) -> Array:
        for row, trace in self._rows(slots):
            trace.actions.append(action[row].copy())
        return action

    def reward(self, slots: Array, reward: Array, done: Array) -> Array:
        for row, trace in self._rows(slots):
            trace.rewards.append(reward[row])
            trace.done.append(done[row])
            if done[row] or len(trace.done) == self._most_steps:
                del self._playing[int(slots[row])]
                self._last_slots = None
        return reward

    def _rows(self, slots: Array) -> list[tuple[int, Trace]]:
        """Find the traced episodes among `slots`. The loop passes the same array for many steps."""
        if not self._playing:
            return []
        if slots is not self._last_slots:
            self._last_slots, self._last_rows = slots, []
            for slot, trace in self._playing.items():
                row = int(slots.searchsorted(slot))
                if row < len(slots) and slots[row] == slot:
                    self._last_rows.append((row, trace))
        return self._last_rows


def _copy_of_row(tree: Tree, row: int) -> Tree:
    if isinstance(tree, dict):
        return {key: _copy_of_row(part, row) for key, part in tree.items()}
    return tree[row].copy()


class _Playback(Perturbation):
    """Hands the agent and the environment what a trace holds, in place of each other's answers."""

    def __init__(self, trace: Trace) -> None:
        self._observations, self._actions = iter(trace.observations), iter(trace.actions)

    def observation(self, slots: Array, observation: Tree) -> Tree:
        return tree_map(lambda values: np.array([values]), next(self._observations))

    def action(self, slots: Array, action: Array) -> Array:
        return np.array([next(self._actions)])


def replay(session: Session, recorded: Trace, deadline: float) -> Trace:
    """Play a recorded episode alone, and return what the agent and the environment did this time.

    It plays at least one step, and stops once `time.perf_counter` passes `deadline`.
    """
    index = recorded.episode.index
    traces = {index: Trace(recorded.episode)}
    perturbations = [*session.perturbations, Recorder(traces), _Playback(recorded)]
    alone = dataclasses.replace(session, perturbations=perturbations, retries=0, loop=rollout)
    for step, rows in enumerate(alone.play([recorded.episode], ()), start=1):
        if rows:
            traces[index].row = rows[0]
        if step == recorded.steps or time.perf_counter() > deadline:
            break
    return traces[index]


def mismatch(recorded: Trace, replayed: Trace, agent_only: bool = False) -> Mismatch | None:
    """Return the first difference that rounding cannot explain, if there is one.

    `agent_only` is for physics that is known not to repeat, whose differences show no leak.
    """
    steps = min(recorded.steps, replayed.steps)
    if not steps:
        return None
    by_agent = _agent_mismatch(recorded.actions[:steps], replayed.actions[:steps])
    by_environment = None if agent_only else _environment_mismatch(recorded, replayed, steps)
    if by_agent is not None and (by_environment is None or by_agent < by_environment):
        return Mismatch(recorded.episode.index, "agent", by_agent + 1)
    if by_environment is not None:
        return Mismatch(recorded.episode.index, "environment", by_environment)
    return None


def _environment_mismatch(recorded: Trace, replayed: Trace, steps: int) -> int | None:
    """Return the step at which the environment departed from the record; 0 is the reset."""
    differences = _differences(recorded.observations, replayed.observations, steps + 1)
    for name in ("rewards", "done"):
        more = _differences(getattr(recorded, name), getattr(replayed, name), steps)
        differences[1:] = np.maximum(differences[1:], more)
    both_ended = recorded.done[steps - 1] and replayed.done[steps - 1]
    if both_ended and any(recorded.row.get(k) != replayed.row.get(k) for k in _ENDING_COLUMNS):
        differences[-1] = 1
    return _first_unexplained(differences)


def _agent_mismatch(recorded: list[Array], replayed: list[Array]) -> int | None:
    """Return the position of the first action that departed from the record."""
    differences = _differences(recorded, replayed, len(recorded))
    if np.issubdtype(recorded[0].dtype, np.floating):
        return _first_unexplained(differences)
    flips = np.flatnonzero(differences).tolist()
    # A memory of another episode shows most in the first step, so no tie is assumed there.
    is_tie = len(flips) <= 1 + len(recorded) // _STEPS_PER_TIE and 0 not in flips
    return None if is_tie else flips[0]


def _differences(recorded: Sequence[Tree], replayed: Sequence[Tree], count: int) -> Array:
    """Return the largest relative difference (count,) in each of the first `count` values."""
    largest = np.zeros(count)
    # Stacking an episode's images would cost a good part of the audit's time.
    if _bytes_of(recorded[0]) > _LARGE_BYTES and all(map(_is_same, recorded[:count], replayed)):
        return largest
    stacks = [tree_map(lambda *rows: np.array(rows), *run[:count]) for run in (recorded, replayed)]
    for (_, before), (_, now) in zip(*map(leaves, stacks), strict=True):
        if np.array_equal(before, now):
            continue
        before, now = (
            np.nan_to_num(values.reshape(count, -1).astype(float), posinf=0, neginf=0)
            for values in (before, now)
        )
        scale = np.abs(before) + np.abs(before).mean(axis=0) + _SMALLEST_SCALE
        largest = np.maximum(largest, (np.abs(now - before) / scale).max(axis=1))
    return largest


def _bytes_of(tree: Tree) -> int:
    return sum(np.asarray(values).nbytes for _, values in leaves(tree))


def _is_same(one: Tree, other: Tree) -> bool:
    pairs = zip(leaves(one), leaves(other), strict=True)
    return all(np.array_equal(before, now) for (_, before), (_, now) in pairs)


def _first_unexplained(differences: Array) -> int | None:
    """Return the first position whose difference did not grow, step by step, out of rounding."""
    too_large = differences > TOLERANCE
    if not too_large.any():
        return None
    if differences[np.flatnonzero(differences)[0]] > _ROUNDING:
        return int(too_large.argmax())
    largest_before = np.maximum.accumulate(np.append(0, differences[:-1]))
    jumps = too_large & (differences > _JUMP * largest_before)
    return int(jumps.argmax()) if jumps.any() else None
