"""What a hierarchical agent decided, and how near its low level came to each goal.

Everything goes into the episode's row, so that it survives resuming and sharding as the row does.
"""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hrleval.evaluation.loop import Transition
from hrleval.evaluation.observers import OPTION_PREFIX, Observer
from hrleval.protocols import Agent, Columns, EnvBatch
from hrleval.trees import Array

ERROR_PREFIX = "goal_error/"
SAMPLE = "decision_sample"
"""The column of JSON that holds some of the episode's decisions, evenly spread."""

_SAMPLED_CHOICES = 40
_SAMPLED_GOALS = 4
"""For each feature."""
_FIRST_CAPACITY = 32
_GOLDEN = 0.6180339887498949


def observers(env: EnvBatch, agent: Agent) -> list[Observer]:
    """Those that this pairing has the signals for."""
    return [Decisions(agent, env.num_slots)] if agent.options or agent.features else []


class _Blank(float):
    """A NaN that is written as an empty cell. Unlike `None`, it keeps its column's place."""

    def __str__(self) -> str:
        return ""


class Decisions(Observer):
    """Notes each decision as it is made; the arithmetic waits for the end of the episode.

    A change of option counts as a decision, whether or not the agent reports `decided`.
    """

    def __init__(self, agent: Agent, num_slots: int) -> None:
        self._agent = agent
        self._use_names = [OPTION_PREFIX + name for name in agent.options]
        self._is_relative = np.isin(agent.features, agent.relative_features)
        self._is_angle = np.isin(agent.features, agent.angular_features)
        self._option = np.full(num_slots, -1)
        self._count = np.zeros(num_slots, np.int64)
        self._log = np.zeros((num_slots, _FIRST_CAPACITY, 3 + 2 * len(agent.features)))
        """By slot and decision: step, option and distance; the goal; the features at the time."""
        self._latest: Transition

    def watch(self, transition: Transition) -> None:
        self._latest, slots = transition, transition.slots
        told = self._agent.diagnostics(slots)
        option = told["option"] if self._agent.options else np.zeros_like(slots)
        due = ((option != self._option[slots]) | told.get("decided", False)).nonzero()[0]
        if not len(due):
            return
        entries = np.empty((len(slots), self._log.shape[2]))
        entries[:, 0], entries[:, 1] = transition.length, option
        entries[:, 2] = transition.info.get("obstacle_distance", np.nan)
        if size := len(self._agent.features):
            entries[:, 3:-size], entries[:, -size:] = told["goal"], told["achieved"]
        self._option[slots] = option
        self._note(slots[due], entries.take(due, axis=0))

    def _note(self, slots: Array, entries: Array) -> None:
        places = self._count[slots]
        if places.max() == self._log.shape[1]:
            self._log = np.concatenate([self._log, np.zeros_like(self._log)], axis=1)
        self._log[slots, places], self._count[slots] = entries, places + 1

    def finish(self, slots: Array) -> Columns:
        latest, told = self._latest, self._agent.diagnostics(slots)
        rows = []
        for i, row in enumerate(latest.slots.searchsorted(slots).tolist()):
            log = self._log[slots[i], : self._count[slots[i]]]
            phase = latest.episodes[row].seed % 2**32 * _GOLDEN % 1
            columns: dict[str, Any] = {"decisions": len(log)}
            sample: dict[str, Any] = {}
            if self._agent.options:
                columns |= self._option_use(log, latest.length[row])
                sample |= _choices(log[_spread(len(log), _SAMPLED_CHOICES, phase)])
            if self._agent.features:
                outcomes = self._outcomes(log, told["achieved"][i])
                columns |= self._goal_errors(*outcomes)
                sample["goals"] = self._some_goals(*outcomes, phase)
            rows.append(columns | {SAMPLE: json.dumps(sample, separators=(",", ":"))})
        self._option[slots], self._count[slots] = -1, 0
        cells = np.array([list(row.values()) for row in rows], object)
        return dict(zip(rows[0], cells.T, strict=True))

    def _option_use(self, log: Array, length: int) -> dict[str, Any]:
        start, option = log[:, 0], log[:, 1].astype(int)
        lasted = np.concatenate([start[1:], [length + 1]]) - start
        shares = np.bincount(option, lasted, len(self._use_names)) / length
        switches = int(np.count_nonzero(option[1:] != option[:-1]))
        return {"switches": switches, **dict(zip(self._use_names, shares.tolist(), strict=True))}

    def _outcomes(self, log: Array, last_seen: Array) -> tuple[Array, Array]:
        """Each goal, and what had been achieved when the next replaced it: (features, goals)."""
        goal, before = log[:, 3 : -len(last_seen)], log[:, -len(last_seen) :]
        after = np.concatenate([before[1:], last_seen[None]])
        if self._agent.angular_features:
            turns = np.nan_to_num(np.round((after - goal) / math.tau))
            after -= math.tau * turns * self._is_angle
        origin = before * self._is_relative
        return (goal - origin).T, (after - origin).T

    def _goal_errors(self, goal: Array, achieved: Array) -> dict[str, float]:
        is_set = np.isfinite(goal)
        totals = np.abs(goal - achieved).sum(axis=1, where=is_set).tolist()
        counts = is_set.sum(axis=1).tolist()
        return {
            ERROR_PREFIX + name: total / count if count else _Blank("nan")
            for name, total, count in zip(self._agent.features, totals, counts, strict=True)
        }

    def _some_goals(self, goal: Array, achieved: Array, phase: float) -> dict[str, Any]:
        sample = {}
        for i, is_set in enumerate(np.isfinite(goal)):
            if places := is_set.nonzero()[0].tolist():
                kept = [places[k] for k in _spread(len(places), _SAMPLED_GOALS, phase)]
                pairs = [_brief(values.item(i, k) for k in kept) for values in (goal, achieved)]
                sample[self._agent.features[i]] = pairs
        return sample


def _choices(log: Array) -> dict[str, Any]:
    step, option = (log[:, :2].astype(int) - [1, 0]).T.tolist()
    distance = _brief(log[:, 2].tolist())
    is_known = distance.count(None) < len(distance)
    return {"step": step, "option": option} | ({"distance": distance} if is_known else {})


def _spread(count: int, most: int, phase: float) -> list[int]:
    """At most so many of `count` places, evenly spaced. Over `phase`, each is equally likely."""
    kept, shift = min(count, most), int(phase * count)
    return [(k * count + shift) // kept for k in range(kept)]


def _brief(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.3g}") if math.isfinite(value) else None for value in values]
