"""Sample efficiency across instances of an environment, from the curves of training runs."""

from collections.abc import Mapping
from pathlib import Path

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


def returns_so_far(curves: Path) -> pd.Series:
    """At each report of a run, the mean return of every episode finished up to then."""
    points = pd.read_csv(curves)
    points["name"] = points["name"].str.partition("/")[2]
    table = points.pivot(index="env_steps", columns="name", values="value")
    table = table.reindex(columns=["task_return", "episodes"])
    total = (table["task_return"].fillna(0) * table["episodes"]).cumsum()
    return total / table["episodes"].cumsum()


def summarise(runs: Mapping[Path, tuple[str, int]], title: str, folder: Path) -> None:
    """Print and save the table and figure of these curves, each with its policy and instance.

    The first run's policy is the baseline.
    """
    scores = pd.DataFrame(
        [returns_so_far(curves) for curves in runs],
        pd.MultiIndex.from_tuples(runs.values(), names=["policy", "instance"]),
    )
    table = _table(scores, title)
    print_table(table)
    for kind, write in exports.FORMATS.items():
        write_whole(folder / f"transfer.{kind}", write(table))
    with matplotlib.rc_context(STYLE):
        for kind, content in _figure(_by_instance(scores), title).items():
            write_whole(folder / f"transfer.{kind}", content)


def _by_instance(scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    policies = scores.index.unique("policy")
    return {policy: scores.loc[policy].groupby("instance").mean() for policy in policies}


def _estimates(means: pd.DataFrame) -> dict[str, Estimate]:
    return {f"{steps:,} steps": mean_interval(means[steps].dropna()) for steps in means}


def _table(scores: pd.DataFrame, title: str) -> Table:
    means = _by_instance(scores)
    baseline, *others = means
    rows = [
        {"policy": name, "runs": len(scores.loc[name]), **_estimates(means[name])} for name in means
    ]
    rows += [
        {"policy": f"gain of {name}", **_estimates(means[name] - means[baseline])}
        for name in others
    ]
    return Table(title, rows, ["policy"], _NOTE)


def _figure(means: Mapping[str, pd.DataFrame], title: str) -> dict[str, bytes]:
    figure, [(axes, _)] = grid({title: None}, height=3.4)
    palette = Palette(means)
    for policy, table in means.items():
        band(axes, list(table.columns), list(_estimates(table).values()), **palette.line(policy))
    axes.set(xlabel="environment steps", ylabel="mean training return so far")
    palette.legend(figure, means)
    return rendered(figure, "png", "pdf")
