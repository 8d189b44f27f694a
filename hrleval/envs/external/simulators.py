"""Instances of a Gymnasium environment, one to a slot, in the process that steps them."""

import contextlib
import copy
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.utils.env_checker import data_equivalence

from hrleval.envs.external.ids import import_from_here
from hrleval.envs.external.parameters import Parameters
from hrleval.envs.external.recipe import Env, Recipe
from hrleval.envs.external.watch import Fault, Marker
from hrleval.errors import UserError
from hrleval.protocols import Step
from hrleval.trees import Array, Tree, put, zeros_for

TRIAL_SEEDS = range(2**31 - 8, 2**31)
"""For episodes that are not scored."""
TRIAL_STEPS = 64


class Start(NamedTuple):
    """How an episode begins."""

    seed: int
    options: Mapping[str, Any] = {}
    scale: Mapping[str, float] = {}
    values: Mapping[str, float] = {}


class Simulator:
    """One instance. This class knows it by its attributes alone; see `MujocoSimulator`."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self._step: Callable[[Any], tuple[Any, ...]] = env.step
        self._changed = False

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.env)

    def reset(self, start: Start) -> Tree:
        if start.scale or start.values or self._changed:
            self.change(start.scale, start.values)
            self._changed = bool(start.scale or start.values)
        reset = self._parameters.around(self.env.reset) if self._changed else self.env.reset
        observation, info = reset(seed=start.seed, options=dict(start.options) or None)
        if info:
            _check_normal(info)
        if self._changed:
            self._parameters.check_held()
        return observation

    def step(self, action: Any) -> tuple[Any, ...]:
        return self._step(action)

    def change(self, scale: Mapping[str, float], values: Mapping[str, float]) -> None:
        """Set physical parameters; those that are not named go back to nominal."""
        self._parameters.apply(scale, values)
        self._step = self._parameters.around(self.env.step)

    def check_names(self, scale: Sequence[str], values: Sequence[str]) -> None:
        self._parameters.check_names(scale, values)

    def is_idle(self, name: str) -> bool:
        """Whether this parameter changes nothing in a trial, which may just be too short.

        One that matters once a switch is on, as LunarLander's wind does, is refused.
        """
        if self._matters(name) is not False:
            return False
        for switch in self._parameters.switches():
            with self._parameters.switched_on(switch):
                if self._matters(name):
                    raise UserError(
                        f"'{name}' would change nothing while {switch} is off; "
                        f"set env.kwargs.{switch}=true"
                    )
        return True

    def push(self, body: str | None, force: Array) -> None:
        raise UserError("this environment has no bodies to push: only MuJoCo ones do")

    def render(self) -> Array:
        from unittest import mock  # It imports asyncio, which would slow each worker's start.

        draw = self._parameters.around(self.env.render) if self._changed else self.env.render
        with mock.patch.dict(os.environ, self._off_screen()):
            picture = draw()
        if not isinstance(picture, np.ndarray):
            raise UserError("this environment cannot be drawn: it has no rgb_array render mode")
        return picture.copy()

    def close(self) -> None:
        with contextlib.suppress(Exception):  # It may be broken, and its results are in.
            self.env.close()

    def _matters(self, name: str) -> bool | None:
        """Whether doubling it changes a trial; `None` if that fails, which a run would report."""
        doubled = {name: 2 * self._parameters.nominal[name] or 1}
        try:
            return not data_equivalence(self._trial({}), self._trial(doubled), exact=True)
        except Exception:
            return None

    def _trial(self, values: Mapping[str, float]) -> list[Any]:
        """The observations, rewards and endings that fixed random actions give."""
        actions = copy.deepcopy(self.env.action_space)
        actions.seed(0)
        seen = [copy.deepcopy(self.reset(Start(TRIAL_SEEDS[0], values=values)))]
        for _ in range(TRIAL_STEPS):
            observation, reward, *endings, _ = self.step(actions.sample())
            seen += [copy.deepcopy(observation), _number(reward), *endings]
            if any(endings):
                break
        return seen

    def _off_screen(self) -> dict[str, str]:
        """Get ready to draw; gives the variables that keep a renderer from opening a window."""
        return {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


def new_simulator(recipe: Recipe, slot: int = 0) -> Simulator:
    return simulator_of(recipe.make(slot)[0])


def simulator_of(env: Env) -> Simulator:
    if "mujoco" in sys.modules:
        from hrleval.envs.external.mujoco_envs import MujocoSimulator, is_mujoco

        if is_mujoco(env):
            return MujocoSimulator(env)
    return Simulator(env)


class Simulators:
    """Plays some slots of a batch. An instance that fails is dropped, and made anew at a reset.

    The marker names the slot whose instance is running, in case that never comes back.
    """

    def __init__(self, recipe: Recipe, observation_space: Space[Any], marker: Marker) -> None:
        self._recipe, self._space, self._marker = recipe, observation_space, marker
        self._playing: dict[int, Simulator] = {}
        self._unused: dict[int, Simulator] = {}
        self._failures: dict[int, str] = {}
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
                    _check_normal(info)
                    for key, column in wanted:
                        if key in info:
                            column[row] = info[key] if column.ndim > 1 else _reported(info, key)
                if is_dict:
                    put(observations, row, seen)
                else:
                    observations[row] = seen
                rewards[row] = reward if isinstance(reward, float) else _number(reward)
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
        if slot in self._playing:
            self._marker[0] = slot
            self._playing.pop(slot).close()


def blank_step(space: Space[Any], count: int, recipe: Recipe) -> Step:
    """Arrays for `count` rows in which nothing happened and nothing was reported."""
    blanks = {name: np.asarray(recipe.blanks.get(name, np.nan)) for name in recipe.info}
    unreported = {name: np.full((count, *blank.shape), blank) for name, blank in blanks.items()}
    flags = np.zeros(count, bool), np.zeros(count, bool)
    return Step(zeros_for(space, count), np.zeros(count), *flags, unreported)


def _check_normal(info: Mapping[str, Any]) -> None:
    """A simulator's own way to say that it failed: `abnormal` is true, or a text with the cause."""
    if flag := info.get("abnormal"):
        raise Fault(f"abnormal: {flag}" if isinstance(flag, str) else "flagged as abnormal")


def describe(error: Exception, lead: str = "") -> str:
    """One line with the exception, and the place that raised it."""
    if isinstance(error, Fault):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(str(error).split())
    return f"{lead}{type(error).__name__}: {message} ({Path(place.filename).name}:{place.lineno})"


@contextlib.contextmanager
def refusing(what: str, kind: type[UserError] = UserError) -> Iterator[None]:
    """Turn whatever the user's environment raises into a message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise kind(f"{what}: {describe(error)}") from error


def _reported(info: Mapping[str, Any], key: str) -> float:
    try:
        return _number(info[key])
    except (TypeError, ValueError):
        raise UserError(f"info['{key}'] is {info[key]!r:.60}, but a column takes numbers") from None


def _number(value: Any) -> float:
    """Environments also give their scalars as arrays of one, and None for "not known yet"."""
    if value is None:
        return np.nan
    return float(value.item() if isinstance(value, np.ndarray) else value)
