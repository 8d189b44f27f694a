"""Named physical parameters, such as `mass.torso`, as values of a MuJoCo model's fields."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from hrleval.envs.physics.changes import Change, changes
from hrleval.envs.physics.friction import Contacts
from hrleval.errors import UserError, unknown
from hrleval.protocols import Columns
from hrleval.trees import Array

KINDS = ("mass", "friction", "damping", "armature", "gravity", "motor")
"""The parameters of any MuJoCo environment. A user's own may have attributes with other names."""
_CENTRE_SHIFTS = ("com_x", "com_y", "com_z")
_FEED_CONSTANTS = frozenset({"body_mass", "body_ipos", "dof_armature", "opt.gravity"})


class ModelParameters:
    """The parameters of one model. Every value is computed from that model as it was given.

    `scale` multiplies and `values` replaces. A name for the whole model acts before those for its
    parts, so `mass` 2 with `mass.torso` 1.5 triples the torso.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._nominal = copy.copy(model)
        self._data = mujoco.MjData(self._nominal)
        self._contacts = Contacts(self._nominal)
        self._touched: set[str] = set()

    def apply_to_batch(self, batch: Batch, slots: Array, scale: Columns, values: Columns) -> None:
        """Change these slots of a batch, which must be reset before their next step."""
        for name, rows in self.fields(len(slots), scale, values).items():
            batch.expand(name)[slots] = rows
        if self._touched & _FEED_CONSTANTS:
            batch.set_const(slots)

    def apply_to_model(
        self, model: mujoco.MjModel, scale: Mapping[str, float], values: Mapping[str, float]
    ) -> None:
        """Change a plain model in place."""
        for name, (row,) in self.fields(1, scale, values).items():
            _field(model, name)[...] = row
        if self._touched & _FEED_CONSTANTS:
            mujoco.mj_setConst(model, self._data)

    def fields(
        self, count: int, scale: Mapping[str, Any], values: Mapping[str, Any]
    ) -> dict[str, Array]:
        """Return `count` rows for each model field that this or an earlier call has changed.

        With `count=0` it only checks the names.
        """
        fields = _Fields(self._nominal, count)
        gripped = []
        # Setting `motor` starts from the nominal gains, so `kp` and `kd` must come after it.
        for change in sorted(changes(count, scale, values), key=_is_gain):
            target = self._target(change)
            size = abs(change.amount) if target.kind in _CENTRE_SHIFTS else change.amount
            change._replace(amount=size).check(positive=target.kind == "mass")
            if target.kind == "friction":
                gripped.append((change, target.ids))
            else:
                _EDITS[target.kind](fields, change, target.ids)
        if gripped:
            fields.update(self._contacts.fields(count, gripped))
        self._touched.update(fields)
        return {name: fields[name] for name in self._touched}

    def _target(self, change: Change) -> "_Target":
        target = self._targets.get(change.name)
        if target is None:
            usable = [name for name, known in self._targets.items() if known.scalable]
            usable += ["payload", *_CENTRE_SHIFTS]
            raise unknown("physical parameter", change.name, usable)
        if not len(target.ids):
            raise UserError(f"'{change.name}' would change nothing: {_IDLE[target.kind]}")
        if not (target.scalable or change.replaces):
            raise UserError(f"scaling '{change.name}' would change nothing, as it is 0; set it")
        return target

    @cached_property
    def _targets(self) -> dict[str, "_Target"]:
        model = self._nominal
        bodies = _names(model.body, model.nbody)
        joints = _names(model.joint, model.njnt)
        targets: dict[str, _Target] = {}

        def add(kind: str, acts: Array, *owners: Array, size: Array | None = None) -> None:
            """`owners` give each element a name; where two use one name, the later is meant."""
            large = acts if size is None else acts & (size != 0)
            targets[kind] = _Target(kind, np.flatnonzero(large), bool(large.any()))
            for names in owners:
                for name in set(names.tolist()) - {""}:
                    ids = np.flatnonzero(acts & (names == name))
                    targets[f"{kind}.{name}"] = _Target(kind, ids, bool(large[ids].any()))

        has_mass = (model.body_mass > 0) & (model.body_dofnum[model.body_weldid] > 0)
        add("mass", has_mass, bodies)
        for kind in ("payload", *_CENTRE_SHIFTS):  # They are 0, and by default on the root.
            add(kind, has_mass, bodies, size=np.zeros(model.nbody))
            targets[kind] = _Target(kind, np.flatnonzero(has_mass)[:1], scalable=False)
        geoms = _names(model.geom, model.ngeom)
        add("friction", self._contacts.grips, bodies[model.geom_bodyid], geoms)
        dofs = np.ones(model.nv, bool), bodies[model.dof_bodyid], joints[model.dof_jntid]
        add("damping", *dofs, size=model.dof_damping)
        add("armature", *dofs, size=model.dof_armature)
        add("gravity", np.array([self._feels_gravity()]))
        on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        driven = np.append(joints, "")[np.where(on_joint, model.actuator_trnid[:, 0], -1)]
        actuators = driven, _names(model.actuator, model.nactuator)
        add("motor", _is_linear(model), *actuators)
        is_servo = _is_linear(model) & (model.actuator_biasprm[:, 1] < 0)
        add("kp", is_servo, *actuators)
        add("kd", is_servo, *actuators, size=model.actuator_biasprm[:, 2])
        return targets

    def _feels_gravity(self) -> bool:
        """Return whether weight loads any joint, in a pose that has no symmetry to hide it."""
        model, data = self._nominal, mujoco.MjData(self._nominal)
        mujoco.mj_integratePos(model, data.qpos, np.linspace(0.1, 0.2, model.nv), 1.0)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        load = np.zeros(model.nv)
        mujoco.mj_rne(model, data, 0, load)
        return bool(np.any(np.abs(load) > 1e-9))


@dataclass(frozen=True)
class _Target:
    """The elements of the model that a name reaches."""

    kind: str
    ids: Array
    scalable: bool


_IDLE = {
    "mass": "no body under that name both moves and has mass",
    "friction": "no geom under that name makes contacts that have friction",
    "damping": "no joint has any; set that of a named joint",
    "armature": "no joint has any; set that of a named joint",
    "gravity": "weight loads none of this model's joints",
    "motor": "no motor or servo goes by that name",
    "kp": "no position servo goes by that name",
    "kd": "no position servo under that name has any; change the joints' `damping`",
    **dict.fromkeys(["payload", *_CENTRE_SHIFTS], "no body of that name both moves and has mass"),
}


class _Fields(dict[str, Array]):
    """Rows of model fields, which start as copies of the nominal ones."""

    def __init__(self, nominal: mujoco.MjModel, count: int) -> None:
        self.nominal, self._count = nominal, count

    def __missing__(self, name: str) -> Array:
        self[name] = _field(self.nominal, name)[None].repeat(self._count, axis=0)
        return self[name]


def _edit_mass(fields: _Fields, change: Change, ids: Array) -> None:
    """A value is the total over `ids`. Shapes are kept, so inertia goes with mass."""
    mass, factor = fields["body_mass"], change.amount[:, None]
    if change.replaces:
        factor = factor / mass[:, ids].sum(axis=1, keepdims=True)
    mass[:, ids] *= factor
    fields["body_inertia"][:, ids] *= factor[:, None]


def _edit_gravity(fields: _Fields, change: Change, _ids: Array) -> None:
    unit = np.linalg.norm(fields.nominal.opt.gravity) if change.replaces else 1.0
    fields["opt.gravity"] = fields["opt.gravity"] / unit * change.amount[:, None]


def _edit_motor(fields: _Fields, change: Change, ids: Array) -> None:
    """Scales the force itself: changing a servo's gear would move its target as well."""
    model, factor = fields.nominal, change.amount[:, None, None]
    if change.replaces:
        gear = model.actuator_gear[model.actuator_outadr[ids]]
        factor = factor / np.linalg.norm(gear, axis=1, keepdims=True)
    for name in ("actuator_gainprm", "actuator_biasprm", "actuator_forcerange"):
        start = _field(model, name)[ids] if change.replaces else fields[name][:, ids]
        fields[name][:, ids] = start * factor


def _edit_stiffness(fields: _Fields, change: Change, ids: Array) -> None:
    """A position servo has its stiffness twice: on the target, and against the position."""
    stiffness = -fields["actuator_biasprm"][:, ids, 1]
    factor = change.amount[:, None]
    if change.replaces:
        nominal = fields.nominal.actuator_gainprm[ids, 0] / -fields.nominal.actuator_biasprm[ids, 1]
        fields["actuator_gainprm"][:, ids, 0] = factor * nominal
    else:
        fields["actuator_gainprm"][:, ids, 0] *= factor
    fields["actuator_biasprm"][:, ids, 1] = -change.applied_to(stiffness)


def _edit_servo_damping(fields: _Fields, change: Change, ids: Array) -> None:
    bias = fields["actuator_biasprm"]
    bias[:, ids, 2] = -change.applied_to(-bias[:, ids, 2])


def _edit_payload(fields: _Fields, change: Change, ids: Array) -> None:
    """The load is a point at the body's centre of mass, so the inertia stays."""
    fields["body_mass"][:, ids] += change.amount[:, None]


def _shift_centre(axis: int) -> Callable[[_Fields, Change, Array], None]:
    def edit(fields: _Fields, change: Change, ids: Array) -> None:
        fields["body_ipos"][:, ids, axis] += change.amount[:, None]

    return edit


def _is_gain(change: Change) -> bool:
    return change.name.partition(".")[0] in ("kp", "kd")


def _edit_each(name: str) -> Callable[[_Fields, Change, Array], None]:
    def edit(fields: _Fields, change: Change, ids: Array) -> None:
        fields[name][:, ids] = change.applied_to(fields[name][:, ids])

    return edit


_EDITS = {
    "mass": _edit_mass,
    "damping": _edit_each("dof_damping"),
    "armature": _edit_each("dof_armature"),
    "gravity": _edit_gravity,
    "motor": _edit_motor,
    "kp": _edit_stiffness,
    "kd": _edit_servo_damping,
    "payload": _edit_payload,
    **{kind: _shift_centre(axis) for axis, kind in enumerate(_CENTRE_SHIFTS)},
}


def _is_linear(model: mujoco.MjModel) -> Array:
    """Which actuators' force is linear in their parameters: motors and servos, but not muscles."""
    gains = [mujoco.mjtGain.mjGAIN_FIXED.value, mujoco.mjtGain.mjGAIN_AFFINE.value]
    biases = [mujoco.mjtBias.mjBIAS_NONE.value, mujoco.mjtBias.mjBIAS_AFFINE.value]
    return np.isin(model.actuator_gaintype, gains) & np.isin(model.actuator_biastype, biases)


def _names(element: Callable[[int], Any], count: int) -> Array:
    return np.array([element(i).name for i in range(count)], str)


def _field(model: mujoco.MjModel, name: str) -> Array:
    """An array of the model, by the name that `Batch.expand` takes."""
    return getattr(model.opt, name[4:]) if name.startswith("opt.") else getattr(model, name)
