"""What each intervention in a hierarchy costs, and which level a loss of score comes from.

The evidence is the same agent on the same episodes, with one level disturbed and the other intact.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.report.panels.hierarchy import hierarchical_groups
from hrleval.analysis.statistics.comparisons import Verdicts, difference_of
from hrleval.analysis.statistics.samples import SharedScores
from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Group, Study, paired_scores
from hrleval.analysis.tables import Table, counted
from hrleval.evaluation.intervals import Estimate
from hrleval.io.trust import own_part
from hrleval.settings import defaults_of, settings
from hrleval.trees import leaves

LEVELS = ("high", "low")

_SKILL = "agent.skill"
_AGENT_SETTINGS = {"agent.mask_feats": "high", "agent.interval": "high", _SKILL: "low"}
"""The level that each of these settings of HSD-3 changes."""
_NO_BASE = "Cannot tell: add a run without it (a strength of 0, or null)."


@settings
class AblationsPanel(Panel):
    """The cost of every intervention, and the level to blame where the two can be weighed."""

    section = "Inside the hierarchy"
    printed = ("levels", "interventions")

    def draw(self, context: PanelContext) -> Exhibits:
        study = context.study
        ablations = _ablations_of(study, hierarchical_groups(study))
        pairs = _counterparts(ablations)
        tested = sum(ablation.base is not None for ablation in ablations)
        family = Verdicts((), max(len(pairs) + tested, 1))
        evidence = (
            f"Changes in mean {study.metric} from the same agent left alone, paired by episode and"
            f" by training run. {family.note}"
        )
        if any(ablation.group.errors for ablation in ablations):
            evidence += " An episode that ended in an error counts as the worst score seen."
        keys = ["agent", "intervention"]
        levels = Table(
            "Which level a loss comes from",
            [_levels_row(study, high, low, family.confidence) for high, low in pairs],
            keys,
            f"Each level gets its part of the intervention, while the other is spared. {evidence}",
        )
        costs = [_cost_row(study, ablation, family.confidence) for ablation in ablations]
        return {"levels": levels, "interventions": Table("Interventions", costs, keys, evidence)}


class Intervention(NamedTuple):
    """One setting that intervenes."""

    level: str
    kind: str
    """The perturbation, with its other settings; empty for a setting of the agent's."""
    name: str
    value: str


class Ablation(NamedTuple):
    """A group with interventions, and the group that it is measured against."""

    group: Group
    agent: str
    """Names what it shares with its base."""
    changes: tuple[Intervention, ...]
    base: Group | None
    """The same without the changes, if that was run."""


def _ablations_of(study: Study, groups: Sequence[Group]) -> list[Ablation]:
    """The groups that have interventions. A setting that all of a study's runs share is none."""
    keys = list(dict.fromkeys([*study.contender_keys, *study.condition_keys]))
    skills = {group.settings[_SKILL] for group in groups if _SKILL in group.settings}
    changes = {group: tuple(_changes(group, keys, skills)) for group in groups}
    others = {group: _other_settings(group, keys) for group in groups}
    bases = {others[group]: group for group in reversed(groups) if not changes[group]}
    return [
        Ablation(group, _name(group, others[group]), changes[group], bases.get(others[group]))
        for group in groups
        if changes[group]
    ]


def _counterparts(ablations: Sequence[Ablation]) -> list[tuple[Ablation, Ablation]]:
    """Ablations of the high level alone, each with one of the low level to weigh it against.

    The two have the same noise, or are the halves of an ablation that changes both levels.
    """
    known = {(ablation.base, ablation.changes): ablation for ablation in ablations}
    pairs = {}
    for ablation in ablations:
        high = tuple(change for change in ablation.changes if change.level == "high")
        low = tuple(change for change in ablation.changes if change.level == "low")
        if [change.name for change in ablation.changes] == ["high"]:
            low = (high[0]._replace(level="low", name="low"),)
        above, below = known.get((ablation.base, high)), known.get((ablation.base, low))
        if ablation.base and above and below:
            pairs[above.group, below.group] = above, below
    return list(pairs.values())


def _label(changes: Iterable[Intervention]) -> str:
    """As they would be typed: `interval=10 level_noise high=0.1 low=0.2`."""
    words = []
    for kind, own in itertools.groupby(changes, lambda change: change.kind):
        words += [kind, *(f"{change.name}={change.value}" for change in own)]
    return " ".join(filter(None, words))


def _changes(group: Group, keys: Sequence[str], skills: set[str]) -> Iterator[Intervention]:
    run = group.settings
    for key, level in _AGENT_SETTINGS.items():
        if key in keys and key in run:
            value = _shortest_end(run[key], skills) if key == _SKILL else _typed(run[key])
            yield Intervention(level, "", key.removeprefix("agent."), value)
    for part, kind in _intervening_parts(group, keys).items():
        description = " ".join([run[part], *_details(run, part, kind)])
        for name, tap in kind.taps.items():
            if strength := run.get(f"{part}.{name}"):
                yield Intervention(tap.partition(".")[0], description, name, _typed(strength))


def _details(run: factors.Flat, part: str, kind: Any) -> Iterator[str]:
    """A perturbation's settings that are not at their default, other than its strengths."""
    for name, default in defaults_of(kind).items():
        value = run.get(f"{part}.{name}", default)
        # A reference scale is filled in from the environment, and is a long list.
        if value != default and name not in (*kind.taps, "reference"):
            yield f"{name}={_typed(value)}"


def _intervening_parts(group: Group, keys: Sequence[str]) -> dict[str, Any]:
    """The settings class of each varied perturbation that acts on the agent's taps, by its key.

    Such a class says in `taps` which signal each of its strengths acts on, such as `high.goal`.
    """
    varied = {factors.part_of(key) for key in keys if factors.is_perturbation(key)}
    config = dict(leaves(group.chosen[0].result.manifest.config))
    kinds = {part: own_part(str(config.get(f"{part}._target_"))) for part in sorted(varied)}
    return {part: kind for part, kind in kinds.items() if hasattr(kind, "taps")}


def _other_settings(group: Group, keys: Sequence[str]) -> tuple[tuple[str, Any], ...]:
    """The varied settings that are no interventions, which an ablation shares with its base."""
    run, parts = group.settings, _intervening_parts(group, keys)
    others = (k for k in keys if k not in _AGENT_SETTINGS and factors.part_of(k) not in parts)
    return tuple((key, run[key]) for key in others if run.get(key, "none") != "none")


def _name(group: Group, others: Iterable[tuple[str, Any]]) -> str:
    return factors.label(group.settings, list({"method": None} | dict(others)))


def _typed(value: Any) -> str:
    return factors.value_text(value).replace('"', "'")


def _shortest_end(path: str, paths: set[str]) -> str:
    """A file's name, with as many of its folders as tell it from the others."""
    parts, others = path.split("/"), [f"/{other}" for other in paths - {path}]
    ends = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
    return next((end for end in ends if not any(o.endswith(f"/{end}") for o in others)), path)


def _cost_row(study: Study, ablation: Ablation, confidence: float) -> dict[str, Any]:
    touched = {change.level for change in ablation.changes}
    level = touched.pop() if len(touched) == 1 else "both"
    row = {"agent": ablation.agent, "intervention": _label(ablation.changes), "level": level}
    if ablation.base is None:
        return row | {"finding": _NO_BASE}
    if not (shared := _shared(ablation.group, ablation.base)):
        return row | {"finding": "Cannot tell: it cannot be paired with the agent left alone."}
    source = "the two levels together" if level == "both" else f"the {level} level"
    findings = {
        -1: f"The loss comes from {source}.",
        0: "Cannot tell if there is a loss.",
        1: "No loss: it does better.",
    }
    change = _difference(study, ablation.group, ablation.base, confidence)
    runs, units = shared.sides[0].shape
    n = counted(units, shared.unit) + (f", {runs} runs" if runs > 1 else "")
    return row | {"finding": findings[_direction(study, change)], "change": change, "n": n}


def _levels_row(study: Study, high: Ablation, low: Ablation, confidence: float) -> dict[str, Any]:
    assert high.base is not None
    changes = {
        "at high": _difference(study, high.group, high.base, confidence),
        "at low": _difference(study, low.group, high.base, confidence),
        "low less high": _difference(study, low.group, high.group, confidence),
    }
    finding = _finding(*(_direction(study, change) for change in changes.values()))
    both = _label(high.changes + low.changes)
    return {"agent": high.agent, "intervention": both, "finding": finding, **changes}


def _finding(high: int, low: int, low_against_high: int) -> str:
    """A level is blamed only if it loses, and surely loses more than the other."""
    losing = [level for level, direction in zip(LEVELS, (high, low), strict=True) if direction < 0]
    worse = {1: "high", -1: "low"}.get(low_against_high)
    if worse in losing:
        return f"The loss comes mainly from the {worse} level."
    if len(losing) == len(LEVELS):
        return "Both levels lose; cannot tell which loses more."
    if losing:
        return f"The {losing[0]} level loses; cannot tell if it loses more."
    return "Cannot tell: neither level alone shows a loss."


def _shared(a: Group, b: Group) -> SharedScores | None:
    """Their scores, if both are the same training runs on the same episodes."""
    return paired_scores(a, b) if list(a.runs) == list(b.runs) else None


def _difference(study: Study, a: Group, b: Group, confidence: float) -> Estimate:
    """`a` less `b`, with an error as the worst score; undefined unless they are paired."""
    a, b = study.with_errors_as_worst(a), study.with_errors_as_worst(b)
    if not _shared(a, b):
        return Estimate(math.nan, math.nan, math.nan, 0, "unpaired")
    # Under one name, the two are paired by training run as well as by episode.
    difference, _ = difference_of(a, dataclasses.replace(b, contender=a.contender), confidence)
    return difference.estimate


def _direction(study: Study, change: Estimate) -> int:
    """1 if surely better, -1 if surely worse, or else 0."""
    return study.sign * (int(change.low > 0) - int(change.high < 0))
