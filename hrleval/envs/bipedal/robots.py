"""What each robot senses and when it has fallen, as pure functions over an array namespace."""

from abc import ABC, abstractmethod
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hrleval.trees import Array


class Body(NamedTuple):
    """The simulator's fields for a batch of robots, under MuJoCo's names."""

    qpos: Array
    qvel: Array
    xpos: Array
    cfrc_ext: Array


class Robot(ABC):
    """A model file, and how to read its state."""

    model_file: Path
    substeps: int
    """Physics steps in a control step."""
    height_index: int
    """Where `qpos` has the torso's height."""
    x_index: int
    """Where `qpos` has the torso's forward position."""
    standing_height = 1.3
    lowest_height = 0.9

    def observation(self, xp: ModuleType, body: Body) -> Array:
        """Joint positions and velocities, and each body's clipped contact torque and force."""
        contact = xp.clip(body.cfrc_ext, -1.0, 1.0).reshape(len(body.qpos), -1)
        return xp.concatenate([body.qpos, body.qvel, contact], axis=1, dtype=xp.float32)

    @abstractmethod
    def goal_features(self, xp: ModuleType, body: Body) -> Array:
        """The features of the `bodyfeet` goal space."""

    def has_fallen(self, xp: ModuleType, body: Body) -> Array:
        return body.qpos[:, self.height_index] < self.lowest_height


class Walker(Robot):
    """The planar walker: a torso and two legs of three joints."""

    model_file = Path(__file__).with_name("walker.xml")
    substeps = 10
    height_index, x_index = 0, 1

    _PITCH = 2
    _TORSO, _RIGHT_FOOT, _LEFT_FOOT = 0, 3, 6

    def goal_features(self, xp: ModuleType, body: Body) -> Array:
        """Height, x and pitch; then x and z of the left and the right foot in the torso's frame."""
        pitch = body.qpos[:, self._PITCH]
        cos, sin = xp.cos(pitch), xp.sin(pitch)
        features = [body.qpos[:, self.height_index], body.qpos[:, self.x_index], pitch]
        for foot in (self._LEFT_FOOT, self._RIGHT_FOOT):
            x, _, z = (body.xpos[:, foot] - body.xpos[:, self._TORSO]).T
            features += [cos * x - sin * z, sin * x + cos * z]
        return xp.stack(features, axis=1, dtype=xp.float32)

    def has_fallen(self, xp: ModuleType, body: Body) -> Array:
        return super().has_fallen(xp, body) | (xp.abs(body.qpos[:, self._PITCH]) > 1.4)


ROBOTS: dict[str, Robot] = {"walker": Walker()}
