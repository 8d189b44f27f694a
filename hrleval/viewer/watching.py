"""Plays episodes one at a time for `command=watch`, into a live window and into files."""

import dataclasses
import itertools
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np

from hrleval.errors import UserError, missing_extra
from hrleval.evaluation.observers import Row
from hrleval.evaluation.session import Session, open_session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import note, progress_bar
from hrleval.protocols import Episode
from hrleval.trees import Array
from hrleval.viewer import Viewing, video
from hrleval.viewer.compositor import Compositor, check_panels, title_of
from hrleval.viewer.drawing import AMBER, GROUND, INK, MUTED, TRACK, Box, Pen, text_width

_MOST_FPS = 60
_QUALITY = 6.5
"""Above that of `video=`, whose films must fit in a report: these go on a big screen."""
_LINGER = 1.0
"""Seconds for which the window holds the end of an episode."""

NextMove: TypeAlias = Literal["step", "next", "quit"]

_HINTS = {"space": "pause", "\N{RIGHTWARDS ARROW}": "step", "N": "next episode", "Q": "quit"}
_KEYS = {"space": "pause", "right": "step", "n": "next", "q": "quit", "escape": "quit"}
_FOOTER = 36
_INVISIBLE_DRIVERS = ("dummy", "offscreen")


def watch(evaluation: Evaluation, viewing: Viewing) -> list[Row]:
    """Show the evaluation's episodes, and return the rows of those that were played to the end."""
    check_panels(viewing.panels)
    if viewing.mp4:
        video.check_encoder()
    if viewing.opens_window:
        check_display()
    # Files of fifty episodes are seldom wanted, and cannot be stopped with a key.
    plays_all = bool(viewing.opens_window or evaluation.episodes or evaluation.episode_seeds)
    evaluation, _ = resolve(dataclasses.replace(evaluation, num_envs=1))
    if viewing.episode >= evaluation.total:
        listed = f"the list has episodes 0 to {evaluation.total - 1}"
        raise UserError(f"watch.episode is {viewing.episode}, but {listed}")
    last = None if plays_all else viewing.episode + 1
    episodes = itertools.islice(evaluation.episode_list(), viewing.episode, last)
    first, wants_scene = next(episodes), not viewing.panels or "scene" in viewing.panels
    with open_session(evaluation, render=wants_scene) as session, ExitStack() as outputs:
        scene = wants_scene and _can_be_drawn(session, first)
        playback = _Playback(session, title_of(evaluation), viewing, scene, outputs)
        for episode in itertools.chain([first], episodes):
            if playback.play(episode) == "quit":
                break
        if viewing.picture:
            video.save_picture(viewing.picture, playback.last_frame())
    return playback.rows


def _can_be_drawn(session: Session, episode: Episode) -> bool:
    session.env.reset(np.zeros(1, np.int64), [episode])
    try:
        session.env.render(0)
    except UserError as error:
        note(f"no scene: {error}")
        return False
    return True


class _Playback:
    """Hands each step's frame to every output."""

    def __init__(
        self, session: Session, title: str, viewing: Viewing, scene: bool, outputs: ExitStack
    ) -> None:
        self._session, self._title, self._steps = session, title, viewing.steps
        self._compositor = Compositor(
            session.env, session.agent, title, viewing.panels, viewing.colours, scene
        )
        fps = viewing.fps or min(session.env.fps, _MOST_FPS)
        self._writers = _open_writers(viewing, fps, outputs)
        self._window = None
        if viewing.opens_window:
            self._window = outputs.enter_context(closing(Window(fps, viewing.paused)))
        self.rows: list[Row] = []

    def play(self, episode: Episode) -> NextMove:
        """Show one episode, and return whether the user wants the next one or to quit."""
        steps = itertools.islice(self._session.rows([episode], [self._compositor]), self._steps)
        most = min(self._session.max_steps, self._steps or self._session.max_steps)
        hidden = self._window is not None
        with progress_bar(most, "step", desc=f"episode {episode.index}", disable=hidden) as bar:
            for finished in steps:
                bar.update()
                for row in finished:
                    self.rows.append(row)
                    bar.write(_described(row))
                if (move := self._present(episode, bool(finished))) != "step":
                    return move
        return "next"

    def last_frame(self) -> Array:
        """Draw the last step, which is possible as no slot has been reset since."""
        return self._compositor.frame()

    def _present(self, episode: Episode, is_last: bool) -> NextMove:
        if not (self._writers or self._window):
            return "step"
        frame = self._compositor.frame()
        for write in self._writers:
            write(frame)
        if self._window is None:
            return "step"
        caption = f"{self._title}: episode {episode.index}, step {self._compositor.moment.step}"
        return self._window.show(frame, caption, _LINGER if is_last else 0)


def _open_writers(viewing: Viewing, fps: float, outputs: ExitStack) -> Sequence[video.Writer]:
    writers = [video.numbered_pictures(viewing.frames)] if viewing.frames else []
    for file in filter(None, [viewing.mp4, viewing.picture]):
        file.parent.mkdir(parents=True, exist_ok=True)
    if viewing.mp4:
        writers.append(outputs.enter_context(video.movie(viewing.mp4, fps, _QUALITY)))
    return writers


def _described(row: Row) -> str:
    if "error" in row:
        return f"episode {row['episode']}, seed {row['seed']}: error: {row['error']}"
    score = f"return {row['return']:z.6g}, length {row['length']}"
    ending = "success" if row.get("success") else row.get("ending", row["outcome"])
    return f"episode {row['episode']}, seed {row['seed']}: {score}, {ending}"


def check_display() -> None:
    """Find out, before anything is loaded, whether a window can be opened."""
    # Asked first, as SDL's own search for a Linux display prints errors.
    is_named = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if not (is_named and _is_visible(_pygame())):
        raise UserError(
            "there is no display to open a window on\n"
            "write the same frames with watch.mp4=FILE.mp4, or as PNGs with watch.frames=FOLDER"
        )


def _is_visible(pygame: ModuleType) -> bool:
    try:
        pygame.display.init()
        return pygame.display.get_driver() not in _INVISIBLE_DRIVERS
    except pygame.error:
        return False
    finally:
        pygame.display.quit()


def _pygame() -> ModuleType:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")  # Leaves OpenGL to the simulator.
    try:
        import pygame
    except ImportError:
        raise missing_extra("a window", "video") from None
    return pygame


class Window:
    """The live window, which opens at the first frame and can be resized."""

    def __init__(self, fps: float, paused: bool) -> None:
        self._pygame, self._period, self._paused = _pygame(), 1 / fps, paused
        self._due = 0.0
        self._is_open = False

    def show(self, frame: Array, caption: str, linger: float = 0) -> NextMove:
        """Show a frame until the next is due, or while paused, and return what is to follow."""
        self._due = max(self._due + self._period, time.monotonic()) + linger
        self._paint(frame, caption)
        while True:
            left = 0.1 if self._paused else self._due - time.monotonic()
            event = self._pygame.event.wait(int(np.clip(1000 * left, 1, 100)))
            match self._meaning(event):
                case "step":
                    self._paused = True
                    return "step"
                case "next":
                    return "next"
                case "quit":
                    return "quit"
                case "pause":
                    self._paused, self._due = not self._paused, time.monotonic()
                    self._paint(frame, caption)
                case "repaint":
                    self._paint(frame, caption)
                case "idle" if not self._paused and time.monotonic() >= self._due:
                    return "step"

    def close(self) -> None:
        """Close the window, if it was opened."""
        self._pygame.display.quit()

    def _meaning(self, event: Any) -> str | None:
        pygame = self._pygame
        if event.type == pygame.KEYDOWN:
            return _KEYS.get(pygame.key.name(event.key))
        repaint = dict.fromkeys([pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED], "repaint")
        return {pygame.NOEVENT: "idle", pygame.QUIT: "quit", **repaint}.get(event.type)

    def _paint(self, frame: Array, caption: str) -> None:
        pygame, pixels = self._pygame, np.vstack([frame, _footer(frame.shape[1], self._paused)])
        height, width = pixels.shape[:2]
        # Gymnasium's own pygame renderers may start the display unseen, or shut it.
        if not self._is_open or pygame.display.get_surface() is None:
            self._open(width, height)
        surface = pygame.display.get_surface()
        box = Box(0, 0, *surface.get_size()).fitted(width / height)
        picture = pygame.image.frombuffer(pixels, (width, height), "RGB")
        surface.fill(GROUND)
        surface.blit(pygame.transform.smoothscale(picture, box[2:]), box[:2])
        pygame.display.set_caption(f"{caption} (paused)" if self._paused else caption)
        pygame.display.flip()

    def _open(self, width: int, height: int) -> None:
        display = self._pygame.display
        display.quit()
        display.init()
        display.set_mode((width, height), self._pygame.RESIZABLE)
        self._is_open = True


def _footer(width: int, paused: bool) -> Array:
    pen, left, middle = Pen(width, _FOOTER), 20, 12
    for key, meaning in _HINTS.items():
        cap = Box(left, middle - 11, text_width(key, 12) + 16, 22)
        pen.fill(cap, TRACK, 5)
        pen.text(cap.left + 8, middle, key, INK, 12)
        left = cap.right + 30 + pen.text(cap.right + 8, middle, meaning, MUTED, 13)
    if paused:
        pen.text(width - 22, middle, "paused", AMBER, bold=True, align="right")
    return pen.pixels()
