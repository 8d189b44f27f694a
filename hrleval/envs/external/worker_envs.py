"""Instances of a Gymnasium environment, one to a slot, in the process that steps them."""

import contextlib
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from gymnasium import Space

from hrleval.envs.external import sharing
from hrleval.envs.external.endings import cause_of_ending
from hrleval.envs.external.factory import EnvFactory
from hrleval.envs.external.instance import (
    FAILURES,
    TRIAL_SEEDS,
    EnvInstance,
    Start,
    as_number,
    check_normal,
    describe,
    new_instance,
    refusing,
)
from hrleval.envs.external.sharing import Isolation
from hrleval.envs.external.workers import ActiveSlot, Fault
from hrleval.envs.external.wrappers import Env
from hrleval.errors import UserError
from hrleval.protocols import Step
from hrleval.trees import Array, Tree, zeros_for

_CONSTRUCTOR_SEED_OFFSET = 2**31 + 1


@dataclass(frozen=True, slots=True)
class WorkerStep(Step):
    """A worker's share of a step."""

    causes: Mapping[int, str | None] = field(default_factory=dict)
    """Why the environment ended an episode, for each slot in which it did."""


class WorkerEnvs:
    """Plays some slots of a batch. An instance that fails is dropped, and made anew at a reset.

    `active` names the slot whose instance is running, in case that never comes back.
    """

    def __init__(
        self,
        factory: EnvFactory,
        observation_space: Space[Any],
        most_discarded: int,
        active: ActiveSlot,
    ) -> None:
        self._factory, self._space, self._active = factory, observation_space, active
        self._playing: dict[int, EnvInstance] = {}
        self._unused: dict[int, EnvInstance] = {}
        self._failures: dict[int, str] = {}
        self._most_discarded = most_discarded
        self._discarded: WeakValueDictionary[int, Env] = WeakValueDictionary()
        """Instances that are closed, but kept alive by references to themselves."""
        factory.load()  # Here, a slow import is not held against a slot.
        # Each fork starts with a copy of these, and would draw what the last one drew.
        is_renewed = factory.isolation == Isolation.EPISODE
        self._inherited_generators = sharing.generators_in_process() if is_renewed else {}

    def ping(self) -> None:
        """Answer, to show that all is loaded."""

    def prepare(self, slots: list[int]) -> None:
        """Make these slots' first instances. What fails here is for their resets to report."""
        with contextlib.suppress(*FAILURES):
            for slot in slots:
                self._active[0] = slot
                self._unused[slot] = new_instance(self._factory, slot)

    def reset(self, slots: list[int], starts: Sequence[Start]) -> Tree:
        """Start an episode in each slot. A failure shows in the slot's next step."""
        observations = zeros_for(self._space, len(slots))
        for row, (slot, start) in enumerate(zip(slots, starts, strict=True)):
            self._active[0] = slot
            self._failures.pop(slot, None)
            if self._factory.fresh:
                self._drop(slot)
            try:
                _write(observations, row, self._start(slot, start))
            except UserError:
                raise
            except FAILURES as error:
                self._fail(slot, describe(error, "reset raised "))
        self._refuse_non_finite(slots, observations, "observation")
        return observations

    def step(self, slots: list[int], actions: Array) -> WorkerStep:
        """Take a step in each slot. Those that have failed keep blank rows, and are in `errors`."""
        step = blank_step(self._space, len(slots), self._factory)
        observations, rewards = step.observation, step.reward
        terminated, truncated = step.terminated, step.truncated
        assert truncated is not None
        wanted = [
            (name, key, step.info[name])
            for name, keys in self._factory.info.items()
            for key in keys
        ]
        wanted.reverse()  # The preferred key is written last.
        # An array of the right shape and type needs none of `_write`'s checks.
        is_array = not isinstance(observations, dict)
        shape, dtype = (observations.shape[1:], observations.dtype) if is_array else (None, None)
        holds_floats = dtype is not None and dtype.kind == "f"
        flags: set[str] = set()
        numbers: set[str] = set()
        causes: dict[int, str | None] = {}
        playing, active, ndarray = self._playing, self._active, np.ndarray

        for row, (slot, action) in enumerate(zip(slots, actions, strict=True)):
            if slot not in playing:
                continue
            active[0] = slot
            try:
                seen, reward, ended, cut, info = playing[slot].step(action)
                if info:
                    check_normal(info)
                    for name, key, column in wanted:
                        if key in info and (value := info[key]) is not None:
                            kind = type(value)
                            is_plain = kind is float or kind is bool or column.ndim > 1
                            column[row] = value if is_plain else _reported(info, key)
                            is_flag = kind is bool or (kind is not float and _is_flag(value))
                            (flags if is_flag else numbers).add(name)
                if (
                    type(seen) is ndarray
                    and seen.shape == shape
                    and (holds_floats or seen.dtype == dtype)
                ):
                    observations[row] = seen
                else:
                    _write(observations, row, seen)
                rewards[row] = reward if isinstance(reward, float) else as_number(reward)
                if ended or cut:
                    terminated[row], truncated[row] = ended, cut
                    causes[slot] = cause_of_ending(playing[slot].env, info or {}, terminated[row])
            except UserError:
                raise
            except FAILURES as error:
                self._fail(slot, describe(error))

        self._refuse_non_finite(slots, observations, "observation")
        self._refuse_non_finite(slots, rewards, "reward")
        errors = {slot: self._failures[slot] for slot in self._failures.keys() & slots}
        outcome = observations, rewards, terminated, truncated, step.info, errors
        return WorkerStep(*outcome, flags=flags - numbers, causes=causes)

    def push(self, slots: list[int], forces: Array, body: str | None) -> None:
        """Hold each of `forces` (n, 3) on a body of its slot."""
        for slot, force in zip(slots, forces, strict=True):
            if slot in self._playing:
                self._active[0] = slot
                self._playing[slot].push(body, force)

    def render(self, slot: int) -> Array | None:
        """Return a picture of the slot, unless its instance has failed."""
        self._active[0] = slot
        return self._playing[slot].render() if slot in self._playing else None

    def rehearse(self, purpose: str, method: str, *arguments: Any) -> Any:
        """Call an `EnvInstance` method on a spare instance, for the errors that it may raise."""
        with (
            refusing(f"the environment cannot be {purpose}"),
            contextlib.closing(new_instance(self._factory)) as spare,
        ):
            if method == "render":
                spare.reset(Start(TRIAL_SEEDS[0]))
            return getattr(spare, method)(*arguments)

    def close(self) -> None:
        """Close every instance."""
        self._playing |= self._unused
        for slot in list(self._playing):
            self._drop(slot)

    def _start(self, slot: int, start: Start) -> Tree:
        isolation = self._factory.isolation
        if slot not in self._playing:
            if isolation:  # Under the episode's own seed, `reset` would repeat these draws.
                sharing.seed_global_generators(start.seed + _CONSTRUCTOR_SEED_OFFSET)
            unused = self._unused.pop(slot, None)
            self._playing[slot] = unused or new_instance(self._factory, slot)
        instance = self._playing[slot]
        if isolation == Isolation.EPISODE:
            named = sharing.ProcessState(instance.env).values()
            sharing.seed_generators(self._inherited_generators | named, start.seed)
        if isolation:
            sharing.seed_global_generators(start.seed)
        return instance.reset(start)

    def _refuse_non_finite(self, slots: list[int], values: Tree, what: str) -> None:
        if isinstance(values, dict):
            for part in values.values():
                self._refuse_non_finite(slots, part, what)
        elif values.dtype.kind == "f" and np.count_nonzero(bad := ~np.isfinite(values)):
            for row in np.unique(np.nonzero(bad)[0]):
                self._fail(slots[row], f"non-finite {what}")
            values[bad] = 0

    def _fail(self, slot: int, cause: str) -> None:
        self._failures.setdefault(slot, cause)
        self._drop(slot)

    def _drop(self, slot: int) -> None:
        if slot not in self._playing:
            return
        if len(self._discarded) > self._most_discarded:
            gc.collect()
            self._discarded.clear()
        self._active[0], instance = slot, self._playing.pop(slot)
        self._discarded[id(instance.env.unwrapped)] = instance.env.unwrapped
        instance.close()


def blank_step(space: Space[Any], count: int, factory: EnvFactory) -> Step:
    """Return arrays for `count` rows in which nothing happened and nothing was reported."""
    blanks = {name: np.asarray(factory.blanks.get(name, np.nan)) for name in factory.info}
    unreported = {name: np.full((count, *blank.shape), blank) for name, blank in blanks.items()}
    flags = np.zeros(count, bool), np.zeros(count, bool)
    return Step(zeros_for(space, count), np.zeros(count), *flags, unreported)


def _write(observations: Tree, row: int, seen: Any) -> None:
    """Store one observation. NumPy alone would spread a small one, and round fractions away."""
    if isinstance(observations, dict):
        for key, part in observations.items():
            _write(part, row, seen[key])
        return
    if type(seen) is int and observations.ndim == 1:
        observations[row] = seen
        return
    given, shape = np.asarray(seen), observations.shape[1:]
    if given.shape != shape:
        if given.squeeze().shape != observations[row].squeeze().shape:
            raise Fault(f"an observation of shape {given.shape}, where the space has {shape}")
        given = given.reshape(shape)
    observations[row] = given
    is_cast = observations.dtype.kind != "f" and given.dtype != observations.dtype
    if is_cast and not np.array_equal(observations[row], given):
        raise Fault(f"an observation with values that the space's {observations.dtype} cannot hold")


def _is_flag(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == bool
    return isinstance(value, bool | np.bool_)


def _reported(info: Mapping[str, Any], key: str) -> float:
    try:
        return as_number(info[key])
    except (TypeError, ValueError):
        raise UserError(f"info['{key}'] is {info[key]!r:.60}, but a column takes numbers") from None
