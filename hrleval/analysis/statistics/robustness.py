"""Score against the strength of a perturbation: the share retained, and the area under that."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hrleval.analysis.statistics.samples import (
    TRAINING_RUN,
    mean_of_runs,
    on_shared_episodes,
    paired_ratio,
)
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped, neutral, values
from hrleval.analysis.study.model import Group, Study
from hrleval.evaluation.intervals import Estimate, mean_interval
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
    floor: str
    """What the shares are measured from."""


def distance(study: Study, group: Group) -> float:
    """Return how strongly a group is perturbed: infinite if none of its strengths was varied."""
    run = group.settings
    varied = {k: v for k, v in factors.strengths(run).items() if k in study.condition_keys}
    parts = {factors.part_of(key) for key in run if factors.is_perturbation(key)}
    if any(run.get(part, "none") != "none" for part in parts - set(map(factors.part_of, varied))):
        return math.inf
    return _strength(study, group)


def _strength(study: Study, group: Group, but: str = "") -> float:
    strengths = factors.strengths(group.settings)
    return sum(strengths.get(key, 0) for key in study.condition_keys if key != but)


def unperturbed_first(study: Study) -> dict[str, list[Group]]:
    """The rankings, in the order in which to show them where there is not room for all."""
    return dict(sorted(study.rankings.items(), key=lambda item: distance(study, item[1][0]) > 0))


def _unperturbed_settings(study: Study, group: Group) -> tuple[object, ...]:
    keys = [key for key in study.condition_keys if not factors.is_perturbation(key)]
    return values(group.settings, keys)


def _differing_in_perturbation(study: Study, groups: Iterable[Group]) -> Iterable[list[Group]]:
    return grouped(groups, lambda g: (g.contender, _unperturbed_settings(study, g))).values()


def _nominals(study: Study) -> dict[Group, Group]:
    """For each group, the same contender's in the same setting under the least perturbation."""
    named = list(filter(factors.is_perturbation, study.condition_keys))
    found = {}
    for alike in _differing_in_perturbation(study, (g for g in study.groups if g.chosen)):
        sizes = {group: (distance(study, group), _strength(study, group)) for group in alike}
        smallest = min(sizes.values())
        least = [group for group in alike if sizes[group] == smallest]
        for group in alike:
            found[group] = max(least, key=lambda other: _agreement(group, other, named))
    return found


def _agreement(a: Group, b: Group, keys: Sequence[str]) -> int:
    return sum(a.settings.get(key) == b.settings.get(key) for key in keys)


def own_pairs(study: Study) -> list[tuple[Group, Group]]:
    """Pair each perturbed group with its unperturbed one, or else with the first of its series."""
    nominal = _nominals(study)
    pairs = [(group, base) for group, base in nominal.items() if group is not base]
    perturbed = (g for g, base in nominal.items() if g is base and distance(study, g))
    for first, *others in _differing_in_perturbation(study, perturbed):
        pairs += [(group, first) for group in others]
    return pairs


def curves(study: Study) -> list[Curve]:
    """A curve for each contender and each strength that the runs vary."""
    nominal = _nominals(study)
    found = []
    for key in filter(factors.is_perturbation, study.condition_keys):
        for groups in _lines(study, key, nominal):
            points = {float(group.settings[key]): group for group in groups}
            base, origin = nominal[groups[0]], neutral(key)
            if origin is not None and base.settings.get(factors.part_of(key)) == "none":
                points.setdefault(origin, base)
            if len(points) > 1:
                setting = _what_stays(study, key, groups[0].settings)
                found.append(_curve(study, key, setting, dict(sorted(points.items())), base))
    return found


def _lines(study: Study, key: str, groups: Iterable[Group]) -> list[list[Group]]:
    """Groups that differ in `key` alone. Of a grid, only the lines through its neutral point."""
    others = [other for other in study.condition_keys if other != key]
    having = [group for group in groups if factors.is_number(group.settings.get(key))]
    lines = list(grouped(having, lambda g: (g.contender, values(g.settings, others))).values())
    return [line for line in lines if not _strength(study, line[0], but=key)] or lines


def _what_stays(study: Study, key: str, run: factors.Flat) -> str:
    idle = [other for other, strength in factors.strengths(run).items() if not strength]
    return study.wording.condition(run, [k for k in study.condition_keys if k not in (key, *idle)])


def _curve(study: Study, key: str, setting: str, points: dict[float, Group], base: Group) -> Curve:
    strengths, groups = list(points), list(points.values())
    weights = np.asarray(np.trapezoid(np.eye(len(points)), strengths) / np.ptp(strengths))
    counted = [study.with_errors_as_worst(group) for group in groups]
    mean = _weighted_mean(counted, weights)
    floor, floor_name = _floor(study, base)
    retained, area = [_UNDEFINED] * len(groups), _UNDEFINED
    is_perturbed = distance(study, base) if neutral(key) is None else _strength(study, base)
    if not is_perturbed:
        nominal = _lead(study.with_errors_as_worst(base), floor, study.sign)
        leads = [_lead(group, floor, study.sign) for group in counted]
        retained = [_share([lead], np.ones(1), nominal) for lead in leads]
        area = _share(leads, weights, nominal)
    return Curve(key, setting, strengths, groups, retained, area, mean, floor_name)


def _weighted_mean(groups: Sequence[Group], weights: Array) -> Estimate:
    """The mean over groups of the same training runs, with a weight for each group."""
    if tables := _shared_tables(groups):
        mixed = np.tensordot(weights, tables, axes=1)
        return mean_of_runs([pd.Series(run) for run in mixed], None, is_rate=False)
    return mean_interval(_shared_units(groups) @ weights)


def _shared_tables(groups: Sequence[Group]) -> list[Array]:
    """Each group's scores (training runs, units), if all have the same runs, and several."""
    first = groups[0]
    if first.unit != TRAINING_RUN or any(list(g.runs) != list(first.runs) for g in groups):
        return []
    shared = on_shared_episodes([list(group.runs.values()) for group in groups], first.clusters)
    return shared.sides if shared else []


def _floor(study: Study, base: Group) -> tuple[pd.Series, str]:
    """The score that counts as nothing, by episode seed where that is known, and its name."""
    if reference := study.references.get(base.settings["env"]):
        return pd.Series([reference.low]), factors.value_text(reference.low)
    for group in study.rankings[base.condition]:
        if group.settings.get("agent") == "random":
            return next(iter(group.runs.values())), "random"
    return pd.Series([0.0]), "0"


def _lead(group: Group, floor: pd.Series, sign: int) -> Group:
    """The group with each score as its lead over the floor, so that the floor's error counts."""
    leads = {
        name: sign * (scores - floor.reindex(scores.index, fill_value=floor.mean()))
        for name, scores in group.runs.items()
    }
    return replace(group, runs=leads)


def _share(groups: Sequence[Group], weights: Array, nominal: Group) -> Estimate:
    """A weighted mean of scores over the nominal score."""
    scores = _shared_units([nominal, *groups])
    share = paired_ratio(scores[:, 1:] @ weights, scores[:, 0])
    if math.isfinite(share.value) and (tables := _shared_tables([nominal, *groups])):
        # The runs share their episodes, whose luck may be the larger source of error.
        by_episode = np.mean(tables, axis=1).T
        other = paired_ratio(by_episode[:, 1:] @ weights, by_episode[:, 0])
        below = math.hypot(share.value - share.low, other.value - other.low)
        above = math.hypot(share.high - share.value, other.high - other.value)
        share = share._replace(low=share.value - below, high=share.value + above)
    return share


def _shared_units(groups: Sequence[Group]) -> Array:
    """A column for each group, and a row for each episode or training run that they all have."""
    samples = pd.concat([group.sample for group in groups], axis=1, join="inner").to_numpy()
    return samples if len({group.unit for group in groups}) == 1 else samples[:0]
