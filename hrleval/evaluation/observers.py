"""The observers that every evaluation has, and how transitions become one row per episode."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hrleval.errors import UserError
from hrleval.evaluation.endings import TIME_LIMIT, UNEXPLAINED
from hrleval.io.console import note
from hrleval.io.files import as_cell
from hrleval.io.secrets import without_secrets
from hrleval.protocols import Columns, EnvBatch, Observer, Perturbation, Reduction, Transition
from hrleval.protocols.envs import ENDING, GOAL
from hrleval.protocols.families import ReportsEpisodeMetrics
from hrleval.trees import Array, Namespace, to_host

Row: TypeAlias = dict[str, Any]
"""One episode's cells, by column."""

COLUMNS = ("episode", "seed", "return", "length", "outcome")
"""Every row starts with these."""
OPTION_PREFIX = "use/"
"""Starts the name of a column that holds the share of steps spent in one option."""


class Returns(Observer):
    """The undiscounted sum of the environment's rewards."""

    def __init__(self, num_slots: int, xp: Namespace = np) -> None:
        self._totals, self._xp = xp.zeros(num_slots), xp

    def watch(self, transition: Transition) -> None:
        self._totals[self._xp.asarray(transition.slots)] += transition.reward

    def finish(self, slots: Array) -> Columns:
        rows = self._xp.asarray(slots)
        totals = to_host(self._totals[rows])
        self._totals[rows] = 0
        return {"return": totals}


class Metrics(Observer):
    """Entries of `info`, each reduced over the steps that reported it.

    A flag stays a flag unless it is summed, so that summaries give its rate. `success` must be one.
    The sum of an entry that no step reported is 0, as many environments mention an event only when
    it happens.
    """

    def __init__(
        self, reductions: Mapping[str, Reduction], num_slots: int, xp: Namespace = np
    ) -> None:
        self._reductions, self._xp = dict(reductions), xp
        if reductions.get("success") == "sum":  # An episode succeeds at most once.
            self._reductions["success"] = "max"
        self._values = {name: xp.full(num_slots, np.nan) for name in reductions}
        self._flags = {"success"}

    def watch(self, transition: Transition) -> None:
        xp = self._xp
        rows = xp.asarray(transition.slots)
        for name, reduction in self._reductions.items():
            if name not in transition.info:
                continue
            new, old = transition.info[name], self._values[name][rows]
            if (new.dtype == xp.bool or name in transition.flags) and reduction != "sum":
                self._flags.add(name)
            self._values[name][rows] = _reduce(xp, reduction, old, new)

    def finish(self, slots: Array) -> Columns:
        columns, rows = {}, self._xp.asarray(slots)
        for name, values in self._values.items():
            ended = to_host(values[rows])
            values[rows] = np.nan
            if self._reductions[name] == "sum":
                ended[np.isnan(ended)] = 0
            reported = _as_flags(name, ended) if name in self._flags else ended
            columns[name] = np.where(np.isnan(ended), None, reported)  # type: ignore[call-overload]
        return columns


def _reduce(xp: Namespace, reduction: Reduction, old: Array, new: Array) -> Array:
    """Combine each episode's value so far with this step's. NaN means that there is none."""
    if reduction == "max":
        return xp.fmax(old, new)
    if reduction == "sum":
        new = xp.where(xp.isnan(old), new, old + new)
    return xp.where(xp.isnan(new), old, new)


def _as_flags(name: str, values: Array) -> Array:
    """Return values of 0, 1 and NaN as booleans. No threshold is guessed for any other number."""
    flags = values > 0
    others = values[np.abs(values - flags) > 0]
    if len(others):
        raise UserError(
            f"the environment reported {others[0]:g} for '{name}', which must be true or false (1 "
            "or 0), and no threshold is guessed. Have it report a flag there; if another entry of "
            "info tells success, name that with env.success_key"
        )
    return flags


class Unreported(Observer):
    """Crosses entries of `info` off a set once a step reports them, which finds misspelt ones."""

    takes_tensors = True

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def watch(self, transition: Transition) -> None:
        for name in self._names.intersection(transition.info):
            if not np.isnan(to_host(transition.info[name])).all():
                self._names.discard(name)


class DrawnValues(Observer):
    """What a perturbation drew for each episode."""

    def __init__(self, perturbation: Perturbation) -> None:
        self._perturbation = perturbation

    def finish(self, slots: Array) -> Columns:
        return self._perturbation.columns(slots)


class AgentMetrics(Observer):
    """What an agent, or an environment, reports about each of its episodes."""

    def __init__(self, agent: ReportsEpisodeMetrics) -> None:
        self._agent = agent

    def finish(self, slots: Array) -> Columns:
        return self._agent.episode_metrics(slots)


class OnHost(Observer):
    """Gives an observer NumPy copies of transitions that are on Warp's device."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def watch(self, transition: Transition) -> None:
        self._observer.watch(transition.on_host())

    def finish(self, slots: Array) -> Columns:
        return self._observer.finish(slots)


class CheckedObserver(Observer):
    """An observer that the user chose. Columns that would spoil the table are refused."""

    def __init__(self, observer: Observer, name: str) -> None:
        self._observer, self._name = observer, name
        if not isinstance(observer, Observer):
            raise self._refusal(f"built a {type(observer).__name__}, not an Observer")

    def watch(self, transition: Transition) -> None:
        self._observer.watch(transition)

    def finish(self, slots: Array) -> Columns:
        columns = self._observer.finish(slots)
        if not isinstance(columns, Mapping):
            kind = type(columns).__name__
            raise self._refusal(f"returned a {kind} from finish, not a dictionary of columns")
        return {name: self._cells(name, values, len(slots)) for name, values in columns.items()}

    def refuse_taken(self, names: Iterable[str], taken: Collection[str]) -> None:
        """Refuse to overwrite a column that something else fills."""
        for name in names:
            if name in taken:
                raise self._refusal(f"gives '{name}', a column that rows have already; rename it")

    def _cells(self, name: object, values: Any, count: int) -> Array:
        if not (isinstance(name, str) and name and name.isprintable()):
            raise self._refusal(f"names a column {name!r}; use one line of text")
        cells = np.array(values, object)
        if cells.shape != (count,):
            raise self._refusal(
                f"gives '{name}' the shape {cells.shape} for {count} slots; it needs one value "
                f"for each slot that is passed to finish, in the shape ({count},)"
            )
        for row, cell in enumerate(cells):
            cells[row] = cell = cell.item() if isinstance(cell, np.generic) else cell
            if isinstance(cell, float) and math.isnan(cell):
                cells[row] = None
            elif isinstance(cell, float) and math.isinf(cell):
                raise self._refusal(f"gives {cell} for '{name}'; NaN leaves a cell empty")
            elif name == "success" and not isinstance(cell, bool | None):
                raise self._refusal(f"gives {cell!r} for 'success', which must be true or false")
            elif isinstance(cell, str):  # As the file will have it, so that a replay agrees.
                cells[row] = as_cell(cell) or None
            elif not isinstance(cell, int | float | None):
                kind = type(cell).__name__
                raise self._refusal(f"gives a {kind} for '{name}'; use numbers, flags or text")
        return cells

    def _refusal(self, problem: str) -> UserError:
        return UserError(f"the observer {self._name} {problem}")


class Endings:
    """Names the cause of each episode's ending. It is no observer, as it needs no other step."""

    def __init__(self, env: EnvBatch, max_steps: int) -> None:
        self._env, self._max_steps = env, max_steps

    def of(self, transition: Transition, ended: Array, success: Sequence[Any]) -> list[str]:
        """Return the causes for the positions `ended`, whose `success` cells may be missing."""
        terminated, names = transition.terminated[ended].tolist(), self._env.endings
        codes = self._codes(transition, ended, terminated) if names else [-1] * len(ended)
        if min(codes) >= 0:
            return [names[code] for code in codes]
        causes = []
        for code, by_task, succeeded in itertools.zip_longest(codes, terminated, success):
            unsaid = (GOAL if succeeded else UNEXPLAINED) if by_task else TIME_LIMIT
            causes.append(unsaid if code < 0 else names[code])
        return causes

    def _codes(self, transition: Transition, ended: Array, terminated: list[bool]) -> list[int]:
        """Ask the environment about the episodes that it ended itself. The others get -1."""
        if all(terminated):  # The usual case, which a task of short episodes meets at every step.
            own = self._env.ending(transition.slots[ended])
            return [0] * len(ended) if own is None else own.tolist()
        by_env = transition.terminated | (transition.length < self._max_steps)
        asked, codes = (by_env & ~transition.failed)[ended], np.full(len(ended), -1)
        if asked.any():
            own = self._env.ending(transition.slots[ended[asked]])
            codes[asked] = np.where(terminated, 0, -1)[asked] if own is None else own
        return codes.tolist()


def finished_rows(
    transitions: Iterable[Transition], observers: Sequence[Observer], endings: Endings | None = None
) -> Iterator[list[Row]]:
    """Yield, for each transition, the rows of the episodes that it finished: often none.

    Error messages lose their secrets here, before anything can show or save them.
    """
    causes: Counter[str] = Counter()
    for transition in transitions:
        if transition.errors:
            transition.errors = {
                slot: without_secrets(cause) for slot, cause in transition.errors.items()
            }
            causes.update(transition.errors[slot] for slot in transition.retried)
        for observer in observers:
            observer.watch(transition)
        ended = transition.done.nonzero()[0]
        yield _rows(transition, ended, observers, endings) if len(ended) else []
    if causes:
        [(commonest, _)] = causes.most_common(1)
        note(f"retries after faults: {causes.total()}; most often: {commonest}")


def _rows(
    transition: Transition, ended: Array, observers: Sequence[Observer], endings: Endings | None
) -> list[Row]:
    """Return the rows of the episodes at the positions `ended`, but for those that start over."""
    columns = _columns(transition, ended, observers)
    if endings and ENDING not in columns:  # A user's own column of that name is left alone.
        columns = {ENDING: endings.of(transition, ended, columns.get("success", ())), **columns}
    slots = transition.slots[ended].tolist()
    lengths, terminated = transition.length[ended].tolist(), transition.terminated[ended].tolist()
    rows = []
    for i, (position, slot) in enumerate(zip(ended.tolist(), slots, strict=True)):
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
            for name, values in columns.items():
                if values[i] is not None:
                    row[name] = values[i]
            row |= episode.labels
        rows.append(row)
    return rows


def _columns(
    transition: Transition, ended: Array, observers: Sequence[Observer]
) -> dict[str, list[Any]]:
    slots, columns = transition.slots[ended], dict[str, list[Any]]()
    for observer in observers:
        new = observer.finish(slots)
        if isinstance(observer, CheckedObserver):
            filled = [name for name, cells in columns.items() if cells.count(None) < len(cells)]
            labels = transition.episodes[ended[0]].labels
            observer.refuse_taken(new, {*COLUMNS, "error", *filled, *labels})
        for name, values in new.items():
            columns[name] = values.tolist()
    return columns
