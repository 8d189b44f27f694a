"""Scores against the strength of a perturbation, and over a grid of two settings."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from hrleval.analysis.canvas import (
    Chart,
    Line,
    Palette,
    Plot,
    cut_note,
    grid,
    is_for_paper,
    line_chart,
    name_cells,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.robustness import Curve, curves
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped, value_text
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.tables import Table, cell_parts, counted
from hrleval.settings import settings

_MAX_LEVELS = 12


@settings
class RobustnessPanel(Panel):
    """How much of its score each contender keeps as a perturbation grows."""

    section = "Robustness"
    printed = ("robustness",)

    def draw(self, context: PanelContext) -> Exhibits:
        study = context.study
        found = curves(study)
        return {
            "robustness_chart": _curves_chart(study, context.palette, found),
            "robustness": _areas(study, found),
            "heat_map": _two_factors(study),
        }


def _curves_chart(study: Study, palette: Palette, found: Sequence[Curve]) -> Chart | None:
    if not found:
        return None
    plots, varied = {}, {curve.key for curve in found}
    for (key, setting), own in grouped(found, lambda curve: (curve.key, curve.setting)).items():
        own.sort(key=lambda curve: -fmean(study.merit(group)[0] for group in curve.groups))
        run = next(group.settings for group in own[0].groups if key in group.settings)
        strength = study.wording.setting(key, run)
        title = ", ".join(filter(None, [setting, strength if len(varied) > 1 else ""]))
        if title in plots:  # Two perturbations of one kind.
            title += f", {key}"
        plots[title] = Plot(strength, [_line(curve) for curve in own])
    rows = [
        {
            "contender": group.contender,
            "setting": curve.setting,
            "key": curve.key,
            "strength": x,
            study.metric: group.estimate,
            "over": group.unit,
            "retained": share,
        }
        for curve in found
        for x, group, share in zip(curve.strengths, curve.groups, curve.retained, strict=True)
    ]
    data = Table(f"Mean {study.metric} against strength", rows)
    return line_chart(data, "Bands are 95% intervals.", plots, study.metric, palette)


def _line(curve: Curve) -> Line:
    estimates = [group.estimate for group in curve.groups]
    return Line(curve.groups[0].contender, curve.strengths, estimates)


def _areas(study: Study, found: Sequence[Curve]) -> Table:
    has_shares = any(math.isfinite(s.value) for curve in found for s in curve.retained)
    rows = [
        {
            "contender": curve.groups[0].contender,
            "strength": ", ".join(filter(None, [curve.setting, curve.key])),
            f"mean {study.metric}": curve.mean,
            **(_shares(curve) if has_shares else {}),
            "range": " to ".join(factors.value_text(curve.strengths[i]) for i in (0, -1)),
            "n": counted(curve.mean.n, curve.groups[0].unit),
        }
        for curve in found
    ]
    notes = ["The mean is over the range of strengths (95% t interval)."]
    if any(group.errors for curve in found for group in curve.groups):
        notes.append("An episode that ended in an error counts as the worst score seen.")
    if has_shares:
        notes.append(
            "Retained is the share kept of the unperturbed lead over the floor, and the area is"
            " its mean (95%, Fieller)."
        )
    if floors := {curve.floor for curve in found if math.isnan(curve.area.value)}:
        notes.append("A share needs an unperturbed score that is clearly better than the floor.")
        if "0" in floors:
            notes.append("For a floor other than 0, add agent=random or report.references.")
    return Table("Area under the curve", rows, ["contender", "strength"], " ".join(notes))


def _shares(curve: Curve) -> dict[str, Any]:
    least = min(curve.retained, key=lambda share: (math.isnan(share.value), share.value))
    return {"least retained": least, "area": curve.area, "floor": curve.floor}


def _two_factors(study: Study) -> Chart | None:
    """A heat map over the two numbers that vary together, for each setting of the others."""
    groups = [group for group in study.groups if group.chosen]
    keys = list(dict.fromkeys([*study.contender_keys, *study.condition_keys]))
    levels = {key: _levels(groups, key) for key in keys if key != "env"}
    numeric = [key for key, own in levels.items() if all(map(factors.is_number, own))]
    numeric = [key for key in numeric if 1 < len(levels[key]) <= _MAX_LEVELS]
    grids = {pair: _varying_both(groups, pair) for pair in itertools.combinations(numeric, 2)}
    if not any(grids.values()):
        return None
    pair = max(grids, key=lambda pair: len(grids[pair]))
    groups = grids[pair]
    levels = {key: _levels(groups, key) for key in pair}
    x, y = sorted(pair, key=lambda key: -len(levels[key]))
    rest = [key for key in keys if key not in (x, y)]
    panels = grouped(groups, lambda group: _panel_title(study, group, rest))
    wide = len(levels[x]) > 4
    figure, placed = grid(panels, 1 + 0.45 * len(levels[y]), across=1 if wide else 2)
    figure.set_figwidth(
        max(figure.get_figwidth(), 1 + (0.7 if is_for_paper() else 1.05) * len(levels[x]))
    )
    for axes, own in placed:
        same_env = [g.estimate.value for g in groups if g.settings["env"] == own[0].settings["env"]]
        cells = {(levels[y].index(g.settings[y]), levels[x].index(g.settings[x])): g for g in own}
        _scores(axes, cells, Normalize(min(same_env), max(same_env)), study.sign)
        name_cells(axes, *([value_text(level) for level in levels[key]] for key in (x, y)))
        x_label, y_label = (study.wording.setting(key, own[0].settings) for key in (x, y))
        axes.set(xlabel=x_label, ylabel=y_label)
    rows = [
        {"panel": name, x: g.settings[x], y: g.settings[y], study.metric: g.estimate}
        for name, own in panels.items()
        for g in own
    ]
    caption = f"Mean {study.metric} with 95% intervals; darker is better."
    return Chart("Two factors", caption + cut_note(panels), figure, Table("Two factors", rows))


def _panel_title(study: Study, group: Group, keys: Sequence[str]) -> str:
    who = factors.label(group.settings, [key for key in keys if key in study.contender_keys])
    faced = study.wording.condition(group.settings, [k for k in keys if k in study.condition_keys])
    return f"{study.wording.name(who)} {faced}".strip() or study.wording.name(
        group.settings["method"]
    )


def _varying_both(groups: Sequence[Group], keys: Sequence[str]) -> list[Group]:
    """The groups that have both settings, if they differ in each."""
    having = [group for group in groups if None not in factors.values(group.settings, keys)]
    return having if all(len(_levels(having, key)) > 1 for key in keys) else []


def _levels(groups: Sequence[Group], key: str) -> list[Any]:
    runs = sorted((g.settings for g in groups), key=lambda run: factors.ordering(run, [key]))
    return list(dict.fromkeys(run[key] for run in runs if run.get(key) is not None))


def _scores(axes: Axes, cells: dict[tuple[int, int], Group], scale: Normalize, sign: int) -> None:
    merit = np.full(np.max(list(cells), axis=0) + 1, np.nan)
    for (row, column), group in cells.items():
        height = scale(group.estimate.value)
        merit[row, column] = height if sign > 0 else 1 - height
        value, interval = cell_parts(group.estimate)
        look: dict[str, Any] = {"ha": "center", "color": "w" if merit[row, column] > 0.6 else "k"}
        axes.text(column + 0.5, row + 0.46, value, weight="bold", **look)
        axes.text(column + 0.5, row + 0.78, interval, size=7, **look)
    axes.pcolormesh(merit, cmap="Blues", vmin=-0.1, vmax=1.1, edgecolor="w", linewidth=1.5)
