"""What all figures share: the style, a grid of panels, a colour for each contender, and saving."""

import io
import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hrleval.analysis.tables import Table, cell_text
from hrleval.evaluation.intervals import Estimate

T = TypeVar("T")

MAX_PANELS = 9
MAX_LINES = 8

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A $ in a label is a $.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#7b8494",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": "#e9ecf1",
    "xtick.color": "#7b8494",
    "ytick.color": "#7b8494",
    "xtick.labelcolor": "#30363f",
    "ytick.labelcolor": "#30363f",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "hrleval",
    "pdf.fonttype": 42,  # Conferences refuse Type 3 fonts.
}
# Okabe and Ito's colours, which colour-blind readers tell apart; markers do so in print.
BLUE, RED, GREY = "#0072b2", "#d55e00", "#8c8c8c"
_COLOURS = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#30363f", GREY)
_MARKERS = "os^DvPX<>"


@dataclass(frozen=True)
class Chart:
    """A figure for the report, with the data behind it."""

    title: str
    caption: str
    figure: Figure
    data: Table
    """Every point, also those that there was no room to draw."""


def rendered(figure: Figure, *kinds: str) -> dict[str, bytes]:
    """The figure by file format. The same data give the same bytes."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # Or every format would lay it out again, which is slow.
    files = {}
    for kind in kinds:
        undated = {"CreationDate" if kind == "pdf" else "Date": None}
        figure.savefig(content := io.BytesIO(), format=kind, dpi=150, metadata=undated)
        files[kind] = content.getvalue()
    return files


class Palette:
    """Gives each name the same colour and marker in every figure."""

    def __init__(self, names: Iterable[str]) -> None:
        looks = zip(dict.fromkeys(names), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
        self._looks = {name: (colour, marker) for name, colour, marker in looks}

    def colour(self, name: str) -> str:
        """The colour of a name."""
        return self._looks[name][0]

    def line(self, name: str) -> dict[str, Any]:
        """Keywords for `Axes.plot` that give a name its colour and marker."""
        return {"color": self.colour(name), "marker": self._looks[name][1], "markersize": 4}

    def legend(self, figure: Figure, names: Iterable[str]) -> None:
        """Put a legend of these names under the figure."""
        shown = list(dict.fromkeys(names))
        handles = [Line2D([], [], **self.line(name)) for name in shown]
        labels = [short(name) for name in shown]
        across = int(figure.get_figwidth() / (0.6 + 0.07 * max(map(len, labels))))
        figure.legend(handles, labels, loc="outside lower center", ncols=max(across, 1))


def grid(
    panels: Mapping[str, T], height: float = 2.7, across: int = 3
) -> tuple[Figure, list[tuple[Axes, T]]]:
    """Make a figure with titled axes for each of the first few items, and pair them up."""
    shown = list(panels.items())[:MAX_PANELS]
    columns = 2 if len(shown) == 4 else min(len(shown), across)
    rows = math.ceil(len(shown) / columns)
    figure = Figure((6.5 if columns == 1 else 10, height * rows + 0.3), layout="constrained")
    placed = []
    for i, (title, item) in enumerate(shown):
        axes = figure.add_subplot(rows, columns, i + 1)
        axes.set_title(textwrap.fill(short(title, 100), 90 // max(columns, 2)))
        placed.append((axes, item))
    return figure, placed


def cut_note(panels: Mapping[str, Any], lines: int = 0, most: int = MAX_LINES) -> str:
    """Says what a figure had no room for."""
    cuts = []
    if len(panels) > MAX_PANELS:
        cuts.append(f"the first {MAX_PANELS} of {len(panels)} panels")
    if lines > most:
        cuts.append(f"the best {most} of {lines} contenders")
    return f" Drawn: {' and '.join(cuts)}; report.filter chooses others." if cuts else ""


def band(axes: Axes, x: Sequence[float], y: Sequence[Estimate], **line: Any) -> None:
    """Draw a line through estimates, with their intervals as a band."""
    values, lows, highs, *_ = zip(*y, strict=True)
    axes.fill_between(x, lows, highs, color=line["color"], alpha=0.16, linewidth=0)
    axes.plot(x, values, linewidth=1.6, markevery=len(x) // 21 + 1, **line)


class Line(NamedTuple):
    """One contender's score against something."""

    name: str
    x: Sequence[float]
    y: Sequence[Estimate]


class Plot(NamedTuple):
    """The lines of one pair of axes, best first."""

    x_label: str
    lines: list[Line]


def line_chart(
    data: Table, caption: str, plots: Mapping[str, Plot], y_label: str, palette: Palette
) -> Chart:
    """A chart with a pair of axes for each titled plot. It takes its title from `data`."""
    figure, placed = grid(plots, height=3.3 if len(plots) < 3 else 2.7)
    drawn = []
    for axes, plot in placed:
        for line in plot.lines[:MAX_LINES]:
            band(axes, line.x, line.y, **palette.line(line.name))
            drawn.append(line.name)
        axes.set(xlabel=plot.x_label, ylabel=y_label)
    palette.legend(figure, drawn)
    most = max(len(plot.lines) for plot in plots.values())
    return Chart(data.title, caption + cut_note(plots, most), figure, data)


def name_cells(axes: Axes, columns: Sequence[str], rows: Sequence[str], **look: Any) -> None:
    """Label the columns and rows of a heat map, and take away its frame."""
    axes.set_xticks(np.arange(len(columns)) + 0.5, list(map(short, columns)), **look)
    axes.set_yticks(np.arange(len(rows)) + 0.5, list(map(short, rows)))
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def short(text: str, length: int = 36) -> str:
    """Printable text of at most this length, with its middle cut out if need be."""
    text, half = cell_text(text), length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"
