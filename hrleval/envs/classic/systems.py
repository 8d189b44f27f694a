"""The equations of motion, as pure functions over an array namespace.

A state has a row per variable and a column per slot. Parameters go by the names of Gymnasium's
attributes, and each is a number or has an entry per slot. Operations keep Gymnasium's order and
precision, so that results agree to the last bit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from hrleval.protocols.envs import GOAL
from hrleval.trees import Array

Parameters: TypeAlias = SimpleNamespace
Advance: TypeAlias = tuple[Array, Array, Array]
"""The next state, the reward, and whether the episode has terminated."""


class System(ABC):
    """One classic control problem."""

    positive: ClassVar[tuple[str, ...]] = ()
    """Physical parameters that must be above 0."""
    non_negative: ClassVar[tuple[str, ...]] = ()
    """Those that may be 0."""
    constants: ClassVar[tuple[str, ...]] = ()
    """Other attributes of Gymnasium's environment that the equations read."""
    keywords: ClassVar[Mapping[str, Any]] = {}
    """Those of `gymnasium.make`, with their defaults."""
    options: ClassVar[Mapping[str, float]]
    """Those of `reset`, with their defaults."""
    endings: ClassVar[tuple[str, ...]] = ()
    """The causes for which an episode terminates."""

    def start(self, random: np.random.Generator, options: Mapping[str, float]) -> Array:
        """Draw one first state, on the host."""
        return random.uniform(options["low"], options["high"], 4)

    def derive(self, p: Parameters) -> dict[str, Any]:
        """The attributes that follow from the parameters."""
        return {}

    @abstractmethod
    def advance(self, xp: ModuleType, p: Parameters, state: Array, action: Array) -> Advance: ...

    def ending(self, original: Any, state: Array) -> Array | None:
        """Which of several `endings` each terminated state has, by the limits of `original`."""
        return None

    def observe(self, xp: ModuleType, state: Array) -> Array:
        """A row per entry of the observation."""
        return state

    def pose(self, state: Array) -> dict[str, Any]:
        """The attributes from which Gymnasium's environment draws one state."""
        return {"state": state}


class CartPole(System):
    """The state is the cart's position and velocity, then the pole's."""

    positive = ("masscart", "masspole", "length", "tau")
    non_negative = ("force_mag", "gravity")
    constants = ("x_threshold", "theta_threshold_radians")
    keywords: ClassVar = {"sutton_barto_reward": False}
    options: ClassVar = {"low": -0.05, "high": 0.05}
    endings = ("dropped_pole", "left_track")

    def ending(self, original: Any, state: Array) -> Array:
        return (np.abs(state[2]) <= original.theta_threshold_radians).view(np.int8)

    def derive(self, p: Parameters) -> dict[str, Any]:
        return {"total_mass": p.masspole + p.masscart, "polemass_length": p.masspole * p.length}

    def advance(self, xp: ModuleType, p: Parameters, state: Array, action: Array) -> Advance:
        _, speed, angle, spin = state
        cos, sin = xp.cos(angle), xp.sin(angle)
        force = xp.where(action == 1, p.force_mag, -p.force_mag)
        drive = (force + p.polemass_length * xp.square(spin) * sin) / p.total_mass
        arm = p.length * (4 / 3 - p.masspole * xp.square(cos) / p.total_mass)
        angular = (p.gravity * sin - cos * drive) / arm
        linear = drive - p.polemass_length * angular * cos / p.total_mass
        state = state + p.tau * xp.asarray([speed, linear, spin, angular])
        fell = (xp.abs(state[0]) > p.x_threshold) | (xp.abs(state[2]) > p.theta_threshold_radians)
        return (
            state,
            xp.where(fell, -1.0, 0.0) if p.sutton_barto_reward else xp.ones(len(fell)),
            fell,
        )


class Acrobot(System):
    """The state is the two joints' angles, then their velocities."""

    positive = ("LINK_LENGTH_1", "LINK_LENGTH_2", "LINK_MASS_1", "LINK_MASS_2", "LINK_MOI", "dt")
    non_negative = ("LINK_COM_POS_1", "LINK_COM_POS_2", "MAX_VEL_1", "MAX_VEL_2")
    options: ClassVar = {"low": -0.1, "high": 0.1}
    endings = (GOAL,)

    _GRAVITY = 9.8

    def start(self, random: np.random.Generator, options: Mapping[str, float]) -> Array:
        return super().start(random, options).astype(np.float32)

    def derive(self, p: Parameters) -> dict[str, Any]:
        """A centre of mass is given as a fraction of its link, and so moves with the length."""
        return {
            "LINK_COM_POS_1": p.LINK_COM_POS_1 * p.LINK_LENGTH_1,
            "LINK_COM_POS_2": p.LINK_COM_POS_2 * p.LINK_LENGTH_2,
        }

    def advance(self, xp: ModuleType, p: Parameters, state: Array, action: Array) -> Advance:
        torque = action - 1.0
        k1 = self._rates(xp, p, state, torque)
        k2 = self._rates(xp, p, state + p.dt / 2 * k1, torque)
        k3 = self._rates(xp, p, state + p.dt / 2 * k2, torque)
        k4 = self._rates(xp, p, state + p.dt * k3, torque)
        state = state + p.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        first, second = state[:2] - xp.rint(state[:2] / math.tau) * math.tau
        spins = _limit(xp, state[2], p.MAX_VEL_1), _limit(xp, state[3], p.MAX_VEL_2)
        is_up = -xp.cos(first) - xp.cos(second + first) > 1
        return xp.asarray([first, second, *spins]), is_up - 1.0, is_up

    def observe(self, xp: ModuleType, state: Array) -> Array:
        cos, sin = xp.cos(state[:2]), xp.sin(state[:2])
        return xp.asarray([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])

    def _rates(self, xp: ModuleType, p: Parameters, state: Array, torque: Array) -> Array:
        """The equations of Sutton and Barto's book, in its symbols."""
        m1, m2, l1, inertia = p.LINK_MASS_1, p.LINK_MASS_2, p.LINK_LENGTH_1, p.LINK_MOI
        c1, c2, g = p.LINK_COM_POS_1, p.LINK_COM_POS_2, self._GRAVITY
        first, second, spin1, spin2 = state
        cos, sin, coupling = xp.cos(second), xp.sin(second), m2 * l1 * c2
        l1_2, c1_2, c2_2 = _square(xp, l1), _square(xp, c1), _square(xp, c2)
        d1 = m1 * c1_2 + m2 * (l1_2 + c2_2 + 2 * l1 * c2 * cos) + inertia + inertia
        d2 = m2 * (c2_2 + l1 * c2 * cos) + inertia
        phi2 = m2 * c2 * g * xp.cos(first + second - math.pi / 2)
        whirl = -coupling * _square(xp, spin2) * sin - 2 * coupling * spin2 * spin1 * sin
        phi1 = whirl + (m1 * c1 + m2 * l1) * g * xp.cos(first - math.pi / 2) + phi2
        net = torque + d2 / d1 * phi1 - coupling * _square(xp, spin1) * sin - phi2
        angular2 = net / (m2 * c2_2 + inertia - _square(xp, d2) / d1)
        return xp.asarray([spin1, spin2, -(d2 * angular2 + phi1) / d1, angular2])


class Pendulum(System):
    """The state is the angle, its velocity, and the last torque, which pictures show."""

    positive = ("m", "l", "dt")
    non_negative = ("g", "max_torque", "max_speed")
    keywords: ClassVar = {"g": 10.0}
    options: ClassVar = {"x_init": math.pi, "y_init": 1.0}

    def start(self, random: np.random.Generator, options: Mapping[str, float]) -> Array:
        x, y = options["x_init"], options["y_init"]
        return np.array([random.uniform(-x, x), random.uniform(-y, y), 0.0])

    def advance(self, xp: ModuleType, p: Parameters, state: Array, action: Array) -> Advance:
        angle, spin, _ = state
        torque = _limit(xp, action, xp.asarray(p.max_torque, action.dtype))
        tilt = (angle + math.pi) % math.tau - math.pi
        cost = _square(xp, tilt) + 0.1 * _square(xp, spin) + 0.001 * xp.square(torque)
        response = xp.asarray(3 / (p.m * _square(xp, p.l)), action.dtype)
        angular = 3 * p.g / (2 * p.l) * xp.sin(angle) + response * torque
        spin = _limit(xp, spin + angular * p.dt, p.max_speed)
        return xp.asarray([angle + spin * p.dt, spin, torque]), -cost, xp.zeros(len(cost), bool)

    def observe(self, xp: ModuleType, state: Array) -> Array:
        return xp.asarray([xp.cos(state[0]), xp.sin(state[0]), state[1]])

    def pose(self, state: Array) -> dict[str, Any]:
        return {"state": state[:2], "last_u": state[2] or None}


class MountainCar(System):
    """The state is the position and the velocity."""

    non_negative: ClassVar[tuple[str, ...]] = ("force", "gravity", "max_speed")
    constants = ("min_position", "max_position", "goal_position", "goal_velocity")
    keywords: ClassVar = {"goal_velocity": 0.0}
    options: ClassVar = {"low": -0.6, "high": -0.4}
    endings = (GOAL,)

    def start(self, random: np.random.Generator, options: Mapping[str, float]) -> Array:
        return np.array([random.uniform(options["low"], options["high"]), 0.0])

    def advance(self, xp: ModuleType, p: Parameters, state: Array, action: Array) -> Advance:
        gain = (action - 1.0) * p.force - xp.cos(3 * state[0]) * p.gravity
        state, arrived = self._roll(xp, p, state, gain)
        return state, xp.full(len(arrived), -1.0), arrived

    def _roll(
        self, xp: ModuleType, p: Parameters, state: Array, gain: Array
    ) -> tuple[Array, Array]:
        """Gain some velocity and move, in the state's own precision; say who has arrived."""
        velocity = _limit(xp, state[1] + gain, xp.asarray(p.max_speed, state.dtype))
        position = xp.minimum(xp.maximum(state[0] + velocity, p.min_position), p.max_position)
        velocity = xp.where((position == p.min_position) & (velocity < 0), 0, velocity)
        arrived = (position >= p.goal_position) & (velocity >= p.goal_velocity)
        return xp.asarray([position, velocity]), arrived


class ContinuousMountainCar(MountainCar):
    """Gymnasium keeps this state in float32, but for the first, which is drawn in float64."""

    non_negative = ("power", "max_speed")

    _GRAVITY = 0.0025

    def advance(self, xp: ModuleType, p: Parameters, state: Array, action: Array) -> Advance:
        rounded = state.astype(xp.float32)
        is_first = rounded[0] != state[0]
        slope = self._GRAVITY * xp.cos(xp.where(is_first, 3 * state[0], 3 * rounded[0]))
        exact = action.astype(state.dtype)
        gain = xp.where(
            xp.abs(action) > 1,
            xp.sign(exact) * p.power - slope,
            action * xp.asarray(p.power, action.dtype) - slope.astype(action.dtype),
        )
        first, first_arrived = self._roll(xp, p, state, gain)
        later, later_arrived = self._roll(xp, p, rounded, gain.astype(xp.float32))
        arrived = xp.where(is_first, first_arrived, later_arrived)
        reward = 100.0 * arrived - xp.square(exact) * 0.1
        return xp.where(is_first, first.astype(xp.float32), later), reward, arrived


def _limit(xp: ModuleType, values: Array, bound: Any) -> Array:
    return xp.minimum(xp.maximum(values, -bound), bound)


def _square(xp: ModuleType, values: Any) -> Array:
    """As `**` squares a scalar: by C's `pow`, which now and then differs from a product."""
    return xp.float_power(values, 2)


SYSTEMS: dict[str, System] = {
    "CartPole-v0": CartPole(),
    "CartPole-v1": CartPole(),
    "Acrobot-v1": Acrobot(),
    "Pendulum-v1": Pendulum(),
    "MountainCar-v0": MountainCar(),
    "MountainCarContinuous-v0": ContinuousMountainCar(),
}
