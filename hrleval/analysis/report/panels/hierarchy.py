"""What a hierarchical agent decides: which options it uses when, and how near it gets to goals."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pydantic
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from hrleval.analysis.canvas import (
    MAX_LINES,
    MAX_PANELS,
    Chart,
    Palette,
    cut_note,
    grid,
    name_cells,
    short,
)
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.robustness import unperturbed_first
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.tables import (
    Table,
    counted,
)
from hrleval.evaluation.hierarchy import ERROR_PREFIX, SAMPLE, SAMPLED_EPISODES
from hrleval.evaluation.observers import OPTION_PREFIX
from hrleval.evaluation.summary import option_use
from hrleval.settings import settings
from hrleval.trees import Array

_LONGEST_LABEL = 56
_MAX_OPTIONS = 40
_MAX_ROWS = 24
_MAX_POINTS = 600
_BINS = 20
_FEWEST_IN_A_BIN = 10
_OTHERS, _OTHERS_COLOUR = "(others)", "#dfe3ea"
_COLOURS = [
    colormaps["tab20"](hue + light) for light in (0, 1) for hue in (0, 2, 4, 6, 8, 10, 12, 16, 18)
]
"""All but its greys, the strong ones first."""


@settings
class DecisionsPanel(Panel):
    """Figures from each row's use of options, and from the sample of decisions that it keeps."""

    section = "Inside the hierarchy"

    def draw(self, context: PanelContext) -> Exhibits:
        groups = hierarchical_groups(context.study)
        samples = _read_samples(groups)
        return {
            "option_use": _option_use(context.study),
            "option_time": _options_over_time(samples),
            "option_distance": _options_by_distance(samples),
            "goal_tracking": _goal_tracking(samples, context.palette),
            "decisions": _decisions(groups),
        }


def hierarchical_groups(study: Study) -> list[Group]:
    """The groups whose agents reported decisions, those without a perturbation first."""
    groups = itertools.chain.from_iterable(unperturbed_first(study).values())
    return [g for g in groups if any("decisions_mean" in e.result.summary for e in g.chosen)]


def _decisions(groups: list[Group]) -> Table:
    rows = [
        {"contender": group.contender, "condition": group.condition}
        | {name.removeprefix(ERROR_PREFIX): group.estimate_of(name) for name in _columns(group)}
        | {"n": counted(len(group.sample), group.unit)}
        for group in groups
    ]
    note = (
        "Decisions and switches of option in an episode. Then, for each feature, how far it was"
        " from its goal when the next one came, in its own units. 95% t intervals."
    )
    return Table("Decisions and goal errors", rows, ["contender", "condition"], note)


def _columns(group: Group) -> list[str]:
    names = group.chosen[0].result.episodes
    return [n for n in names if n in ("decisions", "switches") or n.startswith(ERROR_PREFIX)]


def _option_use(study: Study) -> Chart | None:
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
    labels = [short(options[i], _LONGEST_LABEL) for i in commonest]
    height = 0.8 + 0.045 * max(map(len, labels)) + 0.28 * len(names)
    figure, [(axes, _)] = grid({"": None}, height=max(height, 1.3 + 0.28 * len(names)))
    figure.set_figwidth(10)
    shown = 100 * matrix[:_MAX_ROWS, commonest]
    mesh = axes.pcolormesh(shown, cmap="Blues", vmin=0, edgecolor="w", linewidth=1)
    figure.colorbar(mesh, label="% of steps", pad=0.01, aspect=10)
    slanted: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor", "size": 8}
    name_cells(axes, labels, names)
    axes.set_xticklabels(labels, **slanted)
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
    runs = [option_use(entry.result.summary) for entry in group.chosen]
    options = dict.fromkeys(option for run in runs for option in run)
    return {option: sum(run.get(option, 0.0) for run in runs) / len(runs) for option in options}


class _Cell(pydantic.BaseModel, allow_inf_nan=False):
    """An episode's `decision_sample`."""

    step: list[int] = []
    option: list[int] = []
    distance: list[float | None] = []
    goals: dict[str, tuple[list[float | None], list[float | None]]] = {}


class _Samples(NamedTuple):
    """One group's decisions."""

    choices: pd.DataFrame
    """Step, option and distance, and as `weight` the number of decisions that a row stands for."""
    goals: pd.DataFrame
    """Feature, goal and achieved."""


def _read_samples(groups: Sequence[Group]) -> dict[Group, _Samples | None]:
    """`None` for the groups that there is no room to draw."""
    return {group: _read(group) if i < MAX_PANELS else None for i, group in enumerate(groups)}


def _read(group: Group) -> _Samples:
    choices: list[tuple[Any, ...]] = []
    goals: list[tuple[Any, ...]] = []
    for cell, decisions, names in _cells(group):
        distances = cell.distance or itertools.repeat(None)
        choices += [
            (step, names.get(option), distance, decisions / len(cell.step))
            for step, option, distance in zip(cell.step, cell.option, distances, strict=False)
        ]
        for feature, pairs in cell.goals.items():
            goals += [(feature, *pair) for pair in zip(*pairs, strict=False)]
    return _Samples(
        pd.DataFrame(choices, columns=["step", "option", "distance", "weight"]),
        pd.DataFrame(goals, columns=["feature", "goal", "achieved"]).dropna(),
    )


def _cells(group: Group) -> Iterator[tuple[_Cell, float, dict[int, str]]]:
    """Each episode's sample, its number of decisions, and the names of its options."""
    for entry in group.chosen:
        rows = entry.result.episodes
        stored = (c.removeprefix(OPTION_PREFIX) for c in rows if c.startswith(OPTION_PREFIX))
        labels = entry.result.summary.get("option_labels", {})
        names = dict(enumerate(labels.get(name, name) for name in stored))
        kept = rows.reindex(columns=[SAMPLE, "decisions"]).dropna()
        for text, decisions in kept.head(SAMPLED_EPISODES // len(group.chosen) or 1).to_numpy():
            with contextlib.suppress(pydantic.ValidationError):  # A figure is not worth the report.
                yield _Cell.model_validate_json(text), decisions, names


def _options_over_time(samples: Mapping[Group, _Samples | None]) -> Chart | None:
    caption = "Which option is chosen as the episode goes on, in the episodes that last that long."
    return _shares(samples, "step", "Options over time", caption)


def _options_by_distance(samples: Mapping[Group, _Samples | None]) -> Chart | None:
    caption = "Which option is chosen on the way to the next obstacle, which is on the right."
    chart = _shares(samples, "distance", "Options before an obstacle", caption)
    for axes in chart.figure.axes if chart else ():
        axes.invert_xaxis()
        axes.set_xlabel("distance to the next obstacle")
    return chart


def _shares(
    samples: Mapping[Group, _Samples | None],
    against: Literal["step", "distance"],
    title: str,
    caption: str,
) -> Chart | None:
    choices = {
        f"{group.contender} {group.condition}": own
        for group, sample in samples.items()
        if sample
        and len(own := sample.choices.dropna(subset=["option", against])) >= _FEWEST_IN_A_BIN
    }
    if not choices:
        return None
    binned = {name: _binned(own, against) for name, own in choices.items()}
    colours = _colours(samples, pd.concat(choices.values()).groupby("option")[against].mean())
    figure, placed = grid(binned, height=4 if len(binned) < 3 else 2.7)
    for axes, (edges, shares) in placed:
        _stack(axes, edges, shares, colours)
        axes.set(xlabel=against, ylabel="decisions", xlim=edges[[0, -1]], ylim=(0, 1))
    patches = [Patch(color=colour) for colour in colours.values()]
    names = [short(name, _LONGEST_LABEL) for name in colours]
    across = max(int(figure.get_figwidth() / max(0.06 * max(map(len, names)) + 0.3, 1.5)), 1)
    figure.legend(patches, names, loc="outside lower center", ncols=across)
    figure.set_figheight(figure.get_figheight() + 0.1 * len(names) / across)
    rows = [
        {"agent": name, "from": edges[i], "to": edges[i + 1], "option": option, "share": share}
        for name, (edges, shares) in binned.items()
        for (i, option), share in shares.stack().items()
        if share > 0
    ]
    caption += f" From a sample of each episode; a bin with under {_FEWEST_IN_A_BIN} is left empty."
    left_out = cut_note(dict.fromkeys(map(str, range(len(samples)))))
    return Chart(title, caption + left_out, figure, Table(title, rows))


def _colours(samples: Mapping[Group, _Samples | None], places: pd.Series) -> dict[str, Any]:
    """An option has one colour in both figures. They are stacked by where each is mostly chosen."""
    use = pd.concat(s.choices["option"] for s in samples.values() if s).value_counts()
    given = dict(zip(use.index, _COLOURS, strict=False))
    colours = {option: given[option] for option in places.sort_values().index if option in given}
    return colours | ({_OTHERS: _OTHERS_COLOUR} if len(colours) < len(places) else {})


def _binned(choices: pd.DataFrame, against: str) -> tuple[Array, pd.DataFrame]:
    """The bins' edges, and each option's share of the decisions in each bin that has enough."""
    values = choices[against].to_numpy(float)
    count = int(np.clip(len(values) // (4 * _FEWEST_IN_A_BIN), 1, _BINS))
    edges = np.histogram_bin_edges(values, min(count, len(np.unique(values))))
    bins = np.digitize(values, edges[1:-1])
    weights = choices.groupby([bins, "option"])["weight"].sum().unstack(fill_value=0)
    enough = weights[np.bincount(bins)[weights.index] >= _FEWEST_IN_A_BIN]
    shares = enough.div(enough.sum(axis=1), axis=0)
    return edges, shares.reindex(range(len(edges) - 1), fill_value=0.0)


def _stack(axes: Axes, edges: Array, shares: pd.DataFrame, colours: Mapping[str, Any]) -> None:
    layers = shares.T.groupby(lambda option: option if option in colours else _OTHERS).sum().T
    bottom = np.zeros(len(shares))
    for option, colour in colours.items():
        if option in layers:
            top = bottom + layers[option].to_numpy()
            axes.stairs(top, edges, baseline=bottom, fill=True, color=colour, linewidth=0)
            bottom = top
    axes.grid(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _goal_tracking(samples: Mapping[Group, _Samples | None], palette: Palette) -> Chart | None:
    """A panel for each feature, with the contenders of the least perturbed condition."""
    having = {group: s.goals for group, s in samples.items() if s and len(s.goals)}
    if not having:
        return None
    condition = next(iter(having)).condition
    shown = {g.contender: goals for g, goals in having.items() if g.condition == condition}
    shown = dict(itertools.islice(shown.items(), MAX_LINES))
    points = pd.concat(shown, names=["contender"]).reset_index("contender")
    points = points.groupby(["contender", "feature"]).head(_MAX_POINTS // len(shown))
    features = dict(iter(points.groupby("feature", sort=False)))
    figure, placed = grid(features, height=2.5, across=4)
    for axes, own in placed:
        for name, dots in own.groupby("contender", sort=False):
            look: dict[str, Any] = {"color": palette.colour(name), "alpha": 0.4, "linewidth": 0}
            axes.scatter(dots["goal"], dots["achieved"], s=9, **look)
        centre = own["goal"].mean()
        axes.axline((centre, centre), slope=1, color="#30363f", linewidth=0.8)
        axes.set(xlabel="goal", ylabel="achieved")
    if len(shown) > 1:
        palette.legend(figure, shown)
    caption = (
        f"A sample of goals ({condition}), each against the feature's value when the next goal came"
        " or the episode ended. On the line, it was reached. Units are the feature's own, and a"
        " displacement counts from where its goal was set."
    )
    title = "Goal against achieved"
    return Chart(
        title, caption + cut_note(features), figure, Table(title, points.to_dict("records"))
    )
