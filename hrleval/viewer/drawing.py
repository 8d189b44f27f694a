"""The viewer's look, and the smooth shapes, bars and curves that its panels are made of."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hrleval.trees import Array

Colour: TypeAlias = tuple[int, int, int]

GROUND: Colour = (13, 17, 23)
CARD: Colour = (24, 30, 40)
TRACK: Colour = (39, 48, 63)
MUTED: Colour = (141, 153, 172)
INK: Colour = (236, 241, 248)
# Blue is what is, and amber what is chosen or aimed for; colour-blind viewers tell them apart.
BLUE: Colour = (86, 180, 233)
DEEP_BLUE: Colour = (34, 68, 98)
AMBER: Colour = (245, 176, 65)
GREEN: Colour = (62, 201, 155)
RED: Colour = (240, 113, 103)

_FINE = 3
"""Shapes are drawn this many times too large, and averaged down."""
_LONGEST_TEXT = 200

HISTORY = 100
"""Steps that a plot looks back."""
MAX_BARS = 8

_BAR_PITCH = 42
_SLIVER = 3
"""Pixels of the shortest bar, which still shows its colour."""


class Box(NamedTuple):
    """A rectangle, in pixels from the top left corner of the picture."""

    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        """The first column to the right of the box."""
        return self.left + self.width

    @property
    def bottom(self) -> int:
        """The first row below the box."""
        return self.top + self.height

    @property
    def middle(self) -> int:
        """The row half-way down the box."""
        return self.top + self.height // 2

    def inset(self, left: int = 0, top: int = 0, right: int = 0, bottom: int = 0) -> "Box":
        """Return the box without these margins. It stays at least one pixel in size."""
        width, height = self.width - left - right, self.height - top - bottom
        return Box(self.left + left, self.top + top, max(width, 1), max(height, 1))

    def columns(self, weights: list[float], gap: int = 0) -> list["Box"]:
        """Divide the box from left to right, in proportion to `weights`."""
        spans = _divide(self.left, self.width, weights, gap)
        return [self._replace(left=left, width=width) for left, width in spans]

    def rows(self, count: int, gap: int = 0) -> list["Box"]:
        """Divide the box from top to bottom, into equal rows."""
        spans = _divide(self.top, self.height, [1] * count, gap)
        return [self._replace(top=top, height=height) for top, height in spans]

    def fitted(self, aspect: float) -> "Box":
        """Return the largest centred box whose width over its height is `aspect`."""
        width = max(min(self.width, round(self.height * aspect)), 1)
        height = max(min(self.height, round(self.width / aspect)), 1)
        left, top = self.left + (self.width - width) // 2, self.top + (self.height - height) // 2
        return Box(left, top, width, height)


def _divide(start: int, length: int, weights: list[float], gap: int) -> list[tuple[int, int]]:
    """Return the start and the length of each part of a line that is divided by `weights`."""
    edges = np.cumsum([0, *weights]) / (sum(weights) or 1) * (length + gap)
    starts = (start + edges.round().astype(int)).tolist()
    return [(starts[i], starts[i + 1] - starts[i] - gap) for i in range(len(weights))]


class Pen:
    """Draws on one picture, in its pixels."""

    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (width, height), GROUND)

    def pixels(self) -> Array:
        """Return the picture as RGB (height, width, 3)."""
        return np.asarray(self._image)

    def fill(self, box: Box, colour: Colour, radius: int = 0) -> None:
        """Fill a box, with corners rounded by `radius`."""
        if box.width > 0 and box.height > 0:
            mask = _rounded(box.width, box.height, radius) if radius else None
            self._image.paste(colour, (box.left, box.top, box.right, box.bottom), mask)

    def text(
        self,
        x: int,
        middle: int,
        text: str,
        colour: Colour = INK,
        size: int = 14,
        bold: bool = False,
        align: Literal["left", "right"] = "left",
        room: int = 10_000,
    ) -> int:
        """Write one line, shortened to `room` pixels, and return its width."""
        mask = _lettering(text, size, bold, room)
        self._image.paste(colour, (x - mask.width * (align == "right"), middle - size), mask)
        return mask.width

    def picture(self, box: Box, pixels: Array, smooth: bool = False) -> None:
        """Draw RGB `pixels` (height, width, 3) as large as fits in `box`.

        Unless `smooth` is set, each pixel stays a sharp square of its own colour.
        """
        box = box.fitted(pixels.shape[1] / pixels.shape[0])
        method = Image.Resampling.BICUBIC if smooth else Image.Resampling.NEAREST
        picture = Image.fromarray(pixels).resize((box.width, box.height), method)
        self._image.paste(picture, (box.left, box.top), _rounded(box.width, box.height, 5))

    def line(self, points: Array, colour: Colour, width: float = 2) -> None:
        """Draw a line through points (n, 2), with a gap at each point that is NaN."""
        known: Array = np.isfinite(points.sum(axis=1))
        if not known.any():
            return
        stencil = _Stencil(points[known], width)
        for run in np.split(np.arange(len(points)), np.flatnonzero(~known)):
            if (on := run[known[run]]).size > 1:
                stencil.draw.line(stencil.place(points[on]), 255, round(width * _FINE))
        stencil.print_on(self._image, colour)

    def dots(self, points: Array, colour: Colour, radius: float) -> None:
        """Draw a dot at each of the points (n, 2) that is finite."""
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            return
        stencil = _Stencil(points, radius)
        for centre in stencil.place(points):
            stencil.draw.circle(centre, radius * _FINE, 255)
        stencil.print_on(self._image, colour)


class _Stencil:
    """An enlarged mask that just covers some points."""

    def __init__(self, points: Array, reach: float) -> None:
        self._corner = np.floor(points.min(axis=0) - reach - 1).astype(int)
        width, height = np.ceil(points.max(axis=0) + reach + 1).astype(int) - self._corner
        self._mask = Image.new("L", (width * _FINE, height * _FINE))
        self.draw = ImageDraw.Draw(self._mask)

    def place(self, points: Array) -> list[tuple[float, float]]:
        return [(x, y) for x, y in ((points - self._corner) * _FINE).tolist()]

    def print_on(self, image: Image.Image, colour: Colour) -> None:
        image.paste(colour, tuple(self._corner.tolist()), self._mask.reduce(_FINE))


def text_width(text: str, size: int = 14, bold: bool = False) -> int:
    """Return the width of one line of text, in pixels."""
    return _lettering(text, size, bold, 10_000).width


def number(value: float) -> str:
    """Format a value with enough decimals that a small reward shows."""
    size = abs(value)
    if not math.isfinite(value):
        return "n/a"
    if size >= 1e6 or 0 < size < 1e-4:
        return f"{value:.2g}".replace("-", "\N{MINUS SIGN}")
    decimals = 1 if size >= 1000 else 4 if 0 < size < 0.01 else 3 if 0 < size < 0.1 else 2
    return f"{value:z.{decimals}f}".replace("-", "\N{MINUS SIGN}")


@functools.lru_cache(maxsize=512)
def _rounded(width: int, height: int, radius: int) -> Image.Image:
    mask = Image.new("L", (width * _FINE, height * _FINE))
    corners = (0, 0, mask.width - 1, mask.height - 1)
    ImageDraw.Draw(mask).rounded_rectangle(corners, radius * _FINE, 255)
    return mask.reduce(_FINE)


@functools.lru_cache(maxsize=4096)
def _lettering(text: str, size: int, bold: bool, room: int) -> Image.Image:
    font = _font(size, bold)
    shown = text = " ".join(text.split())[:_LONGEST_TEXT]
    while text and font.getlength(shown) > room:
        text = text[:-1]
        shown = f"{text.rstrip()}…" if text else ""
    mask = Image.new("L", (math.ceil(font.getlength(shown)), 2 * size))
    ImageDraw.Draw(mask).text((0, size), shown, 255, font, anchor="lm")
    return mask


@functools.cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    """Load a font that Matplotlib ships, so that frames look the same on every machine."""
    import matplotlib

    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)


class Bar(NamedTuple):
    """One row of a bar chart. `share` is from 0 to 1, and a `stressed` row has brighter text."""

    label: str
    share: float
    colour: Colour
    stressed: bool = False


def draw_bars(pen: Pen, box: Box, bars: Sequence[Bar]) -> None:
    """Draw a row for each bar: its label, a track filled to its share, and the percentage."""
    box = box._replace(height=min(box.height, _BAR_PITCH * len(bars)))
    widest = max((text_width(bar.label, 13) for bar in bars), default=0)
    room = min(widest, box.width * 2 // 5)
    thickness = 14 if len(bars) < 6 else 10
    for bar, row in zip(bars, box.rows(len(bars)), strict=True):
        ink = INK if bar.stressed else MUTED
        pen.text(row.left, row.middle, bar.label, ink, 13, room=room)
        track = Box(row.left, row.middle - thickness // 2, row.width, thickness).inset(
            left=room + 10, right=44
        )
        pen.fill(track, TRACK, 3)
        if np.isfinite(bar.share):
            filled = round(track.width * min(bar.share, 1))
            filled = max(filled, _SLIVER) if bar.share > 0 else 0
            pen.fill(track._replace(width=filled), bar.colour, 3)
            pen.text(row.right, row.middle, f"{bar.share:.0%}", ink, 13, align="right")


def limits(*series: Array) -> tuple[float, float]:
    """Return the least and the greatest of the finite values in all the series."""
    values = np.concatenate(series)
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if len(values) else (0, 0)


def plotted(box: Box, values: Array, span: tuple[float, float], steps: int = HISTORY) -> Array:
    """Place values (n,) as points (n, 2) in a box that is `steps` wide and `span` high.

    Values that never change lie half-way up.
    """
    low, high = span
    heights = (values - low) / (high - low) if high > low else values - low + 0.5
    x = box.left + box.width * np.arange(len(values)) / (steps - 1)
    return np.column_stack([x, box.bottom - box.height * heights])
