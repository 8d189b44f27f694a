"""How episodes ended, and how long they lasted before they failed."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from hrleval.analysis.canvas import MAX_LINES, Chart, Palette, cut_note, grid
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.robustness import unperturbed_first
from hrleval.analysis.statistics.samples import EPISODE, mean_of_runs
from hrleval.analysis.statistics.survival import survival
from hrleval.analysis.study.model import Group, Study, by_seed
from hrleval.analysis.tables import Table, counted
from hrleval.evaluation.endings import (
    TIME_LIMIT,
    ending_flags,
    endings_of,
    failures,
    telling_endings,
)
from hrleval.settings import settings

_MOST_POINTS = 200


@settings
class EndingsPanel(Panel):
    """The share of each ending, and a survival curve."""

    section = "Endings"

    def draw(self, context: PanelContext) -> Exhibits:
        study = context.study
        return {"endings": _shares(study), "survival": _survival(study, context.palette)}


def _shares(study: Study) -> Table | None:
    played = {
        group: [entry.episodes.set_index("seed") for entry in group.chosen]
        for ranked in study.rankings.values()
        for group in ranked
    }
    names = telling_endings(rows for runs in played.values() for rows in runs)
    if not names:
        return None
    table = []
    for group, runs in played.items():
        flags = [ending_flags(rows, names) for rows in runs if len(rows)]
        if not (flags and all(flags)):  # Some run of it has no causes.
            continue
        row: dict[str, object] = {"contender": group.contender, "condition": group.condition}
        for name in dict.fromkeys(name for own in flags for name in own):
            scores = [by_seed(own.get(name, own[names[0]] & False).astype(float)) for own in flags]
            row[name] = mean_of_runs(scores, group.clusters, is_rate=True)
        table.append(row | {"n": counted(len(group.sample), group.unit)})
    note = "Shares of the episodes, with 95% intervals."
    return Table("How the episodes ended", table, ["contender", "condition"], note)


def _curve(group: Group) -> pd.DataFrame | None:
    """Return the group's survival by step, or `None` if its rows do not tell what a failure is."""
    rows = group.episodes
    if rows.empty or not rows["length"].gt(0).all() or not (found := failures(rows)):
        return None
    curve = survival(rows["length"], found.mask & (endings_of(rows) != TIME_LIMIT))
    if group.unit != EPISODE:  # Its episodes are not independent, as the interval would assume.
        curve[["low", "high"]] = np.nan
    return curve.iloc[np.unique(np.linspace(0, len(curve) - 1, _MOST_POINTS).round().astype(int))]


def _survival(study: Study, palette: Palette) -> Chart | None:
    panels = {}
    for condition, groups in unperturbed_first(study).items():
        curves = {group.contender: _curve(group) for group in groups}
        if known := {name: curve for name, curve in curves.items() if curve is not None}:
            panels[condition] = known
    if all(curve["survival"].min() == 1 for own in panels.values() for curve in own.values()):
        return None
    figure, placed = grid(panels, height=3.3 if len(panels) < 3 else 2.7)
    drawn = []
    for axes, curves in placed:
        for name, curve in list(curves.items())[:MAX_LINES]:
            step, share, low, high = curve.to_numpy().T
            colour, look = palette.colour(name), palette.line(name)
            axes.fill_between(step, low, high, step="post", color=colour, alpha=0.16, linewidth=0)
            axes.step(step, share, where="post", linewidth=1.6, markevery=[len(step) - 1], **look)
            drawn.append(name)
        axes.set(xlabel="step", ylabel="not yet failed", ylim=(-0.03, 1.03), xlim=(0, None))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    palette.legend(figure, drawn)
    points = [
        {"contender": name, "condition": condition} | {str(key): point[key] for key in point}
        for condition, curves in panels.items()
        for name, curve in curves.items()
        for point in curve.to_dict("records")
    ]
    caption = (
        "Kaplan-Meier estimates. An episode that reaches its goal or the time limit has not "
        "failed by then, and leaves the count. Bands are 95% intervals, drawn where episodes are "
        "the units."
    )
    caption += cut_note(panels, max(map(len, panels.values())))
    return Chart("Survival", caption, figure, Table("Survival", points, ["contender", "condition"]))
