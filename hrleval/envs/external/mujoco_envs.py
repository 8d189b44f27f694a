"""Environments with a MuJoCo `model` and `data`, such as every `MujocoEnv`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from hrleval.envs.external.instance import EnvInstance, Start
from hrleval.envs.external.workers import Fault
from hrleval.envs.external.wrappers import Env
from hrleval.envs.physics import opengl
from hrleval.envs.physics.cpu import pushed_body, silence_mujoco_log
from hrleval.envs.physics.dynamics import KINDS, Dynamics
from hrleval.errors import UserError
from hrleval.trees import Array, Tree


def is_mujoco(env: Env) -> bool:
    """Whether `MujocoInstance` can change this environment's model and push its bodies."""
    model, data = (getattr(env.unwrapped, name, None) for name in ("model", "data"))
    return isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)


class MujocoInstance(EnvInstance):
    """An instance whose parameters, such as `mass.torso`, are the model's or else attributes."""

    def __init__(self, env: Env, *details: Any) -> None:
        silence_mujoco_log()
        super().__init__(env, *details)
        self._base: Any = env.unwrapped
        self._changed_model: mujoco.MjModel | None = None
        self._pushed: int | None = None

    @cached_property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self._base.model)

    def reset(self, start: Start) -> Tree:
        self._release()
        observation = super().reset(start)
        if self._changed_model not in (None, self._base.model):
            raise UserError("the model cannot be changed, as each reset loads it anew")
        self._warnings = self._base.data.warning.number
        return observation

    def step(self, action: Any) -> tuple[Any, ...]:
        """MuJoCo answers a divergence by resetting itself; only its warning counters tell."""
        result = self._step(action)
        if np.count_nonzero(self._warnings):
            kind = mujoco.mjtWarning(int(np.argmax(self._warnings)))
            raise Fault(f"physics diverged ({kind.name})")
        return result

    def change(self, scale: Mapping[str, float], values: Mapping[str, float]) -> None:
        (model_scale, scale), (model_values, values) = _split(scale), _split(values)
        if model_scale or model_values or self._changed_model:
            self._changed_model = self._base.model
            self._dynamics.apply_to_model(self._base.model, model_scale, model_values)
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
        self._release()
        self._pushed = pushed_body(self._base.model, body)
        self._base.data.xfrc_applied[self._pushed, :3] = force

    def close(self) -> None:
        if viewer := self._take_over_opengl():
            viewer.con.free()  # Freed later, it would delete the buffers of another instance.
        super().close()

    def _off_screen(self) -> dict[str, str]:
        if not self._take_over_opengl():
            opengl.open_context(1, 1).free()  # Says what to install, if anything is missing.
        return {"MUJOCO_GL": opengl.backend().replace("cgl", "glfw")}  # Gymnasium has no cgl.

    def _release(self) -> None:
        if self._pushed is not None:
            self._base.data.xfrc_applied[self._pushed, :3] = 0

    def _take_over_opengl(self) -> Any:
        """Make this instance's viewer current, and return it; Gymnasium expects only one."""
        viewer = getattr(getattr(self._base, "mujoco_renderer", None), "viewer", None)
        if viewer:
            viewer.make_context_current()
        return viewer


def _is_physical(name: str) -> bool:
    return name.partition(".")[0] in KINDS


def _split(amounts: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """Return those for the model, and those for attributes."""
    physical = {name: amount for name, amount in amounts.items() if _is_physical(name)}
    return physical, {name: amounts[name] for name in amounts.keys() - physical.keys()}
