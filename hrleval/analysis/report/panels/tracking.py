"""How well a legged robot follows its velocity commands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hrleval.analysis.canvas import (
    GREY,
    MAX_LINES,
    RED,
    Chart,
    Palette,
    band,
    cut_note,
    grid,
    name_cells,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.study.model import Group
from hrleval.analysis.tables import Table
from hrleval.evaluation.intervals import Estimate, mean_interval
from hrleval.settings import settings

_AXES = {"x": "forward (m/s)", "y": "leftward (m/s)", "yaw": "turning (rad/s)"}
_COMMANDS = [f"command_{axis}" for axis in _AXES]
_COLUMNS = {
    "tracking error (m/s)": "tracking_error",
    "angular error (rad/s)": "angular_tracking_error",
    "cost of transport": "cost_of_transport",
    "torque saturation": "torque_saturation",
    "action rate": "action_rate",
    "foot slip (m/s)": "foot_slip",
}
_MOST_LEVELS = 12
"""Commands with more values than this were drawn from a range, and are put into bins."""


@settings
class TrackingPanel(Panel):
    """The measures of a gait, the speeds reached against those asked for, and a map of errors."""

    section = "Tracking"
    printed = ("gait",)

    def draw(self, context: PanelContext) -> Exhibits:
        study, needed = context.study, {*_COMMANDS, "tracking_error", "velocity_x"}
        groups = [group for ranked in study.rankings.values() for group in ranked]
        groups = [group for group in groups if needed <= set(group.episodes.columns)]
        rows = [
            {"contender": _name(group), "measure": name, "mean": group.estimate_of(column)}
            for name, column in _COLUMNS.items()
            for group in groups
            if _has(group, column)
        ]
        note = "Means over the episodes, with 95% intervals."
        return {
            "gait": Table("Gait", rows, ["measure", "contender"], note),
            "speeds": _speeds(groups),
            "command_map": _command_map(groups),
        }


def _has(group: Group, column: str) -> bool:
    return column in group.episodes and bool(group.episodes[column].notna().any())


def _name(group: Group) -> str:
    return f"{group.contender} {group.condition}".strip()


def _levels(commands: pd.Series) -> pd.Series:
    """Return each command as it is, or the middle of its bin if there are many."""
    if commands.nunique() <= _MOST_LEVELS:
        return commands
    places, edges = pd.cut(commands, 6, labels=False, retbins=True)
    return places.map(dict(enumerate((edges[1:] + edges[:-1]) / 2))).round(3)


def _speeds(groups: Sequence[Group]) -> Chart | None:
    """Plot the mean speed against the command, for each entry of it that varies."""
    lines: dict[str, dict[str, dict[float, Estimate]]] = {}
    for group in groups:
        upright = group.episodes[~group.episodes["fell_over"].astype(bool)]
        for axis, title in _AXES.items():
            speeds = upright[f"velocity_{axis}"].groupby(_levels(upright[f"command_{axis}"]))
            if speeds.ngroups > 1:
                means: Any = {level: mean_interval(values) for level, values in speeds}
                lines.setdefault(title, {})[_name(group)] = means
    if not lines:
        return None
    names = list(dict.fromkeys(name for own in lines.values() for name in own))
    palette, (figure, placed) = Palette(names), grid(lines, height=3.1)
    for axes, own in placed:
        asked = sorted({level for points in own.values() for level in points})
        axes.plot(asked, asked, color=GREY, linestyle="--", linewidth=1)
        for name in filter(own.__contains__, names[:MAX_LINES]):
            band(axes, list(own[name]), list(own[name].values()), **palette.line(name))
        axes.set(xlabel="asked for", ylabel="reached")
    if len(names) > 1:
        palette.legend(figure, names[:MAX_LINES])
    rows = [
        {"contender": name, "axis": title, "asked for": level, "reached": mean}
        for title, own in lines.items()
        for name, points in own.items()
        for level, mean in points.items()
    ]
    data = Table("Speed reached against speed asked for", rows, ["contender", "axis", "asked for"])
    caption = "Means of the episodes with no fall, with 95% intervals. The dashed line is perfect."
    return Chart(data.title, caption + cut_note(lines, len(names)), figure, data)


def _command_map(groups: Sequence[Group]) -> Chart | None:
    """Map the error over the forward and turning commands, a panel for each leftward one."""
    maps: dict[str, pd.DataFrame] = {}
    rows: list[dict[Any, Any]] = []
    for group in groups:
        episodes = group.episodes.astype({"fell_over": bool})
        cells = episodes.groupby([_levels(episodes[name]) for name in _COMMANDS]).agg(
            tracking_error=("tracking_error", "mean"),
            angular_tracking_error=("angular_tracking_error", "mean"),
            falls=("fell_over", "sum"),
            episodes=("fell_over", "size"),
        )
        if len(cells) < 2:
            continue
        rows += [
            {"contender": _name(group)} | row for row in cells.reset_index().to_dict("records")
        ]
        for leftward, own in cells.groupby("command_y"):
            title = f"{_name(group)}: " * (len(groups) > 1) + f"leftward {leftward:g} m/s"
            maps[title] = own.droplevel("command_y")
    if not maps:
        return None
    figure, placed = grid(maps, height=2.9)
    worst = max(cells["tracking_error"].max() for cells in maps.values())
    for axes, cells in placed:
        _draw_map(axes, cells, worst)
    data = Table("Tracking error over the commands", rows, ["contender", *_COMMANDS])
    caption = "The mean tracking error in m/s; darker is worse. Falls are counted in red."
    return Chart(data.title, caption + cut_note(maps), figure, data)


def _draw_map(axes: Axes, cells: pd.DataFrame, worst: float) -> None:
    errors = cells["tracking_error"].unstack("command_x").sort_index(ascending=False)
    # The scale ends past the worst error, so that dark text can be read on every cell.
    axes.pcolormesh(errors, cmap="Blues", vmin=0, vmax=1.7 * worst, edgecolors="white")
    for row, column in np.argwhere(errors.notna()):
        cell = cells.loc[errors.columns[column], errors.index[row]]
        text = f"{cell['tracking_error']:.2f}"
        if cell["falls"]:
            text += f"\n{cell['falls']:.0f}/{cell['episodes']:.0f} fell"
        look: Any = {"color": RED, "weight": "bold"} if cell["falls"] else {}
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size="small", **look)
    name_cells(axes, [f"{x:g}" for x in errors.columns], [f"{yaw:g}" for yaw in errors.index])
    axes.set(xlabel=_AXES["x"], ylabel=_AXES["yaw"])
