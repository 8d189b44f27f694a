"""One instance of a Gymnasium environment, and what it raises put into words."""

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
from gymnasium.utils.env_checker import data_equivalence

from hrleval.envs.external.parameters import Parameters
from hrleval.envs.external.recipe import Env, Recipe
from hrleval.envs.external.watch import Fault
from hrleval.errors import UserError
from hrleval.trees import Array, Tree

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
            check_normal(info)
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
            seen += [copy.deepcopy(observation), as_number(reward), *endings]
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


def check_normal(info: Mapping[str, Any]) -> None:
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


def as_number(value: Any) -> float:
    """Environments also give their scalars as arrays of one, and None for "not known yet"."""
    if value is None:
        return np.nan
    return float(value.item() if isinstance(value, np.ndarray) else value)
