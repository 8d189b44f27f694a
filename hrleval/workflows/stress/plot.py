"""The picture of a stress test: a panel for each parameter and direction, weakest first."""

import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from hrleval.analysis.canvas import BLUE, GREY, MAX_PANELS, RED, STYLE, grid, rendered
from hrleval.io.files import write_whole
from hrleval.workflows.stress.result import BreakingPoint, Stressed
from hrleval.workflows.stress.text import definition, finding, name_of

_STAGES: dict[str, dict[str, Any]] = {
    "search": {"color": GREY, "label": "search", "linestyle": ":", "marker": "."},
    "confirm": {"color": BLUE, "label": "fresh episodes, 95%", "marker": "o", "markersize": 3.5},
}
_LOWEST, _HIGHEST = -0.5, 1.5


def draw(result: Stressed, title: str, folder: Path) -> None:
    with matplotlib.rc_context(STYLE):
        for kind, content in rendered(_figure(result, title), "png", "pdf").items():
            write_whole(folder / f"stress.{kind}", content)


def _figure(result: Stressed, title: str) -> Figure:
    points = result.breaking_points
    figure, panels = grid({name_of(point, points): point for point in points}, height=3.2)
    legend: dict[str, Any] = {}
    for axes, point in panels:
        _panel(axes, point, result.share)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), list(legend), loc="outside lower center", ncols=len(legend))
    figure.supylabel("share kept of the lead over the floor", size="medium")
    lines = [f"Breaking points: {title}", definition(result)]
    if len(points) > MAX_PANELS:
        lines.append(f"Drawn: the first {MAX_PANELS} of {len(points)}.")
    width = int(figure.get_figwidth() * 14)
    figure.suptitle("\n".join(textwrap.fill(line, width) for line in lines), size="medium")
    return figure


def _panel(axes: Axes, point: BreakingPoint, share: float) -> None:
    """Stronger is always to the right."""

    def place(strength: float) -> float:
        return strength if point.unit == "factor" else point.distance(strength)

    for stage, style in _STAGES.items():
        kept = {place(p.strength): p.kept for p in point.points if p.stage == stage and p.kept}
        axes.plot(list(kept), [mean.value for mean in kept.values()], linewidth=1, **style)
        if stage == "confirm":
            lows, highs = [m.low for m in kept.values()], [m.high for m in kept.values()]
            axes.vlines(list(kept), lows, highs, color=BLUE, linewidth=1)
    if failed := [place(p.strength) for p in point.points if p.verdict == "errors"]:
        axes.plot(failed, [0] * len(failed), "kx", label="errors")
    axes.axhline(share, color=RED, linewidth=1, linestyle="--", label="threshold")

    weakest = place(min((p.strength for p in point.points), key=point.distance))
    if point.high is not None:
        ends = place(point.low) or weakest, place(point.high)
        axes.axvspan(*ends, color=RED, alpha=0.2, linewidth=0, label="breaking point")
    _scale(axes, decades=abs(math.log10(place(point.limit) / weakest)))
    if point.unit == "factor" and point.direction == "down":
        axes.invert_xaxis()
    axes.set_title(f"{axes.get_title('left')}\n{finding(point)}", size="medium")
    axes.set_xlabel(_axis_name(point))


def _scale(axes: Axes, decades: float) -> None:
    axes.set_xscale("log" if decades > 0.5 else "linear")
    if 0.5 < decades < 2.5:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(_LOWEST, min(bottom, -0.05)), min(_HIGHEST, max(top, 1.05)))


def _axis_name(point: BreakingPoint) -> str:
    if point.unit == "factor":
        return "times nominal"
    if point.neutral or point.direction == "down":
        return f"distance {'above' if point.direction == 'up' else 'below'} {point.neutral:g}"
    return point.parameter
