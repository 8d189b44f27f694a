"""Results by suite, task, room or whatever else the environment groups them by."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hrleval.analysis.canvas import MAX_LINES, Chart, Palette, band, cut_note, grid, short
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.study.breakdown import Breakdown, Share, breakdowns
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.tables import Table
from hrleval.protocols.families import ROUND
from hrleval.settings import settings

_MAX_ROWS = 24
_MAX_NAMES = 100


@settings
class ByGroupPanel(Panel):
    """A table and a chart for each label of the episodes, and a curve over few-shot rounds."""

    section = "By group"
    printed = ("by_*",)

    def draw(self, context: PanelContext) -> Exhibits:
        palette, sign = context.palette, context.study.sign
        found: dict[str, Table | Chart | None] = {"rounds": None}
        for breakdown in breakdowns(context.study):
            name, table = "by_" + re.sub(r"\W", "_", breakdown.label), breakdown.table()
            if breakdown.label == ROUND:
                found["rounds"] = _rounds_chart(breakdown, table, palette, sign)
            found[f"{name}_chart"] = _chart(breakdown, table, palette, sign)
            found[name] = table
        return found


def _chart(breakdown: Breakdown, table: Table, palette: Palette, sign: int) -> Chart | None:
    """A few groups get a row each. Many stand side by side, from the worst to the best."""
    measure = breakdown.measure
    shares = [share for share in breakdown.shares if measure in share.scores]
    if len(shares) < 2:
        return None
    conditions = grouped(shares, lambda share: share.condition)
    contenders = list(dict.fromkeys(share.contender for share in shares))
    drawn = sorted(contenders, key=lambda name: -sign * _mean(shares, measure, contender=name))
    drawn = drawn[:MAX_LINES]
    size = max(len({share.value for share in own}) for own in conditions.values())
    upright = size > _MAX_ROWS
    if upright:
        figure, placed = grid(conditions, height=3.8, across=1)
        figure.set_figwidth(10)
    else:
        figure, placed = grid(conditions, 0.8 + size * (0.14 + 0.09 * len(drawn)), across=2)
    for axes, own in placed:
        values = grouped(own, lambda share: share.value)
        if upright:
            values = dict(sorted(values.items(), key=lambda item: sign * _mean(item[1], measure)))
        places = {value: i for i, value in enumerate(values)}
        for i, name in enumerate(drawn):
            offset = 0.7 * ((i + 0.5) / len(drawn) - 0.5)
            points = {
                places[s.value] + offset: s.scores[measure][:3] for s in own if s.contender == name
            }
            _draw(axes, points, upright, palette.line(name))
        _label(axes, breakdown, list(values), upright)
    if len(contenders) > 1:
        palette.legend(figure, drawn)
    caption = "Means with 95% intervals" + (", from the worst to the best." if upright else ".")
    caption += cut_note(conditions, len(contenders))
    return Chart(f"{measure.capitalize()} by {breakdown.label}", caption, figure, table)


def _mean(shares: Sequence[Share], measure: str, contender: str | None = None) -> float:
    own = (share for share in shares if contender in (None, share.contender))
    return float(np.mean([share.scores[measure].value for share in own]))


def _draw(
    axes: Axes, points: Mapping[float, Sequence[float]], upright: bool, look: Mapping[str, Any]
) -> None:
    places, (values, lows, highs) = list(points), np.reshape(list(points.values()), (-1, 3)).T
    bars = axes.vlines if upright else axes.hlines
    bars(places, lows, highs, color=look["color"], alpha=0.3, linewidth=1.5 if upright else 5)
    axes.plot(*((places, values) if upright else (values, places)), **{**look, "linestyle": ""})


def _label(axes: Axes, breakdown: Breakdown, values: Sequence[str], upright: bool) -> None:
    names, scores = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    named = range(0, len(values), -(-len(values) // _MAX_NAMES))
    style: dict[str, Any] = {"rotation": 90, "fontsize": 6.5} if upright else {}
    names.set_ticks(named, [short(values[i], 28) for i in named], **style)
    names.grid(False)
    if not upright:
        for row in range(1, len(values), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f5f6f9", linewidth=0, zorder=0)
    axes.set(**{"xlim": (-1, len(values))} if upright else {"ylim": (len(values) - 0.5, -0.5)})
    names.set_label_text(breakdown.label)
    scores.set_label_text(breakdown.measure)
    if breakdown.is_rate:
        axes.set(**{"ylim" if upright else "xlim": (-0.03, 1.03)})
        scores.set_major_formatter(PercentFormatter(1, decimals=0))


def _rounds_chart(breakdown: Breakdown, table: Table, palette: Palette, sign: int) -> Chart | None:
    """How a few-shot agent's score moves from each try at a task to the next."""
    measure = breakdown.measure
    shares = [share for share in breakdown.shares if measure in share.scores]
    if not shares:
        return None
    last = {share.contender: sign * share.scores[measure].value for share in shares}
    drawn = sorted(last, key=lambda name: -last[name])[:MAX_LINES]
    conditions = grouped(shares, lambda share: share.condition)
    figure, placed = grid(conditions, height=3.3 if len(conditions) < 3 else 2.7)
    for axes, own in placed:
        for name, points in grouped(own, lambda share: share.contender).items():
            if name in drawn:
                x, y = [int(p.value) for p in points], [p.scores[measure] for p in points]
                band(axes, x, y, **palette.line(name))
        axes.set(xlabel="earlier episodes on the task", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    palette.legend(figure, drawn)
    caption = "Means with 95% intervals. Round 0 is zero-shot." + cut_note(conditions, len(last))
    return Chart(f"{measure.capitalize()} per round", caption, figure, table)
