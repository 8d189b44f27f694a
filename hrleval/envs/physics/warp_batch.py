"""Moves the steps of a `MujocoBatch` to MuJoCo Warp, and its task to torch on the same device.

Episodes still start on the CPU. They therefore have the very same draws, first observations and
physical parameters on both back ends, and a reset costs no step of the whole batch.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from hrleval.envs.physics.batch import MujocoBatch
from hrleval.envs.physics.warp import (
    DIVERGED,
    OVERFLOWED,
    PLACED,
    REPEATABLE,
    STATE,
    WarpPhysics,
    choose_device,
)
from hrleval.nn.tensors import Graphed, Tensors
from hrleval.protocols import Columns, EnvBatch, EnvContext, Episode, Step
from hrleval.protocols.families import ReportsEpisodeMetrics
from hrleval.trees import Array, Namespace, Tree, take, to_host, tree_map, zeros_for

_FAULTS = (
    "non-finite action",
    "physics diverged",
    "physics ran out of room for contacts or constraints",
    "non-finite reward",
)


class _Status(NamedTuple):
    """All that the host reads in each step, with an entry for every slot."""

    terminated: Any
    ending: Any
    fault: Any
    """An index into `_FAULTS`, or -1."""
    needs_room: Any
    """The bits of the buffers that should grow. If any slot has one, the step was not taken."""


class WarpBatch(EnvBatch, ReportsEpisodeMetrics):
    """The batch `host`, with its steps on Warp's device.

    Warp always advances every world. So the state of each slot is held apart from Warp's, and is
    replaced only if the slot was asked to step and nothing went wrong. That also lets a step be
    taken again with larger buffers.
    """

    def __init__(self, host: MujocoBatch, context: EnvContext, is_pure: bool) -> None:
        self.host, self.num_slots, self._is_pure = host, host.num_slots, is_pure
        self.observation_space, self.action_space = host.observation_space, host.action_space
        self.max_steps, self.fps = host.max_steps, host.fps
        self.metrics, self.endings = host.metrics, host.endings

        self._device = choose_device(context.device)
        self.tensors = xp = Tensors(self._device)
        determinism = REPEATABLE if context.repeatable else 0
        self.physics = WarpPhysics(host.physics, host.control_step, self._device, determinism)
        everyone = np.arange(self.num_slots)
        self.physics.copy_parameters(everyone, xp)
        self.state = self._uploaded(self._host_state(), everyone)
        """MuJoCo's state of every slot, by field."""
        self.kept = self._uploaded(host.kept, everyone)
        """The device's copy of the task's own arrays."""
        self._action: Any = xp.zeros((self.num_slots, *(host.action_space.shape or ())), np.float32)
        self._live = xp.zeros(self.num_slots, bool)
        self._blank = zeros_for(self.observation_space, 0)
        self._endings = np.full(self.num_slots, -1)
        self._reset_errors: dict[int, str] = {}
        self._record_graphs()

    def __getattr__(self, name: str) -> Any:
        """Pass on what else the host's batch offers, such as the courses that it drew."""
        return getattr(self.host, name)

    def use_tensors(self, device: str) -> None:
        if device == self._device:  # Else the agent's networks are on the CPU.
            self.xp = self.tensors

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        observation, rows = self.host.reset(slots, episodes), self.tensors.asarray(slots)
        if self.physics.copy_parameters(slots, self.tensors):
            self._record_graphs()
        for arrays, sources in ((self.state, self._host_state()), (self.kept, self.host.kept)):
            for name, values in self._uploaded(sources, slots).items():
                arrays[name][rows] = values
        self._reset_errors |= self.host.physics.errors(slots)
        return tree_map(self.xp.asarray, observation)

    def step(self, slots: Array, action: Array) -> Step:
        rows = self.tensors.asarray(slots)
        self._action[rows] = self.tensors.asarray(action, np.float32)
        self._live.zero_().index_fill_(0, rows, True)
        while True:
            self._load()
            self.physics.advance()
            results, flags = self._score()
            results = take(results, rows)  # A copy, since the next step overwrites them.
            status = _Status(*to_host(flags))  # The one wait for the device.
            if not self.physics.grow(int(np.bitwise_or.reduce(status.needs_room))):
                break
            self._record_graphs()

        if self.xp is np:
            results = tree_map(to_host, results)
        self._endings[slots] = status.ending[slots]
        terminated, errors = status.terminated[slots] > 0, self._errors(slots, status.fault)
        return Step(**results, terminated=terminated, errors=errors)

    def ending(self, slots: Array) -> Array:
        return self._endings[slots]

    def episode_metrics(self, slots: Array) -> Columns:
        """Return the host's own columns, which can rest only on what it drew at the reset."""
        host = self.host
        return host.episode_metrics(slots) if isinstance(host, ReportsEpisodeMetrics) else {}

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        self.host.set_dynamics(slots, scale, values)
        self.physics.refuse_shared_parameters(slots)

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        self.host.push(slots, body, force)
        pushes = self._uploaded({"forces": self.host.physics.batch.bind("xfrc_applied")}, slots)
        self.state["xfrc_applied"][self.tensors.asarray(slots)] = pushes["forces"]

    def render(self, slot: int) -> Array:
        return self.host.picture(slot, to_host(self.state["qpos"][slot]))

    def close(self) -> None:
        self.host.close()
        # The graphs refer back to this batch, so the GPU's memory would wait for the collector.
        vars(self).pop("_load", None)
        vars(self).pop("_score", None)

    def _host_state(self) -> dict[str, Array]:
        batch = self.host.physics.batch
        state = {name: batch.bind(name) for name in (*STATE, *PLACED)}
        if (sizes := batch.expanded("geom_size")) is not None:  # The task resizes its obstacles.
            state["geom_size"] = sizes
        return {name: values for name, values in state.items() if values.size}

    def _uploaded(self, arrays: Mapping[str, Array], slots: Array) -> dict[str, Any]:
        """Return these slots' rows on the device, with real numbers in Warp's precision."""
        uploaded = {}
        for name, values in arrays.items():
            dtype = np.float32 if values.dtype.kind == "f" else values.dtype
            uploaded[name] = self.tensors.asarray(values[slots].astype(dtype))
        return uploaded

    def _errors(self, slots: Array, faults: Array) -> dict[int, str]:
        errors = {slot: _FAULTS[faults[slot]] for slot in slots[faults[slots] >= 0].tolist()}
        for slot in [slot for slot in self._reset_errors if slot in slots]:
            errors[slot] = self._reset_errors.pop(slot)
        return errors

    def _record_graphs(self) -> None:
        """Start the graphs anew, as is needed whenever one of Warp's fields has moved."""
        self._load = Graphed(self._load_worlds, self._device)
        self._score: Callable[[], tuple[dict[str, Tree], Tensor]] = (
            Graphed(self._score_worlds, self._device)
            if self._is_pure
            else partial(self._score_worlds, self.tensors)
        )

    def _load_worlds(self, xp: Namespace) -> None:
        """Write each slot's state and controls into its world.

        An idle world copies a live one. In a state of its own it might have diverged, and would
        then keep the solver going and use up the contacts that all worlds share.
        """
        first_live = self._live.to(torch.uint8).argmax()
        source = xp.where(self._live, xp.arange(self.num_slots), first_live)
        for name, values in self.state.items():
            self.physics.fields[name].copy_(values[source])
        controls = self.host.controls(xp, self.kept, self._action)[source]
        self.physics.controls.copy_(controls[:, None] if controls.ndim == 2 else controls)

    def _score_worlds(self, xp: Namespace) -> tuple[dict[str, Tree], Tensor]:
        """Score the step, and keep its outcome for the slots that took it.

        Return the fields of a `Step` that stay on the device, and the rows of a `_Status`.
        """
        fields: Mapping[str, Any] = self.physics.fields
        overflow = fields["overflow"]
        step, kept, moved, ending = self.host.score_batch(xp, fields, self.kept, self._action)
        # A huge force can overflow float32 inside the solver, which then silently ignores it.
        state = xp.concatenate([fields[k] for k in ("qpos", "qvel", "qacc_smooth")], axis=1)
        diverged = (overflow & DIVERGED > 0) | ~(state.abs() < mujoco.mjMAXVAL).all(axis=1)
        faults = xp.stack(
            [
                ~xp.isfinite(self._action).all(axis=1),
                diverged,
                overflow & OVERFLOWED > 0,
                ~xp.isfinite(step.reward),
            ]
        )
        failed = faults.any(axis=0)
        fault = xp.where(failed, faults.to(torch.uint8).argmax(axis=0), -1)
        needs_room = xp.where(self._live & ~diverged, overflow & self.physics.growable, 0)

        seen = tree_map(lambda x, like: xp.asarray(x, like.dtype), step.observation, self._blank)
        reward = xp.asarray(step.reward, float)
        # Copied, since they may be views of the arrays that are overwritten next.
        results = tree_map(
            torch.clone, {"observation": seen, "reward": reward, "info": {**step.info}}
        )
        taken = self._live & ~failed & ~needs_room.any()
        _overwrite(self.state, {**{k: fields[k] for k in STATE if k in fields}, **moved}, taken)
        _overwrite(self.kept, kept, taken)

        ending = xp.full(self.num_slots, 0 if self.endings else -1) if ending is None else ending
        status = _Status(step.terminated, ending, fault, needs_room)
        return results, xp.stack([xp.asarray(row, np.int32) for row in status])


def _overwrite(arrays: Mapping[str, Tensor], news: Mapping[str, Any], rows: Tensor) -> None:
    """Give the chosen rows of some arrays their new values; `rows` is a mask.

    All are computed before any is written, since a new value may be a view of an old one.
    """
    chosen = {
        name: torch.where(rows.reshape(-1, *[1] * (new.ndim - 1)), new, arrays[name])
        for name, new in news.items()
    }
    for name, values in chosen.items():
        arrays[name].copy_(values)
