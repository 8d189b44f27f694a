"""Sample efficiency across instances of an environment, from the curves of training runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd

from hrleval.analysis.canvas import STYLE, Palette, band, grid, rendered
from hrleval.analysis.report import exports
from hrleval.analysis.tables import Table
from hrleval.analysis.terminal import print_table
from hrleval.evaluation.intervals import Estimate, mean_interval
from hrleval.io.files import write_whole

_NOTE = (
    "The mean return of all training episodes that had finished by then. Runs on one instance are"
    " averaged first; 95% intervals are Student's t over instances, and gains are paired by them."
    " All instances share the sets of sources, so the intervals hold for the sets that were drawn."
)


class StudyRun(NamedTuple):
    """One training run of a study."""

    curves: Path
    """Its `curves.csv`."""
    policy: str
    """The label of what was trained, such as `K = 4`."""
    instance: int
    """The number of the environment's instance."""


def returns_so_far(curves: Path) -> pd.Series:
    """The mean return of all episodes that had finished by each report, indexed by its step.

    It is NaN at a report before the first episode's end.
    """
    points = pd.read_csv(curves)
    points["name"] = points["name"].str.partition("/")[2]
    table = points.pivot(index="env_steps", columns="name", values="value")
    table = table.reindex(columns=["task_return", "episodes"])
    total = (table["task_return"].fillna(0) * table["episodes"]).cumsum()
    return total / table["episodes"].cumsum()


def scores_of(runs: Sequence[StudyRun]) -> pd.DataFrame:
    """`returns_so_far`, with a row for each run and a column for each report.

    A whole column is NaN unless every run had finished an episode by then. The runs that had are
    those with the shortest episodes, and their mean would say nothing of the others.
    """
    labels = [(run.policy, run.instance) for run in runs]
    index = pd.MultiIndex.from_tuples(labels, names=["policy", "instance"])
    scores = pd.DataFrame([returns_so_far(run.curves) for run in runs], index)
    return scores.dropna(axis="columns").reindex(columns=scores.columns)


def summarise(runs: Sequence[StudyRun], title: str, folder: Path) -> None:
    """Print the study's table, and save it and its figure in `folder` as `transfer.*`.

    The first run's policy is the baseline.
    """
    scores = scores_of(runs)
    table = _table(scores, title)
    print_table(table)
    for kind, write in exports.FORMATS.items():
        write_whole(folder / f"transfer.{kind}", write(table))
    with matplotlib.rc_context(STYLE):
        for kind, content in _figure(_by_instance(scores), title).items():
            write_whole(folder / f"transfer.{kind}", content)


def _by_instance(scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each policy, the mean of its runs on each instance."""
    policies = scores.index.unique("policy")
    return {policy: scores.loc[policy].groupby("instance").mean() for policy in policies}


def _estimates(means: pd.DataFrame) -> dict[str, Estimate]:
    return {f"{steps:,} steps": mean_interval(means[steps].dropna()) for steps in means}


def _table(scores: pd.DataFrame, title: str) -> Table:
    means = _by_instance(scores)
    baseline, *others = means
    rows: list[dict[str, Any]] = []
    for name in means:
        rows.append({"policy": name, "runs": len(scores.loc[name]), **_estimates(means[name])})
    for name in others:
        rows.append({"policy": f"gain of {name}", **_estimates(means[name] - means[baseline])})
    return Table(title, rows, ["policy"], _NOTE)


def _figure(means: Mapping[str, pd.DataFrame], title: str) -> dict[str, bytes]:
    figure, [(axes, _)] = grid({title: None}, height=3.4)
    palette = Palette(means)
    for policy, table in means.items():
        band(axes, list(table.columns), list(_estimates(table).values()), **palette.line(policy))
    axes.set(xlabel="environment steps", ylabel="mean training return so far")
    palette.legend(figure, means)
    return rendered(figure, "png", "pdf")
