"""Where it fails: the score against what each episode drew, and the region that is worst."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from hrleval.analysis.canvas import (
    MAX_LINES,
    RED,
    Chart,
    Line,
    Palette,
    Plot,
    grid,
    line_chart,
    short,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.variables import Draws, FailingRegion, Sensitivity, sensitivities
from hrleval.analysis.study.wording import listed
from hrleval.analysis.tables import Table, cell_text, counted, number_text
from hrleval.evaluation.intervals import Estimate
from hrleval.settings import settings

_MOST_MAPS = 4
_MOST_POINTS = 600


@settings
class WhereItFailsPanel(Panel):
    """Ranks drawn parameters, commands and course features, and states the failing region."""

    section = "Where it fails"
    printed = ("failing_regions",)

    def draw(self, context: PanelContext) -> Exhibits:
        study = context.study
        found = sorted(sensitivities(study), key=_most_telling_first)
        without = [each for each in found if not each.region]
        return {
            "failing_regions": _regions_table([each for each in found if each.region], study),
            "no_failing_region": _no_region_table(without, study),
            "variable_map": _maps(found, study),
            "variable_effects": _effects_table(found, study),
            "variable_curves": _curves(found, study, context.palette) if found else None,
        }


def _most_telling_first(found: Sensitivity) -> tuple[bool, float]:
    return found.region is None, -max(effect.explained for effect in found.effects.values())


def _keys(found: Sensitivity, study: Study) -> dict[str, str]:
    """The cells that say which group a row is about."""
    group = found.draws.group
    has_conditions = len(study.rankings) > 1
    return {"contender": group.contender} | (
        {"condition": group.condition} if has_conditions else {}
    )


def _label(found: Sensitivity, study: Study) -> str:
    return ", ".join(_keys(found, study).values())


def _table(title: str, rows: list[dict[str, Any]], note: str, *keys: str) -> Table:
    leading = [key for key in ("contender", "condition") if rows and key in rows[0]]
    return Table(title, rows, [*leading, *keys], note)


def _regions_table(found: Sequence[Sensitivity], study: Study) -> Table:
    rows, meanings = [], []
    for each in found:
        assert each.region
        sentence = _sentence(each.draws, each.region, study.metric)
        rows.append(_keys(each, study) | {"finding": sentence})
        meanings.append(each.region.failure)
    notes = [f"An episode fails if it {meaning}." for meaning in dict.fromkeys(meanings) if meaning]
    notes.append(
        "Each region was found on one half of the episodes. Its figures and [95% intervals] are "
        "from the other half, and hold for the checkpoints that were played."
    )
    return _table("Failing regions", rows, " ".join(notes))


def _sentence(draws: Draws, region: FailingRegion, metric: str) -> str:
    """Say in one sentence where a group does worse, and by how much."""
    parts = []
    for column, edges in grouped(region.edges, lambda edge: edge.column).items():
        if len(edges) == 2:
            span = f"between {edges[0].value:.12g} and {edges[1].value:.12g}"
        else:
            span = f"{'over' if edges[0].is_over else 'under'} {edges[0].value:.12g}"
        parts.append(f"{draws.labels[column]} {span}")
    where, inside, elsewhere = " and ".join(parts), region.inside, region.elsewhere
    if region.failure or draws.group.is_rate:
        verb = "fails" if region.failure else f"has {metric}"
        said = f"{verb} in {_rate(inside)} of episodes with {where}, against {elsewhere.value:.0%}"
    else:
        rest = number_text(elsewhere.value, (inside.high - inside.low) / 2)
        said = f"has a mean {metric} of {cell_text(inside)} with {where}, against {rest}"
    return f"{said} elsewhere (n={region.episodes:,})"


def _rate(rate: Estimate) -> str:
    return f"{rate.value:.0%} [{100 * rate.low:.0f}, {100 * rate.high:.0f}]"


def _no_region_table(found: Sequence[Sensitivity], study: Study) -> Table:
    rows = []
    for each in found:
        episodes = counted(len(each.draws.scores), "episode")
        finding = f"no drawn variable has a clear effect on the {study.metric} in {episodes}"
        if each.clear:
            names = listed(each.draws.labels[column] for column in each.clear)
            finding = f"the {study.metric} depends on {names}, but {episodes} confirm no region"
        rows.append(_keys(each, study) | {"finding": finding})
    note = "A weak effect, or one in a small region, may show with more episodes."
    return _table("No failing region", rows, note)


def _effects_table(found: Sequence[Sensitivity], study: Study) -> Table:
    rows = []
    for each in found:
        draws = each.draws
        for column, effect in each.effects.items():
            lowest, highest = (
                draws.mean(draws.scores, effect.bins == end, draws.group.is_rate)
                for end in (0, effect.bins.max())
            )
            values = draws.values[:, column]
            cells = {
                "variable": draws.labels[column],
                "range": f"{values.min():.3g} to {values.max():.3g}",
                "explains (%)": round(100 * effect.explained),
                "effect": "clear" if column in each.clear else "not clear",
                "at its lowest": lowest,
                "at its highest": highest,
            }
            rows.append(_keys(each, study) | cells)
    note = (
        f"Episodes are sorted by each variable into up to five equal bins. Variables are ranked "
        f"by the share of the variance of the {study.metric} that their bins explain, beyond "
        "chance. The last columns are the means in the outer bins, with [95% intervals]."
    )
    return _table(f"Effect of each variable on the {study.metric}", rows, note, "variable")


def _curves(found: Sequence[Sensitivity], study: Study, palette: Palette) -> Chart:
    """The score against each variable, with a line for each of the first few groups."""
    plots: dict[str, Plot] = {}
    rows = []
    for each in found[:MAX_LINES]:
        draws, label = each.draws, _label(each, study)
        for column, effect in each.effects.items():
            name = draws.labels[column]
            bins = [effect.bins == number for number in range(effect.bins.max() + 1)]
            x = [float(draws.values[chosen, column].mean()) for chosen in bins]
            y = [draws.mean(draws.scores, chosen, draws.group.is_rate) for chosen in bins]
            plots.setdefault(name, Plot(name, [])).lines.append(Line(label, x, y))
            for value, score in zip(x, y, strict=True):
                cells = {"variable": name, "value": value, study.metric: score}
                rows.append(_keys(each, study) | cells)
    if len(study.rankings) > 1:  # One contender may now have several lines.
        palette = Palette(_label(each, study) for each in found)
    caption = "Means in equal bins with 95% intervals, from the largest effect to the smallest."
    caption += _cut_note(MAX_LINES, len(found))
    data = _table(f"{study.metric.capitalize()} against each variable", rows, "", "variable")
    chart = line_chart(data, caption, plots, study.metric, palette)
    # On a scale of its own, a variable with no effect would look as telling as any.
    ends = [end for axes in chart.figure.axes for end in axes.get_ylim()]
    for axes in chart.figure.axes:
        axes.set_ylim(min(ends), max(ends))
    return chart


def _maps(found: Sequence[Sensitivity], study: Study) -> Chart | None:
    """Each episode's score over the pair of variables that matter most, with the region."""
    telling = [each for each in found if len(each.effects) > 1 and (each.region or each.clear)]
    if not telling:
        return None
    figure, placed = grid({_label(e, study): e for e in telling[:_MOST_MAPS]}, 3.6, across=2)
    rows = []
    for axes, each in placed:
        draws, pair = each.draws, _best_pair(each)
        shown = np.unique(np.linspace(0, len(draws.scores) - 1, _MOST_POINTS).astype(int))
        (x, y), scores = draws.values[shown][:, pair].T, draws.scores[shown]
        colours = "viridis" if study.sign > 0 else "viridis_r"
        dots = axes.scatter(x, y, c=scores, s=14, cmap=colours, linewidths=0)
        figure.colorbar(dots, ax=axes, label=short(study.metric))
        x_name, y_name = (draws.labels[column] for column in pair)
        axes.set(xlabel=short(x_name), ylabel=short(y_name))
        if each.region:
            _outline(axes, each.region, pair)
        for cells in zip(x.tolist(), y.tolist(), scores.tolist(), strict=True):
            named = dict(zip((x_name, y_name, study.metric), cells, strict=True))
            rows.append(_keys(each, study) | named)
    title = f"{study.metric.capitalize()} over the pair of variables that matter most"
    caption = f"Each dot is an episode, of at most {_MOST_POINTS}; darker is worse."
    if any(each.region for _, each in placed):
        caption += " The frame is the failing region, as far as these two variables bound it."
    caption += _cut_note(_MOST_MAPS, len(telling))
    return Chart(title, caption, figure, _table(title, rows, ""))


def _best_pair(found: Sensitivity) -> list[int]:
    """The two variables with the largest effects, taking first those that bound the region."""
    bounding = {edge.column for edge in found.region.edges} if found.region else set()
    return sorted(found.effects, key=lambda column: column not in bounding)[:2]


def _outline(axes: Axes, region: FailingRegion, pair: Sequence[int]) -> None:
    spans = dict(zip(pair, (list(axes.get_xlim()), list(axes.get_ylim())), strict=True))
    for edge in region.edges:
        if edge.column in spans:
            spans[edge.column][0 if edge.is_over else 1] = edge.value
    (left, right), (bottom, top) = spans.values()
    look: dict[str, Any] = {"fill": False, "edgecolor": RED, "linewidth": 1.6, "clip_on": False}
    axes.add_artist(Rectangle((left, bottom), right - left, top - bottom, **look))


def _cut_note(most: int, count: int) -> str:
    return f" Drawn: the {most} of {count} with the largest effects." if count > most else ""
