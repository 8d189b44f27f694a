"""Running forwards without falling, as pure functions over an array namespace.

Sums keep Gymnasium's order and precision, so that results agree to the last bit.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from hrleval.trees import Array, Namespace

Range: TypeAlias = tuple[float, float]
State: TypeAlias = Mapping[str, Array]
"""`qpos`, `qvel` and the task's other `fields`, under MuJoCo's names, with a row per slot."""


class StepOutcome(NamedTuple):
    """A step's reward and ending, and what they were made from."""

    reward: Array
    terminated: Array
    qpos: Array
    position: Array
    velocity: Array
    forward: Array
    survive: Array
    control: Array
    contact: Array


Quantity: TypeAlias = Callable[[Namespace, StepOutcome], Array]


@dataclass(frozen=True, kw_only=True)
class LocomotionTask:
    """One robot in one version. Fields from `frame_skip` on are Gymnasium's keywords."""

    model_file: str
    keywords: frozenset[str]
    """Those that this version takes."""
    info: Mapping[str, Quantity]
    version: Literal[4, 5] = 5
    """Version 4 observes the world body's rows, and pays `healthy_reward` for the fall as well."""
    ground_axes: int = 1
    """How many leading entries of `qpos` say where the robot is; its height comes next."""
    tracked: Literal["root", "torso", "centre_of_mass"] = "root"
    """Whose progress is paid for."""
    velocity_noise: Literal["uniform", "normal"] = "uniform"
    observed_velocity_range: Range | None = None
    healthy_at_z_limits: bool = False
    control_in_float64: bool = False
    observes_torso_position: bool = False
    timestep: float | None = None
    """Seconds of a substep, in place of the model's own."""
    old_robot: bool = False
    """Whether the robot is as mujoco-py simulated it, for the retired v2 and v3 ids."""

    frame_skip: int
    reset_noise_scale: float
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float
    contact_cost_weight: float = 0.0
    contact_force_range: Range | None = None
    contact_cost_range: Range = (-math.inf, math.inf)
    healthy_reward: float = 0.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range | None = None
    healthy_angle_range: Range | None = None
    healthy_state_range: Range | None = None
    exclude_current_positions_from_observation: bool = True
    include_cinert_in_observation: bool = False
    include_cvel_in_observation: bool = False
    include_qfrc_actuator_in_observation: bool = False
    include_cfrc_ext_in_observation: bool = False

    @cached_property
    def fields(self) -> frozenset[str]:
        """What `State` must hold besides `qpos` and `qvel`."""
        tracking = {"root": [], "torso": ["xpos"], "centre_of_mass": ["xipos", "body_mass"]}
        charged = ["cfrc_ext"] if self.contact_cost_weight else []
        placed = ["xpos"] if self.observes_torso_position else []
        return frozenset([*self._sensed, *tracking[self.tracked], *charged, *placed])

    def observation(self, xp: Namespace, state: State) -> Array:
        """Return the observations (n, entries), in the order of Gymnasium's environment."""
        hidden = self.ground_axes if self.exclude_current_positions_from_observation else 0
        parts = [state["qpos"][:, hidden:], _clip(xp, state["qvel"], self.observed_velocity_range)]
        for name, first_row in self._sensed.items():
            values = self._contact_forces(xp, state) if name == "cfrc_ext" else state[name]
            parts.append(_flat(values[:, first_row:]))
        if self.observes_torso_position:
            parts.append(state["xpos"][:, 1])
        return xp.concatenate(parts, axis=1)

    def position(self, xp: Namespace, state: State) -> Array:
        """Where the robot is on the ground, (n, ground_axes)."""
        if self.tracked == "root":
            return state["qpos"][:, : self.ground_axes]
        if self.tracked == "torso":
            return state["xpos"][:, 1, :2]
        mass = state["body_mass"]
        return xp.einsum("nb,nbj->nj", mass, state["xipos"])[:, :2] / mass.sum(axis=1)[:, None]

    def judge(
        self, xp: Namespace, state: State, action: Array, previous: Array, dt: float
    ) -> StepOutcome:
        """Score the step of `dt` seconds that led from the position `previous` to `state`."""
        position = self.position(xp, state)
        velocity = (position - previous) / dt
        forward = self.forward_reward_weight * velocity[:, 0]
        healthy = self._is_healthy(xp, state)
        terminated = ~healthy & self.terminate_when_unhealthy
        survive = (healthy | terminated if self.version == 4 else healthy) * self.healthy_reward
        effort = xp.asarray(action, forward.dtype) if self.control_in_float64 else action
        control = self.ctrl_cost_weight * xp.square(effort).sum(axis=1)
        contact = self._contact_cost(xp, state)
        reward = (forward + survive) - (control + contact)
        terms = forward, survive, control, contact
        return StepOutcome(reward, terminated, state["qpos"], position, velocity, *terms)

    @cached_property
    def _sensed(self) -> dict[str, int]:
        """The derived fields that are observed, each from which row on."""
        first_rows = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
        return {
            name: row if self.version == 5 else 0
            for name, row in first_rows.items()
            if getattr(self, f"include_{name}_in_observation")
        }

    def _is_healthy(self, xp: Namespace, state: State) -> Array:
        qpos = state["qpos"]
        if self.healthy_z_range is None:
            return xp.ones(len(qpos), bool)
        z, (low, high) = qpos[:, self.ground_axes], self.healthy_z_range
        healthy = (low <= z) & (z <= high) if self.healthy_at_z_limits else _within(z, (low, high))
        if self.healthy_angle_range is not None:
            healthy = healthy & _within(qpos[:, 2], self.healthy_angle_range)
        if self.healthy_state_range is not None:
            rest = xp.concatenate([qpos[:, 2:], state["qvel"]], axis=1)
            healthy = healthy & _within(rest, self.healthy_state_range).all(axis=1)
        return healthy

    def _contact_forces(self, xp: Namespace, state: State) -> Array:
        return _clip(xp, state["cfrc_ext"], self.contact_force_range)

    def _contact_cost(self, xp: Namespace, state: State) -> Array:
        if not self.contact_cost_weight:
            return xp.full(len(state["qpos"]), max(self.contact_cost_range[0], 0.0))
        squares = xp.square(_flat(self._contact_forces(xp, state))).sum(axis=1)
        return _clip(xp, self.contact_cost_weight * squares, self.contact_cost_range)


def _within(values: Array, limits: Range) -> Array:
    return (limits[0] < values) & (values < limits[1])


def _clip(xp: Namespace, values: Array, limits: Range | None) -> Array:
    return values if limits is None else xp.minimum(xp.maximum(values, limits[0]), limits[1])


def _flat(values: Array) -> Array:
    return values.reshape(len(values), math.prod(values.shape[1:]))
