"""A rule-based driver for `env=town` and `env=carla`, which knows only what it observes."""

import numpy as np
from gymnasium import spaces

from hrleval.errors import UserError
from hrleval.protocols import Agent, AgentContext, AgentSettings, Provenance
from hrleval.settings import NonNegative, Positive, settings
from hrleval.trees import Array, Tree

# The observation, as docs/driving.md lays it out.
_SIZE, _UNIT = 75, 10.0
_SPEED, _RED_LIGHT, _WAYPOINTS, _OTHERS = 0, 2, slice(3, 27), slice(27, 75)
_WAYPOINT_DISTANCES = 2.5 * np.arange(1, 13)

_AIM, _BEND = 1, 4
"""The waypoints that it steers towards, 5 m ahead, and slows down by, 12.5 m ahead."""
_STEERING_GAIN = 2.4
_PEDAL_GAIN = 0.7
_SIDEWAYS, _BRAKING = 3.0, 2.5
"""The accelerations that it plans with, in metres a second squared."""
_BERTH = 2.2
"""How near its path may come to the middle of another's."""
_STANDOFF = 6.0


@settings
class Autopilot(AgentSettings):
    """Pursues the route, slows for bends, and stops for red lights and for whatever is in its way.

    It expects others to go straight on, so a car that turns across its path can surprise it.
    """

    batch_independent = True
    usual_env = "town"

    speed: Positive = 7.0
    """Its cruising speed, in metres a second."""
    foresight: NonNegative = 2.0
    """The seconds for which it extends the motion of others."""
    deterministic: bool = True
    """Ignored, so that a sweep can set it for every agent: the autopilot draws nothing."""

    def provenance(self, env_name: str) -> Provenance:
        return Provenance(method="autopilot")

    def build(self, context: AgentContext) -> Agent:
        seen = context.observation_space
        state = seen.spaces.get("state", seen) if isinstance(seen, spaces.Dict) else seen
        if (state.shape, context.action_space.shape) != ((_SIZE,), (2,)):
            raise UserError(
                f"the autopilot drives in env=town and env=carla, but {context.env_name} "
                f"observes {seen} and takes {context.action_space}"
            )
        return AutopilotAgent(self)


class AutopilotAgent(Agent):
    """Turns states (n, 75) into controls (n, 2). It has no memory."""

    def __init__(self, chosen: Autopilot) -> None:
        self._chosen = chosen

    def act(self, slots: Array, observation: Tree) -> Array:
        state = observation["state"] if isinstance(observation, dict) else observation
        state = state.astype(np.float64)
        waypoints = _UNIT * state[:, _WAYPOINTS].reshape(len(state), -1, 2)
        others = state[:, _OTHERS].reshape(len(state), -1, 6)

        bend = np.abs(_curvature(waypoints[:, _BEND]))
        room = np.maximum(self._free_distance(waypoints, others) - _STANDOFF, 0)
        safe_squared = np.minimum(_SIDEWAYS / (bend + 1e-6), 2 * _BRAKING * room)
        wanted = np.minimum(np.sqrt(safe_squared), self._chosen.speed)
        must_stop = (wanted == 0) | (state[:, _RED_LIGHT] > 0.5)
        pedal = np.where(must_stop, -1, _PEDAL_GAIN * (wanted - _UNIT * state[:, _SPEED]))
        steer = _STEERING_GAIN * _curvature(waypoints[:, _AIM])
        return np.stack([steer, pedal], axis=1).clip(-1, 1).astype(np.float32)

    def _free_distance(self, waypoints: Array, others: Array) -> Array:
        """How far it is to the first waypoint that another covers, or soon will."""
        x, y, cos, sin, speed, length = others.transpose(2, 0, 1)[..., None]
        dx, dy = waypoints[:, None, :, 0] - _UNIT * x, waypoints[:, None, :, 1] - _UNIT * y
        along, across = dx * cos + dy * sin, dy * cos - dx * sin
        half = np.maximum(_UNIT * length / 2, _BERTH)
        swept = (along > -half) & (along < half + _UNIT * speed * self._chosen.foresight)
        covered = swept & (np.abs(across) < _BERTH) & (length > 0) & (x > 0)
        return np.where(covered.any(axis=1), _WAYPOINT_DISTANCES, np.inf).min(axis=1)


def _curvature(point: Array) -> Array:
    """Of the circle that leaves the car straight ahead and passes through the point."""
    x, y = point.T
    return 2 * y / (x * x + y * y + 1e-6)
