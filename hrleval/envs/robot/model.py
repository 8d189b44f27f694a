"""Turns a scene and a robot file into the MuJoCo model that is simulated."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from hrleval.envs.physics.cpu import silence_mujoco_log
from hrleval.envs.robot.description import MAX_SUBSTEPS, Description, for_each
from hrleval.envs.robot.scene import Scene
from hrleval.errors import UserError, unknown
from hrleval.trees import Array

_Object, _Sensor = mujoco.mjtObj, mujoco.mjtSensor

CONTACT_SIZE = 7
"""A ground contact's entries: whether it exists, its position, and its relative velocity."""
_CONTACT_FIELDS = sum(
    1 << getattr(mujoco.mjtConDataField, f"mjCONDATA_{name}").value
    for name in ("FOUND", "POS", "LINVEL")
)
_MOST_CONTACTS = 8
_SITE_SENSORS = {
    "linear_velocity": _Sensor.mjSENS_VELOCIMETER,
    "angular_velocity": _Sensor.mjSENS_GYRO,
    "gravity": _Sensor.mjSENS_FRAMEQUAT,
}
_SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
_GROUND_STEP, _GROUND_REACH = 0.01, 5.0
"""The steps in which the ground is looked for above and below the robot, and how far, in metres."""


class StartPose(NamedTuple):
    """The state in which an episode begins, before the seed's noise."""

    qpos: Array
    qvel: Array
    ctrl: Array


class RobotModel:
    """A compiled scene, with the places in it of all that the robot file names.

    Arrays over joints are in the order of the file's `joints`.
    """

    def __init__(self, scene: Scene, description: Description) -> None:
        silence_mujoco_log()
        self.scene, self.description = scene, description
        spec = scene.spec()
        spec.option.timestep = description.timestep or spec.option.timestep
        spec.option.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_SENSOR.value
        _strip_unused(spec, description)
        plain = scene.compile(spec)
        self.root = _root_body(plain)
        self.substeps = _substeps(description.control_rate, plain.opt.timestep)
        self.joints = _joint_names(plain, description, self.root)
        self.action_joints = description.action_joints or self.joints
        self.default_angles = _default_angles(plain, description, self.joints)

        for key in list(spec.keys):  # They would not fit a model with more actuators.
            spec.delete(key)
        if description.kp is not None:
            _add_missing_actuators(spec, plain, self.joints)
        _add_site_sensors(spec, plain, description)
        contact_sensors = _add_contact_sensors(spec, plain, self.root)
        self.model = model = scene.compile(spec)
        self.ground_contacts = slice(model.sensor_adr[-contact_sensors], model.nsensordata)
        """The entries of `sensordata` that hold the robot's contacts with anything else."""

        self.actuators = np.array([_actuator_of(model, name) for name in self.joints])
        self.controls = model.actuator_ctrladr[self.actuators]
        if description.kp is not None:
            _make_servos(model, self.actuators, description, self.joints)
        elif not description.actuators:
            _require_servos(model, self.actuators, self.joints)
        self.start, self.standing_height = self._start(plain)

    def positions_of(self, joints: Sequence[str]) -> Array:
        """Return where these joints are in `qpos`."""
        return self.model.jnt_qposadr[[_joint_id(self.model, name) for name in joints]]

    def velocities_of(self, joints: Sequence[str]) -> Array:
        """Return where these joints are in `qvel`."""
        return self.model.jnt_dofadr[[_joint_id(self.model, name) for name in joints]]

    def places_of(self, joints: Sequence[str]) -> Array:
        """Return where these joints are among the file's `joints`."""
        for name in joints:
            if name not in self.joints:
                raise unknown("joint of the robot file", name, self.joints)
        return np.array([self.joints.index(name) for name in joints])

    def _start(self, plain: mujoco.MjModel) -> tuple[StartPose, float]:
        """Return the first state, and the standing root's height over the ground."""
        model, name = self.model, self.description.start
        key = mujoco.mj_name2id(plain, _Object.mjOBJ_KEY, name)
        if key < 0 and name not in ("standing", "qpos0"):
            raise unknown("start", name, ["standing", "qpos0", *_names(plain, _Object.mjOBJ_KEY)])
        qpos, qvel, ctrl = model.qpos0.copy(), np.zeros(model.nv), np.zeros(model.nu)
        if key >= 0:
            qpos[:], qvel[:] = plain.key_qpos[key], plain.key_qvel[key]
            ctrl[: plain.nu] = plain.key_ctrl[key]

        standing = qpos.copy()
        standing[self.positions_of(self.joints)] = self.default_angles
        standing[2], height = self._stand(standing)
        stands = key < 0 and name == "standing"
        if stands or self.description.kp is not None:
            ctrl[self.controls] = self.default_angles
        return StartPose(standing if stands else qpos, qvel, ctrl), height

    def _stand(self, qpos: Array) -> tuple[float, float]:
        """Return the root's z at which this pose just clears the ground, and its height over it."""
        data = mujoco.MjData(self.model)

        def contacts_at(z: float) -> Array:
            data.qpos, data.qpos[2] = qpos, z
            mujoco.mj_fwdPosition(self.model, data)
            mujoco.mj_sensorPos(self.model, data)
            mujoco.mj_fwdVelocity(self.model, data)
            mujoco.mj_sensorVel(self.model, data)
            contacts = data.sensordata[self.ground_contacts].reshape(-1, CONTACT_SIZE)
            return contacts[contacts[:, 0] > 0]

        offsets = np.arange(0, _GROUND_REACH, _GROUND_STEP)
        clear = next((z for z in qpos[2] + offsets if not len(contacts_at(z))), qpos[2])
        touching = next((z for z in clear - offsets if len(contacts_at(z))), None)
        if touching is None:
            raise UserError(
                f"model '{self.scene.path}' has no ground under the robot; "
                "name the scene that includes the robot, not the robot's own file"
            )
        clear = touching + _GROUND_STEP
        for _ in range(8):
            middle = (clear + touching) / 2
            clear, touching = (clear, middle) if len(contacts_at(middle)) else (middle, touching)
        return clear, clear - contacts_at(touching)[:, 3].min()


def site_sensor_name(term: str, site: str) -> str:
    """Return the name of the sensor that is added to measure a term in the frame of a site."""
    return f"hrleval {term} {site}"


def _strip_unused(spec: mujoco.MjSpec, description: Description) -> None:
    """Drop what every physics step would compute and nothing would read.

    A function of the user's may read any sensor, and a ray may hit any geom.
    """
    for texture in spec.textures:  # Most of compiling is painting them.
        if not texture.file and not any(texture.cubefiles):
            texture.width = texture.height = 2
    for light in list(spec.lights):
        spec.delete(light)
    wanted = {term.sensor for term in description.observation if term.sensor}
    for name in sorted(wanted - {sensor.name for sensor in spec.sensors}):
        raise unknown("sensor", name, {sensor.name for sensor in spec.sensors} - {""})
    if description.functions:
        return
    for sensor in [sensor for sensor in spec.sensors if sensor.name not in wanted]:
        spec.delete(sensor)
    looking = (_Sensor.mjSENS_RANGEFINDER, _Sensor.mjSENS_CAMPROJECTION)
    kinds = {kind for sensor in spec.sensors for kind in (sensor.objtype, sensor.reftype)}
    if _Object.mjOBJ_CAMERA in kinds or any(sensor.type in looking for sensor in spec.sensors):
        return
    for camera in list(spec.cameras):
        spec.delete(camera)
    spec.compiler.discardvisual = True


def _names(model: mujoco.MjModel, kind: mujoco.mjtObj) -> list[str]:
    """Return the names of all objects of a kind that have one."""
    counts = {_Object.mjOBJ_KEY: model.nkey, _Object.mjOBJ_JOINT: model.njnt}
    names = (mujoco.mj_id2name(model, kind, i) for i in range(counts.get(kind, model.nsite)))
    return [name for name in names if name]


def _root_body(model: mujoco.MjModel) -> int:
    if not model.njnt or model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        raise UserError(
            "the model's first joint must be the robot's free joint; add <freejoint/> to the "
            "robot's root, and put the robot before any other body that moves"
        )
    return int(model.jnt_bodyid[0])


def _substeps(control_rate: float, timestep: float) -> int:
    exact = 1 / control_rate / timestep if timestep else 0
    if not 0.5 < exact <= MAX_SUBSTEPS or abs(exact - round(exact)) > 1e-3 * exact:
        raise UserError(
            f"a control_rate of {control_rate:g} Hz is {exact:.4g} physics steps of {timestep:g} "
            f"s; it must be a whole number up to {MAX_SUBSTEPS}, so change it or set timestep"
        )
    return round(exact)


def _joint_id(model: mujoco.MjModel, name: str) -> int:
    """A robot that was attached to its scene, as mjlab's are, has names such as `robot/knee`."""
    index = mujoco.mj_name2id(model, _Object.mjOBJ_JOINT, name)
    if index < 0:
        attached = [i for i in range(model.njnt) if model.joint(i).name.endswith(f"/{name}")]
        index = attached[0] if len(attached) == 1 else -1
    if index < 0:
        raise unknown("joint", name, _names(model, _Object.mjOBJ_JOINT))
    if model.jnt_type[index] not in _SCALAR_JOINTS:
        raise UserError(f"joint '{name}' is neither a hinge nor a slide")
    return index


def _joint_names(model: mujoco.MjModel, description: Description, root: int) -> tuple[str, ...]:
    if description.joints != "model":
        for name in description.joints:
            if model.body_rootid[model.jnt_bodyid[_joint_id(model, name)]] != root:
                raise UserError(f"joint '{name}' is not on the model's first body that moves")
        return description.joints
    own = np.flatnonzero(model.body_rootid[model.jnt_bodyid] == root)[1:]
    names = tuple(model.joint(index).name for index in own)
    driven = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    if not names or not all(names):
        raise UserError("the robot needs joints besides its free one, and each needs a name")
    if (np.diff(driven) < 0).any():
        raise UserError(
            "the model lists its actuators in another order than its joints, so the policy's "
            "order is unclear; give it as env.set.joints=[NAME,NAME,...]"
        )
    return names


def _default_angles(
    model: mujoco.MjModel, description: Description, joints: Sequence[str]
) -> Array:
    given = description.default_angles
    if not isinstance(given, str):
        return for_each("default_angles", given, joints)
    if given not in (keys := _names(model, _Object.mjOBJ_KEY)):
        raise unknown("keyframe in default_angles", given, keys)
    return model.key(given).qpos[model.jnt_qposadr[[_joint_id(model, name) for name in joints]]]


def _actuators_on(model: mujoco.MjModel, joint: str) -> Array:
    on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    return np.flatnonzero(on_joint & (model.actuator_trnid[:, 0] == _joint_id(model, joint)))


def _add_missing_actuators(
    spec: mujoco.MjSpec, plain: mujoco.MjModel, joints: Sequence[str]
) -> None:
    for name in joints:
        if not len(_actuators_on(plain, name)):
            target = plain.joint(_joint_id(plain, name)).name
            spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_JOINT, target=target)


def _actuator_of(model: mujoco.MjModel, joint: str) -> int:
    found = _actuators_on(model, joint)
    if not len(found):
        raise UserError(f"the model has no actuator on joint '{joint}'; give the gains kp and kd")
    if len(found) > 1 or model.actuator_ctrlnum[found[0]] != 1:
        raise UserError(f"joint '{joint}' has several controls in the model; leave it one")
    return int(found[0])


def _make_servos(
    model: mujoco.MjModel, actuators: Array, description: Description, joints: Sequence[str]
) -> None:
    """Have MuJoCo compute `kp (target - q) - kd q'` in each physics step, within the old limits."""
    assert description.kp is not None
    assert description.kd is not None
    kp, kd = for_each("kp", description.kp, joints), for_each("kd", description.kd, joints)
    limit = description.torque_limit
    limits = (
        np.full(len(joints), np.inf) if limit is None else for_each("torque_limit", limit, joints)
    )
    if min(kp.min(), kd.min()) < 0 or limits.min() <= 0:
        raise UserError("kp and kd cannot be negative, and torque_limit must be above 0")
    for index, stiffness, damping, most in zip(actuators, kp, kd, limits, strict=True):
        if model.actuator_actnum[index]:
            raise UserError(f"actuator {index} has dynamics of its own; leave out kp and kd")
        gear, control = (
            model.actuator_gear[model.actuator_outadr[index]],
            model.actuator_ctrladr[index],
        )
        ranges = [np.array([-most, most])]
        if model.actuator_forcelimited[index]:
            ranges.append(model.actuator_forcerange[index] * gear[0])
        is_motor = model.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_NONE
        if is_motor and model.actuator_ctrllimited[control]:
            ranges.append(
                model.actuator_ctrlrange[control] * model.actuator_gainprm[index, 0] * gear[0]
            )
        lows, highs = np.sort(ranges).T
        model.actuator_forcelimited[index] = is_limited = np.isfinite(highs.min())
        model.actuator_forcerange[index] = (lows.max(), highs.min()) if is_limited else 0
        model.actuator_ctrllimited[control], gear[0] = False, 1
        model.actuator_gaintype[index] = mujoco.mjtGain.mjGAIN_FIXED
        model.actuator_biastype[index] = mujoco.mjtBias.mjBIAS_AFFINE
        model.actuator_gainprm[index, :3] = stiffness, 0, 0
        model.actuator_biasprm[index, :3] = 0, -stiffness, -damping


def _require_servos(model: mujoco.MjModel, actuators: Array, joints: Sequence[str]) -> None:
    for index, joint in zip(actuators, joints, strict=True):
        is_affine = model.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE
        if not (is_affine and model.actuator_biasprm[index, 1] < 0):
            raise UserError(
                f"the model's actuator on '{joint}' is no position servo; give the gains kp and "
                "kd, or set `actuators: model` if the policy was trained on these very actuators"
            )


def _add_site_sensors(spec: mujoco.MjSpec, plain: mujoco.MjModel, description: Description) -> None:
    sites = _names(plain, _Object.mjOBJ_SITE)
    for term, site in sorted({(t.term, t.site) for t in description.observation if t.site}):
        if site not in sites:
            raise unknown("site", site, sites)
        spec.add_sensor(
            name=site_sensor_name(term, site),
            type=_SITE_SENSORS[term],
            objtype=_Object.mjOBJ_SITE,
            objname=site,
        )


def _add_contact_sensors(spec: mujoco.MjSpec, plain: mujoco.MjModel, root: int) -> int:
    """Sense the robot's contacts with the world and with each other tree; return the count."""
    paired = np.isin(np.arange(plain.ngeom), [plain.pair_geom1, plain.pair_geom2])
    collides = (plain.geom_contype | plain.geom_conaffinity).astype(bool) | paired
    others = sorted(set(plain.body_rootid[plain.geom_bodyid[collides]].tolist()) - {root}) or [0]
    bodies = [spec.worldbody, *spec.worldbody.bodies]
    for body in bodies:
        body.name = body.name or f"hrleval body {body.id}"
    names = {body.id: body.name for body in bodies}
    for other in others:
        spec.add_sensor(
            type=_Sensor.mjSENS_CONTACT,
            objtype=_Object.mjOBJ_XBODY,
            objname=names[root],
            reftype=_Object.mjOBJ_XBODY if other else _Object.mjOBJ_BODY,
            refname=names[other],
            intprm=[_CONTACT_FIELDS, 0, max(2, _MOST_CONTACTS // len(others))],
        )
    return len(others)
