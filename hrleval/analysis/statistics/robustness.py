"""Score against the strength of a perturbation: the share retained, and the area under that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hrleval.analysis.statistics.samples import paired_ratio
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study
from hrleval.analysis.study.factors import grouped, neutral, values
from hrleval.intervals import Estimate, mean_interval
from hrleval.trees import Array

_UNDEFINED = Estimate(math.nan, math.nan, math.nan, 0, "Fieller")


@dataclass(frozen=True)
class Curve:
    """One contender as one strength varies, and all else stays."""

    key: str
    setting: str
    """What stays."""
    strengths: Sequence[float]
    groups: Sequence[Group]
    retained: Sequence[Estimate]
    """Each score as a share of the unperturbed one."""
    area: Estimate
    """The mean of that share over the range of strengths, by the trapezoid rule."""
    mean: Estimate
    """The same of the score itself, which needs no floor."""


def distance(study: Study, group: Group) -> float:
    """How far a group is from unperturbed: infinite if no strength that was varied tells."""
    run = group.settings
    varied = {k: v for k, v in factors.strengths(run).items() if k in study.condition_keys}
    parts = {factors.part_of(key) for key in run if factors.is_perturbation(key)}
    if any(run.get(part, "none") != "none" for part in parts - set(map(factors.part_of, varied))):
        return math.inf
    return _strength(study, group)


def _strength(study: Study, group: Group, but: str = "") -> float:
    strengths = factors.strengths(group.settings)
    keys = [key for key in study.condition_keys if key in strengths and key != but]
    return sum(abs(strengths[key] - neutral(key)) for key in keys)


def unperturbed_first(study: Study) -> dict[str, list[Group]]:
    """The rankings, in the order in which to show them where there is not room for all."""
    return dict(sorted(study.rankings.items(), key=lambda item: distance(study, item[1][0]) > 0))


def nominals(study: Study) -> dict[Group, Group]:
    """For each group, the same contender's in the same setting under the least perturbation."""
    fixed = [key for key in study.condition_keys if not factors.is_perturbation(key)]
    named = [key for key in study.condition_keys if key not in fixed]
    played = (group for group in study.groups if group.chosen)
    found = {}
    for alike in grouped(played, lambda g: (g.contender, values(g.settings, fixed))).values():
        sizes = {group: (distance(study, group), _strength(study, group)) for group in alike}
        smallest = min(sizes.values())
        least = [group for group in alike if sizes[group] == smallest]
        for group in alike:
            found[group] = max(least, key=lambda other: _agreement(group, other, named))
    return found


def _agreement(a: Group, b: Group, keys: Sequence[str]) -> int:
    return sum(a.settings.get(key) == b.settings.get(key) for key in keys)


def curves(study: Study) -> list[Curve]:
    nominal = nominals(study)
    found = []
    for key in filter(factors.is_perturbation, study.condition_keys):
        others = [other for other in study.condition_keys if other != key]
        having = [group for group in nominal if factors.is_number(group.settings.get(key))]
        lines = grouped(having, lambda g: (g.contender, values(g.settings, others)))  # noqa: B023
        alone = [line for line in lines.values() if not _strength(study, line[0], but=key)]
        for groups in alone or lines.values():  # The rest of a grid is for the heat map.
            points = {float(group.settings[key]): group for group in groups}
            base = nominal[groups[0]]
            if base.settings.get(factors.part_of(key)) == "none":
                points.setdefault(neutral(key), base)
            if len(points) > 1:
                run = groups[0].settings
                active = [
                    k for k in others if run.get(k) != neutral(k) or k not in factors.strengths(run)
                ]
                setting = factors.label(run, active)
                found.append(_curve(study, key, setting, dict(sorted(points.items())), base))
    return found


def _curve(study: Study, key: str, setting: str, points: dict[float, Group], base: Group) -> Curve:
    strengths, groups = list(points), list(points.values())
    retained = [_share(study, [group], np.ones(1), base) for group in groups]
    weights = np.trapezoid(np.eye(len(points)), strengths) / (strengths[-1] - strengths[0])
    area, mean = (
        _share(study, groups, weights, base),
        mean_interval(_shared_units(groups) @ weights),
    )
    return Curve(key, setting, strengths, groups, retained, area, mean)


def _shared_units(groups: Sequence[Group]) -> Array:
    """A column for each group, and a row for each episode or training run that they all have."""
    samples = pd.concat([group.sample for group in groups], axis=1, join="inner").to_numpy()
    return samples if len({group.unit for group in groups}) == 1 else samples[:0]


def _share(study: Study, groups: Sequence[Group], weights: Array, base: Group) -> Estimate:
    """A weighted mean of scores over the unperturbed score, both measured from the floor."""
    low, high = study.references.get(base.settings["env"], (0.0, 1.0))
    sign = np.sign(high - low)
    if _strength(study, base) or sign != study.sign:
        return _UNDEFINED
    above = sign * (_shared_units([base, *groups]) - low)
    return paired_ratio(above[:, 1:] @ weights, above[:, 0])
