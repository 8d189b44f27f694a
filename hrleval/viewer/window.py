"""The live window, and its keys."""

import os
import sys
import time
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np

from hrleval.errors import UserError, missing_extra
from hrleval.trees import Array
from hrleval.viewer.pen import AMBER, GROUND, INK, MUTED, TRACK, Box, Pen, text_width

Wish: TypeAlias = Literal["step", "next", "quit"]

_HINTS = {"space": "pause", "\N{RIGHTWARDS ARROW}": "step", "N": "next episode", "Q": "quit"}
_KEYS = {"space": "pause", "right": "step", "n": "next", "q": "quit", "escape": "quit"}
_FOOTER = 36
_INVISIBLE_DRIVERS = ("dummy", "offscreen")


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
    """Opens at the first frame. It can be resized."""

    def __init__(self, fps: float, paused: bool) -> None:
        self._pygame, self._period, self._paused = _pygame(), 1 / fps, paused
        self._due = 0.0
        self._is_open = False

    def show(self, frame: Array, caption: str, linger: float = 0) -> Wish:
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
