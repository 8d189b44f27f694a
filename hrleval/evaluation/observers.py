"""Observers turn the loop's transitions into one row per episode."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hrleval.evaluation.rollout import Transition
from hrleval.io.console import note
from hrleval.io.secrets import without_secrets
from hrleval.protocols import Columns, Perturbation, Reduction
from hrleval.trees import Array

Row: TypeAlias = dict[str, Any]

COLUMNS = ("episode", "seed", "return", "length", "outcome")
"""Every row starts with these."""
OPTION_PREFIX = "use/"


class Observer:
    """Watches every transition, and may add columns to the rows."""

    def watch(self, transition: Transition) -> None:
        """See one step of the live slots."""

    def finish(self, slots: Array) -> Columns:
        """Give the columns of these slots' episodes, finished or failed, and forget them."""
        return {}


class Returns(Observer):
    """The undiscounted sum of the environment's rewards."""

    def __init__(self, num_slots: int) -> None:
        self._totals = np.zeros(num_slots)

    def watch(self, transition: Transition) -> None:
        self._totals[transition.slots] += transition.reward

    def finish(self, slots: Array) -> Columns:
        totals = self._totals[slots]
        self._totals[slots] = 0
        return {"return": totals}


class Metrics(Observer):
    """Entries of `info`, each reduced over the steps that reported it."""

    def __init__(self, reductions: Mapping[str, Reduction], num_slots: int) -> None:
        self._reductions = reductions
        self._values = {name: np.full(num_slots, np.nan) for name in reductions}
        self._flags = {"success"}

    def watch(self, transition: Transition) -> None:
        for name, reduction in self._reductions.items():
            if name not in transition.info:
                continue
            new, old = transition.info[name], self._values[name][transition.slots]
            if new.dtype == bool and reduction != "sum":
                self._flags.add(name)
            self._values[name][transition.slots] = _reduce(reduction, old, new)

    def finish(self, slots: Array) -> Columns:
        columns = {}
        for name, values in self._values.items():
            ended = values[slots]
            values[slots] = np.nan
            reported = ended > 0 if name in self._flags else ended
            columns[name] = np.where(np.isnan(ended), None, reported)  # type: ignore[call-overload]
        return columns


def _reduce(reduction: Reduction, old: Array, new: Array) -> Array:
    if reduction == "max":
        return np.fmax(old, new)
    if reduction == "sum":
        new = np.where(np.isnan(old), new, old + new)
    return np.where(np.isnan(new), old, new)


class DrawnValues(Observer):
    """What a perturbation drew for each episode."""

    def __init__(self, perturbation: Perturbation) -> None:
        self._perturbation = perturbation

    def finish(self, slots: Array) -> Columns:
        return self._perturbation.columns(slots)


def finished_rows(
    transitions: Iterable[Transition], observers: Sequence[Observer], config: Any = None
) -> Iterator[list[Row]]:
    """For each step of the loop, the rows of the episodes that it finished: often none."""
    causes: Counter[str] = Counter()
    for transition in transitions:
        if transition.errors:
            transition.errors = without_secrets(transition.errors, config)
        for observer in observers:
            observer.watch(transition)
        if transition.retried:
            causes.update(transition.errors[slot] for slot in transition.retried)
        ended = transition.done.nonzero()[0]
        yield _rows(transition, ended, observers) if len(ended) else []
    if causes:
        (commonest, _), count = causes.most_common(1)[0], causes.total()
        note(f"retries after faults: {count}; most often: {commonest}")


def _rows(transition: Transition, ended: Array, observers: Sequence[Observer]) -> list[Row]:
    slots = transition.slots[ended]
    columns = {
        name: values.tolist()
        for observer in observers
        for name, values in observer.finish(slots).items()
    }
    lengths, terminated = transition.length[ended].tolist(), transition.terminated[ended].tolist()
    rows = []
    for i, (position, slot) in enumerate(zip(ended.tolist(), slots.tolist(), strict=True)):
        if slot in transition.retried:
            continue
        episode = transition.episodes[position]
        row = {
            "episode": episode.index,
            "seed": episode.seed,
            "return": None,
            "length": lengths[i],
            "outcome": "terminated" if terminated[i] else "truncated",
        }
        if slot in transition.errors:  # What a failed episode gathered is no score.
            row |= {**episode.labels, "outcome": "error", "error": transition.errors[slot]}
        else:
            row |= {name: values[i] for name, values in columns.items() if values[i] is not None}
            row |= episode.labels
        rows.append(row)
    return rows
