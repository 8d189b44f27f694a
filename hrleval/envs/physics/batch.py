"""What every environment that MuJoCo simulates shares, and what it needs to run on Warp too."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import mujoco
import numpy as np

from hrleval.envs.physics.camera import Camera
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.protocols import Columns, EnvBatch, Step
from hrleval.protocols.tuning import StepContext
from hrleval.trees import Array, Namespace, Tree, put, take

_STATE = ("time", "qpos", "qvel", "act", "qacc_warmstart", "ctrl", "xfrc_applied", "mocap_pos")
"""The fields of `MjData` from which a simulation goes on exactly as it would have."""


class ControlStep(NamedTuple):
    """What the physics does for one action."""

    substeps: int
    fields: frozenset[str] = frozenset()
    """The fields of `MjData` or `MjModel` that the task reads, besides `qpos` and `qvel`."""
    current: bool = False
    """Whether positions and velocities are derived anew after the last substep (`mjSTAGE_VEL`)."""
    recorded: frozenset[str] = frozenset()
    """Fields that the task reads after every substep, as `recorded_NAME` (n, substeps, ...).

    With `sensordata` among them, `current` also brings the contact sensors up to date.
    """


class Scored(NamedTuple):
    """What a task makes of a control step of all its slots."""

    step: Step
    kept: Columns = MappingProxyType({})
    """New values for some of the batch's `kept` arrays."""
    moved: Columns = MappingProxyType({})
    """New values of `mocap_pos` or `geom_size`, for the next step."""
    ending: Array | None = None
    """Indices (n,) into the batch's `endings`, if it has several. They count where it ended."""


class MujocoBatch(EnvBatch, ABC):
    """Base of the batches that MuJoCo simulates. It gives them dynamics, pushes and pictures.

    `reset` and `step` work on NumPy arrays and `physics`. With `physics=warp`, resets still do,
    but a step is `controls`, then `control_step`, then `score_batch`. Those two methods are given
    every slot at once, and may be recorded as a CUDA graph. So they write to no array, never
    branch on values, and pass the host's constants through `xp.asarray`.
    """

    physics: CpuPhysics
    control_step: ControlStep
    kept: Mapping[str, Array]
    """The task's own arrays (slots, ...), which a reset fills and a step reads or changes."""
    camera: Camera | None = None
    """Present if the batch was built to be drawn."""

    def controls(self, xp: Namespace, kept: Columns, action: Array) -> Array:
        """Return MuJoCo's `ctrl` for the actions: (n, actuators) or (n, substeps, actuators)."""
        return action

    @abstractmethod
    def score_batch(self, xp: Namespace, fields: Columns, kept: Columns, action: Array) -> Scored:
        """Score the control step that led to `fields`, which have MuJoCo's names and shapes."""

    def save_state(self, slots: Array) -> Tree:
        return take(self._live_state(), slots)

    def load_state(self, slots: Array, state: Tree) -> None:
        put(self._live_state(), slots, state)

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        self.physics.set_dynamics(slots, scale, values)

    def set_step_context(self, context: StepContext) -> None:
        """Enter `context` around each call into MuJoCo's batch, which needs no Python."""
        self.physics.step_context = context

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        self.physics.push(slots, body, force)

    def render(self, slot: int) -> Array:
        if self.camera is None:
            return super().render(slot)
        qpos, forces = self.physics.qpos[slot], self.physics.forces[slot]
        return self.camera.picture(qpos, forces, self.placements_in_view(slot))

    def picture(self, slot: int, qpos: Array) -> Array:
        """Put a slot into a pose that was simulated elsewhere, and return its picture."""
        self.physics.qpos[slot] = qpos
        self.physics.forward(np.array([slot]), mujoco.mjtStage.mjSTAGE_POS)
        return self.render(slot)

    def placements_in_view(self, slot: int) -> Iterable[Array]:
        """Return positions and sizes (mocap bodies, 6). The picture draws the bodies at each."""
        return ()

    def close(self) -> None:
        if self.camera is not None:
            self.camera.close()
            self.camera = None

    def _live_state(self) -> Tree:
        """Return the arrays (slots, ...) that steps change. Obstacles may change their size."""
        physics = {name: self.physics.batch.bind(name) for name in _STATE}
        if self.physics.batch.expanded("geom_size") is not None:
            physics["geom_size"] = self.physics.batch.expand("geom_size")
        return {"physics": physics, "kept": dict(self.kept)}
