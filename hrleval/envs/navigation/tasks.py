"""What counts in each ViZDoom task: its start, objective, reward and success."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from hrleval.envs.navigation import floor_plan, schedules
from hrleval.envs.navigation.engine import Engine
from hrleval.envs.navigation.floor_plan import ROOMS, UNITS_PER_METRE, Paths
from hrleval.envs.navigation.scenarios import SCENARIOS, STEPS_PER_SECOND, TaskName
from hrleval.errors import UserError, unknown
from hrleval.trees import Array

GOAL_RADIUS = 0.4 * UNITS_PER_METRE
_REWARD_DIVISOR = 50
_FARTHEST = 40 * UNITS_PER_METRE


class Task(ABC):
    """By default the scenario's own script starts an episode, pays for it and ends it."""

    objective_space: spaces.Box | None = None
    options: tuple[str, ...] = ()
    """The reset options that it takes."""
    has_destination = False
    shortest_path = np.nan

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def reset(self, seed: int, options: Mapping[str, Any]) -> None:
        self.engine.start(seed)

    def step(self, action: int) -> tuple[float, bool]:
        """The reward, and whether the episode is over."""
        return self.engine.act(action), self.engine.game.is_episode_finished()

    @property
    def position(self) -> Array:
        return self.engine.read("POSITION_X", "POSITION_Y")

    @abstractmethod
    def succeeded(self) -> bool: ...

    def objective(self) -> Array:
        return np.zeros(0, np.float32)


class Basic(Task):
    def succeeded(self) -> bool:
        return bool(self.engine.read("KILLCOUNT")[0])


class HealthGathering(Task):
    def succeeded(self) -> bool:
        return not self.engine.game.is_player_dead()


class MyWayHome(Task):
    has_destination = True

    def reset(self, seed: int, options: Mapping[str, Any]) -> None:
        super().reset(seed, options)
        self.shortest_path = float(Paths(floor_plan.ARMOUR).length_from(self.position))

    def succeeded(self) -> bool:
        return self.engine.game.is_episode_finished()


class _ToAGoal(Task):
    """Pays the metres gained along the shortest path, less the seconds spent, over 50."""

    options = ("start", "goal")
    has_destination = True
    name: TaskName
    _goal: Array
    """A box."""
    _near_enough = 0.0

    def reset(self, seed: int, options: Mapping[str, Any]) -> None:
        """The heading is the scenario's own draw from the seed."""
        options = schedules.for_training(self.name, np.random.default_rng(seed)) | dict(options)
        east, north = _place(options, "start").round().astype(int)
        self._aim(options)
        # Touching the armour would end the episode.
        self.engine.start(seed, "remove GreenArmor", f"warp {east} {north}")
        self._paths, self._steps = Paths(self._goal), 0
        self._distance = float(self._paths.length_from(self.position))
        self.shortest_path = max(self._distance - self._near_enough, 0)

    def step(self, action: int) -> tuple[float, bool]:
        super().step(action)
        before, self._distance = self._distance, float(self._paths.length_from(self.position))
        self._steps += 1
        gained = (before - self._distance) / UNITS_PER_METRE
        return (gained - 1 / STEPS_PER_SECOND) / _REWARD_DIVISOR, self.succeeded()

    def succeeded(self) -> bool:
        return self._distance <= self._near_enough

    @abstractmethod
    def _aim(self, options: Mapping[str, Any]) -> None:
        """Set the goal."""


class RoomGoal(_ToAGoal):
    """Enter the room that the one-hot objective names."""

    name = "room_goal"
    objective_space = spaces.Box(0, 1, (len(ROOMS),), np.float32)

    def objective(self) -> Array:
        return np.array([room is self._goal for room in ROOMS.values()], np.float32)

    def _aim(self, options: Mapping[str, Any]) -> None:
        if (room := str(options["goal"])) not in ROOMS:
            raise unknown("room", room, ROOMS)
        self._goal = ROOMS[room]


class PointGoal(_ToAGoal):
    """Come within 0.4 m of a point."""

    name = "point_goal"
    objective_space = spaces.Box(np.array([0, -1, -1, 0], np.float32), np.ones(4, np.float32))
    _near_enough = GOAL_RADIUS

    def objective(self) -> Array:
        """The straight distance over 40 m, its direction (right, ahead), and the time used up."""
        east, north = self._goal[0] - self.position
        to_the_right = np.radians(self.engine.read("ANGLE")[0]) - np.arctan2(north, east)
        elapsed = min(self._steps / SCENARIOS[self.name].steps, 1)
        distance = np.hypot(east, north) / _FARTHEST
        return np.array([distance, np.sin(to_the_right), np.cos(to_the_right), elapsed], np.float32)

    def _aim(self, options: Mapping[str, Any]) -> None:
        self._goal = np.stack([_place(options, "goal")] * 2)


def _place(options: Mapping[str, Any], name: str) -> Array:
    point = np.asarray(options[name])
    if point.shape != (2,) or point.dtype.kind not in "if" or not floor_plan.is_free(point):
        raise UserError(f"{name}={options[name]} is not an [x, y] at which the player fits")
    return point.astype(float)


TASKS: dict[TaskName, type[Task]] = {
    "room_goal": RoomGoal,
    "point_goal": PointGoal,
    "my_way_home": MyWayHome,
    "health_gathering": HealthGathering,
    "basic": Basic,
}
