"""Contacts that count even if they last a single substep: with a gap, a bar, a ball or a wall."""

from types import ModuleType
from typing import NamedTuple

import mujoco
import numpy as np

from hrleval.trees import Array

_FOUND_AND_WHERE = sum(
    1 << field.value
    for field in (mujoco.mjtConDataField.mjCONDATA_FOUND, mujoco.mjtConDataField.mjCONDATA_POS)
)


def watch(spec: mujoco.MjSpec, geom: str, by: str | None = None) -> None:
    """Add a column to `Touches`: whether the geom is touched, by this body and its limbs if any."""
    sensor = spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_GEOM,
        objname=geom,
        intprm=[_FOUND_AND_WHERE, 0, 1],
    )
    if by is not None:
        sensor.reftype, sensor.refname = mujoco.mjtObj.mjOBJ_XBODY, by


def watched_entries(model: mujoco.MjModel) -> Array:
    """Where `sensordata` has the four readings of each watched geom."""
    is_watch = model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT
    return model.sensor_adr[is_watch, None] + np.arange(4)


class Touches(NamedTuple):
    """The watched geoms over a control step."""

    readings: Array
    """(n, substeps, watched, 4): how many contacts followed each substep, and where one was."""

    def happened(self, xp: ModuleType) -> Array:
        """Whether each was touched in any substep, (n, watched)."""
        return xp.any(self.readings[..., 0], axis=1)

    def last_point(self, xp: ModuleType, column: int) -> Array:
        """Where (n, 3) one watched geom was last touched, if it was."""
        latest_first = self.readings[:, ::-1, column]
        substep = xp.argmax(latest_first[..., 0] > 0, axis=1)
        return latest_first[xp.arange(len(substep)), substep, 1:]
