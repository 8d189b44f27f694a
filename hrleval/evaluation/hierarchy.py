"""What a hierarchical agent decided, and how near its low level came to each goal.

Everything goes into the episode's row, so that it survives resuming and sharding as the row does.
"""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hrleval.errors import UserError
from hrleval.evaluation.observers import OPTION_PREFIX
from hrleval.protocols import Agent, Columns, EnvBatch, Episode, Observer, Transition
from hrleval.trees import Array, Namespace, to_host

ERROR_PREFIX = "goal_error/"
SAMPLE = "decision_sample"
"""The column of JSON that holds some of the episode's decisions, evenly spread."""
SAMPLED_EPISODES = 1000
"""Only so many episodes have that column. It serves any figure, and keeps a long run's file small.
"""

_SAMPLED_CHOICES = 40
_SAMPLED_GOALS = 4
"""The number of goals that are sampled for each feature."""
_FIRST_CAPACITY = 32
_GOLDEN = 0.6180339887498949
_STEP, _OPTION, _DISTANCE, _GOAL = range(4)
"""Positions in a decision's entry in the log. After the goal come the features at that time."""


def observers(env: EnvBatch, agent: Agent) -> list[Observer]:
    """Return the observer of decisions if the agent names any options or goal features."""
    if agent.options or agent.features:
        return [DecisionObserver(agent, env.num_slots, env.xp)]
    return []


class _Blank(float):
    """A NaN that is written as an empty cell. Unlike `None`, it keeps its column's place."""

    def __str__(self) -> str:
        return ""


class DecisionObserver(Observer):
    """Notes each decision as it is made; the arithmetic waits for the end of the episode.

    A change of option counts as a decision. So does a change of goal, unless the agent reports
    `decided`. An agent that works on tensors must report that, in NumPy and for every change.
    """

    def __init__(self, agent: Agent, num_slots: int, xp: Namespace = np) -> None:
        self._agent, self._xp, size = agent, xp, len(agent.features)
        self._needs = {"option"} if agent.options else set()
        self._needs |= {"goal", "achieved"} if agent.features else set()
        self._use_names = [OPTION_PREFIX + name for name in agent.options]
        self._is_relative = np.isin(agent.features, agent.relative_features)
        self._is_angle = np.isin(agent.features, agent.angular_features)
        self._goal, self._achieved = slice(_GOAL, _GOAL + size), slice(_GOAL + size, None)
        self._option = np.full(num_slots, np.nan)
        self._count = np.zeros(num_slots, np.int64)
        self._log = xp.zeros((num_slots, _FIRST_CAPACITY, _GOAL + 2 * size))
        """An entry for each slot and decision."""
        self._latest: Transition

    def watch(self, transition: Transition) -> None:
        self._latest, slots, xp = transition, transition.slots, self._xp
        diagnostics = self._agent.diagnostics(slots)
        for name in self._needs.difference(diagnostics):
            raise UserError(f"the agent names its options or features, but does not report {name}")
        option = diagnostics["option"] if self._agent.options else 0
        decided: Any = (
            diagnostics["decided"]
            if "decided" in diagnostics
            else self._has_new_goal(slots, diagnostics)
        )
        if xp is np:
            decided = np.logical_or(option != self._option[slots], decided)
            self._option[slots] = option
        if not len(due := decided.nonzero()[0]):
            return
        entries = xp.zeros((len(slots), self._log.shape[2]))
        entries[:, _STEP], entries[:, _OPTION] = xp.asarray(transition.length - 1), option
        entries[:, _DISTANCE] = transition.info.get("obstacle_distance", np.nan)
        if self._agent.features:
            entries[:, self._goal], entries[:, self._achieved] = (
                diagnostics["goal"],
                diagnostics["achieved"],
            )
        self._note(slots[due], xp.take(entries, due, axis=0))

    def _has_new_goal(self, slots: Array, diagnostics: Columns) -> Array | bool:
        if not self._agent.features:
            return False
        old, new = self._log[slots, self._count[slots] - 1, self._goal], diagnostics["goal"]
        return np.any((old != new) & ~(np.isnan(old) & np.isnan(new)), axis=1)

    def _note(self, slots: Array, entries: Array) -> None:
        places, xp = self._count[slots], self._xp
        if places.max() == self._log.shape[1]:
            self._log = xp.concatenate([self._log, xp.zeros_like(self._log)], axis=1)
        self._log[xp.asarray(slots), xp.asarray(places)] = entries
        self._count[slots] = places + 1

    def finish(self, slots: Array) -> Columns:
        latest, diagnostics = self._latest, self._agent.diagnostics(slots)
        counts = self._count[slots]
        logs = to_host(self._log[self._xp.asarray(slots), : counts.max()])
        achieved = to_host(diagnostics["achieved"]) if self._agent.features else None
        rows = [
            self._row(
                logs[i, : counts[i]],
                latest.episodes[row],
                latest.length[row],
                None if achieved is None else achieved[i],
            )
            for i, row in enumerate(latest.slots.searchsorted(slots).tolist())
        ]
        self._option[slots], self._count[slots] = np.nan, 0
        cells = np.array([list(row.values()) for row in rows], object)
        return dict(zip(rows[0], cells.T, strict=True))

    def _row(
        self, log: Array, episode: Episode, length: int, last_seen: Array | None
    ) -> dict[str, Any]:
        row: dict[str, Any] = {"decisions": len(log)}
        if self._agent.options:
            row |= self._option_use(log, length)
        outcomes = None if last_seen is None else self._outcomes(log, last_seen)
        if outcomes:
            row |= self._goal_errors(*outcomes)
        is_sampled = episode.index < SAMPLED_EPISODES
        return row | {SAMPLE: self._sample(log, outcomes, episode.seed) if is_sampled else None}

    def _option_use(self, log: Array, length: int) -> dict[str, Any]:
        start, option, count = log[:, _STEP], log[:, _OPTION].astype(int), len(self._use_names)
        if option.min() < 0 or option.max() >= count:
            raise UserError(f"the agent names {count} options, so `option` is 0 to {count - 1}")
        lasted = np.concatenate([start[1:], [length]]) - start
        shares = np.bincount(option, lasted, count) / length
        switches = int(np.count_nonzero(option[1:] != option[:-1]))
        return {"switches": switches, **dict(zip(self._use_names, shares.tolist(), strict=True))}

    def _outcomes(self, log: Array, last_seen: Array) -> tuple[Array, Array]:
        """Return each goal, and what was achieved when the next replaced it: (features, goals)."""
        goal, before = log[:, self._goal], log[:, self._achieved]
        after = np.concatenate([before[1:], last_seen[None]])
        if self._agent.angular_features:
            turns = np.nan_to_num(np.round((after - goal) / math.tau))
            after -= math.tau * turns * self._is_angle
        origin = np.where(self._is_relative, before, 0)
        return (goal - origin).T, (after - origin).T

    def _goal_errors(self, goal: Array, achieved: Array) -> dict[str, float]:
        errors = np.abs(goal - achieved)
        is_known = np.isfinite(errors)
        totals, counts = errors.sum(axis=1, where=is_known).tolist(), is_known.sum(axis=1).tolist()
        return {
            ERROR_PREFIX + name: total / count if count else _Blank("nan")
            for name, total, count in zip(self._agent.features, totals, counts, strict=True)
        }

    def _sample(self, log: Array, outcomes: tuple[Array, Array] | None, seed: int) -> str:
        phase = seed % 2**32 * _GOLDEN % 1
        sample: dict[str, Any] = {}
        if self._agent.options:
            sample |= _choices(log[_spread(len(log), _SAMPLED_CHOICES, phase)])
        if outcomes:
            sample["goals"] = self._some_goals(*outcomes, phase)
        return json.dumps(sample, separators=(",", ":"))

    def _some_goals(self, goal: Array, achieved: Array, phase: float) -> dict[str, Any]:
        sample = {}
        for i, is_set in enumerate(np.isfinite(goal)):
            if places := is_set.nonzero()[0].tolist():
                kept = [places[k] for k in _spread(len(places), _SAMPLED_GOALS, phase)]
                pairs = [_brief(values.item(i, k) for k in kept) for values in (goal, achieved)]
                sample[self._agent.features[i]] = pairs
        return sample


def _choices(log: Array) -> dict[str, Any]:
    step, option = log[:, [_STEP, _OPTION]].astype(int).T.tolist()
    distance = _brief(log[:, _DISTANCE].tolist())
    is_known = distance.count(None) < len(distance)
    return {"step": step, "option": option} | ({"distance": distance} if is_known else {})


def _spread(count: int, most: int, phase: float) -> list[int]:
    """Return up to `most` of `count` places, evenly spaced. Over `phase`, all are as likely."""
    kept, shift = min(count, most), int(phase * count)
    return [(k * count + shift) // kept for k in range(kept)]


def _brief(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.3g}") if math.isfinite(value) else None for value in values]
