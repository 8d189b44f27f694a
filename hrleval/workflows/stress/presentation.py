"""A stress test's result in words for the terminal, and as a plot with a panel for each search."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from hrleval.analysis.canvas import BLUE, GREY, MAX_PANELS, RED, STYLE, grid, rendered, short
from hrleval.analysis.study.factors import is_perturbation, short_key
from hrleval.analysis.tables import Table, cell_text, number_text
from hrleval.analysis.terminal import print_table, print_text
from hrleval.evaluation.intervals import Estimate
from hrleval.evaluation.manifest import Manifest
from hrleval.io.files import write_whole
from hrleval.workflows.stress.result import (
    BreakingPoint,
    JointChange,
    JointResult,
    Limits,
    Mean,
    StressResult,
)

_STAGES: dict[str, dict[str, Any]] = {
    "search": {"color": GREY, "label": "search", "linestyle": ":", "marker": "."},
    "confirm": {"color": BLUE, "label": "fresh episodes, 95%", "marker": "o", "markersize": 3.5},
}
_ANSWER_COLOURS = {"worst": "black", "smallest break": RED, "still holds": BLUE}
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


def strength_text(point: BreakingPoint | Limits, value: float) -> str:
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


def table_of(result: StressResult, title: str) -> Table:
    """Return the answers of a search as a table, whose note says how to read them."""
    if result.joint:
        return _joint_table(result, result.joint, title)
    points = result.breaking_points
    rows = [
        {"rank": _rank(point), "parameter": name_of(point, points), "result": finding(point)}
        | ({"ranked by": _scale(point)} if len(points) > 1 else {})
        for point in points
    ]
    notes = [
        definition(result),
        f"In brackets, where it last clearly holds and is first clearly broken: {result.method}, "
        f"{_sample(result)}",
    ]
    if len({point.scale for point in points}) > 1:
        notes.append("Different units do not compare; to rank them, give each its stress.limits.")
    return Table(f"Breaking points: {title}", rows, ["rank", "parameter"], " ".join(notes))


def _joint_table(result: StressResult, joint: JointResult, title: str) -> Table:
    """A row for each parameter and a column for each answer, with the scores underneath."""
    changes = _changes(joint)
    rows = []
    for key, limits in joint.limits.items():
        ends = " to ".join(strength_text(limits, end) for end in (limits.low, limits.high))
        values = {name: strength_text(limits, c.strengths[key]) for name, c in changes.items()}
        rows.append({"parameter": short_key(key, list(joint.limits)), "limits": ends} | values)
    sizes = {name: f"{change.size:.3g}" for name, change in changes.items()}
    scores = {name: _mean(c.score, result) if c.score else "errors" for name, c in changes.items()}
    rows += [{"parameter": "size"} | sizes, {"parameter": result.metric} | scores]
    note = (
        f"{_joint_finding(joint)} {definition(result)} Size is the root of the summed squares of "
        f"the share of its limit that each parameter uses. [95% intervals]: {_sample(result)}"
    )
    return Table(f"Worst case: {title}", rows, ["parameter"], note)


def _changes(joint: JointResult) -> dict[str, JointChange]:
    named = {"worst": joint.worst, "smallest break": joint.smallest, "still holds": joint.holds}
    return {name: change for name, change in named.items() if change}


def _joint_finding(joint: JointResult) -> str:
    kept = joint.worst.kept
    if joint.smallest and joint.worst.verdict != "broken":
        return "The smallest break scored lower than the change that the search took for the worst."
    said = {
        "broken": "The worst change found breaks the agent",
        "holds": "No change found within these limits breaks the agent",
        "unsure": "It takes more episodes to tell whether the worst change found breaks the agent",
        "errors": "The worst change found cannot be judged, as too many episodes end in an error",
    }[joint.worst.verdict]
    return f"{said}: at worst it keeps {kept.value:z.0%} of its lead." if kept else f"{said}."


def _sample(result: StressResult) -> str:
    sample = f"{result.units} {result.unit}s in {result.n} episodes" if result.units else result.n
    return f"n={sample}, none of them used in the search."


def print_result(result: StressResult, title: str) -> None:
    """Print the table of answers, any cautions, and the command that replays a failure."""
    if not result.was_searched:
        print_text(
            f"{title}: nothing to break. The nominal {result.metric}, "
            f"{_mean(result.nominal, result)}, is not clearly above {_floor(result)}. "
            "Play more episodes, or set stress.floor."
        )
        return
    print_table(table_of(result, title))
    for caution in _cautions(result):
        print_text(caution, "yellow")
    for what, command in _replays(result).items():
        if command:
            print(f"\nWatch {what}:\n  {command}")


def _cautions(result: StressResult) -> list[str]:
    points, cautions = result.breaking_points, []
    for point in points:
        if point.recovers_at is not None:
            again = strength_text(point, point.recovers_at)
            cautions.append(f"{name_of(point, points)}: the agent holds again at {again}.")
    scanned = result.joint.scanned if result.joint else []
    if unscored := sum(change.kept is None for change in scanned):
        cautions.append(
            f"{unscored} of the {len(scanned)} changes tried gave errors instead of a score, so a "
            "worse one may lie among them; episodes.csv has their rows."
        )
    return cautions


def _replays(result: StressResult) -> dict[str, str]:
    """Return the commands that are worth printing, by what they show."""
    if joint := result.joint:
        smallest = joint.smallest.command if joint.smallest else ""
        return {"the worst case": joint.worst.command, "the smallest break": smallest}
    for point in result.breaking_points:
        if point.failure:
            at = strength_text(point, point.failure.strength)
            name = name_of(point, result.breaking_points)
            return {f"it fail at {name} {at}": point.failure.command}
    return {}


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
    if result.joint:
        return _joint_figure(result, result.joint, title)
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
    _add_heading(figure, lines)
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


def _joint_figure(result: StressResult, joint: JointResult, title: str) -> Figure:
    """Plot what each answer changes, and the share kept at every change against its size."""
    titles = ["What each answer changes", f"All {len(joint.scanned)} changes that were tried"]
    height = max(3.4, 0.35 * len(joint.limits))
    figure, [(bars, _), (cloud, _)] = grid(dict.fromkeys(titles), height)
    changes = _changes(joint)
    sizes, kept = np.array([(change.size, change.kept) for change in joint.scanned], float).T
    cloud.plot(sizes, kept, ".", color=GREY, markersize=3, label="tried on a few episodes")
    cloud.axhline(result.share, color=RED, linewidth=1, linestyle="--", label="threshold")
    for place, (name, change) in enumerate(changes.items()):
        colour = _ANSWER_COLOURS[name]
        rows = np.arange(len(joint.limits)) + 0.27 * (place - (len(changes) - 1) / 2)
        drawn = bars.barh(rows, list(change.shares.values()), 0.25, color=colour)
        values = [strength_text(joint.limits[key], v) for key, v in change.strengths.items()]
        bars.bar_label(drawn, values, padding=2, size="small")
        if change.kept:
            cloud.vlines(change.size, change.kept.low, change.kept.high, color=colour)
            cloud.plot(change.size, change.kept.value, "o", color=colour, label=name)

    names = [short(short_key(key, list(joint.limits))) for key in joint.limits]
    bars.set_yticks(range(len(names)), names)
    goes_down = any(limits.low < limits.neutral for limits in joint.limits.values())
    bars.set(xlim=(-1.3 if goes_down else 0, 1.3), ylim=(len(names) - 0.5, -0.5))
    bars.set_xticks([-1, -0.5, 0, 0.5, 1] if goes_down else [0, 0.5, 1])
    bars.set_xlabel("share of the limit")
    bars.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    bars.yaxis.grid(False)
    cloud.set(xlabel="size of the change", ylabel="share kept of the lead over the floor")
    cloud.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(*cloud.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    _add_heading(figure, [f"Worst case: {title}", definition(result)])
    return figure


def _add_heading(figure: Figure, lines: Sequence[str]) -> None:
    width = int(figure.get_figwidth() * 14)
    figure.suptitle("\n".join(textwrap.fill(line, width) for line in lines), size="medium")
