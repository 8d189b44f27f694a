"""The report's figures. Each is `None` where the study has nothing for it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from hrleval.analysis.canvas import MAX_LINES, Chart, Palette, band, cut_note, grid, short
from hrleval.analysis.statistics.learning import learning_curve
from hrleval.analysis.statistics.robustness import Curve, unperturbed_first
from hrleval.analysis.statistics.suite import Suite
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.tables import Table
from hrleval.evaluation.intervals import Estimate
from hrleval.trees import Array

_MAX_BARS = 15
_BINS = 30

Line = tuple[str, Sequence[float], Sequence[Estimate]]
"""A contender, and its score against something."""


def ranking(study: Study, palette: Palette, table: Table) -> Chart | None:
    panels = {name: ranked for name, ranked in unperturbed_first(study).items() if len(ranked) > 1}
    if not panels:
        return None
    most = max(map(len, panels.values()))
    brief = all(len(group.contender) < 14 for group in study.groups)
    figure, placed = grid(panels, 0.85 + 0.26 * min(most, _MAX_BARS), across=3 if brief else 2)
    _share_x(placed)
    for axes, ranked in placed:
        shown = ranked[:_MAX_BARS]
        for y, group in enumerate(shown):
            _interval(axes, y, group, palette)
        axes.set_yticks(range(len(shown)), [short(group.contender) for group in shown])
        axes.set(ylim=(len(shown) - 0.4, -0.6), xlabel=study.metric)
        axes.grid(False, axis="y")
    caption = "Means with 95% intervals. Where a method has several training runs, a tick is one."
    return Chart(f"Mean {study.metric}", caption + cut_note(panels, most, _MAX_BARS), figure, table)


def _interval(axes: Axes, y: int, group: Group, palette: Palette) -> None:
    colour, (value, low, high, *_) = palette.colour(group.contender), group.estimate
    axes.plot([low, high], [y, y], color=colour, alpha=0.3, linewidth=8, solid_capstyle="butt")
    if len(group.runs) > 1:
        axes.plot(group.sample, [y] * len(group.runs), "|", color=colour, markersize=8)
    look: dict[str, Any] = palette.line(group.contender) | {"markersize": 6}
    axes.plot(value, y, **look)


def _share_x(placed: Sequence[tuple[Axes, Sequence[Group]]]) -> None:
    """Panels of one environment get one scale."""
    for (first, _), *others in grouped(placed, lambda p: p[1][0].settings["env"]).values():
        for axes, _ in others:
            axes.sharex(first)


def robustness(study: Study, palette: Palette, curves: Sequence[Curve]) -> Chart | None:
    if not curves:
        return None
    panels: dict[str, tuple[str, list[Line]]] = {}
    for (key, setting), own in grouped(curves, lambda c: (c.key, c.setting)).items():
        own.sort(key=lambda curve: -study.sign * np.mean([g.estimate.value for g in curve.groups]))
        title = ", ".join(filter(None, [setting, factors.short_key(key, study.condition_keys)]))
        lines: list[Line] = [
            (c.groups[0].contender, c.strengths, [g.estimate for g in c.groups]) for c in own
        ]
        panels[title] = key, lines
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
        for curve in curves
        for x, group, share in zip(curve.strengths, curve.groups, curve.retained, strict=True)
    ]
    caption = "Bands are the ranking's 95% intervals."
    return _lines(
        f"Mean {study.metric} against strength", caption, panels, study.metric, palette, rows
    )


def learning(study: Study, palette: Palette) -> Chart | None:
    panels: dict[str, tuple[str, list[Line]]] = {}
    rows = []
    for condition, ranked in study.rankings.items():
        for group in ranked:
            if curve := learning_curve(group):
                line = group.contender, list(curve), list(curve.values())
                panels.setdefault(condition, ("train_step", []))[1].append(line)
                names = {"contender": group.contender, "condition": condition}
                rows += [names | {"train_step": x, study.metric: y} for x, y in curve.items()]
    if not rows:
        return None
    counts = sorted(
        {estimate.n for row in rows if isinstance(estimate := row[study.metric], Estimate)}
    )
    runs = " to ".join(map(str, sorted({counts[0], counts[-1]})))
    caption = f"Means with 95% Student t bands across training runs (n = {runs}); one run has none."
    chart = _lines("Learning curves", caption, panels, study.metric, palette, rows)
    for axes in chart.figure.axes:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return chart


def profiles(palette: Palette, suites: Sequence[Suite]) -> Chart | None:
    if not suites:
        return None
    panels: dict[str, tuple[str, list[Line]]] = {}
    rows = []
    for suite in suites:
        x = suite.thresholds.tolist()
        lines: list[Line] = [(n, x, s.profile(suite.thresholds)) for n, s in suite.scores.items()]
        panels[suite.condition or f"{len(suite.tasks)} tasks"] = "normalised score", lines
        rows += [
            {"contender": name, "condition": suite.condition, "threshold": at, "share": share}
            for name, _, shares in lines
            for at, share in zip(x, shares, strict=True)
        ]
    caption = "Bands are 95% stratified bootstrap intervals, point by point; n is in the table."
    return _lines("Performance profiles", caption, panels, "share of runs above", palette, rows)


def _lines(
    title: str,
    caption: str,
    panels: Mapping[str, tuple[str, list[Line]]],
    measure: str,
    palette: Palette,
    rows: Sequence[Mapping[str, Any]],
) -> Chart:
    figure, placed = grid(panels, height=3.3 if len(panels) < 3 else 2.7)
    for axes, (across, lines) in placed:
        for name, x, y in lines[:MAX_LINES]:
            band(axes, x, y, **palette.line(name))
        axes.set(xlabel=across, ylabel=measure)
    palette.legend(figure, (line[0] for _, (_, lines) in placed for line in lines[:MAX_LINES]))
    most = max(len(lines) for _, lines in panels.values())
    return Chart(title, caption + cut_note(panels, most), figure, Table(title, rows))


def distributions(study: Study, palette: Palette) -> Chart | None:
    if not study.groups or any(group.is_rate for group in study.groups):
        return None
    panels = {
        name: [g for g in ranked if g.chosen] for name, ranked in unperturbed_first(study).items()
    }
    panels = {name: groups for name, groups in panels.items() if groups}
    pooled = {g: np.concatenate(list(g.runs.values())) for g in itertools.chain(*panels.values())}
    by_env = grouped(pooled, lambda group: group.settings["env"])
    edges = {env: _edges(np.concatenate([pooled[g] for g in own])) for env, own in by_env.items()}
    shares = {g: np.histogram(s, edges[g.settings["env"]])[0] / len(s) for g, s in pooled.items()}
    figure, placed = grid(panels, height=2.3)
    for axes, groups in placed:
        for group in groups[:MAX_LINES]:
            colour = palette.colour(group.contender)
            look: dict[str, Any] = {
                "facecolor": (colour, 0.25),
                "edgecolor": colour,
                "linewidth": 1.2,
            }
            axes.stairs(shares[group], edges[group.settings["env"]], fill=True, **look)
        axes.set(xlabel=study.metric, ylabel="episodes")
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    palette.legend(figure, (g.contender for _, groups in placed for g in groups[:MAX_LINES]))
    rows = [
        {"contender": g.contender, "condition": g.condition, "from": a, "to": b, "share": share}
        for g in pooled
        for (a, b), share in zip(
            itertools.pairwise(edges[g.settings["env"]]), shares[g], strict=True
        )
        if share
    ]
    caption = "The episodes behind the ranking, with a method's training runs pooled."
    caption += cut_note(panels, max(map(len, panels.values())))
    return Chart(f"Distribution of {study.metric}", caption, figure, Table("Distributions", rows))


def _edges(scores: Array) -> Array:
    """Whole numbers get whole bins, so that none looks more common for where an edge fell."""
    low, high = scores.min(), scores.max()
    bins = int(np.clip(np.sqrt(len(scores)) + 4, 8, _BINS))
    if np.all(scores == scores.round()) and high - low < 1e9:
        width = (high - low) // _BINS + 1
        return np.arange(low - width - 0.5, high + 2 * width, width)
    return np.linspace(low, high, bins + 1) if low < high else low + np.array([-0.5, 0.5])
