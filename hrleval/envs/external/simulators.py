"""Instances of a Gymnasium environment, one to a slot, in the process that steps them."""

import contextlib
import gc
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from gymnasium import Space

from hrleval.envs.external.ids import import_from_here
from hrleval.envs.external.recipe import Env, Recipe
from hrleval.envs.external.simulator import (
    TRIAL_SEEDS,
    Simulator,
    Start,
    as_number,
    check_normal,
    describe,
    new_simulator,
    refusing,
)
from hrleval.envs.external.watch import Marker
from hrleval.errors import UserError
from hrleval.protocols import Step
from hrleval.trees import Array, Tree, put, zeros_for


class Simulators:
    """Plays some slots of a batch. An instance that fails is dropped, and made anew at a reset.

    The marker names the slot whose instance is running, in case that never comes back.
    """

    def __init__(
        self, recipe: Recipe, observation_space: Space[Any], most_discarded: int, marker: Marker
    ) -> None:
        self._recipe, self._space, self._marker = recipe, observation_space, marker
        self._playing: dict[int, Simulator] = {}
        self._unused: dict[int, Simulator] = {}
        self._failures: dict[int, str] = {}
        self._most_discarded = most_discarded
        self._discarded: WeakValueDictionary[int, Env] = WeakValueDictionary()
        """Closed, but kept alive by references to themselves."""
        if recipe.module:  # Here, a slow import is not held against a slot.
            import_from_here(recipe.module)

    def ping(self) -> None:
        """Answer, to show that all is loaded."""

    def prepare(self, slots: list[int]) -> None:
        """Make these slots' first instances. What fails here is for their resets to report."""
        with contextlib.suppress(Exception):
            for slot in slots:
                self._marker[0] = slot
                self._unused[slot] = new_simulator(self._recipe, slot)

    def reset(self, slots: list[int], starts: Sequence[Start]) -> Tree:
        """A failure shows in the slot's next step."""
        observations = zeros_for(self._space, len(slots))
        for row, (slot, start) in enumerate(zip(slots, starts, strict=True)):
            self._marker[0] = slot
            self._failures.pop(slot, None)
            if self._recipe.fresh:
                self._drop(slot)
            try:
                if slot not in self._playing:
                    unused = self._unused.pop(slot, None)
                    self._playing[slot] = unused or new_simulator(self._recipe, slot)
                put(observations, row, self._playing[slot].reset(start))
            except UserError:
                raise
            except Exception as error:
                self._fail(slot, describe(error, "reset raised "))
        self._refuse_non_finite(slots, observations, "observation")
        return observations

    def step(self, slots: list[int], actions: Array) -> Step:
        step = blank_step(self._space, len(slots), self._recipe)
        observations, rewards = step.observation, step.reward
        terminated, truncated = step.terminated, step.truncated
        assert truncated is not None
        wanted = [
            (key, step.info[name]) for name, keys in self._recipe.info.items() for key in keys
        ]
        wanted.reverse()  # The preferred key is written last.
        is_dict = isinstance(observations, dict)
        playing, marker = self._playing, self._marker

        for row, (slot, action) in enumerate(zip(slots, actions, strict=True)):
            if slot not in playing:
                continue
            marker[0] = slot
            try:
                seen, reward, ended, cut, info = playing[slot].step(action)
                if info:
                    check_normal(info)
                    for key, column in wanted:
                        if key in info:
                            column[row] = info[key] if column.ndim > 1 else _reported(info, key)
                if is_dict:
                    put(observations, row, seen)
                else:
                    observations[row] = seen
                rewards[row] = reward if isinstance(reward, float) else as_number(reward)
                if ended or cut:
                    terminated[row], truncated[row] = ended, cut
            except UserError:
                raise
            except Exception as error:
                self._fail(slot, describe(error))

        self._refuse_non_finite(slots, observations, "observation")
        self._refuse_non_finite(slots, rewards, "reward")
        errors = {slot: self._failures[slot] for slot in self._failures.keys() & slots}
        return Step(observations, rewards, terminated, truncated, step.info, errors)

    def push(self, slots: list[int], forces: Array, body: str | None) -> None:
        for slot, force in zip(slots, forces, strict=True):
            if slot in self._playing:
                self._marker[0] = slot
                self._playing[slot].push(body, force)

    def render(self, slot: int) -> Array | None:
        self._marker[0] = slot
        return self._playing[slot].render() if slot in self._playing else None

    def rehearse(self, purpose: str, method: str, *arguments: Any) -> Any:
        """Call a `Simulator` method on a spare instance, for the errors that it may raise."""
        with (
            refusing(f"the environment cannot be {purpose}"),
            contextlib.closing(new_simulator(self._recipe)) as spare,
        ):
            if method == "render":
                spare.reset(Start(TRIAL_SEEDS[0]))
            return getattr(spare, method)(*arguments)

    def close(self) -> None:
        self._playing |= self._unused
        for slot in list(self._playing):
            self._drop(slot)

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
        self._marker[0], simulator = slot, self._playing.pop(slot)
        self._discarded[id(simulator.env.unwrapped)] = simulator.env.unwrapped
        simulator.close()


def blank_step(space: Space[Any], count: int, recipe: Recipe) -> Step:
    """Arrays for `count` rows in which nothing happened and nothing was reported."""
    blanks = {name: np.asarray(recipe.blanks.get(name, np.nan)) for name in recipe.info}
    unreported = {name: np.full((count, *blank.shape), blank) for name, blank in blanks.items()}
    flags = np.zeros(count, bool), np.zeros(count, bool)
    return Step(zeros_for(space, count), np.zeros(count), *flags, unreported)


def _reported(info: Mapping[str, Any], key: str) -> float:
    try:
        return as_number(info[key])
    except (TypeError, ValueError):
        raise UserError(f"info['{key}'] is {info[key]!r:.60}, but a column takes numbers") from None
