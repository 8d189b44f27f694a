"""Atari as Stable-Baselines3 agents saw it in training, but scored over whole games."""

from functools import partial
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from hrleval.errors import UserError, missing_extra
from hrleval.settings import Count, Index, Settings, Share, settings
from hrleval.trees import Array

_LUMINANCE = (0.2125, 0.7154, 0.0721)
_NOOP = 0
_SERVE = (1, 2)
"""FIRE and the action after it, which start a life in games that wait for the player."""


@settings
class Atari(Settings):
    """The arguments of SB3's `AtariWrapper`, with its defaults."""

    noop_max: Index = 30
    """A game starts with 1 to this many idle frames."""
    frame_skip: Count = 4
    """How many frames an action is held for; the agent sees the brighter of the last two."""
    screen_size: Count = 84
    """The width and height of the grey picture, in pixels."""
    terminal_on_life_loss: bool = True
    """Whether training restarted at each lost life. The game goes on, but is served as then."""
    clip_reward: bool = True
    """Whether training clipped rewards. It has no effect: the return is the game's score."""
    action_repeat_probability: Share = 0.0
    """The chance in each frame that the previous action sticks."""
    picture: Literal["sb3", "gymnasium_0", "gymnasium_1"] = "sb3"
    """Whose wrappers make the grey picture. Gymnasium's, which CleanRL uses, shrink it first, and
    weigh the colours differently from version 1 on."""


class AtariPreprocessing(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Shows SB3's pictures, but pays the points of every frame and ends only with the game."""

    def __init__(self, env: gymnasium.Env[Any, Any], options: Atari) -> None:
        super().__init__(env)
        try:
            import cv2
        except ImportError as error:
            raise missing_extra("Atari preprocessing", "atari") from error
        game: Any = env.unwrapped
        if not hasattr(game, "ale"):
            raise UserError(f"the agent needs an Atari game, but this is {type(game).__name__}")
        self.options, self._cv2, self._ale = options, cv2, game.ale
        self._serve = _SERVE if "FIRE" in game.get_action_meanings() else ()
        size = options.screen_size
        self.observation_space = spaces.Box(0, 255, (size, size, 1), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        self._screen, self._info = self.env.reset(seed=seed, options=options)
        self._action, self._points = _NOOP, 0.0
        self._terminated = self._truncated = False
        if self.options.noop_max:
            for _ in range(self.np_random.integers(1, self.options.noop_max + 1)):
                self._hold(_NOOP, 1)
        self._lives = self._ale.lives()
        for action in self._serve:
            self._hold(action, self.options.frame_skip)
        return self._picture(), self._info

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._hold(action, self.options.frame_skip)
        lives = self._ale.lives()
        if self.options.terminal_on_life_loss and 0 < lives < self._lives:
            # The agent never had to serve, so it might wait for ever.
            for restart in (_NOOP, *self._serve):
                self._hold(restart, self.options.frame_skip)
        self._lives = self._ale.lives()
        points, self._points = self._points, 0.0
        return self._picture(), points, self._terminated, self._truncated, self._info

    def _hold(self, action: int, frames: int) -> None:
        """Play these frames, or as many as the game still lasts."""
        screens: list[Array] = []
        sticky = self.options.action_repeat_probability
        while len(screens) < frames and not (self._terminated or self._truncated):
            if not sticky or self.np_random.random() >= sticky:
                self._action = action
            screen, points, self._terminated, self._truncated, self._info = self.env.step(
                self._action
            )
            self._points += float(points)
            screens.append(screen)
        if screens:
            self._screen = np.maximum(screens[-1], screens[-2:][0])

    def _picture(self) -> Array:
        cv2, size = self._cv2, self.options.screen_size
        shrink = partial(cv2.resize, dsize=(size, size), interpolation=cv2.INTER_AREA)
        match self.options.picture:
            case "sb3":
                grey = shrink(cv2.cvtColor(self._screen, cv2.COLOR_RGB2GRAY))
            case "gymnasium_0":
                grey = cv2.cvtColor(shrink(self._screen), cv2.COLOR_RGB2GRAY)
            case "gymnasium_1":
                grey = (shrink(self._screen) * _LUMINANCE).sum(axis=-1).astype(np.uint8)
        return grey[:, :, None]


def own_step_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """Return the most steps that a game can last, as the emulator truncates by itself."""
    if not hasattr(env.unwrapped, "ale"):
        return None
    return env.unwrapped.ale.getInt("max_num_frames_per_episode") // frames_per_step(env) or None


def frames_per_step(env: gymnasium.Env[Any, Any]) -> int:
    """Return the fewest frames of the emulator in one step of a game."""
    held = env.options.frame_skip if isinstance(env, AtariPreprocessing) else 1
    return held * int(np.min(env.get_wrapper_attr("_frameskip")))
