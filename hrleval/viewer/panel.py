"""What a panel is, and the marks that several of them share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from hrleval.trees import Array
from hrleval.viewer.moment import Moment
from hrleval.viewer.pen import INK, MUTED, TRACK, Box, Colour, Pen, text_width

HISTORY = 100
"""Steps that a plot looks back."""
MAX_BARS = 8

_BAR_PITCH = 42
_SLIVER = 3
"""Pixels of the shortest bar, which still shows its colour."""


@dataclass(frozen=True)
class Legend:
    """What the numbers in the signals stand for."""

    actions: Sequence[str]
    first_action: int
    options: Sequence[str]
    features: Sequence[str]
    classes: Sequence[str]
    colours: Array
    """RGB, by class."""


def name_of(index: int, names: Sequence[str]) -> str:
    return names[index] if 0 <= index < len(names) else str(index)


class Panel(ABC):
    """A card of the frame. One is made for each episode, so no history outlives it."""

    title: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]
    """The signals without which it is left out."""
    place: ClassVar[Literal["scene", "tile", "strip"]]
    """Large at the top left, in the grid beside that, or in the row below."""
    weight: ClassVar[float] = 1
    """Its share of the width of that row."""
    stresses_figure: ClassVar[bool] = False
    """Whether what stands beside its title is its main message, rather than a remark."""

    def __init__(self, legend: Legend) -> None:
        self.legend = legend

    def see(self, moment: Moment) -> None:  # noqa: B027
        """Follow every step, also those that are not drawn."""

    @abstractmethod
    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        """Fill `box`, and return the figure that goes beside the title, if any."""


class Bar(NamedTuple):
    label: str
    share: float
    colour: Colour
    stressed: bool = False


def draw_bars(pen: Pen, box: Box, bars: Sequence[Bar]) -> None:
    """A row for each: its label, a track filled to its share, and the percentage."""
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
    """The least and the greatest of the values that are finite."""
    values = np.concatenate(series)
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if len(values) else (0, 0)


def plotted(box: Box, values: Array, span: tuple[float, float], steps: int = HISTORY) -> Array:
    """Points (n, 2) in a box that is `steps` wide. Values that never change lie half-way up."""
    low, high = span
    heights = (values - low) / (high - low) if high > low else values - low + 0.5
    x = box.left + box.width * np.arange(len(values)) / (steps - 1)
    return np.column_stack([x, box.bottom - box.height * heights])
