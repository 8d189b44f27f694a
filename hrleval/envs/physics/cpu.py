"""MuJoCo on the CPU: a batch of simulations that reports its silent failures."""

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from hrleval.trees import Array


class CpuPhysics:
    """`mujoco.batch.Batch`, with one `MjData` per slot so that every bound field is that slot's."""

    def __init__(self, model: mujoco.MjModel, num_slots: int, threads: int) -> None:
        _silence_mujoco_log()
        self.model = model
        self.batch = Batch(model, num_slots, threads, persistent=True)
        self.qpos = self.batch.bind("qpos")
        self.qvel = self.batch.bind("qvel")
        self.ctrl = self.batch.bind("ctrl")
        self._warning_counts = self.batch.warning[:, :, 1]
        self._raised: dict[int, str] = {}

    def reset(self, slots: Array) -> None:
        """Return these slots to the model's defaults, mocap bodies included."""
        self.batch.reset(slots, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for slot in slots.tolist():
            self._raised.pop(slot, None)

    def step(self, slots: Array, substeps: int, stage: int = mujoco.mjtStage.mjSTAGE_NONE) -> None:
        """Advance these slots. One that fails leaves the others running, and shows in `errors`."""
        try:
            self.batch.step(slots, substeps, stage)
        except SimulationError as error:
            self._raised |= {slot: self.batch.error(slot) for slot in error.ids.tolist()}

    def errors(self, slots: Array) -> dict[int, str]:
        """Why each of these slots has failed since its reset, if it has.

        MuJoCo answers a divergence by resetting the simulation and carrying on; only its warning
        counters tell.
        """
        counts = self._warning_counts[slots]
        if not self._raised and not counts.any():
            return {}
        warned = {
            int(slots[row]): f"physics diverged ({mujoco.mjtWarning(int(kind)).name})"
            for row, kind in np.argwhere(counts)
        }
        return warned | {s: f"physics failed: {e}" for s, e in self._raised.items() if s in slots}


def _silence_mujoco_log() -> None:
    """Warnings become error rows; MuJoCo would also drop a log file into the current folder."""
    config = mujoco.MjLogConfig.get()
    config.logto_file = config.logto_console = False
    config.set()
