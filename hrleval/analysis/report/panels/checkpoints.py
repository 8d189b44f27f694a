"""Panels on single checkpoints: their episodes, their progress in training, and their weights."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from hrleval.analysis.canvas import (
    MAX_LINES,
    Chart,
    Line,
    Palette,
    Plot,
    cut_note,
    grid,
    line_chart,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.learning import learning_curve
from hrleval.analysis.statistics.robustness import unperturbed_first
from hrleval.analysis.statistics.samples import interquartile_mean, worst_mean
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Entry, Group, Study
from hrleval.analysis.study.wording import span_of
from hrleval.analysis.tables import Table, clusters_counted, interval_note, mean_of, rates_of
from hrleval.settings import settings
from hrleval.trees import Array

_BINS = 30


@settings
class EpisodesPanel(Panel):
    """The distribution of scores, and a row for every checkpoint."""

    section = "Episodes"

    def draw(self, context: PanelContext) -> Exhibits:
        return {
            "distributions": _distributions(context.study, context.palette),
            "checkpoints": _checkpoints(context.study),
        }


@settings
class LearningPanel(Panel):
    """The score against `train_step`, for training runs that have several checkpoints."""

    section = "Learning"

    def draw(self, context: PanelContext) -> Exhibits:
        return {"learning_curves": _learning_curves(context.study, context.palette)}


@settings
class TransferPanel(Panel):
    """What a MULTIPOLAR agent has learnt to make of each of its sources."""

    section = "Transfer"

    def draw(self, context: PanelContext) -> Exhibits:
        return {"source_weights": _source_weights(context.study)}


def _distributions(study: Study, palette: Palette) -> Chart | None:
    played = [group for group in study.groups if group.chosen]
    if not played or any(group.is_rate for group in played):
        return None
    histograms = _histograms(played)
    panels = {}
    for condition, ranked in unperturbed_first(study).items():
        if own := [group for group in ranked if group.chosen]:
            panels[condition] = own
    figure, placed = grid(panels, height=2.3)
    for axes, groups in placed:
        for group in groups[:MAX_LINES]:
            look, (shares, edges) = palette.line(group.contender), histograms[group]
            outline = {"edgecolor": look["color"], "linestyle": look.get("linestyle", "-")}
            fill = look["color"], 0.25
            axes.stairs(shares, edges, fill=True, facecolor=fill, linewidth=1.2, **outline)
        axes.set(xlabel=study.metric, ylabel="episodes")
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    palette.legend(figure, (g.contender for _, groups in placed for g in groups[:MAX_LINES]))

    rows = []
    for group, (shares, edges) in histograms.items():
        names = {"contender": group.contender, "condition": group.condition}
        for i in np.flatnonzero(shares):
            rows.append(names | {"from": edges[i], "to": edges[i + 1], "share": shares[i]})
    caption = "The share of episodes with each score, with a method's training runs pooled."
    caption += cut_note(panels, max(map(len, panels.values())))
    return Chart(f"Distribution of {study.metric}", caption, figure, Table("Distributions", rows))


def _histograms(groups: Sequence[Group]) -> dict[Group, tuple[Array, Array]]:
    """Each group's share of episodes in each bin, and the edges, which an environment shares."""
    histograms = {}
    for own in grouped(groups, lambda group: group.settings["env"]).values():
        pooled = {group: np.concatenate(list(group.runs.values())) for group in own}
        edges = _edges(np.concatenate(list(pooled.values())))
        for group, scores in pooled.items():
            histograms[group] = np.histogram(scores, edges)[0] / len(scores), edges
    return histograms


def _edges(scores: Array) -> Array:
    """Whole numbers get whole bins, so that none looks more common for where an edge fell."""
    low, high = scores.min(), scores.max()
    bins = int(np.clip(np.sqrt(len(scores)) + 4, 8, _BINS))
    if np.all(scores == scores.round()) and high - low < 1e9:
        width = (high - low) // _BINS + 1
        return np.arange(low - width - 0.5, high + 2 * width, width)
    return np.linspace(low, high, bins + 1) if low < high else low + np.array([-0.5, 0.5])


def _checkpoints(study: Study) -> Table:
    entries = [(group, entry) for group in study.groups for entry in group.entries]
    labels = [key for key in factors.TRAINING if any(key in e.settings for _, e in entries)]
    counts = {"n": "episodes"}
    if not all(entry.result.summary["complete"] for _, entry in entries):
        counts |= {"planned": "planned", "errors": "errors"}
    rows = [
        {"contender": group.contender, "condition": group.condition}
        | {key: entry.settings.get(key) for key in labels}
        | {name: entry.result.summary[key] for name, key in counts.items()}
        | clusters_counted(entry.result)
        | _described(study, entry)
        for group, entry in entries
    ]
    note = interval_note(unit for _, entry in entries for unit in clusters_counted(entry.result))
    return Table("Every checkpoint", rows, ["contender", "condition", *labels], note)


def _described(study: Study, entry: Entry) -> dict[str, Any]:
    result, scores = entry.result, entry.scores.to_numpy()
    rates = rates_of(result)
    row: dict[str, Any] = {}
    if study.metric not in rates:
        row |= {
            study.metric: mean_of(result, study.metric),
            "median": float(entry.scores.median()),
            "IQM": interquartile_mean(scores),
            "worst 10%": worst_mean(scores, study.settings.higher_is_better),
        }
    return row | {name: mean_of(result, name) for name in ("return", "length")} | rates


def _learning_curves(study: Study, palette: Palette) -> Chart | None:
    plots: dict[str, Plot] = {}
    rows, counts, steps = [], set(), study.wording.setting("train_step", {})
    for condition, ranked in study.rankings.items():
        for group in ranked:
            if curve := learning_curve(group):
                plot = plots.setdefault(condition, Plot(steps, []))
                plot.lines.append(Line(group.contender, list(curve), list(curve.values())))
                names = {"contender": group.contender, "condition": condition}
                rows += [names | {"train_step": x, study.metric: y} for x, y in curve.items()]
                counts |= {point.n for point in curve.values()}
    if not rows:
        return None
    caption = f"Means with 95% two-way t bands over training runs (n = {span_of(counts)})"
    caption += "; one run has none." if min(counts) == 1 else "."
    chart = line_chart(Table("Learning curves", rows), caption, plots, study.metric, palette)
    for axes in chart.figure.axes:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return chart


def _source_weights(study: Study) -> Table:
    rows = {}  # By checkpoint and source, since one checkpoint may play under many conditions.
    for group in study.groups:
        for entry in group.chosen:
            manifest = entry.result.manifest
            names = {"contender": group.contender, "train_seed": entry.settings.get("train_seed")}
            for source, weights in manifest.details.get("source_weights", {}).items():
                by_action = {f"action {i}": weight for i, weight in enumerate(weights)}
                key = group.contender, manifest.files["checkpoint"]["sha256"], source
                rows[key] = names | {"source": source, "mean": fmean(weights)} | by_action
    note = (
        "Each source's action is multiplied by these weights, which start at 1. Near 0 a source is"
        " ignored; below 0 the agent does the opposite."
    )
    keys = ["contender", "train_seed", "source"]
    return Table("Learned weights of the sources", list(rows.values()), keys, note)
