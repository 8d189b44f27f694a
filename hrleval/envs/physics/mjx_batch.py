"""Moves the steps of a `MujocoBatch` to JAX's device.

Episodes still start on the CPU, so they have the very same draws, first observations and physical
parameters on both back ends, and a reset costs no step of the whole batch.
"""

import os
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrleval.envs.physics.batch import MujocoBatch
from hrleval.envs.physics.mjx import FAULTS, STATE, MjxPhysics, Stepped, Worlds
from hrleval.errors import UserError
from hrleval.nn.devices import resolve_device
from hrleval.protocols import Episode, Step
from hrleval.trees import Array, Tree, take, tree_map, zeros_for

_PARAMETERS = (
    "body_mass", "body_inertia", "dof_damping", "dof_armature", "opt.gravity", "geom_friction",
    "pair_friction", "actuator_gainprm", "actuator_biasprm", "actuator_forcerange",
    "body_invweight0", "dof_invweight0",
)  # fmt: skip
"""All that `Dynamics` changes in these models, then what MJX reads of the derived constants.

It changes geom priorities, which MJX compiles in, only where limbs grip each other. Here none do.
"""
_ROWS_AT_ONCE = 128
"""Slots reach the device in blocks of one size, so that no count needs compiling anew."""

_compiled: dict[tuple[str, int, Any], Any] = {}
"""Tracing a step takes seconds, so a sweep's jobs and their videos share it."""


class Advanced(NamedTuple):
    """A control step of every slot."""

    stepped: Stepped
    step: Step
    kept: Mapping[str, Any]
    """New values for some of the task's own arrays."""


class MjxBatch(MujocoBatch):
    """Comes before the CPU's batch among the bases of a class, which then calls `move`."""

    @abstractmethod
    def advance(self, physics: MjxPhysics, worlds: Worlds, kept: Worlds, live: Any) -> Advanced:
        """A control step under `worlds["ctrl"]`, as a pure function that JAX can trace."""

    def move(self, program: str, kept: Mapping[str, Array], device: str) -> None:
        """`program` tells apart all that `advance` may do; `kept` is what a reset fills for it."""
        self._kept, self._device = kept, _jax_device(device)
        self._stale = {name: np.zeros(self.num_slots, bool) for name in ("all", "forces")}
        self._resident = jax.device_put(self._rows(np.arange(self.num_slots)), self._device)
        self._shapes = zeros_for(self.observation_space, 0)
        key = program, self.num_slots, self._device
        if key not in _compiled:
            _compiled[key] = self._compile()
        self._control_step = _compiled[key]
        for stale in self._stale.values():
            stale[0] = True
        self._upload()  # Or the first step would compile this.

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        self._stale["all"][slots] = True
        return super().reset(slots, episodes)  # type: ignore[safe-super]

    def step(self, slots: Array, action: Array) -> Step:
        self._upload()
        ctrl, live = self._inputs()
        ctrl[slots], live[slots] = action, True
        self._resident, results = self._control_step(self._resident, ctrl, live)
        results = take(jax.device_get(results), slots)
        faults = results["fault"]
        errors = {
            int(slots[row]): f"physics diverged ({FAULTS[faults[row]]})"
            for row in np.flatnonzero(faults >= 0)
        }
        return Step(
            tree_map(lambda like, x: np.asarray(x, like.dtype), self._shapes, results["seen"]),
            results["reward"].astype(float),
            results["terminated"],
            info=results["info"],
            errors=errors | self.physics.errors(slots),
        )

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        super().push(slots, body, force)
        self._stale["forces"][slots] = True

    def render(self, slot: int) -> Array:
        if not self._stale["all"][slot]:
            self.physics.qpos[slot] = np.asarray(self._resident["worlds"]["qpos"])[slot]
        return super().render(slot)

    def _compile(self) -> Any:
        with jax.default_device(self._device):
            physics = MjxPhysics(self.physics.model, self._device)
            print("note: compiling the physics; the result is kept for later runs", file=sys.stderr)
            step = jax.jit(partial(self._traced_step, physics), donate_argnums=0)
            return step.lower(self._resident, *self._inputs()).compile()

    def _traced_step(self, physics: MjxPhysics, state: Tree, ctrl: Any, live: Any) -> Tree:
        worlds, kept = state["worlds"], state["kept"]
        stepped, step, news = self.advance(physics, worlds | {"ctrl": ctrl}, kept, live)
        moved = live & (stepped.fault < 0)

        def updated(old: Worlds, new: Worlds) -> Worlds:
            chosen = {k: jax.vmap(jnp.where)(moved, v, old[k]) for k, v in new.items()}
            return {**old, **{k: v.astype(old[k].dtype) for k, v in chosen.items()}}

        worlds = updated(worlds, {name: getattr(stepped, name) for name in STATE})
        results = {"seen": step.observation, "reward": step.reward, "terminated": step.terminated}
        results |= {"info": dict(step.info), "fault": stepped.fault}
        return {"worlds": worlds, "kept": updated(kept, news)}, results

    def _inputs(self) -> tuple[Array, Array]:
        count = self.num_slots
        return np.zeros((count, self.physics.model.nu), np.float32), np.zeros(count, bool)

    def _upload(self) -> None:
        """Send the slots that have been reset or pushed since the last step."""
        for kind, rows in (("all", self._rows), ("forces", self._forces)):
            slots, size = np.flatnonzero(self._stale[kind]), min(_ROWS_AT_ONCE, self.num_slots)
            self._stale[kind][slots] = False
            for start in range(0, len(slots), size):
                block = np.resize(slots[start : start + size], size)
                self._resident = _overwritten(self._resident, block, rows(block))

    def _rows(self, slots: Array) -> Tree:
        bound = {name: self.physics.batch.bind(name)[slots] for name in (*STATE, "xfrc_applied")}
        parameters = {name: self._parameter(name, slots) for name in _PARAMETERS}
        return {"worlds": bound | parameters, "kept": take(dict(self._kept), slots)}

    def _forces(self, slots: Array) -> Tree:
        forces = self.physics.batch.bind("xfrc_applied")[slots]
        return {"worlds": {"xfrc_applied": forces}, "kept": {}}

    def _parameter(self, name: str, slots: Array) -> Array:
        changed, nominal = self.physics.batch.expanded(name), attrgetter(name)(self.physics.model)
        return nominal[None].repeat(len(slots), axis=0) if changed is None else changed[slots]


@partial(jax.jit, donate_argnums=0)
def _overwritten(state: Tree, slots: Any, rows: Tree) -> Tree:
    return {
        part: arrays | {name: arrays[name].at[slots].set(new) for name, new in rows[part].items()}
        for part, arrays in state.items()
    }


def _jax_device(device: str) -> Any:
    """JAX's first GPU, or the one that `cuda:N` names; on a machine with none, its CPU."""
    # By default JAX would take three quarters of the GPU's memory, whatever torch needs.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    cache = os.getenv("JAX_COMPILATION_CACHE_DIR", str(Path.home() / ".cache" / "hrleval" / "jax"))
    jax.config.update("jax_compilation_cache_dir", cache)
    if jax.default_backend() == "cpu":
        if resolve_device(device) != "cpu":
            raise UserError(
                "physics=mjx would leave the GPU idle, as JAX does not find it; install the "
                "jax[cuda12] or jax[cuda13] that matches torch's CUDA, or use physics=cpu"
            )
        print("note: JAX finds no GPU, so physics=mjx is slower than physics=cpu", file=sys.stderr)
        return jax.devices()[0]
    return jax.devices()[int(device.partition(":")[2] or 0)]
