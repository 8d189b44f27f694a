"""What all figures share: the style, a grid of panels, a colour for each contender, and saving."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hrleval.analysis.tables import Table, cell_text
from hrleval.evaluation.intervals import Estimate

T = TypeVar("T")

MAX_PANELS = 9
MAX_LINES = 8
MAX_BARS = 15

Width: TypeAlias = Literal["auto", "column", "page"] | float
"""How wide a paper's figures are: by name, in inches, or each as its panels need."""
COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75
"""In inches, as at ICML. Other two-column styles are a little wider, which only enlarges text."""
_MAX_HEIGHT = 8.0
_PAPER_SCALE = 0.62
"""The height of a panel in a paper, as a share of its height on a screen."""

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
_PAPER_STYLE: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # A Times that comes with Matplotlib.
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.edgecolor": "black",
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "legend.handlelength": 2.8,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.2,
    "svg.fonttype": "path",  # A browser does not have that font.
    **{f"{axis}tick.{part}": "black" for axis in "xy" for part in ("color", "labelcolor")},
    **{f"{axis}tick.major.{part}": 2 for axis in "xy" for part in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
_paper_width: ContextVar[Width | None] = ContextVar("paper_width", default=None)
"""Set while figures are drawn for a paper. Like Matplotlib's own style, it reaches every panel."""

# Okabe and Ito's colours, which colour-blind readers tell apart; markers do so in print.
BLUE, RED, GREY = "#0072b2", "#d55e00", "#8c8c8c"
_COLOURS = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#30363f", GREY)
_MARKERS = "os^DvPX<>"
# The first four differ in lightness as well as in hue; beyond them, dashes and markers must do.
_PRINT_COLOURS = ("#004488", "#ddaa33", "#bb5566", "#000000", "#44aa99", "#882255", "#66b2e0", GREY)
_DASHES = (
    "-",
    "--",
    "-.",
    ":",
    (0, (6, 1)),
    (0, (3, 1, 1, 1, 1, 1)),
    (0, (2, 2)),
    (0, (6, 1, 2, 1)),
)


@contextmanager
def styled(paper_width: Width | None = None) -> Iterator[None]:
    """Draw figures for a screen or, if a width is given, at their size in a paper."""
    token = _paper_width.set(paper_width)
    try:
        with matplotlib.rc_context(STYLE if paper_width is None else STYLE | _PAPER_STYLE):
            yield
    finally:
        _paper_width.reset(token)


def is_for_paper() -> bool:
    """Whether figures are being drawn for a paper."""
    return _paper_width.get() is not None


def inches(width: Width) -> float:
    """A width in inches. `auto` allows that of a page."""
    if isinstance(width, str):
        return COLUMN_WIDTH if width == "column" else PAGE_WIDTH
    return width


def fit(figure: Figure) -> None:
    """In a paper, give a figure the width at which it is printed, and wrap its labels to suit."""
    if not is_for_paper():
        return
    figure.set_size_inches(_printed_width(figure), min(figure.get_figheight(), _MAX_HEIGHT))
    for axes in figure.axes:
        if place := axes.get_subplotspec():
            rows, columns, *_ = place.get_geometry()
            rooms = figure.get_size_inches() / [columns, rows]
            for label, room in zip((axes.xaxis.label, axes.yaxis.label), rooms, strict=True):
                if "\n" not in (text := label.get_text()):
                    label.set_text(textwrap.fill(text, _letters(room), break_long_words=False))


def _printed_width(figure: Figure) -> float:
    """In a paper, this overrules the inches that a panel asked for."""
    if (width := _paper_width.get()) is None:
        return figure.get_figwidth()
    if width in ("auto", "column"):  # Some figures, such as wide heat maps, need the page.
        limit = COLUMN_WIDTH * (1.5 if width == "column" else 1)
        width = "column" if figure.get_figwidth() <= limit else "page"
    return inches(width)


def _letters(room: float) -> int:
    """How many letters of a paper's font fit along a panel of these inches, less its other axis."""
    return max(int(17 * (room - 0.45)), 12)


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
    """Gives each name the same look in every figure."""

    def __init__(self, names: Iterable[str]) -> None:
        colours = _PRINT_COLOURS if is_for_paper() else _COLOURS
        self._looks: dict[str, dict[str, Any]] = {}
        for i, name in enumerate(dict.fromkeys(names)):
            look = {"color": colours[i % len(colours)], "marker": _MARKERS[i % len(_MARKERS)]}
            self._looks[name] = look | {"markersize": 4}
            if is_for_paper():
                self._looks[name] |= {"markersize": 3, "linestyle": _DASHES[i % len(_DASHES)]}

    def colour(self, name: str) -> str:
        """The colour of a name."""
        return self._looks[name]["color"]

    def line(self, name: str) -> dict[str, Any]:
        """Keywords for `Axes.plot`: a name's colour and marker, and in a paper its `linestyle`."""
        return dict(self._looks[name])

    def legend(self, figure: Figure, names: Iterable[str]) -> None:
        """Put a legend of these names under the figure."""
        shown = list(dict.fromkeys(names))
        handles = [Line2D([], [], **self.line(name)) for name in shown]
        labels = [short(name) for name in shown]
        across = max(int(_printed_width(figure) / (0.6 + 0.07 * max(map(len, labels)))), 1)
        if is_for_paper():  # The panels are too low to give up room for further rows.
            figure.set_figheight(figure.get_figheight() + 0.17 * ((len(shown) - 1) // across))
        figure.legend(handles, labels, loc="outside lower center", ncols=across)


def grid(
    panels: Mapping[str, T], height: float = 2.7, across: int = 3
) -> tuple[Figure, list[tuple[Axes, T]]]:
    """Make a figure with one titled pair of axes for each entry of `panels`.

    `panels` maps each title to anything that you want to draw there. The result is the figure and a
    list of `(axes, value)`, for up to nine entries. `height` is that of one row, in inches, and
    `across` is the most axes in a row.
    """
    shown = list(panels.items())[:MAX_PANELS]
    if (paper_width := _paper_width.get()) is None:
        columns = 2 if len(shown) == 4 and across < 4 else min(len(shown), across)
        width, letters = 6.5 if columns == 1 else 10.0, 90 // max(columns, 2)
    else:
        width, columns = _paper_columns(paper_width, len(shown), across)
        letters = _letters(width / columns)
        height = height * _PAPER_SCALE + 0.13 * any(len(title) > letters for title, _ in shown)
    rows = math.ceil(len(shown) / columns)
    figure = Figure((width, height * rows + (0.2 if paper_width else 0.3)), layout="constrained")
    placed = []
    for i, (title, item) in enumerate(shown):
        axes = figure.add_subplot(rows, columns, i + 1)
        axes.set_title(textwrap.fill(short(title, 100), letters))
        placed.append((axes, item))
    return figure, placed


def _paper_columns(width: Width, panels: int, across: int) -> tuple[float, int]:
    """A figure's inches, and how many panels stand side by side. `across` is that on a screen."""
    if width == "auto":
        width = "column" if panels == 1 else "page"
    most = max(int(inches(width) / 1.6), 1)  # A narrower panel has no room for its labels.
    if across < 3:
        most = min(max(most // 2, 1), across)
    elif panels == 3 and most == 2:
        most = 1
    return inches(width), math.ceil(panels / math.ceil(panels / most))


def cut_note(panels: Mapping[str, Any], lines: int = 0, most: int = MAX_LINES) -> str:
    """Return a sentence for the caption on what a figure had no room for, if anything."""
    cuts = []
    if len(panels) > MAX_PANELS:
        cuts.append(f"the first {MAX_PANELS} of {len(panels)} panels")
    if lines > most:
        cuts.append(f"the best {most} of {lines} contenders")
    advice = "" if is_for_paper() else "; report.filter chooses others"
    return f" Drawn: {' and '.join(cuts)}{advice}." if cuts else ""


def interval_bar(axes: Axes, y: int, estimate: Estimate, look: Mapping[str, Any]) -> None:
    """Draw an estimate in row `y`: its interval as a bar, and its value as the look's marker."""
    bar: dict[str, Any] = {"alpha": 0.35, "linewidth": 2 * look["markersize"]}
    axes.plot(estimate[1:3], [y, y], color=look["color"], solid_capstyle="butt", **bar)
    axes.plot(estimate.value, y, **{**look, "markersize": 1.5 * look["markersize"]})


def name_bars(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows of `interval_bar`, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")


def band(axes: Axes, x: Sequence[float], y: Sequence[Estimate], **line: Any) -> None:
    """Draw a line through estimates, with their intervals as a band."""
    values, lows, highs, *_ = zip(*y, strict=True)
    axes.fill_between(x, lows, highs, color=line["color"], alpha=0.16, linewidth=0)
    if is_for_paper():  # In grey, a pale band and its overlap with another need an outline.
        edge = {"color": line["color"], "linestyle": line.get("linestyle", "-"), "alpha": 0.7}
        axes.plot(x, np.transpose([lows, highs]), linewidth=0.35, **edge)
    thickness, markers = (1.1, 11) if is_for_paper() else (1.6, 21)
    axes.plot(x, values, linewidth=thickness, markevery=len(x) // markers + 1, **line)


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
    figure, placed = grid(plots, height=3.3 if len(plots) < 3 and not is_for_paper() else 2.7)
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
