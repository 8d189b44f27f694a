"""Following a velocity command without falling: the reward, the ending and the columns.

These are pure functions over an array namespace, so they serve both physics back ends.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hrleval.envs.robot.model import CONTACT_SIZE, RobotModel
from hrleval.envs.robot.observation import RobotState
from hrleval.protocols import Columns, Reduction
from hrleval.trees import Array

if TYPE_CHECKING:
    from hrleval.envs.robot import Robot

COMMANDS = ("command_x", "command_y", "command_yaw")

_MEANS = (
    *("tracking_error", "angular_tracking_error", "velocity_x", "velocity_y", "velocity_yaw"),
    *("action_rate", "torque_saturation"),
)
_TOTALS = (*_MEANS, "distance", "work", "slip", "contacts")
"""What is added up over the steps of an episode."""
_REWARD_WIDTH = 0.25
_SATURATED = 0.99
"""The share of its limit from which a torque counts as saturated."""


class Judged(NamedTuple):
    """What the task makes of one control step of `n` robots."""

    reward: Array
    fell_over: Array
    info: Columns
    """The columns, as they would be if the episode ended here."""
    kept: Columns


class Tracking:
    """Judges how well robots follow their commands."""

    def __init__(self, settings: "Robot", robot: RobotModel) -> None:
        self._settings, self._robot = settings, robot
        self._step_seconds = robot.substeps * robot.model.opt.timestep
        self._dofs = robot.velocities_of(robot.joints)
        _, highest = self.torque_limits(robot.model.actuator_forcerange[None])
        self._limited = int(np.isfinite(highest).sum())
        names = ["fell_over", "success", *_MEANS, "distance", "cost_of_transport", "foot_slip"]
        if not self._limited:
            names.remove("torque_saturation")
        self.metrics: Mapping[str, Reduction] = dict.fromkeys([*names, *COMMANDS], "last")

    def torque_limits(self, force_range: Array) -> tuple[Array, Array]:
        """Return the lowest and highest torques (n, nv), from the actuators' ranges (n, nu, 2)."""
        model, actuators = self._robot.model, self._robot.actuators
        joints, unlimited = model.actuator_trnid[actuators, 0], np.array([-np.inf, np.inf])
        geared = (
            force_range[:, actuators] * model.actuator_gear[model.actuator_outadr[actuators], :1]
        )
        own = np.where(model.actuator_forcelimited[actuators, None], np.sort(geared), unlimited)
        shared = np.where(
            model.jnt_actfrclimited[joints, None], model.jnt_actfrcrange[joints], unlimited
        )
        limits = np.tile(unlimited, (len(force_range), model.nv, 1))
        limits[:, self._dofs, 0] = np.maximum(own[..., 0], shared[:, 0])
        limits[:, self._dofs, 1] = np.minimum(own[..., 1], shared[:, 1])
        return limits[..., 0], limits[..., 1]

    def start(self, qpos: Array, weight: Array, force_range: Array) -> Columns:
        """Return what the task keeps of robots that start at `qpos`, weighing (n,) newtons."""
        lowest, highest = self.torque_limits(force_range)
        return {
            "totals": np.zeros((len(qpos), len(_TOTALS))),
            "position": qpos[:, :2],
            "ground": np.full(len(qpos), -np.inf),
            "weight": weight,
            "lowest_torque": _SATURATED * lowest[:, None],
            "highest_torque": _SATURATED * highest[:, None],
        }

    def judge(self, state: RobotState, kept: Columns, torques: Array, speeds: Array) -> Judged:
        """Judge the step that led to `state`, and which `kept` does not include yet.

        `torques` and `speeds` (n, substeps, nv) are those of the joints in each physics step.
        """
        xp, count = state.xp, len(state.qpos)
        forward, leftward, turning = _planar_velocity(state)
        command = state.command
        linear_miss = (forward - command[:, 0]) ** 2 + (leftward - command[:, 1]) ** 2
        angular_miss = (turning - command[:, 2]) ** 2

        contacts = state.sensordata[:, self._robot.ground_contacts].reshape(count, -1, CONTACT_SIZE)
        touches = contacts[..., 0] > 0
        touching = xp.where(touches, 1.0, 0.0).sum(axis=1)
        # The ground is the lowest point that the robot last touched. That also holds on stairs and
        # slopes, and while it leans on a wall or carries a box.
        level = xp.min(xp.where(touches, contacts[..., 3], math.inf), axis=1)
        ground = xp.where(touching > 0, level, kept["ground"])
        fell_over = self._has_fallen(state, ground)

        saturated = (torques <= kept["lowest_torque"]) | (torques >= kept["highest_torque"])
        substeps, moved = torques.shape[1], state.qpos[:, :2] - kept["position"]
        power = abs(torques * speeds).reshape(count, -1).sum(axis=1) / substeps
        amounts = {
            "tracking_error": xp.sqrt(linear_miss),
            "angular_tracking_error": xp.sqrt(angular_miss),
            "velocity_x": forward,
            "velocity_y": leftward,
            "velocity_yaw": turning,
            "action_rate": xp.sqrt(((state.last_action - kept["last_action"]) ** 2).sum(axis=1)),
            "torque_saturation": saturated.reshape(count, -1).sum(axis=1)
            / (substeps * max(self._limited, 1)),
            "distance": xp.sqrt((moved**2).sum(axis=1)),
            "work": power * self._step_seconds,
            # The first entry of a contact's velocity is along its normal.
            "slip": xp.sqrt(contacts[..., 5] ** 2 + contacts[..., 6] ** 2).sum(axis=1),
            "contacts": touching,
        }
        totals = kept["totals"] + xp.stack([amounts[name] for name in _TOTALS], axis=1)
        reward = xp.exp(-(linear_miss + angular_miss) / _REWARD_WIDTH)
        return Judged(
            reward=xp.where(fell_over, 0.0, reward),
            fell_over=fell_over,
            info=self._columns(state, kept, totals, fell_over),
            kept={"totals": totals, "position": state.qpos[:, :2], "ground": ground},
        )

    def _has_fallen(self, state: RobotState, ground: Array) -> Array:
        lowest = self._settings.fall_height * self._robot.standing_height
        is_tilted = state.rotation[:, 2, 2] < math.cos(math.radians(self._settings.fall_tilt))
        return is_tilted | (state.qpos[:, 2] - ground < lowest)

    def _columns(
        self, state: RobotState, kept: Columns, totals: Array, fell_over: Array
    ) -> Columns:
        xp, command = state.xp, state.command
        total = {name: totals[:, index] for index, name in enumerate(_TOTALS)}
        means = totals[:, : len(_MEANS)] / (kept["steps"][:, None] + 1)
        columns = {name: means[:, index] for index, name in enumerate(_MEANS)}
        linear, angular = self._settings.tolerance
        follows = (columns["tracking_error"] <= linear) & (
            columns["angular_tracking_error"] <= angular
        )
        cost = total["work"] / (kept["weight"] * total["distance"]).clip(1e-9, None)
        return columns | {
            "fell_over": fell_over,
            "success": follows & ~fell_over,
            "distance": total["distance"],
            # A robot that is told to stay where it is has no transport to pay for.
            "cost_of_transport": xp.where((command[:, :2] != 0).any(axis=1), cost, math.nan),
            "foot_slip": total["slip"] / total["contacts"].clip(1, None),
            **{name: command[:, index] for index, name in enumerate(COMMANDS)},
        }


def _planar_velocity(state: RobotState) -> tuple[Array, Array, Array]:
    """Return the root's speeds (n,) along and across its heading, and about the vertical."""
    rotation, qvel = state.rotation, state.qvel
    length = state.xp.sqrt(rotation[:, 0, 0] ** 2 + rotation[:, 1, 0] ** 2).clip(1e-9, None)
    cosine, sine = rotation[:, 0, 0] / length, rotation[:, 1, 0] / length
    forward = cosine * qvel[:, 0] + sine * qvel[:, 1]
    leftward = cosine * qvel[:, 1] - sine * qvel[:, 0]
    return forward, leftward, (rotation[:, 2] * qvel[:, 3:6]).sum(axis=1)
