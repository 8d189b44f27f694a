"""What a hierarchical agent decided, and how near its low level came to each goal.

Everything goes into the episode's row, so that it survives resuming and sharding as the row does.
"""

import json
import math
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
        self._note(slots[due], entries[due])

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
            last_seen = told["achieved"][i] if self._agent.features else None
            phase = latest.episodes[row].seed % 2**32 * _GOLDEN % 1
            rows.append(self._columns(log, int(latest.length[row]), last_seen, phase))
        self._option[slots], self._count[slots] = -1, 0
        return {name: np.array([row[name] for row in rows], object) for name in rows[0]}

    def _columns(
        self, log: Array, length: int, last_seen: Array | None, phase: float
    ) -> dict[str, Any]:
        columns: dict[str, Any] = {"decisions": len(log)}
        sample: dict[str, Any] = {}
        if self._agent.options:
            step, option = log[:, 0].astype(int) - 1, log[:, 1].astype(int)
            steps = np.bincount(option, np.diff(step, append=length), len(self._agent.options))
            columns["switches"] = int(np.count_nonzero(np.diff(option)))
            for name, share in zip(self._agent.options, (steps / length).tolist(), strict=True):
                columns[OPTION_PREFIX + name] = share
            kept = _spread(len(log), _SAMPLED_CHOICES, phase)
            sample |= {"step": step[kept].tolist(), "option": option[kept].tolist()}
            if np.isfinite(distance := log[kept, 2]).any():
                sample["distance"] = _brief(distance)
        if last_seen is not None:
            sample["goals"] = {}
            for name, goal, achieved in zip(
                self._agent.features, *self._outcomes(log, last_seen), strict=True
            ):
                is_set = np.isfinite(goal)
                goal, achieved = goal[is_set], achieved[is_set]
                error = float(np.abs(goal - achieved).mean()) if len(goal) else _Blank("nan")
                columns[ERROR_PREFIX + name] = error
                if len(kept := _spread(len(goal), _SAMPLED_GOALS, phase)):
                    sample["goals"][name] = [_brief(goal[kept]), _brief(achieved[kept])]
        return columns | {SAMPLE: json.dumps(sample, separators=(",", ":"))}

    def _outcomes(self, log: Array, last_seen: Array) -> tuple[Array, Array]:
        """Each goal, and what had been achieved when the next replaced it: (features, goals)."""
        goal, before = np.hsplit(log[:, 3:], 2)
        after = np.vstack([before[1:], last_seen])
        if self._is_angle.any():
            turns = np.nan_to_num(np.round((after - goal) / math.tau))
            after -= math.tau * turns * self._is_angle
        origin = before * self._is_relative
        return (goal - origin).T, (after - origin).T


def _spread(count: int, most: int, phase: float) -> Array:
    """At most so many of `count` places, evenly spaced. Over `phase`, each is equally likely."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * count + int(phase * count)) // most


def _brief(values: Array) -> list[float | None]:
    return [float(f"{value:.3g}") if math.isfinite(value) else None for value in values.tolist()]
