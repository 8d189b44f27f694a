"""Paths, masks and actions, for the runs whose rows have them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hrleval.analysis.canvas import MAX_LINES, MAX_PANELS, Chart, Palette, cut_note, grid, short
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.tables import Table
from hrleval.evaluation import action_traces, segmentation
from hrleval.evaluation.segmentation import Matrix
from hrleval.settings import settings

_PATH_COLUMNS = {
    "success": "success",
    "SPL": "spl",
    "path length": "path_length",
    "shortest path": "shortest_path",
    "steps": "length",
}
_SCORES = {
    "pixel accuracy": "pixel_accuracy",
    "mean class accuracy": "mean_accuracy",
    "mean IoU": "mean_iou",
}
_MAX_CLASSES = 12
_TRACED_EPISODES, _TRACED_STEPS = 24, 300


@settings
class NavigationPanel(Panel):
    """Path lengths and SPL, the quality of predicted segmentation masks, and action traces."""

    section = "Navigation"

    def draw(self, context: PanelContext) -> Exhibits:
        study = context.study
        played = [group for ranked in study.rankings.values() for group in ranked if group.chosen]
        matrices = {g: m for g in _having(played, segmentation.COLUMN) if (m := _matrix(g))}
        return {
            "paths": _paths(study, _having(played, "path_length")),
            "segmentation": _segmentation(study, matrices),
            "confusion": _confusion(study, matrices),
            "classes": _classes(study, matrices),
            "action_traces": _traces(study, _having(played, action_traces.NAMES)),
        }


def _having(groups: list[Group], column: str) -> list[Group]:
    return [g for g in groups if all(column in entry.result.episodes for entry in g.chosen)]


def _names(study: Study, group: Group) -> dict[str, str]:
    condition = {"condition": group.condition} if len(study.rankings) > 1 else {}
    return condition | {"contender": group.contender}


def _title(study: Study, group: Group) -> str:
    return ", ".join(reversed(_names(study, group).values()))


def _table(title: str, rows: list[dict[str, Any]], note: str, *keys: str) -> Table:
    leading = [key for key in ("condition", "contender", *keys) if rows and key in rows[0]]
    return Table(title, rows, leading, note)


def _paths(study: Study, groups: list[Group]) -> Table:
    rows = [
        _names(study, group)
        | {
            name: group.estimate_of(column)
            for name, column in _PATH_COLUMNS.items()
            if _having([group], column)
        }
        for group in groups
    ]
    note = (
        "SPL is success weighted by the shortest path over the path taken. The 95% intervals are"
        " computed as the ranking's."
    )
    if all(group.settings["method"] != "random" for group in study.groups):
        note += " For a baseline on the same episodes, add random to the sweep's agents."
    return _table("Paths", rows, note)


def _matrix(group: Group) -> Matrix | None:
    return segmentation.pooled(group.episodes)


def _segmentation(study: Study, matrices: Mapping[Group, Matrix]) -> Table:
    rows = [
        _names(study, group)
        | {"predictor": name}
        | {heading: round(own.scores()[key], 3) for heading, key in _SCORES.items()}
        for group, matrix in matrices.items()
        for name, own in {"the agent": matrix, "the commonest class": matrix.commonest()}.items()
    ]
    note = (
        "From one confusion matrix of every scored pixel. The baseline calls each of those pixels"
        " the commonest class."
    )
    return _table("Segmentation", rows, note, "predictor")


def _classes(study: Study, matrices: Mapping[Group, Matrix]) -> Table:
    rows = [
        _names(study, group)
        | {"class": name, "pixels": int(pixels)}
        | {"accuracy": round(float(accuracy), 3), "IoU": round(float(iou), 3)}
        for group, m in matrices.items()
        for name, pixels, accuracy, iou in zip(m.classes, m.pixels, m.accuracy, m.iou, strict=True)
        if np.isfinite(iou)
    ]
    note = "Accuracy is the share of a class's pixels that was recognised."
    return _table("Segmentation by class", rows, note, "class")


def _confusion(study: Study, matrices: Mapping[Group, Matrix]) -> Chart | None:
    if not matrices:
        return None
    named = {_title(study, group): matrix for group, matrix in matrices.items()}
    most = max(np.isfinite(matrix.iou).sum() for matrix in named.values())
    figure, placed = grid(named, 1.3 + 0.4 * min(most, _MAX_CLASSES), across=2)
    for axes, matrix in placed:
        _draw_matrix(axes, matrix)
    rows = [
        {"agent": name, "true": m.classes[i], "predicted": m.classes[j], "pixels": int(count)}
        for name, m in named.items()
        for (i, j), count in np.ndenumerate(m.counts)
        if count
    ]
    caption = "Of the pixels of each true class, the share given each predicted class."
    caption += f" Drawn: the {_MAX_CLASSES} commonest classes." * int(most > _MAX_CLASSES)
    return Chart("Confusion", caption + cut_note(named), figure, Table("Confusion", rows))


def _draw_matrix(axes: Axes, matrix: Matrix) -> None:
    present = np.flatnonzero(np.isfinite(matrix.iou))
    shown = np.sort(present[np.argsort(-matrix.pixels[present], kind="stable")[:_MAX_CLASSES]])
    shares = (matrix.counts / matrix.pixels.clip(min=1)[:, None])[np.ix_(shown, shown)]
    edges, names = np.arange(len(shown) + 1) - 0.5, [short(matrix.classes[i], 16) for i in shown]
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=-0.05, vmax=1.1, edgecolor="w")
    for (row, column), share in np.ndenumerate(shares):
        ink = "w" if share > 0.6 else "k"
        axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=ink, size=8)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(shown) > 5 else {}
    axes.set_xticks(range(len(shown)), names, **slanted)
    axes.set_yticks(range(len(shown)), names)
    axes.set(xlabel="predicted", ylabel="true", ylim=edges[[-1, 0]])
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _traces(study: Study, groups: list[Group]) -> Chart | None:
    if not groups:
        return None
    named = {_title(study, g): g.chosen[0].episodes.head(_TRACED_EPISODES) for g in groups}
    drawn = list(named.values())[:MAX_PANELS]
    colours = _colours(list(dict.fromkeys(n for rows in drawn for n in _action_names(rows))))
    figure, placed = grid(named, height=3, across=2)
    for axes, rows in placed:
        _draw_traces(axes, rows, colours)
    handles = [Patch(color=colour) for colour in colours.values()]
    labels = [short(name, 16) for name in colours]
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 6))
    columns = ["episode", action_traces.TRACE, action_traces.NAMES]
    data = [
        {"agent": n} | row for n, rows in named.items() for row in rows[columns].to_dict("records")
    ]
    caption = (
        f"The action executed at each step, for up to {_TRACED_STEPS} steps of the first"
        f" {_TRACED_EPISODES} episodes of one checkpoint; episodes.csv has them all."
    )
    return Chart("Action traces", caption + cut_note(named), figure, Table("Action traces", data))


def _colours(actions: list[str]) -> dict[str, Any]:
    if len(actions) > MAX_LINES:  # The palette would repeat itself.
        spectrum = colormaps["turbo"](np.linspace(0, 1, len(actions)))[:, :3]
        return dict(zip(actions, spectrum, strict=True))
    return {name: to_rgb(Palette(actions).colour(name)) for name in actions}


def _action_names(rows: pd.DataFrame) -> list[str]:
    return str(rows[action_traces.NAMES].iloc[0]).removeprefix("'").split("|")


def _draw_traces(axes: Axes, rows: pd.DataFrame, colours: Mapping[str, Any]) -> None:
    traces = [action_traces.decode(str(t))[:_TRACED_STEPS] for t in rows[action_traces.TRACE]]
    table = np.array([colours[name] for name in _action_names(rows)])
    longest = max(*map(len, traces), 1)
    picture = np.ones((len(traces), longest, 3))
    for line, trace in zip(picture, traces, strict=True):
        line[: len(trace)] = table.take(trace, axis=0, mode="clip")
    extent = (0, longest, len(traces) - 0.5, -0.5)
    axes.imshow(picture, aspect="auto", interpolation="nearest", extent=extent)
    axes.hlines(np.arange(len(traces)) + 0.5, 0, longest, color="w", linewidth=1)
    marked = range(0, len(traces), -(-len(traces) // 6))
    axes.set_yticks(marked, [str(rows["episode"].iloc[i]) for i in marked])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5]))
    axes.set(xlabel="step", ylabel="episode", ylim=extent[2:])
    axes.grid(False)
