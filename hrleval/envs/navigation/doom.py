"""ViZDoom: an engine without a window, the rules of each task, and the Gymnasium environment.

An engine is a process of its own, which leaves no files behind.
"""

import contextlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import vizdoom
from gymnasium import spaces

from hrleval.envs.external.batch import batch_of
from hrleval.envs.navigation import floor_plan, scenarios
from hrleval.envs.navigation.floor_plan import ROOMS, UNITS_PER_METRE, Paths
from hrleval.envs.navigation.scenarios import (
    BUTTONS,
    SCENARIOS,
    STEPS_PER_SECOND,
    TICS_PER_STEP,
    Scenario,
    TaskName,
)
from hrleval.errors import UserError, unknown
from hrleval.protocols import EnvBatch, EnvContext
from hrleval.trees import Array, Tree

SIDE = 84
_HEIGHT, _WIDTH = 120, 160
_SKILL_WITH_CHEATS = 3
"""At the scenarios' own skill of 5, the engine silently ignores `warp`."""

_ROWS, _COLUMNS = (((np.arange(SIDE) + 0.5) * n / SIDE).astype(int) for n in (_HEIGHT, _WIDTH))
_NEAREST = _ROWS[:, None] * _WIDTH + _COLUMNS
"""Image and mask keep the same pixels of the screen, so they agree exactly."""


class View(NamedTuple):
    """What the player sees."""

    screen: Array
    image: Array
    mask: Array


class Engine:
    """Plays a scenario. It never times out, as the limit is the caller's to apply."""

    def __init__(self, scenario: Scenario, cheats: bool) -> None:
        self._class_of = {name: scenario.classes.index(c) for name, c in scenario.objects.items()}
        pressed = [BUTTONS[action] for action in scenario.actions]
        buttons = list(dict.fromkeys(button for button, _ in pressed))
        self._actions = [[force * (b == button) for b in buttons] for button, force in pressed]

        self.game = game = vizdoom.DoomGame()
        game.load_config(str(Path(vizdoom.scenarios_path, f"{scenario.file}.cfg")))
        game.set_available_buttons([getattr(vizdoom.Button, button) for button in buttons])
        game.set_window_visible(False)
        game.set_doom_config_path(os.devnull)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_labels_buffer_enabled(True)
        game.set_episode_timeout(0)
        if cheats:
            game.set_doom_skill(_SKILL_WITH_CHEATS)
        _start_without_trace(game)

    def start(self, seed: int, *commands: str) -> None:
        """Begin an episode, and carry out console commands before its first step."""
        self.game.set_seed(seed % 2**32)
        self.game.new_episode()
        if commands:
            for command in commands:
                self.game.send_game_command(command)
            self.game.make_action([], TICS_PER_STEP)

    def act(self, action: int) -> float:
        """Hold the action for one step, and return the scenario's reward."""
        return self.game.make_action(self._actions[action], TICS_PER_STEP)

    def view(self) -> View | None:
        """What the player sees now, or `None` once the episode is over."""
        state = self.game.get_state()
        if state is None:
            return None
        # Beyond walls and floors, a label is only the object's number in this one frame.
        classes = np.zeros(256, np.uint8)
        classes[1] = 1
        for label in state.labels or ():
            classes[label.value] = self._class_of.get(label.object_name, 0)
        screen, labels = np.asarray(state.screen_buffer), np.asarray(state.labels_buffer)
        image = screen.reshape(-1, 3).take(_NEAREST, axis=0)
        return View(screen, image, classes.take(labels.take(_NEAREST)))

    def read(self, *variables: str) -> Array:
        """Game variables, such as `POSITION_X`."""
        known = vizdoom.GameVariable
        return np.array([self.game.get_game_variable(getattr(known, name)) for name in variables])


def _start_without_trace(game: vizdoom.DoomGame) -> None:
    """The engine writes into its working folder and shared memory, and cleans up only if asked.

    Both are removed while it holds them open, so that not even a kill leaves them behind.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        game.init()
    for file in Path("/dev/shm").glob(f"ViZDoom*{game.get_instance_id()}"):
        file.unlink()


GOAL_RADIUS = 0.4 * UNITS_PER_METRE
_REWARD_DIVISOR = 50
_FARTHEST = 40 * UNITS_PER_METRE


class DoomTask(ABC):
    """A task's start, reward and ending. By default the scenario's own script decides them."""

    objective_space: spaces.Box | None = None
    options: tuple[str, ...] = ()
    """The reset options that it takes."""
    has_destination = False
    shortest_path = np.nan

    def __init__(self, engine: Engine, step_limit: int) -> None:
        self.engine, self.step_limit = engine, step_limit

    def reset(self, seed: int, options: Mapping[str, Any]) -> None:
        self.engine.start(seed)

    def step(self, action: int) -> tuple[float, bool]:
        """The reward, and whether the episode is over."""
        return self.engine.act(action), self.engine.game.is_episode_finished()

    @property
    def position(self) -> Array:
        return self.engine.read("POSITION_X", "POSITION_Y")

    @abstractmethod
    def succeeded(self) -> bool:
        """Return whether the episode, which has just ended, reached its aim."""

    def ending(self) -> str:
        """Why the episode, which has just terminated, did so."""
        return "died" if self.engine.game.is_player_dead() else "goal"

    def objective(self) -> Array:
        return np.zeros(0, np.float32)


class Basic(DoomTask):
    """Shoot the monster."""

    def succeeded(self) -> bool:
        return bool(self.engine.read("KILLCOUNT")[0])


class HealthGathering(DoomTask):
    """Stay alive on a floor that hurts, by picking up medikits."""

    def succeeded(self) -> bool:
        return not self.engine.game.is_player_dead()


class MyWayHome(DoomTask):
    """Find the armour in a maze of rooms."""

    has_destination = True

    def reset(self, seed: int, options: Mapping[str, Any]) -> None:
        super().reset(seed, options)
        self.shortest_path = float(Paths(floor_plan.ARMOUR).length_from(self.position))

    def succeeded(self) -> bool:
        return self.engine.game.is_episode_finished()


class _ToAGoal(DoomTask):
    """Pays the metres gained along the shortest path, less the seconds spent, over 50."""

    options = ("start", "goal")
    has_destination = True
    name: TaskName
    _goal: Array
    """A box."""
    _near_enough = 0.0

    def reset(self, seed: int, options: Mapping[str, Any]) -> None:
        """The heading is the scenario's own draw from the seed."""
        options = scenarios.for_training(self.name, np.random.default_rng(seed)) | dict(options)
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
        elapsed = min(self._steps / self.step_limit, 1)
        distance = np.hypot(east, north) / _FARTHEST
        return np.array([distance, np.sin(to_the_right), np.cos(to_the_right), elapsed], np.float32)

    def _aim(self, options: Mapping[str, Any]) -> None:
        self._goal = np.stack([_place(options, "goal")] * 2)


def _place(options: Mapping[str, Any], name: str) -> Array:
    point = np.asarray(options[name])
    if point.shape != (2,) or point.dtype.kind not in "if" or not floor_plan.is_free(point):
        raise UserError(f"{name}={options[name]} is not an [x, y] at which the player fits")
    return point.astype(float)


TASKS: dict[TaskName, type[DoomTask]] = {
    "room_goal": RoomGoal,
    "point_goal": PointGoal,
    "my_way_home": MyWayHome,
    "health_gathering": HealthGathering,
    "basic": Basic,
}


_DRAWN_SCALE = 3


def doom_batch(task: TaskName, step_limit: int, context: EnvContext) -> EnvBatch:
    """A batch of this task in worker processes, since an engine always ends with its worker."""
    scenario, nowhere = SCENARIOS[task], np.full(2, np.nan)
    blanks: dict[str, Any] = {"success": False, "position": nowhere, "start": nowhere}
    blanks["mask"] = np.zeros((SIDE, SIDE), np.uint8)
    if TASKS[task].has_destination:
        blanks["shortest_path"] = np.nan
    return batch_of(
        partial(_limited, task, step_limit),
        context,
        metrics={"success": "last"},
        blanks=blanks,
        classes=scenario.classes,
        action_names=scenario.actions,
        safe_to_make=True,
    )


def _limited(task: TaskName, step_limit: int) -> gymnasium.Env[Any, Any]:
    return gymnasium.wrappers.TimeLimit(DoomEnv(task, step_limit), step_limit)


class DoomEnv(gymnasium.Env[Any, Any]):
    """One ViZDoom task. Distances in `info` are in metres. The caller applies the step limit."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": STEPS_PER_SECOND}  # noqa: RUF012

    def __init__(self, task: TaskName, step_limit: int | None = None) -> None:
        self._kind, self._scenario = TASKS[task], SCENARIOS[task]
        self._step_limit = step_limit or self._scenario.steps
        image, objective = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), self._kind.objective_space
        self.observation_space = (
            image if objective is None else spaces.Dict(image=image, objective=objective)
        )
        self.action_space = spaces.Discrete(len(self._scenario.actions))

    @cached_property
    def task(self) -> DoomTask:
        """The engine starts only once it is needed, which asking for the spaces is not."""
        return self._kind(Engine(self._scenario, cheats=bool(self._kind.options)), self._step_limit)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        assert seed is not None
        options = options or {}
        for name in options.keys() - self._kind.options:
            raise unknown("reset option", name, self._kind.options)
        self.task.reset(seed, options)
        view = self.task.engine.view()
        assert view is not None
        self._view, self._start = view, self.task.position
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        if action not in range(len(self._scenario.actions)):
            raise ValueError(f"action {action} is not in {self.action_space}")
        task, acted_on = self.task, self._view
        reward, terminated = task.step(int(action))
        # The engine draws nothing once its episode is over, so the last frame stays.
        self._view = task.engine.view() or acted_on
        info: dict[str, Any] = {
            "success": task.succeeded(),
            "mask": acted_on.mask,
            "position": task.position / UNITS_PER_METRE,
            "start": self._start / UNITS_PER_METRE,
            "shortest_path": task.shortest_path / UNITS_PER_METRE,
        }
        if terminated:
            info["ending"] = task.ending()
        return self._observation(), reward, terminated, False, info

    def render(self) -> Any:
        return self._view.screen.repeat(_DRAWN_SCALE, axis=0).repeat(_DRAWN_SCALE, axis=1)

    def close(self) -> None:
        if "task" in vars(self):
            self.task.engine.game.close()

    def _observation(self) -> Tree:
        if self._kind.objective_space is None:
            return self._view.image
        return {"image": self._view.image, "objective": self.task.objective()}
