"""One instance of a Gymnasium environment, and what it raises put into words."""

import contextlib
import copy
import dataclasses
import inspect
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from hrleval.envs.external.factory import EnvFactory
from hrleval.envs.external.mujoco_envs import (
    DmControlCamera,
    gymnasium_renderer,
    is_dm_control,
    mend_packages,
    model_and_data,
    robot_in_view,
)
from hrleval.envs.external.options import reset_with_options
from hrleval.envs.external.parameters import Parameters
from hrleval.envs.external.sharing import seed_own_generators
from hrleval.envs.external.workers import Fault
from hrleval.envs.external.wrappers import Env
from hrleval.errors import UserError, raised_at
from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from hrleval.envs.physics.dynamics import ModelParameters

TRIAL_SEEDS = range(2**31 - 8, 2**31)
"""The seeds of episodes that are not scored."""
TRIAL_STEPS = 64
FAILURES = (Exception, SystemExit)
"""What an environment may raise. Its `sys.exit` ends an episode, and never the job."""

_PARAMETER_TRIAL_STEPS, _PARAMETER_TRIAL_SECONDS = 1000, 0.5
_IMMOVABLE_DAMPING = 1e6
"""A joint with more is locked in effect, as those of the base of a Fetch robot are."""


class Start(NamedTuple):
    """How an episode begins: its seed, its reset options and its physical parameters."""

    seed: int
    options: Mapping[str, Any] = {}
    scale: Mapping[str, float] = {}
    values: Mapping[str, float] = {}


class EnvInstance:
    """One instance, known by its attributes alone. `MujocoInstance` also knows its model."""

    def __init__(
        self, env: Env, max_steps: int | None, factory: EnvFactory, undo: contextlib.ExitStack
    ) -> None:
        self.env, self.max_steps, self.factory, self._undo = env, max_steps, factory, undo
        self._step: Callable[[Any], tuple[Any, ...]] = env.step
        self._changed = False

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.env)

    def reset(self, start: Start) -> Tree:
        """Start an episode, and return its first observation."""
        if self.factory.reseeds:
            seed_own_generators(self.env, start.seed)
        if start.scale or start.values or self._changed:
            self.change(start.scale, start.values)
            self._changed = bool(start.scale or start.values)
        reset = self._parameters.around(self.env.reset) if self._changed else self.env.reset
        if start.options:
            observation, info = reset_with_options(reset, start.seed, start.options)
        else:
            observation, info = reset(seed=start.seed, options=None)
        if info:
            check_normal(info)
        if self._changed:
            self._parameters.check_held()
        return observation

    def step(self, action: Any) -> tuple[Any, ...]:
        """Take a step, and return Gymnasium's five results."""
        return self._step(action)

    def change(self, scale: Mapping[str, float], values: Mapping[str, float]) -> None:
        """Set physical parameters; those that are not named go back to nominal."""
        self._parameters.apply(scale, values)
        self._step = self._parameters.around(self.env.step)

    def check_names(self, scale: Sequence[str], values: Sequence[str]) -> None:
        """Refuse names of physical parameters that cannot be scaled, or cannot be set."""
        self._parameters.check_names(scale, values)

    def is_idle(self, name: str) -> bool:
        """Whether this parameter changes nothing in a trial, which may just be too short.

        One that matters once a switch is on, as LunarLander's wind does, is refused. So is one
        from which the constructor derives other values, as those would not follow.
        """
        if self._constructor_differs(name):
            raise UserError(
                f"the constructor derives other values from '{name}', which would not follow a "
                f"change of it; set or sweep env.kwargs.{name} instead"
            )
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
        """Hold a force (3,), in newtons, on a body until the next push or reset."""
        raise UserError("this environment has no bodies to push: only MuJoCo ones do")

    def render(self) -> Array:
        """Return a picture (height, width, 3), without opening a window."""
        from unittest import mock  # It imports asyncio, which would slow each worker's start.

        draw = self._parameters.around(self.env.render) if self._changed else self.env.render
        with mock.patch.dict(os.environ, self._off_screen()):
            picture = draw()
        if not isinstance(picture, np.ndarray):
            raise UserError("this environment cannot be drawn: it has no rgb_array render mode")
        return picture.copy()

    def close(self) -> None:
        """Put its wrappers back as they were, and close it unless the user keeps it."""
        self._undo.close()
        if not self.factory.borrowed:
            with contextlib.suppress(*FAILURES):  # It may be broken, and its results are in.
                self.env.close()

    def _matters(self, name: str) -> bool | None:
        """Whether doubling it changes a trial; `None` if that fails, which a run would report."""
        doubled = {name: 2 * self._parameters.nominal[name] or 1}
        try:
            return _differ(self._trial({}), self._trial(doubled))
        except FAILURES:
            return None

    def _constructor_differs(self, name: str) -> bool:
        """Whether the constructor's keyword of this name acts otherwise than the attribute."""
        keywords = inspect.signature(type(self.env.unwrapped)).parameters
        if name not in keywords or self.factory.isolation:
            return False
        nominal = self._parameters.nominal[name]
        value = nominal + 1 if isinstance(nominal, int) else 0.875 * nominal or 0.125
        factory = dataclasses.replace(self.factory, kwargs={**self.factory.kwargs, name: value})
        with contextlib.suppress(*FAILURES), contextlib.ExitStack() as made:
            by_keyword, by_attribute, again = (
                made.enter_context(contextlib.closing(new_instance(source)))
                for source in (factory, self.factory, factory)
            )
            if getattr(by_keyword.env.unwrapped, name) == value:
                expected = by_keyword._trial({})
                repeats = not _differ(expected, again._trial({}))
                return repeats and _differ(expected, by_attribute._trial({name: value}))
        return False

    def _trial(self, values: Mapping[str, float]) -> list[Any]:
        """Return the observation, reward and endings of each step under fixed random actions."""
        actions = copy.deepcopy(self.env.action_space)
        actions.seed(0)
        seen = [copy.deepcopy(self.reset(Start(TRIAL_SEEDS[0], values=values)))]
        deadline = time.monotonic() + _PARAMETER_TRIAL_SECONDS
        for step in range(min(self.max_steps or _PARAMETER_TRIAL_STEPS, _PARAMETER_TRIAL_STEPS)):
            observation, reward, *endings, _ = self.step(actions.sample())
            seen.append([copy.deepcopy(observation), as_number(reward), *endings])
            if any(endings) or (step >= TRIAL_STEPS and time.monotonic() > deadline):
                break
        return seen

    def _off_screen(self) -> dict[str, str]:
        """Get ready to draw, and return the variables that keep a window from opening."""
        return {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


class MujocoInstance(EnvInstance):
    """An instance with a MuJoCo model, such as every `MujocoEnv`, and dm_control's through Shimmy.

    Parameters such as `mass.torso` go to the model, and all others to attributes. MuJoCo is
    imported in the methods, so that the workers of other environments never load it.
    """

    def __init__(self, env: Env, *details: Any) -> None:
        from hrleval.envs.physics.cpu import silence_mujoco_log

        silence_mujoco_log()
        super().__init__(env, *details)
        self._base: Any = env.unwrapped
        self._find_model()
        self._model_changes: tuple[dict[str, float], dict[str, float]] = ({}, {})
        """The factors and the values that this episode gives to the model."""
        self._written: dict[str, Array] = {}
        """The fields of the model that were changed, as they were left."""
        self._pushed: int | None = None
        self._camera: DmControlCamera | None = None

    @cached_property
    def _dynamics(self) -> "ModelParameters":
        from hrleval.envs.physics.dynamics import ModelParameters

        self._nominal = copy.copy(self._model)
        return ModelParameters(self._nominal)

    def reset(self, start: Start) -> Tree:
        self._release()
        self._close_camera()  # It holds a copy of the terrain, which a reset may change.
        observation = super().reset(start)
        model = self._model
        self._find_model()
        if self._model is not model:  # The reset compiled a new one.
            vars(self).pop("_dynamics", None)
            self._written, self._pushed = {}, None
        if any(self._model_changes):
            self._change_after_reset()
        self._warnings = self._data.warning.number
        return observation

    def step(self, action: Any) -> tuple[Any, ...]:
        """MuJoCo answers a divergence by resetting itself; only its warning counters tell."""
        result = self._step(action)
        if np.count_nonzero(self._warnings):
            import mujoco

            kind = mujoco.mjtWarning(int(np.argmax(self._warnings)))
            raise Fault(f"physics diverged ({kind.name})")
        return result

    def change(self, scale: Mapping[str, float], values: Mapping[str, float]) -> None:
        (model_scale, scale), (model_values, values) = _split(scale), _split(values)
        self._model_changes = model_scale, model_values
        if model_scale or model_values or self._written:
            self._change_model()
        super().change(scale, values)

    def check_names(self, scale: Sequence[str], values: Sequence[str]) -> None:
        attributes = self._parameters.names
        model = [
            {name: np.zeros(0) for name in names if _is_physical(name) or name not in attributes}
            for names in (scale, values)
        ]
        self._dynamics.fields(0, *model)
        super().check_names(
            *([n for n in names if not _is_physical(n)] for names in (scale, values))
        )

    def is_idle(self, name: str) -> bool:
        return not _is_physical(name) and super().is_idle(name)

    def push(self, body: str | None, force: Array) -> None:
        from hrleval.envs.physics.cpu import pushed_body

        self._release()
        self._pushed = pushed_body(self._model, body)
        damping = self._model.dof_damping[self._model.dof_bodyid == self._pushed]
        if body is None and damping.min() > _IMMOVABLE_DAMPING:
            raise UserError(
                f"pushing the root, '{self._model.body(self._pushed).name}', would change nothing, "
                "as it is held in place; name another body with perturbation.body"
            )
        self._data.xfrc_applied[self._pushed, :3] = force

    def render(self) -> Array:
        if is_dm_control(self._base):
            mend_packages()  # The user's function may have been the first to import MuJoCo.
            self._camera = self._camera or DmControlCamera(self._base)
            return self._camera.picture()
        with robot_in_view(self._base, self.factory.kwargs):
            return super().render()

    def close(self) -> None:
        self._close_camera()
        if viewer := self._take_over_opengl():
            viewer.con.free()  # Freed later, it would delete the buffers of another instance.
        super().close()

    def _off_screen(self) -> dict[str, str]:
        from hrleval.envs.physics import opengl

        if not self._take_over_opengl():
            opengl.open_context(1, 1).free()  # Says what to install, if anything is missing.
        return {"MUJOCO_GL": opengl.backend().replace("cgl", "glfw")}  # Gymnasium has no cgl.

    def _find_model(self) -> None:
        found = model_and_data(self._base)
        assert found is not None
        self._model, self._data = found

    def _change_model(self) -> None:
        self._apply(self._dynamics)
        fields = self._dynamics.fields(0, {}, {})
        self._written = {name: attrgetter(name)(self._model).copy() for name in fields}

    def _apply(self, dynamics: "ModelParameters") -> None:
        # In deriving its constants, MuJoCo would undo the weld by which Fetch moves its gripper.
        constraints = self._model.eq_data.copy()
        dynamics.apply_to_model(self._model, *self._model_changes)
        self._model.eq_data[:] = constraints

    def _change_after_reset(self) -> None:
        """Change the model again if the reset has replaced it, or has written over the changes.

        What the reset wrote counts as nominal for this episode, so that a scale applies to it.
        """
        import mujoco

        from hrleval.envs.physics.dynamics import ModelParameters

        live = {name: attrgetter(name)(self._model) for name in self._written}
        if not live:
            self._change_model()
        elif all(np.array_equal(live[name], self._written[name]) for name in live):
            return
        else:
            for name, field in live.items():
                nominal = attrgetter(name)(self._nominal)
                np.copyto(field, nominal, where=field == self._written[name])
            self._apply(ModelParameters(self._model))
        mujoco.mj_forward(self._model, self._data)

    def _close_camera(self) -> None:
        if self._camera:
            self._camera.close()
            self._camera = None

    def _release(self) -> None:
        if self._pushed is not None:
            self._data.xfrc_applied[self._pushed, :3] = 0

    def _take_over_opengl(self) -> Any:
        """Make this instance's viewer current, and return it; Gymnasium expects only one."""
        viewer = getattr(gymnasium_renderer(self._base), "viewer", None)
        if viewer:
            viewer.make_context_current()
        return viewer


def new_instance(factory: EnvFactory, slot: int = 0) -> EnvInstance:
    """Make an instance for a slot."""
    undo = contextlib.ExitStack()
    env, max_steps = factory.make(undo, slot)
    _ = env.observation_space  # Asking for it makes OGBench's arms compile their model.
    kind = MujocoInstance if model_and_data(env.unwrapped) else EnvInstance
    return kind(env, max_steps, factory, undo)


def _is_physical(name: str) -> bool:
    from hrleval.envs.physics.dynamics import KINDS

    return name.partition(".")[0] in KINDS


def _split(amounts: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """Return those for the model, and those for attributes."""
    physical = {name: amount for name, amount in amounts.items() if _is_physical(name)}
    return physical, {name: amounts[name] for name in amounts.keys() - physical.keys()}


def _differ(trial: list[Any], other: list[Any]) -> bool:
    """Whether two trials differ in the steps that both had time for."""
    steps = min(len(trial), len(other))
    return not data_equivalence(trial[:steps], other[:steps], exact=True)


def check_normal(info: Mapping[str, Any]) -> None:
    """Raise a `Fault` if the simulator says that it failed: `abnormal` is true, or the cause."""
    if flag := info.get("abnormal"):
        raise Fault(f"abnormal: {flag}" if isinstance(flag, str) else "flagged as abnormal")


def describe(error: BaseException, lead: str = "") -> str:
    """Return one line with the exception, and the place that raised it."""
    if isinstance(error, Fault):
        return str(error)
    place = raised_at(error)
    message = f"{type(error).__name__}: {' '.join(str(error).split())}"
    if isinstance(error, SystemExit):
        message = f"the environment called sys.exit({error.code!r})"
    return f"{lead}{message} ({Path(place.filename).name}:{place.lineno})"


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn whatever the user's environment raises into a message."""
    try:
        yield
    except UserError:
        raise
    except FAILURES as error:
        raise UserError(f"{what}: {describe(error)}") from error


def as_number(value: Any) -> float:
    """Read a scalar, which may also come as an array of one, or as None for "not known yet"."""
    if value is None:
        return np.nan
    return float(value.item() if isinstance(value, np.ndarray) else value)
