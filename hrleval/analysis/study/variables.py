"""Sets each group's results against what its episodes drew: parameters, commands and courses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hrleval.analysis.statistics.regions import (
    FEWEST_UNITS,
    Edge,
    Effect,
    Region,
    effect_of,
    worst_region,
)
from hrleval.analysis.study.factors import is_perturbation, short_key
from hrleval.analysis.study.model import Group, Study
from hrleval.errors import unknown
from hrleval.evaluation.endings import failures
from hrleval.evaluation.intervals import Estimate, clustered_interval, mean_interval, rate_interval
from hrleval.evaluation.summary import Labels, with_failures
from hrleval.trees import Array

_DRAWN = re.compile(r"(perturbation|also|course)\..+|command_(x|y|yaw)")
"""The columns that are settled before an episode starts. Any other may be a result of it."""
_RISK = 0.01
"""The highest chance of claiming an effect or a region where there is none, for one group."""
_RISK_OF_REPORT = 0.05
"""The same, for all the groups of a report together."""
_WORTH_A_TREE = 0.1
"""A region is looked for only if some variable shows an effect at this risk."""


@dataclass(frozen=True)
class FailingRegion:
    """A region in which a group clearly does worse, measured on the held-out episodes."""

    edges: Sequence[Edge]
    failure: str | None
    """What makes an episode count as failed, or `None` if the region is one of bad scores."""
    inside: Estimate
    """The rate of failure, or else the mean score."""
    elsewhere: Estimate
    episodes: int
    """The number of held-out episodes."""


@dataclass(frozen=True)
class Draws:
    """One group's episodes, with the variables in which they differ."""

    group: Group
    names: Sequence[str]
    """The columns of the rows that are variables."""
    labels: Sequence[str]
    """What the report calls each of them."""
    values: Array
    """The variables (episodes, names)."""
    scores: Array
    units: Array
    """The independent sample (episodes,) that each episode belongs to."""

    def mean(self, values: Array, chosen: Array, is_rate: bool) -> Estimate:
        """Return the mean of the chosen episodes' values, with its interval over units."""
        values, units = values[chosen], self.units[chosen]
        if len(np.unique(units)) < len(units):
            return clustered_interval(values, units, is_rate)
        return rate_interval(int(values.sum()), len(values)) if is_rate else mean_interval(values)


@dataclass(frozen=True)
class Sensitivity:
    """How one group's results depend on its episodes' variables."""

    draws: Draws
    effects: dict[int, Effect]
    """The effect on the score by column of `draws.values`, the largest first."""
    clear: Sequence[int]
    """The columns whose effect is more than chance would give."""
    region: FailingRegion | None


def sensitivities(study: Study) -> list[Sensitivity]:
    """Analyse each group that has enough episodes, and variables in which they differ."""
    _check_named(study)
    tables = [(group, group.episodes) for group in study.groups if _variable_names(group, study)]
    risk = min(_RISK, _RISK_OF_REPORT / max(len(tables), 1))
    found = []
    for group, rows in tables:
        if draws := _draws(group, rows, study):
            found.append(_sensitivity(draws, with_failures(rows), study.sign, risk))
    return found


def _variable_names(group: Group, study: Study) -> list[str]:
    """Return the drawn columns, and the labels that measure something, such as a target speed."""
    if not group.chosen:
        return []
    result = group.chosen[0].result
    rows, labels = result.episodes, Labels.recorded(result.summary).names
    measures = [name for name in labels if name in rows and rows[name].dtype.kind == "f"]
    measures = [name for name in measures if (rows[name] % 1 > 0).any()]  # Not a mere number.
    named = [name for name in study.settings.variables if name in rows]
    return list(dict.fromkeys([*filter(_DRAWN.fullmatch, rows.columns), *measures, *named]))


def _check_named(study: Study) -> None:
    """Refuse an entry of `report.variables` that no run has as a column of numbers."""
    tables = [entry.result.episodes for group in study.groups for entry in group.chosen]
    for name in study.settings.variables:
        if not any(name in rows and rows[name].dtype.kind in "fiub" for rows in tables):
            numeric = {each for rows in tables for each in rows.select_dtypes("number")}
            raise unknown("numeric column for report.variables", name, sorted(numeric))


def _draws(group: Group, rows: pd.DataFrame, study: Study) -> Draws | None:
    metric = study.metric
    if metric not in rows:
        return None
    columns = {}
    for name in _variable_names(group, study):
        values = pd.to_numeric(rows[name], errors="coerce").to_numpy(float)
        if name != metric and np.isfinite(values).all() and len(np.unique(values)) > 1:
            columns[name] = values
    # Training runs meet the same episodes, so a seed is one sample however many of them played it.
    units = (group.clusters.ids.loc[rows["seed"]] if group.clusters else rows["seed"]).to_numpy()
    scores = rows[metric].to_numpy(float)
    if not columns or len(np.unique(units)) < FEWEST_UNITS or not np.isfinite(scores).all():
        return None
    names = list(columns)
    labels = [study.wording.given(name) or _short(name, names) for name in names]
    return Draws(group, names, labels, np.stack(list(columns.values()), axis=1), scores, units)


def _short(name: str, names: Sequence[str]) -> str:
    """Return `scale.mass` for `perturbation.scale.mass`. Other columns keep their whole names."""
    return short_key(name, names) if is_perturbation(name) else name


def _sensitivity(draws: Draws, rows: pd.DataFrame, sign: int, risk: float) -> Sensitivity:
    effects = dict(enumerate(_effects(draws, draws.scores)))
    ranked = dict(sorted(effects.items(), key=lambda item: -item[1].explained))
    clear = [column for column, effect in ranked.items() if effect.p * len(effects) < risk]

    def measured(region: Region, values: Array, failure: str | None) -> FailingRegion:
        is_rate = failure is not None or draws.group.is_rate
        inside = draws.mean(values, region.held_out & region.inside, is_rate)
        elsewhere = draws.mean(values, region.held_out & ~region.inside, is_rate)
        return FailingRegion(region.edges, failure, inside, elsewhere, int(region.held_out.sum()))

    if failing := failures(rows):
        failed = failing.mask.to_numpy(float)
        if region := _clear_region(draws, failed, _effects(draws, failed), risk):
            return Sensitivity(draws, ranked, clear, measured(region, failed, failing.meaning))
    # If all episodes fail, or none, or failures fall anywhere, the score may still have a pattern.
    harm = (
        (draws.scores == (sign < 0)).astype(float) if draws.group.is_rate else -sign * draws.scores
    )
    region = _clear_region(draws, harm, list(effects.values()), risk)
    bad_scores = measured(region, draws.scores, None) if region else None
    return Sensitivity(draws, ranked, clear, bad_scores)


def _effects(draws: Draws, result: Array) -> list[Effect]:
    return [effect_of(variable, result, draws.units) for variable in draws.values.T]


def _clear_region(
    draws: Draws, harm: Array, effects: Sequence[Effect], risk: float
) -> Region | None:
    """Return the worst region, if the held-out episodes bear it out."""
    if min(effect.p for effect in effects) * len(effects) > _WORTH_A_TREE:
        return None
    region = worst_region(draws.values, harm, draws.units)
    return region if region and region.p < risk else None
