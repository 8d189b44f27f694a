"""The ranking of each condition's contenders, and their scores across tasks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from hrleval.analysis.canvas import Chart, Line, Palette, Plot, cut_note, grid, line_chart, short
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.comparisons import baseline_of, pairs_of, ranks
from hrleval.analysis.statistics.robustness import unperturbed_first
from hrleval.analysis.statistics.samples import TRAINING_RUN
from hrleval.analysis.statistics.suite import Suite, references_of, suites
from hrleval.analysis.study.factors import grouped, value_text
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.reference_scores import BENCHMARKS
from hrleval.analysis.tables import Table, counted
from hrleval.evaluation.intervals import Estimate
from hrleval.io.files import sha256
from hrleval.settings import settings

_MAX_BARS = 15
_CHOICES = {
    "last": "Each training run counts once, by its last checkpoint.",
    "best": "Each training run counts once, by its best checkpoint: chosen on half of the"
    " episodes, and scored on the other half.",
}

Ranks = Mapping[str, Mapping[Group, int]]
"""For each condition, its groups and their ranks, best first."""


@settings
class Ranking(Panel):
    """Who is best under each condition, and over all environments."""

    section = "Ranking"
    printed = ("ranking", "references", "across_tasks")

    def draw(self, context: PanelContext) -> Exhibits:
        study, palette = context.study, context.palette
        placed, tasks = ranks(study, context.verdicts), suites(study)
        table = _ranking(study, placed)
        return {
            "ranking_chart": _ranking_chart(study, placed, palette, table),
            "ranking": table,
            "across_tasks": _across_tasks(study, tasks),
            "references": _references(study, tasks),
            "profiles": _profiles(palette, tasks),
            "improvement": _improvement(study, tasks),
        }


def _ranking(study: Study, placed: Ranks) -> Table:
    has_errors = any(group.errors for group in study.groups)
    rows = [
        {
            "condition": condition,
            "rank": rank,
            "contender": group.contender,
            study.metric: group.estimate,
            **({"errors": group.errors} if has_errors else {}),
            **_normalised(study, group),
            "95% interval": group.basis if group.is_complete else f"{group.basis} (incomplete)",
            **_steps(group),
        }
        for condition, ranked in placed.items()
        for group, rank in ranked.items()
    ]
    keys = ["condition", "rank", "contender"]
    return Table(f"Ranking by {study.metric}", rows, keys, _ranking_note(study, placed))


def _ranking_note(study: Study, placed: Ranks) -> str:
    notes = []
    if any(group.errors for group in study.groups):
        notes.append(
            "A mean is of the episodes that have a score, but for the rank an error counts as worse"
            " than any score."
        )
    if any(list(placed[condition]) != groups for condition, groups in study.rankings.items()):
        notes.append("Where contenders scored different episodes, ranks follow the verdicts.")
    if any(group.unit != TRAINING_RUN for group in study.groups):
        notes.append("An interval from one training run is about its checkpoint, not its method.")
    if any(group.estimate.method == "two-way t" for group in study.groups):
        notes.append("The two-way t allows for the luck of both the runs and their episodes.")
    if any(len(group.entries) > len(group.chosen) for group in study.groups):
        notes.append(_CHOICES[study.settings.checkpoint])
    return " ".join(notes)


def _normalised(study: Study, group: Group) -> dict[str, Estimate]:
    if group.settings["env"] not in study.references:
        return {}
    low, high = study.references[group.settings["env"]]
    value, *bounds = ((number - low) / (high - low) for number in group.estimate[:3])
    method = f"{group.estimate.method}, rescaled"
    return {"normalised": Estimate(value, min(bounds), max(bounds), group.estimate.n, method)}


def _steps(group: Group) -> dict[str, str]:
    """The range of the chosen checkpoints' training steps, if they have any."""
    steps = [entry.step for entry in group.chosen if "train_step" in entry.settings]
    if not steps:
        return {}
    return {"train_step": " to ".join(map(str, sorted({min(steps), max(steps)})))}


def _ranking_chart(
    study: Study, ranked_groups: Ranks, palette: Palette, table: Table
) -> Chart | None:
    contested = [name for name in unperturbed_first(study) if len(ranked_groups[name]) > 1]
    panels = {name: list(ranked_groups[name]) for name in contested}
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
        axes.set_yticks(range(len(shown)), [_bar_label(group) for group in shown])
        axes.set(ylim=(len(shown) - 0.4, -0.6), xlabel=study.metric)
        axes.grid(False, axis="y")
    caption = "Means with 95% intervals. Where a method has several training runs, a tick is one."
    return Chart(f"Mean {study.metric}", caption + cut_note(panels, most, _MAX_BARS), figure, table)


def _bar_label(group: Group) -> str:
    errors = f" ({counted(group.errors, 'error')})" if group.errors else ""
    return short(group.contender) + errors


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


def _across_tasks(study: Study, tasks: Sequence[Suite]) -> Table:
    rows = []
    for suite in tasks:
        for name, scores in suite.scores.items():
            iqm = scores.interquartile_mean()
            basis = f"{iqm.method}, {iqm.n} runs on {len(suite.tasks)} tasks"
            if not math.isfinite(iqm.low):
                basis = "none: some task has only one training run"
            scored = {"contender": name, "IQM": iqm, "mean": scores.mean(), "95% interval": basis}
            rows.append(_condition(suite) | scored)
    note = "Normalised by the reference scores."
    if not study.references:
        note = (
            "Normalised so that each task's worst run here is 0 and its best 1; report.references"
            " fixes the scale."
        )
    if any(group.errors for group in study.groups):
        note += " An error counts as the worst score seen on its task."
    return Table("Across tasks", rows, _keys(rows, "condition", "contender"), note)


def _references(study: Study, tasks: Sequence[Suite]) -> Table:
    """The scores behind every normalised figure, so that the report does not rest on their file."""
    used = references_of(study) if study.references or tasks else {}
    rows = [
        {"env": env, "low": value_text(low), "high": value_text(high)}
        for env, (low, high) in used.items()
    ]
    source = "the worst and the best run on each task"
    if isinstance(chosen := study.settings.references, str):
        source = BENCHMARKS[chosen].source
    elif chosen:
        source = f"{chosen.name} (SHA-256 {sha256(chosen.expanduser())[:16]})"
    return Table(
        "Reference scores", rows, ["env"], f"Low counts as 0 and high as 1. From {source}."
    )


def _profiles(palette: Palette, tasks: Sequence[Suite]) -> Chart | None:
    if not tasks:
        return None
    plots, rows = {}, []
    for suite in tasks:
        thresholds = suite.thresholds.tolist()
        plot = plots[suite.condition or f"{len(suite.tasks)} tasks"] = Plot("normalised score", [])
        for name, scores in suite.scores.items():
            shares = scores.profile(suite.thresholds)
            plot.lines.append(Line(name, thresholds, shares))
            rows += [
                {"contender": name, "condition": suite.condition, "threshold": at, "share": share}
                for at, share in zip(thresholds, shares, strict=True)
            ]
    caption = "Bands are 95% stratified bootstrap intervals, point by point; n is in the table."
    data = Table("Performance profiles", rows)
    return line_chart(data, caption, plots, "share of runs above", palette)


def _improvement(study: Study, tasks: Sequence[Suite]) -> Table:
    baseline, rows = baseline_of(study), []
    for suite in tasks:
        pairs, _ = pairs_of(list(suite.scores), baseline if baseline in suite.scores else None)
        for a, b in pairs:
            chance = suite.scores[a].improvement_over(suite.scores[b])
            pair = {"contender": a, "against": b, "probability": chance, "runs": chance.n}
            rows.append(_condition(suite) | pair)
    note = (
        "The chance that a training run beats one of the other's on a random task. 95% stratified"
        " bootstrap intervals, each on its own."
    )
    keys = _keys(rows, "condition", "contender", "against")
    return Table("Probability of improvement", rows, keys, note)


def _condition(suite: Suite) -> dict[str, Any]:
    return {"condition": suite.condition} if suite.condition else {}


def _keys(rows: Sequence[dict[str, Any]], *names: str) -> list[str]:
    return [name for name in names if any(name in row for row in rows)]
