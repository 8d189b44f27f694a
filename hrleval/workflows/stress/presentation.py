"""A stress test's result in words for the terminal, and as a plot with a panel for each search."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from hrleval.analysis.canvas import BLUE, GREY, MAX_PANELS, RED, STYLE, grid, rendered
from hrleval.analysis.study.factors import is_perturbation, short_key
from hrleval.analysis.tables import Table, cell_text, number_text
from hrleval.analysis.terminal import print_table, print_text
from hrleval.evaluation.intervals import Estimate
from hrleval.evaluation.manifest import Manifest
from hrleval.io.files import write_whole
from hrleval.workflows.stress.result import BreakingPoint, Mean, StressResult

_STAGES: dict[str, dict[str, Any]] = {
    "search": {"color": GREY, "label": "search", "linestyle": ":", "marker": "."},
    "confirm": {"color": BLUE, "label": "fresh episodes, 95%", "marker": "o", "markersize": 3.5},
}
_LOWEST, _HIGHEST = -0.5, 1.5


def title_of(manifest: Manifest, swept: Mapping[str, str] | None = None) -> str:
    """Return the job's choices of parts, and its `swept` values, as they would be typed."""
    names = manifest.names
    keys = ["agent", "env", "perturbation", *sorted(key for key in names if is_perturbation(key))]
    shown = {key: names[key] for key in keys if names.get(key, "none") != "none"}
    return " ".join(f"{key}={name}" for key, name in {**shown, **(swept or {})}.items())


def name_of(point: BreakingPoint, points: Sequence[BreakingPoint]) -> str:
    """Return a short name: `std`, or `scale.mass down` for one that can go either way."""
    name = short_key(point.parameter, [other.parameter for other in points])
    directions = {other.direction for other in points if other.parameter == point.parameter}
    return f"{name} {point.direction}" if "down" in directions else name


def strength_text(point: BreakingPoint, value: float) -> str:
    """Format a strength to the third digit of its change, so that x1.012 is not shown as x1.01."""
    change = min(abs(value - point.neutral), abs(value))
    text = number_text(value, change / 10) if change and point.unit != "steps" else f"{value:g}"
    if "." in text and "e" not in text:
        text = text.rstrip("0").rstrip(".")
    return f"x{text}" if point.unit == "factor" else text


def finding(point: BreakingPoint) -> str:
    """Say in a few words what a search found."""
    low = strength_text(point, point.low)
    if point.high is not None and point.strength is not None:
        strength, high = strength_text(point, point.strength), strength_text(point, point.high)
        return f"breaks at {strength} ({low} to {high})"
    if point.errors_from is not None:
        return f"holds to {low}; errors at {strength_text(point, point.errors_from)}"
    if point.status == "holds":
        return f"holds to the limit, {low}"
    if point.strength is not None:
        return f"may break at {strength_text(point, point.strength)}; holds to {low}"
    return f"holds to {low}; cannot tell beyond"


def definition(result: StressResult) -> str:
    """Say what counts as broken."""
    threshold = number_text(result.threshold, (result.nominal.high - result.nominal.low) / 2)
    return (
        f"Broken is a mean {result.metric} below {threshold}: {result.share * 100:g}% of the way "
        f"from {_floor(result)} to nominal, {_mean(result.nominal, result)}."
    )


def print_result(result: StressResult, title: str) -> None:
    """Print the table of breaking points, its notes, and the command that replays a failure."""
    points = result.breaking_points
    if not points:
        print_text(
            f"{title}: nothing to break. The nominal {result.metric}, "
            f"{_mean(result.nominal, result)}, is not clearly above {_floor(result)}. "
            "Play more episodes, or set stress.floor."
        )
        return
    rows = [
        {"rank": _rank(point), "parameter": name_of(point, points), "result": finding(point)}
        | ({"ranked by": _scale(point)} if len(points) > 1 else {})
        for point in points
    ]
    sample = f"{result.units} {result.unit}s in {result.n} episodes" if result.units else result.n
    notes = [
        definition(result),
        f"In brackets, where it last clearly holds and is first clearly broken: {result.method}, "
        f"n={sample}, none of them used in the search.",
    ]
    if len({point.scale for point in points}) > 1:
        notes.append("Different units do not compare; to rank them, give each its stress.limits.")
    print_table(Table(f"Breaking points: {title}", rows, ["rank", "parameter"]))
    for note in notes:
        print_text(note, "dim")
    for point in points:
        if point.recovers_at is not None:
            again = strength_text(point, point.recovers_at)
            print_text(f"{name_of(point, points)}: the agent holds again at {again}.", "yellow")
    if first := next((point for point in points if point.failure and point.failure.command), None):
        assert first.failure
        at = strength_text(first, first.failure.strength)
        print(f"\nWatch it fail at {name_of(first, points)} {at}:\n  {first.failure.command}")


def _floor(result: StressResult) -> str:
    if result.floor_from == "given":
        return f"the given floor of {result.floor.value:g}"
    return f"the random agent's {_mean(result.floor, result)}"


def _mean(mean: Mean, result: StressResult) -> str:
    return cell_text(Estimate(mean.value, mean.low, mean.high, result.n, "Student t"))


def _rank(point: BreakingPoint) -> str:
    return "-".join(map(str, dict.fromkeys(point.rank))) if point.rank else ""


def _scale(point: BreakingPoint) -> str:
    if point.scale == point.parameter:
        return "its own unit"
    if point.scale == "share of limit" and point.strength is not None:
        return f"{point.distance(point.strength) / point.distance(point.limit):.0%} of its limit"
    return point.scale


def draw(result: StressResult, title: str, folder: Path) -> None:
    """Save the plot as `stress.png` and `stress.pdf`, with the weakest point first."""
    with matplotlib.rc_context(STYLE):
        for kind, content in rendered(figure_of(result, title), "png", "pdf").items():
            write_whole(folder / f"stress.{kind}", content)


def figure_of(result: StressResult, title: str) -> Figure:
    """Plot the share that the agent keeps against each strength."""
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
    """Plot the share kept against the strength, with stronger always to the right."""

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
    _scale_axes(axes, decades=abs(math.log10(place(point.limit) / weakest)))
    if point.unit == "factor" and point.direction == "down":
        axes.invert_xaxis()
    axes.set_title(f"{axes.get_title('left')}\n{finding(point)}", size="medium")
    axes.set_xlabel(_axis_name(point))


def _scale_axes(axes: Axes, decades: float) -> None:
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
