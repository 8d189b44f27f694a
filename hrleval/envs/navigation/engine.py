"""One ViZDoom engine: a process of its own, without a window, that leaves no files behind."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import vizdoom

from hrleval.envs.navigation.scenarios import BUTTONS, TICS_PER_STEP, Scenario
from hrleval.trees import Array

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
        return self.game.make_action(self._actions[action], TICS_PER_STEP)

    def view(self) -> View | None:
        """`None` once the episode is over."""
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
