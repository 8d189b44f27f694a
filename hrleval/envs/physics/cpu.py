"""MuJoCo on the CPU: a batch of simulations that reports its silent failures."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from hrleval.envs.physics.dynamics import ModelParameters
from hrleval.errors import UserError, unknown
from hrleval.protocols import Columns
from hrleval.protocols.tuning import StepContext
from hrleval.trees import Array


class CpuPhysics:
    """`mujoco.batch.Batch`, with physical parameters and pushes for each slot.

    If `persistent`, each slot has an `MjData` of its own, so that every bound field is that slot's.
    Without, steps are a little faster, and only the fields that a call computes may be read.
    """

    def __init__(
        self, model: mujoco.MjModel, num_slots: int, threads: int, persistent: bool = True
    ) -> None:
        silence_mujoco_log()
        model.opt.disableflags |= _idle_stages(model)
        self.model = model
        self.batch = Batch(model, num_slots, threads, persistent)
        self.qpos = self.batch.bind("qpos")
        self.qvel = self.batch.bind("qvel")
        self.ctrl = self.batch.bind("ctrl")
        self.forces = self.batch.bind("xfrc_applied")[:, :, :3]
        self._warning_counts = self.batch.warning[:, :, 1]
        self._raised: dict[int, str] = {}
        self.step_context: StepContext = nullcontext
        """Is entered around each call that advances the simulation."""
        self._records: dict[tuple[str, int], Array] = {}

    def reset(self, slots: Array) -> None:
        """Return these slots to the model's defaults, mocap bodies and pushes included."""
        self.batch.reset(slots, stage=mujoco.mjtStage.mjSTAGE_NONE)
        if self._raised:
            self._raised = {slot: e for slot, e in self._raised.items() if slot not in slots}

    def step(self, slots: Array, substeps: int, stage: int = mujoco.mjtStage.mjSTAGE_NONE) -> None:
        """Advance these slots. One that fails leaves the others running, and shows in `errors`."""
        self._noting_failures(self.batch.step, slots, substeps, stage)

    def step_and_sense(self, slots: Array, substeps: int) -> Array:
        """As `step` to `mjSTAGE_VEL`, with `sensordata` after each substep: (n, substeps, entries).

        Only sensors of positions, contacts and velocities are current.
        """
        latest = self.batch.bind("sensordata")
        before = np.zeros((len(slots), substeps, self.model.nsensordata))
        forces = np.zeros((len(slots), substeps, self.model.nbody, 6))
        out = {"sensordata": before, "cfrc_ext": forces}
        self._noting_failures(self.batch.rollout, substeps, record=[*out], ids=slots, out=out)
        self.forward(slots, mujoco.mjtStage.mjSTAGE_VEL)
        self._cfrc_ext[slots] = forces[:, -1]  # That stage has left another slot's there.
        return np.concatenate([before[:, 1:], latest[slots, None]], axis=1)

    def step_and_record(
        self, slots: Array, substeps: int, ctrl: Array, names: Sequence[str]
    ) -> dict[str, Array]:
        """Advance under `ctrl` (n, substeps or 1, nu), and return fields after each substep.

        The fields have an entry for each degree of freedom, so each result is (n, substeps, nv).
        The next call overwrites them, as new arrays of this size would be slow to come by.
        """
        shape = self.batch.nsim, substeps, self.model.nv
        for name in names:
            if (name, substeps) not in self._records:
                self._records[name, substeps] = np.zeros(shape)
        out = {name: self._records[name, substeps][: len(slots)] for name in names}
        self.ctrl[slots] = ctrl[:, 0]
        varying = ctrl if ctrl.shape[1] > 1 else None  # Setting it in each substep costs 2%.
        rollout = partial(self.batch.rollout, record=names, ids=slots, out=out)
        self._noting_failures(rollout, substeps, varying)
        return out

    def forward(self, slots: Array, stage: int) -> None:
        """Derive these slots' fields from their state, up to a stage of MuJoCo's pipeline."""
        self._noting_failures(self.batch.forward, slots, stage)

    def errors(self, slots: Array) -> dict[int, str]:
        """Return the cause for each of these slots that has failed since its reset.

        When a simulation diverges, MuJoCo resets it and carries on. Only its warning counters show
        that this has happened.
        """
        counts = self._warning_counts[slots]
        if not self._raised and not counts.any():
            return {}
        warned = {
            int(slots[row]): f"physics diverged ({mujoco.mjtWarning(int(kind)).name})"
            for row, kind in np.argwhere(counts)
        }
        return warned | {s: f"physics failed: {e}" for s, e in self._raised.items() if s in slots}

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        """Give these slots other physical parameters; see `EnvBatch.set_dynamics`."""
        self._dynamics.apply_to_batch(self.batch, slots, scale, values)

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        """Hold a force (n, 3) on a body of these slots; see `EnvBatch.push`."""
        pushed = pushed_body(self.model, body)
        self.forces[slots] = 0
        self.forces[slots, pushed] = force

    def body_mass(self, slots: Array) -> Array:
        """Return the masses that these slots have now, (n, bodies)."""
        changed = self.batch.expanded("body_mass")
        return np.tile(self.model.body_mass, (len(slots), 1)) if changed is None else changed[slots]

    def contact_forces(self, slots: Array) -> Array:
        """`cfrc_ext` as `mj_rnePostConstraint` gives it after a step of a persistent batch.

        `Batch` has no such call, and under RK4 a sensor would give other values.
        """
        data, forces = self._data, np.empty((len(slots), self.model.nbody, 6))
        computed = data.cfrc_ext
        for row, slot in enumerate(slots.tolist()):
            mujoco.mj_rnePostConstraint(self.model, self.batch.get_data(slot, data))
            forces[row] = computed
        return forces

    def _noting_failures(self, call: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        try:
            with self.step_context():
                call(*args, **kwargs)
        except SimulationError as error:
            self._raised |= {slot: self.batch.error(slot) for slot in error.ids.tolist()}

    @cached_property
    def _dynamics(self) -> ModelParameters:
        return ModelParameters(self.model)

    @cached_property
    def _cfrc_ext(self) -> Array:
        writable = self.batch.bind("cfrc_ext").view()
        writable.flags.writeable = True
        return writable

    @cached_property
    def _data(self) -> mujoco.MjData:
        return mujoco.MjData(self.model)


def pushed_body(model: mujoco.MjModel, name: str | None) -> int:
    """Return the id of the named body or, for `None`, of the robot's root."""
    if name is None:
        return int(model.dof_bodyid[0])
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name)
    moves = model.body_dofnum[model.body_weldid] > 0
    if index < 0:
        raise unknown("body", name, {model.body(i).name for i in np.flatnonzero(moves)} - {""})
    if not moves[index]:
        raise UserError(f"pushing '{name}' would change nothing: it is fixed to the world")
    return index


def silence_mujoco_log() -> None:
    """Stop MuJoCo from printing warnings and writing a log file. They become error rows."""
    config = mujoco.MjLogConfig.get()
    config.logto_file = config.logto_console = False
    config.set()


def _idle_stages(model: mujoco.MjModel) -> int:
    """Return the disable flags for the stages of a step that this model does not use.

    The mid-phase always stays on, because without it contacts can come in another order.
    """
    bit = mujoco.mjtDisableBit
    idle = {
        bit.mjDSBL_EQUALITY: model.neq == 0,
        bit.mjDSBL_FRICTIONLOSS: not (
            model.dof_frictionloss.any() or model.tendon_frictionloss.any()
        ),
        bit.mjDSBL_SENSOR: model.nsensor == 0,
        bit.mjDSBL_ISLAND: model.ntree == 1,
    }
    return sum(flag.value for flag, is_idle in idle.items() if is_idle)
