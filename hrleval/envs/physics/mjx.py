"""MuJoCo under JAX: the substeps of a control step, as a pure function of many worlds."""

import contextlib
import copy
import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from hrleval.trees import Array

with contextlib.redirect_stdout(io.StringIO()):  # It remarks on Warp, which is not used here.
    from mujoco import mjx

Worlds: TypeAlias = Mapping[str, Any]
"""Fields of `MjData` and of `MjModel`, under the names that `Batch` takes, with a row per slot."""

STATE = ("qpos", "qvel", "qacc_warmstart")
INPUTS = ("ctrl", "xfrc_applied", "mocap_pos")
FAULTS = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC")


class Stepped(NamedTuple):
    """Worlds after a control step."""

    qpos: Any
    qvel: Any
    qacc_warmstart: Any
    xpos: Any
    xquat: Any
    cfrc_ext: Any
    """As the last substep solved them."""
    touches: Any
    """(substeps, contact sensors, 4): how many contacts followed each, and where one was."""
    fault: Any
    """The first of `FAULTS` that MuJoCo would have warned of, or -1."""


class MjxPhysics:
    """One model, of which each world may have its own parameters."""

    def __init__(self, model: mujoco.MjModel, device: Any) -> None:
        sensors = np.flatnonzero(model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT)
        self._watched = model.sensor_objid[sensors]
        self._partners = np.array([_geoms_under(model, model.sensor_refid[i]) for i in sensors])
        # MJX refuses a contact sensor that names a subtree, so `_touches` does their work.
        model = copy.copy(model)
        model.sensor_reftype[sensors] = mujoco.mjtObj.mjOBJ_UNKNOWN
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        self._model = mjx.put_model(model, device, impl="jax")
        self._blank = mjx.make_data(model, device, impl="jax")

    def step(self, worlds: Worlds, live: Any, substeps: int) -> Stepped:
        """Advance the `live` worlds; the other rows mean nothing.

        The solver iterates until the slowest world is done, so idle ones copy a live one.
        """
        source = jnp.where(live, jnp.arange(len(live)), jnp.argmax(live))
        worlds = {name: rows[source] for name, rows in worlds.items()}
        with _faithful_and_fast():
            return jax.vmap(lambda world: self._step_one(world, substeps))(worlds)

    def _step_one(self, world: Worlds, substeps: int) -> Stepped:
        own = {name: value for name, value in world.items() if name in STATE + INPUTS}
        model = self._model.tree_replace({k: v for k, v in world.items() if k not in own})

        def substep(before: mjx.Data, _: None) -> tuple[mjx.Data, Any]:
            after = mjx.step(model, before)
            checked = before.qpos, before.qvel, after.qacc
            sound = jnp.stack([(jnp.abs(x) < mujoco.mjMAXVAL).all() for x in checked])
            return after, (self._touches(after), ~sound)

        data, (touches, faults) = jax.lax.scan(substep, self._blank.replace(**own), length=substeps)
        cfrc_ext = mjx.rne_postconstraint(model, data)._impl.cfrc_ext
        data = mjx.kinematics(model, data)
        if len(self._watched):  # A substep finds the contacts of the pose before it.
            last = self._touches(mjx.collision(model, data))
            touches = jnp.concatenate([touches[1:], last[None]])
        fault = jnp.where(faults.any(), faults.argmax() % len(FAULTS), -1)
        state = data.qpos, data.qvel, data.qacc_warmstart
        return Stepped(*state, data.xpos, data.xquat, cfrc_ext, touches, fault)

    def _touches(self, data: mjx.Data) -> Any:
        if not len(self._watched):
            return jnp.zeros((0, 4))
        contact, partners = data._impl.contact, jnp.asarray(self._partners)
        is_watched = contact.geom == self._watched[:, None, None]
        found = (is_watched & partners[:, contact.geom[:, ::-1]]).any(axis=2)
        found &= contact.dist < contact.includemargin
        return jnp.column_stack([found.sum(axis=1), contact.pos[found.argmax(axis=1)]])


@contextlib.contextmanager
def _faithful_and_fast() -> Iterator[None]:
    """Trace with full float32 products, which a GPU would round, and a line search that can stop.

    For the sake of gradients, MJX takes all 50 steps of every line search and discards those after
    it has converged. Stopping there gives the same result.
    """

    def until_done(going: Any, step: Any, start: Any, _most: int) -> Any:
        return jax.lax.while_loop(going, step, start)

    with (
        jax.default_matmul_precision("highest"),
        mock.patch("mujoco.mjx._src.solver._while_loop_scan", until_done),
    ):
        yield


def _geoms_under(model: mujoco.MjModel, top: int) -> Array:
    """Whether each geom is on this body or its limbs; -1 stands for the world."""
    inside = np.arange(model.nbody) == max(top, 0)
    for body in range(1, model.nbody):
        inside[body] |= inside[model.body_parentid[body]]
    return inside[model.geom_bodyid]
