"""The ranking of each condition's contenders, and the scores that normalise each task."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from hrleval.analysis.canvas import (
    MAX_BARS,
    Chart,
    Palette,
    cut_note,
    grid,
    interval_bar,
    name_bars,
    short,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.comparisons import ranks
from hrleval.analysis.statistics.robustness import unperturbed_first
from hrleval.analysis.statistics.samples import TRAINING_RUN
from hrleval.analysis.statistics.suite import TaskSet, references_of
from hrleval.analysis.study.factors import grouped, value_text
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.reference_scores import BENCHMARKS
from hrleval.analysis.tables import Table, counted
from hrleval.evaluation.intervals import Estimate
from hrleval.io.files import sha256
from hrleval.settings import settings

_CHOICES = {
    "last": "Each training run counts once, by its last checkpoint.",
    "best": "Each training run counts once, by its best checkpoint: chosen on half of the"
    " episodes, and scored on the other half.",
}

Ranks = Mapping[str, Mapping[Group, int]]
"""For each condition, its groups and their ranks, best first."""


@settings
class RankingPanel(Panel):
    """Who is best under each condition."""

    section = "Ranking"
    printed = ("ranking", "references")

    def draw(self, context: PanelContext) -> Exhibits:
        study, palette = context.study, context.palette
        placed, tasks = ranks(study, context.verdicts), context.verdicts.suites
        table = _ranking(study, placed)
        return {
            "ranking_chart": _ranking_chart(study, placed, palette, table),
            "ranking": table,
            "references": _references(study, tasks),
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
    figure, placed = grid(panels, 0.85 + 0.26 * min(most, MAX_BARS), across=3 if brief else 2)
    _share_x(placed)
    for axes, ranked in placed:
        shown = ranked[:MAX_BARS]
        for y, group in enumerate(shown):
            look = palette.line(group.contender)
            interval_bar(axes, y, group.estimate, look)
            if len(group.runs) > 1:
                ticks = {"color": look["color"], "markersize": 2 * look["markersize"]}
                axes.plot(group.sample, [y] * len(group.runs), "|", **ticks)
        name_bars(axes, [_bar_label(group) for group in shown])
        axes.set_xlabel(study.metric)
    caption = "Bars are 95% intervals."
    if any(len(group.runs) > 1 for group in study.groups):
        caption += " Each tick is one training run."
    return Chart(f"Mean {study.metric}", caption + cut_note(panels, most, MAX_BARS), figure, table)


def _bar_label(group: Group) -> str:
    errors = f" ({counted(group.errors, 'error')})" if group.errors else ""
    return short(group.contender) + errors


def _share_x(placed: Sequence[tuple[Axes, Sequence[Group]]]) -> None:
    """Panels of one environment get one scale."""
    for (first, _), *others in grouped(placed, lambda p: p[1][0].settings["env"]).values():
        for axes, _ in others:
            axes.sharex(first)


def _references(study: Study, tasks: Sequence[TaskSet]) -> Table:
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
