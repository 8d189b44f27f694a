"""Figures that are grids of cells: a score over two factors, and the use of an agent's options."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from hrleval.analysis.canvas import Chart, cut_note, grid, short
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study
from hrleval.analysis.study.factors import grouped, value_text
from hrleval.analysis.tables import Table, cell_parts

_MAX_LEVELS = 12
_MAX_OPTIONS = 40
_MAX_ROWS = 24


def two_factors(study: Study) -> Chart | None:
    """A panel for each setting of the other factors."""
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
    panels = grouped(groups, lambda g: factors.label(g.settings, rest) or g.settings["method"])
    wide = len(levels[x]) > 4
    figure, placed = grid(panels, 1 + 0.45 * len(levels[y]), across=1 if wide else 2)
    figure.set_figwidth(max(figure.get_figwidth(), 1 + 1.05 * len(levels[x])))
    for axes, own in placed:
        same_env = [g.estimate.value for g in groups if g.settings["env"] == own[0].settings["env"]]
        cells = {(levels[y].index(g.settings[y]), levels[x].index(g.settings[x])): g for g in own}
        _scores(axes, cells, Normalize(min(same_env), max(same_env)), study.sign)
        _name_cells(axes, *([value_text(level) for level in levels[key]] for key in (x, y)))
        axes.set(xlabel=x, ylabel=y)
    rows = [
        {"panel": name, x: g.settings[x], y: g.settings[y], study.metric: g.estimate}
        for name, own in panels.items()
        for g in own
    ]
    caption = f"Mean {study.metric} with the ranking's 95% intervals; darker is better."
    return Chart("Two factors", caption + cut_note(panels), figure, Table("Two factors", rows))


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


def _name_cells(axes: Axes, columns: Sequence[str], rows: Sequence[str], **look: Any) -> None:
    axes.set_xticks(np.arange(len(columns)) + 0.5, list(map(short, columns)), **look)
    axes.set_yticks(np.arange(len(rows)) + 0.5, list(map(short, rows)))
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def option_use(study: Study) -> Chart | None:
    use = {
        f"{group.contender} {group.condition}": shares
        for group in study.groups
        if (shares := _mean_use(group))
    }
    if not use:
        return None
    options = list(dict.fromkeys(option for shares in use.values() for option in shares))
    matrix = np.array([[shares.get(option, 0.0) for option in options] for shares in use.values()])
    commonest = np.argsort(-matrix.sum(axis=0), kind="stable")[:_MAX_OPTIONS]
    names = list(use)[:_MAX_ROWS]
    figure, [(axes, _)] = grid({"": None}, height=1.3 + 0.28 * len(names))
    figure.set_figwidth(10)
    shown = 100 * matrix[:_MAX_ROWS, commonest]
    mesh = axes.pcolormesh(shown, cmap="Blues", vmin=0, edgecolor="w", linewidth=1)
    figure.colorbar(mesh, label="% of steps", pad=0.01, aspect=10)
    slanted = {"rotation": 55, "ha": "right", "rotation_mode": "anchor", "size": 8}
    _name_cells(axes, [options[i] for i in commonest], names, **slanted)
    rows = [
        {"agent": name, "option": option, "share": share}
        for name, shares in use.items()
        for option, share in shares.items()
    ]
    caption = "The share of steps that a hierarchical agent spent under each option."
    if shown.shape != matrix.shape:
        caption += f" Drawn: {len(names)} of {len(use)} rows, and the commonest options."
    return Chart("Option use", caption, figure, Table("Option use", rows))


def _mean_use(group: Group) -> dict[str, float]:
    runs = [entry.result.summary.get("option_use", {}) for entry in group.chosen]
    options = dict.fromkeys(option for run in runs for option in run)
    return {option: sum(run.get(option, 0.0) for run in runs) / len(runs) for option in options}
