"""The three robots: their models, what they observe and when they have fallen."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from hrleval.trees import Array, Namespace


class BodyState(NamedTuple):
    """The simulator's fields, under MuJoCo's names, for a batch of robots, balls or poles."""

    qpos: Array
    qvel: Array
    xpos: Array
    xquat: Array
    cfrc_ext: Array


class BipedalRobot(ABC):
    """A model file, and how to read its state."""

    model_file: Path
    planar: bool
    substeps: int
    """Physics steps in a control step."""
    height_index: int
    """Where `qpos` has the torso's height."""
    x_index: int
    """Where `qpos` has the torso's forward position."""
    standing_height = 1.3
    lowest_height = 0.9

    def spec(self) -> mujoco.MjSpec:
        """Return the model of the robot alone, to which a task adds its floor and obstacles."""
        return mujoco.MjSpec.from_file(str(self.model_file))

    def observation(self, xp: Namespace, body: BodyState) -> Array:
        """Return joint positions and velocities, and each body's clipped contact wrench."""
        contact = body.cfrc_ext.clip(-1.0, 1.0).reshape(len(body.qpos), -1)
        return xp.concatenate([body.qpos, body.qvel, contact], axis=1, dtype=xp.float32)

    @abstractmethod
    def goal_features(self, xp: Namespace, body: BodyState) -> Array:
        """Return the features (n, features) of the original's `bodyfeet` goal space."""

    def has_fallen(self, xp: Namespace, body: BodyState) -> Array:
        """Return whether each robot has fallen, (n,)."""
        return body.qpos[:, self.height_index] < self.lowest_height

    def above(self, xp: Namespace, body: BodyState, ground: Array) -> BodyState:
        """Return the state with its height measured from `ground`, as in `bodyfeet-relz`."""
        is_height = xp.arange(body.qpos.shape[1]) == self.height_index
        return body._replace(qpos=body.qpos - ground[:, None] * is_height)


class Walker(BipedalRobot):
    """The planar walker: a torso and two legs of three joints."""

    model_file = Path(__file__).with_name("walker.xml")
    planar = True
    substeps = 10
    height_index, x_index = 0, 1

    _PITCH = 2
    _TORSO, _RIGHT_FOOT, _LEFT_FOOT = 0, 3, 6

    def goal_features(self, xp: Namespace, body: BodyState) -> Array:
        """Height, x and pitch; then x and z of the left and the right foot in the torso's frame."""
        pitch = body.qpos[:, self._PITCH]
        cos, sin = xp.cos(pitch), xp.sin(pitch)
        features = [body.qpos[:, self.height_index], body.qpos[:, self.x_index], pitch]
        for foot in (self._LEFT_FOOT, self._RIGHT_FOOT):
            x, _, z = (body.xpos[:, foot] - body.xpos[:, self._TORSO]).T
            features += [cos * x - sin * z, sin * x + cos * z]
        return stack_columns(xp, features)

    def has_fallen(self, xp: Namespace, body: BodyState) -> Array:
        return super().has_fallen(xp, body) | (xp.abs(body.qpos[:, self._PITCH]) > 1.4)


class Humanoid(BipedalRobot):
    """The humanoid of 21 joints, whose actions are torques."""

    model_file = Path(__file__).with_name("humanoid.xml")
    planar = False
    substeps = 5
    height_index, x_index = 2, 0

    _TORSO, _PELVIS, _RIGHT_FOOT, _LEFT_FOOT = 0, 3, 6, 9

    def goal_features(self, xp: Namespace, body: BodyState) -> Array:
        """The torso's position, twist and two swings; then the left and the right foot."""
        torso = body.xquat[:, self._TORSO]
        twist = _twist(xp, torso)
        features = [*body.qpos[:, :3].T, wrapped(twist), *_swings(xp, torso, twist)]
        heading = _twist(xp, body.xquat[:, self._PELVIS])
        cos, sin = xp.cos(heading), xp.sin(heading)
        for foot in (self._LEFT_FOOT, self._RIGHT_FOOT):
            x, y, z = (body.xpos[:, foot] - body.xpos[:, self._PELVIS]).T
            # The original turns by the heading instead of undoing it, and its skills expect that.
            features += [cos * x - sin * y, sin * x + cos * y, z]
        return stack_columns(xp, features)


class HumanoidPC(Humanoid):
    """The humanoid under position control: an action picks a point in each joint's range."""

    def spec(self) -> mujoco.MjSpec:
        spec = super().spec()
        for motor in spec.actuators:
            strength = motor.gear[0]
            low, high = map(math.radians, spec.joint(motor.target).range)
            motor.gear[0], motor.gainprm[0] = 1, strength * (high - low) / 2
            motor.biastype = mujoco.mjtBias.mjBIAS_AFFINE
            motor.biasprm[:2] = strength * (high + low) / 2, -strength
            motor.forcerange = -strength, strength
        return spec


def stack_columns(xp: Namespace, columns: list[Array]) -> Array:
    """Return columns (n,) as one float32 array (n, columns).

    For NumPy's small batches, transposing is several times faster than `stack`.
    """
    if xp is np:
        return np.asarray(columns, np.float32).T.copy()
    return xp.stack([xp.asarray(column, np.float32) for column in columns], axis=1)


def wrapped(angle: Array) -> Array:
    """Return the same angle, between -pi and pi."""
    return (angle + math.pi) % math.tau - math.pi


def _twist(xp: Namespace, quaternion: Array) -> Array:
    """The angle of the rotation's part about the vertical."""
    return 2 * xp.arctan2(quaternion[:, 3], quaternion[:, 0])


def _swings(xp: Namespace, quaternion: Array, twist: Array) -> tuple[Array, Array]:
    """The angles about the world's y and x of what is left of the rotation without its twist."""
    w, x, y, z = quaternion.T
    cos, sin = xp.cos(twist / 2), xp.sin(twist / 2)
    w, x, y = w * cos + z * sin, x * cos - y * sin, y * cos + x * sin
    return xp.arctan2(w * y, 0.5 - y * y), xp.arctan2(w * x, 0.5 - x * x)


ROBOTS: dict[str, BipedalRobot] = {
    "walker": Walker(),
    "humanoid": Humanoid(),
    "humanoid_pc": HumanoidPC(),
}
