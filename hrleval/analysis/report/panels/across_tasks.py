"""Scores across tasks, as Agarwal et al. (2021) report them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from hrleval.analysis.canvas import (
    GREY,
    MAX_BARS,
    Chart,
    Line,
    Palette,
    Plot,
    cut_note,
    grid,
    interval_bar,
    line_chart,
    name_bars,
    short,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.comparisons import baseline_of, pairs_of
from hrleval.analysis.statistics.learning import suite_curves
from hrleval.analysis.statistics.suite import TaskSet, normalisation
from hrleval.analysis.study.model import Study
from hrleval.analysis.tables import Table
from hrleval.settings import settings

_AGGREGATES = {
    "median": "Median",
    "IQM": "IQM",
    "mean": "Mean",
    "optimality gap": "Optimality gap",
}
"""The title of each column's panel."""
_MAX_LABEL = 28
_INTERVALS = "95% stratified bootstrap intervals over training runs"


@settings
class AcrossTasksPanel(Panel):
    """Aggregate scores, performance profiles, chances of improvement and the learning curve."""

    section = "Across tasks"
    printed = ("across_tasks",)

    def draw(self, context: PanelContext) -> Exhibits:
        study, palette, suites = context.study, context.palette, context.verdicts.suites
        aggregates, improvement = _aggregates(study, suites), _improvement(study, suites)
        return {
            "across_tasks_chart": _aggregates_chart(study, palette, aggregates),
            "across_tasks": aggregates,
            "profiles": _profiles(palette, suites),
            "improvement_chart": _improvement_chart(palette, improvement),
            "improvement": improvement,
            "aggregate_learning_curves": _learning_curves(study, palette, suites),
        }


def _aggregates(study: Study, suites: Sequence[TaskSet]) -> Table:
    rows = []
    for suite in suites:
        for name, scores in suite.scores.items():
            iqm = scores.interquartile_mean()
            basis = f"{iqm.method}, {iqm.n} runs on {len(suite.tasks)} tasks"
            if not math.isfinite(iqm.low):
                basis = "none: some task has only one training run"
            row = {"contender": name, "IQM": iqm, "mean": scores.mean(), "median": scores.median()}
            row |= {"optimality gap": scores.optimality_gap(), "95% interval": basis}
            rows.append(_condition(suite) | row)
    note = normalisation(study)
    if not study.references:
        note += " report.references fixes the scale."
    if any(group.errors for group in study.groups):
        note += " An error counts as the worst score seen on its task."
    return Table("Across tasks", rows, _keys(rows, "condition", "contender"), note)


def _aggregates_chart(study: Study, palette: Palette, table: Table) -> Chart | None:
    if not (rows := table.rows[:MAX_BARS]):
        return None
    panels = {title: column for column, title in _AGGREGATES.items()}
    figure, placed = grid(panels, height=0.85 + 0.26 * len(rows), across=4)
    for axes, column in placed:
        for y, row in enumerate(rows):
            interval_bar(axes, y, row[column], palette.line(row["contender"]))
        name_bars(axes, list(map(_row_name, rows)))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
        axes.set_xlabel("normalised score")
        if (place := axes.get_subplotspec()) and not place.is_first_col():
            axes.tick_params(labelleft=False)
    caption = (
        f"Bars are {_INTERVALS}. The optimality gap is the mean shortfall from a score of 1, so"
        f" lower is better. {normalisation(study)}{cut_note({}, len(table.rows), MAX_BARS)}"
    )
    return Chart("Scores across tasks", caption, figure, table)


def _profiles(palette: Palette, suites: Sequence[TaskSet]) -> Chart | None:
    if not suites:
        return None
    plots, rows = {}, []
    for suite in suites:
        thresholds = suite.thresholds.tolist()
        plot = plots[suite.condition] = Plot("normalised score", [])
        for name, scores in suite.scores.items():
            shares = scores.profile(suite.thresholds)
            plot.lines.append(Line(name, thresholds, shares))
            rows += [
                {"contender": name, "condition": suite.condition, "threshold": at, "share": share}
                for at, share in zip(thresholds, shares, strict=True)
            ]
    caption = (
        f"The share of runs, on all tasks, above each score. Bands are pointwise {_INTERVALS}."
    )
    data = Table("Performance profiles", rows)
    return line_chart(data, caption, plots, "share of runs above", palette)


def _improvement(study: Study, suites: Sequence[TaskSet]) -> Table:
    baseline, rows = baseline_of(study), []
    for suite in suites:
        pairs, _ = pairs_of(list(suite.scores), baseline if baseline in suite.scores else None)
        for a, b in pairs:
            chance = suite.scores[a].improvement_over(suite.scores[b])
            pair = {"contender": a, "against": b, "probability": chance, "runs": chance.n}
            rows.append(_condition(suite) | pair)
    note = (
        "The chance that a training run of the first beats one of the second on a random task, with"
        f" {_INTERVALS}, each on its own."
    )
    keys = _keys(rows, "condition", "contender", "against")
    return Table("Probability of improvement", rows, keys, note)


def _improvement_chart(palette: Palette, table: Table) -> Chart | None:
    if not (rows := table.rows[:MAX_BARS]):
        return None
    labels = [[row["contender"], f"> {row['against']}", row.get("condition")] for row in rows]
    parts = [[short(part, _MAX_LABEL) for part in label if part] for label in labels]
    lines = 1  # Long names get a line each, or they would leave no room for the bars.
    if any(len(label) > 2 or len(" ".join(label)) > _MAX_LABEL for label in parts):
        lines = max(map(len, parts))
    figure, [(axes, _)] = grid({"": None}, height=0.5 + 0.24 * lines * len(rows))
    axes.axvline(0.5, color=GREY, linewidth=0.8, linestyle="--")
    for y, row in enumerate(rows):
        interval_bar(axes, y, row["probability"], palette.line(row["contender"]))
    name_bars(axes, [(" " if lines == 1 else "\n").join(label) for label in parts])
    axes.set(xlim=(-0.03, 1.03), xlabel="probability of improvement")
    left_out = f" Drawn: the first {len(rows)} of {len(table.rows)} pairs."
    return Chart(table.title, table.note + left_out * (len(table.rows) > len(rows)), figure, table)


def _learning_curves(study: Study, palette: Palette, suites: Sequence[TaskSet]) -> Chart | None:
    plots, rows, formats = {}, [], []
    for suite in suites:
        curves, is_share = suite_curves(study, suite)
        if not curves:
            continue
        lines = [Line(name, list(curve), list(curve.values())) for name, curve in curves.items()]
        steps = study.wording.setting("train_step", {})
        plots[suite.condition] = Plot(f"share of each task's {steps}" if is_share else steps, lines)
        formats.append(PercentFormatter(1) if is_share else EngFormatter(sep=""))
        column = "share of training" if is_share else "train_step"
        for name, curve in curves.items():
            names = _condition(suite) | {"contender": name}
            rows += [names | {column: x, "IQM": y} for x, y in curve.items()]
    if not plots:
        return None
    caption = f"Bands are pointwise {_INTERVALS}. {normalisation(study)}"
    data = Table("IQM across tasks during training", rows)
    chart = line_chart(data, caption, plots, "IQM of normalised score", palette)
    for axes, formatter in zip(chart.figure.axes, formats, strict=False):
        axes.xaxis.set_major_formatter(formatter)
    return chart


def _row_name(row: Mapping[str, Any]) -> str:
    return short(", ".join(filter(None, [row["contender"], row.get("condition")])), 48)


def _condition(suite: TaskSet) -> dict[str, Any]:
    return {"condition": suite.condition} if suite.condition else {}


def _keys(rows: Sequence[dict[str, Any]], *names: str) -> list[str]:
    return [name for name in names if any(name in row for row in rows)]
