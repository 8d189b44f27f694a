"""Computes the policy's observation, term by term, for a whole batch.

Like the task, this is written over an array namespace and changes no array, so it serves both
physics back ends. It uses no matrix product, whose last bits would depend on the batch size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import mujoco
import numpy as np
from gymnasium import spaces

from hrleval.envs.robot.description import Term, for_each
from hrleval.envs.robot.model import RobotModel, site_sensor_name
from hrleval.errors import UserError, unknown
from hrleval.settings import locate
from hrleval.trees import Array, Namespace

MAX_SIZE = 100_000

_IDENTITY = np.eye(3)
_TURNING_ENTRIES = np.array([[0, 3, 2], [3, 0, 1], [2, 1, 0]])
_TURNING_SIGNS = np.array([[1.0, -1, 1], [1, 1, -1], [-1, 1, 1]])
"""With these, the entries of a quaternion (w, v) make the matrix cross(v) + w I."""
_TERM_OF_SENSOR = {
    mujoco.mjtSensor.mjSENS_VELOCIMETER.value: "linear_velocity",
    mujoco.mjtSensor.mjSENS_GYRO.value: "angular_velocity",
}


@dataclass
class RobotState:
    """The state of `n` robots, as a term's function is given it."""

    xp: Namespace
    """The functions for these arrays: NumPy, or torch under NumPy's names."""
    model: mujoco.MjModel
    """The model, in which to look up where a joint is."""
    qpos: Array
    """MuJoCo's positions (n, nq), which begin with the root's position and quaternion."""
    qvel: Array
    """MuJoCo's velocities (n, nv), which begin with the root's."""
    sensordata: Array
    """The readings of all sensors (n, entries)."""
    command: Array
    """The forward and leftward speed (m/s) and the turning rate (rad/s) to follow (n, 3)."""
    last_action: Array
    """The previous action (n, actions), or zeros at the start."""
    time: Array
    """The seconds since the policy's first observation (n,)."""

    def sensor(self, name: str) -> Array:
        """Return the reading (n, size) of one of the model's sensors."""
        index = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_SENSOR, name)
        if index < 0:
            names = {self.model.sensor(i).name for i in range(self.model.nsensor)}
            raise unknown("sensor", name, names - {""})
        start = int(self.model.sensor_adr[index])
        return self.sensordata[:, start : start + int(self.model.sensor_dim[index])]

    @cached_property
    def rotation(self) -> Array:
        """The matrices (n, 3, 3) whose columns are the root's axes in the world's frame."""
        return _rotation(self.xp, self.qpos[:, 3:7])


Quantity: TypeAlias = Callable[[RobotState], Array]


class TermsBox(spaces.Box):
    """An unbounded vector that knows its terms, so that a message can list them."""

    def __init__(self, terms: dict[str, int]) -> None:
        super().__init__(-np.inf, np.inf, (sum(terms.values()),), np.float32)
        self.terms = terms


class Observation:
    """The terms of a robot file, tied to its model."""

    def __init__(self, robot: RobotModel, example: RobotState) -> None:
        self._robot, description = robot, robot.description
        self.reads_sensors = False
        """Whether the sensors must be brought up to date after the last physics step."""
        self._terms = terms = description.observation
        self._quantities = [self._quantity(term) for term in terms]
        sizes = [
            _size(term, each, example) for term, each in zip(terms, self._quantities, strict=True)
        ]
        self._scale = np.concatenate(list(map(self._scale_of, terms, sizes)))

        self._history = history = description.history
        lengths = [term.history or (history.length if history else 1) for term in terms]
        self.steps = max(lengths)
        """The number of steps that the observation holds."""
        self.frame_size = sum(sizes)
        """The size of the terms of one step."""
        if self.steps * self.frame_size > MAX_SIZE:
            raise UserError(f"the observation, with its history, has over {MAX_SIZE:,} entries")
        self._layout = self._stacking_order(sizes, lengths)
        totals: dict[str, int] = {}
        for term, size, length in zip(terms, sizes, lengths, strict=True):
            name = term.label if length == 1 else f"{term.label} x{length}"
            totals[name] = totals.get(name, 0) + size * length
        self.space = TermsBox(totals)

    def frame(self, state: RobotState) -> Array:
        """Return the scaled terms of one step (n, frame_size)."""
        xp, parts = state.xp, []
        for term, quantity in zip(self._terms, self._quantities, strict=True):
            values = quantity(state)
            parts.append(values.clip(*term.clip) if term.clip else values)
        frame = xp.concatenate(parts, axis=1) * xp.asarray(self._scale)
        limit = self._robot.description.observation_clip
        return xp.asarray(frame.clip(-limit, limit) if limit else frame, xp.float32)

    def first_past(self, frame: Array) -> Array:
        """Return the frames (n, steps - 1, frame_size) that come before an episode's first."""
        repeats = self._history is not None and self._history.fill == "repeat"
        return (frame if repeats else np.zeros_like(frame))[:, None].repeat(self.steps - 1, axis=1)

    def stacked(self, xp: Namespace, past: Array, frame: Array) -> tuple[Array, Array]:
        """Return the observation (n, size), and the past frames of the next step, oldest first."""
        if self.steps == 1:
            return frame, past
        frames = xp.concatenate([past, frame[:, None]], axis=1)
        return frames.reshape(len(frames), -1)[:, xp.asarray(self._layout)], frames[:, 1:]

    def _stacking_order(self, sizes: list[int], lengths: list[int]) -> Array:
        """Return where each entry of the observation is in the flat frames, oldest first."""
        places = np.arange(self.steps * self.frame_size).reshape(self.steps, -1)
        if self._history is None:
            return places.ravel()
        direction = 1 if self._history.order == "oldest_first" else -1
        if self._history.layout == "by_step":
            return places[::direction].ravel()
        by_term = zip(np.split(places, np.cumsum(sizes)[:-1], axis=1), lengths, strict=True)
        return np.concatenate([own[-length:][::direction].ravel() for own, length in by_term])

    def _scale_of(self, term: Term, size: int) -> Array:
        key, robot = f"the scale of {term.label}", self._robot
        if term.term in ("joint_positions", "joint_velocities"):
            return for_each(key, term.scale, term.joints or robot.joints)
        if term.term == "last_action":
            return for_each(key, term.scale, robot.action_joints)
        return for_each(key, term.scale, [str(index) for index in range(size)], "entries")

    def _quantity(self, term: Term) -> Quantity:
        robot = self._robot
        joints = term.joints or robot.joints
        match term.term:
            case "command":
                return lambda state: state.command
            case "last_action":
                return lambda state: state.last_action
            case "joint_positions":
                places = robot.positions_of(joints)
                rest = (
                    robot.default_angles[robot.places_of(joints)] if term.relative else 0 * places
                )
                return lambda s: s.qpos[:, s.xp.asarray(places)] - s.xp.asarray(rest)
            case "joint_velocities":
                places = robot.velocities_of(joints)
                return lambda state: state.qvel[:, state.xp.asarray(places)]
            case "phase":
                warm_up = robot.description.first_action_after * robot.model.opt.timestep
                return partial(_phase, term, warm_up if term.clock == "simulation" else 0.0)
            case "sensor":
                return self._sensor(str(term.sensor))
            case "function":
                self.reads_sensors = True
                function = locate(str(term.function))
                return lambda state: state.xp.asarray(function(state))
        return self._in_frame(term)

    def _sensor(self, name: str) -> Quantity:
        """A gyro or velocimeter on the root follows from the state, which saves physics."""
        model = self._robot.model
        index = model.sensor(name).id
        term, site = _TERM_OF_SENSOR.get(int(model.sensor_type[index])), model.sensor_objid[index]
        is_ideal = not (model.sensor_cutoff[index] or model.sensor_history[index, 0])
        if term and is_ideal and model.site_bodyid[site] == self._robot.root:
            return _on_root(term, model.site_pos[site], model.site_quat[site])
        self.reads_sensors = True
        return lambda state: state.sensor(name)

    def _in_frame(self, term: Term) -> Quantity:
        """Return a velocity or gravity's direction, in the frame of the root or of a site."""
        model, root = self._robot.model, self._robot.root
        if term.site is None:
            offset = model.body_ipos[root] if term.at_centre_of_mass else np.zeros(3)
            return _on_root(term.term, offset, np.array([1.0, 0, 0, 0]))
        site, name = model.site(term.site).id, site_sensor_name(term.term, term.site)
        if model.site_bodyid[site] == root:
            return _on_root(term.term, model.site_pos[site], model.site_quat[site])
        self.reads_sensors = True
        if term.term == "gravity":
            return lambda state: -_rotation(state.xp, state.sensor(name))[:, 2]
        return lambda state: state.sensor(name)


def _size(term: Term, quantity: Quantity, example: RobotState) -> int:
    """Try a term on made-up robots. Only a function of the user's can fail here."""
    try:
        shape: Any = quantity(example).shape
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"the term {term.label} failed on a RobotState: {cause}") from error
    if len(shape) != 2 or shape[0] != len(example.qpos):
        raise UserError(
            f"the term {term.label} gave the shape {shape} for {len(example.qpos)} robots; "
            "it must give (robots, size)"
        )
    return int(shape[1])


def _rotation(xp: Namespace, quaternion: Array) -> Array:
    """Return the rotation matrices (n, 3, 3) of unit quaternions (n, 4).

    For a quaternion (w, v) that is 2 (v v' + w (cross(v) + w I)) - I.
    """
    w, v = quaternion[:, :1, None], quaternion[:, 1:]
    turning = quaternion[:, xp.asarray(_TURNING_ENTRIES)] * xp.asarray(_TURNING_SIGNS)
    return 2 * (v[:, :, None] * v[:, None] + w * turning) - xp.asarray(_IDENTITY)


def _into_frame(rotation: Array, vectors: Array) -> Array:
    """Express vectors (n, 3) in the frames whose axes are the columns of `rotation` (n, 3, 3)."""
    first, second, third = (rotation[:, row] * vectors[:, row, None] for row in range(3))
    return first + second + third


def _on_root(term: str, offset: Array, quaternion: Array) -> Quantity:
    """Return a velocity or gravity's direction (n, 3), in a frame that is fixed to the root."""
    turn = _rotation(np, quaternion[None]) if quaternion[1:].any() else None
    # Row i of this matrix is the velocity that a spin about axis i adds at the offset.
    lever = np.cross(_IDENTITY, offset)[None] if offset.any() else None

    def measure(state: RobotState) -> Array:
        xp, spin = state.xp, state.qvel[:, 3:6]  # MuJoCo keeps this in the root's frame.
        if term == "gravity":
            values = -state.rotation[:, 2]
        elif term == "angular_velocity":
            values = spin
        else:
            values = _into_frame(state.rotation, state.qvel[:, :3])
            if lever is not None:
                values = values + _into_frame(xp.asarray(lever), spin)
        return values if turn is None else _into_frame(xp.asarray(turn), values)

    return measure


def _phase(term: Term, warm_up: float, state: RobotState) -> Array:
    """Return the sines and cosines (n, 2 * phases) of the gait's clock."""
    xp = state.xp
    norm = xp.sqrt((state.command**2).sum(axis=1))[:, None]
    frequency = term.frequency or 1 / (term.period or 1)
    if term.top_frequency and term.top_command:
        rise = (norm / term.top_command).clip(0, 1)
        frequency = frequency + (term.top_frequency - frequency) * rise
    cycles = frequency * (state.time[:, None] + warm_up) + xp.asarray(np.array(term.offsets))
    if isinstance(term.when_still, float):
        cycles = xp.where(norm < term.still_below, term.when_still, cycles)
    waves = [xp.sin(2 * math.pi * cycles), xp.cos(2 * math.pi * cycles)]
    values = xp.concatenate(waves if term.order == "sin_cos" else waves[::-1], axis=1)
    return xp.where(norm < term.still_below, 0.0, values) if term.when_still == "zeros" else values
