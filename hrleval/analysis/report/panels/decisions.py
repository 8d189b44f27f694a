"""Figures from the decisions that each row keeps a sample of."""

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

from hrleval.analysis.canvas import MAX_LINES, MAX_PANELS, Chart, Palette, cut_note, grid, short
from hrleval.analysis.study.arrangement import Group
from hrleval.analysis.tables import Table
from hrleval.evaluation.hierarchy import SAMPLE, SAMPLED_EPISODES
from hrleval.evaluation.observers import OPTION_PREFIX
from hrleval.trees import Array

_MAX_POINTS = 600
_BINS = 20
_FEWEST_IN_A_BIN = 10
_OTHERS, _OTHERS_COLOUR = "(others)", "#dfe3ea"
_COLOURS = [
    colormaps["tab20"](hue + light) for light in (0, 1) for hue in (0, 2, 4, 6, 8, 10, 12, 16, 18)
]
"""All but its greys, the strong ones first."""


class _Cell(pydantic.BaseModel, allow_inf_nan=False):
    """An episode's `decision_sample`."""

    step: list[int] = []
    option: list[int] = []
    distance: list[float | None] = []
    goals: dict[str, tuple[list[float | None], list[float | None]]] = {}


class Samples(NamedTuple):
    """One group's decisions."""

    choices: pd.DataFrame
    """Step, option and distance, and as `weight` the number of decisions that a row stands for."""
    goals: pd.DataFrame
    """Feature, goal and achieved."""


def read_samples(groups: Sequence[Group]) -> dict[Group, Samples | None]:
    """`None` for the groups that there is no room to draw."""
    return {group: _read(group) if i < MAX_PANELS else None for i, group in enumerate(groups)}


def _read(group: Group) -> Samples:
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
    return Samples(
        pd.DataFrame(choices, columns=["step", "option", "distance", "weight"]),
        pd.DataFrame(goals, columns=["feature", "goal", "achieved"]).dropna(),
    )


def _cells(group: Group) -> Iterator[tuple[_Cell, float, dict[int, str]]]:
    """Each episode's sample, its number of decisions, and the names of its options."""
    for entry in group.chosen:
        rows = entry.result.episodes
        uses = (name for name in rows if name.startswith(OPTION_PREFIX))
        names = dict(enumerate(name.removeprefix(OPTION_PREFIX) for name in uses))
        kept = rows.reindex(columns=[SAMPLE, "decisions"]).dropna()
        for text, decisions in kept.head(SAMPLED_EPISODES // len(group.chosen) or 1).to_numpy():
            with contextlib.suppress(pydantic.ValidationError):  # A figure is not worth the report.
                yield _Cell.model_validate_json(text), decisions, names


def options_over_time(samples: Mapping[Group, Samples | None]) -> Chart | None:
    caption = "Which option is chosen as the episode goes on, in the episodes that last that long."
    return _shares(samples, "step", "Options over time", caption)


def options_by_distance(samples: Mapping[Group, Samples | None]) -> Chart | None:
    caption = "Which option is chosen on the way to the next obstacle, which is on the right."
    chart = _shares(samples, "distance", "Options before an obstacle", caption)
    for axes in chart.figure.axes if chart else ():
        axes.invert_xaxis()
        axes.set_xlabel("distance to the next obstacle")
    return chart


def _shares(
    samples: Mapping[Group, Samples | None],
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
    names = [short(name) for name in colours]
    figure.legend(
        patches, names, loc="outside lower center", ncols=int(figure.get_figwidth() / 1.5)
    )
    rows = [
        {"agent": name, "from": edges[i], "to": edges[i + 1], "option": option, "share": share}
        for name, (edges, shares) in binned.items()
        for (i, option), share in shares.stack().items()
        if share > 0
    ]
    caption += f" From a sample of each episode; a bin with under {_FEWEST_IN_A_BIN} is left empty."
    left_out = cut_note(dict.fromkeys(map(str, range(len(samples)))))
    return Chart(title, caption + left_out, figure, Table(title, rows))


def _colours(samples: Mapping[Group, Samples | None], places: pd.Series) -> dict[str, Any]:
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


def goal_tracking(samples: Mapping[Group, Samples | None], palette: Palette) -> Chart | None:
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
