"""What each intervention in a hierarchy costs, and which level a loss of score comes from.

The evidence is the same agent on the same episodes, with one level disturbed and the other intact.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.comparisons import Verdicts
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study, on_shared_episodes
from hrleval.analysis.tables import Table, counted
from hrleval.intervals import Estimate
from hrleval.perturbations import levels
from hrleval.trees import leaves

LEVELS = ("high", "low")
_AGENT_SETTINGS = {"agent.mask_feats": "high", "agent.interval": "high", "agent.skill": "low"}
_STRENGTHS = {"high": "high", "low": "low", "p": "high"}
"""The level that each strength of the perturbations in `levels` acts on."""


class _Arm(NamedTuple):
    """A group, taken apart into its interventions and all else."""

    group: Group
    changes: Mapping[str, str]
    """The level of each setting that intervenes."""
    parts: Sequence[str]
    """The perturbations that could."""
    rest: frozenset[tuple[str, Any]]

    def label(self, but: Sequence[str] = ()) -> str:
        run, words = self.group.settings, []
        for part in dict.fromkeys(map(factors.part_of, self.changes)):
            keys = [key for key in self.changes if factors.part_of(key) == part]
            if part in self.parts:
                words.append(run[part])
                keys += [f"{part}.{name}" for name in ("options", "entries", "units")]
            words += [
                f"{name}={_brief(run[key])}"
                for key in keys
                if (name := key.rpartition(".")[2]) not in but and run.get(key, "raw") != "raw"
            ]
        return " ".join(words)


def _brief(value: Any) -> str:
    """A setting as it would be typed, and a file by its name."""
    return factors.value_text(value).rpartition("/")[2].replace('"', "'")


class _Matched(NamedTuple):
    """The same noise at each level alone."""

    high: _Arm
    low: _Arm
    base: Group


def tables(study: Study, groups: Sequence[Group]) -> tuple[Table, Table]:
    """The finding for each noise that was tried at both levels, and the cost of every arm."""
    arms = [_arm(study, group) for group in groups]
    bases = {arm.rest: arm.group for arm in reversed(arms) if not arm.changes}
    pairs = [(arm, bases[arm.rest]) for arm in arms if arm.changes and arm.rest in bases]
    matched = list(_matched(pairs))
    verdicts = Verdicts((), len(pairs) + len(matched))
    evidence = (
        f"Changes in mean {study.metric} from the same agent left alone, paired by episode and by"
        f" training run. {verdicts.note}"
    )
    return (
        Table(
            "Which level a loss comes from",
            [_finding_row(study, one, verdicts.confidence) for one in matched],
            ["agent", "noise"],
            f"One level gets the noise, and the other none. {evidence}",
        ),
        Table(
            "Interventions",
            [_cost_row(study, arm, base, verdicts.confidence) for arm, base in pairs],
            ["agent", "intervention"],
            evidence,
        ),
    )


def _arm(study: Study, group: Group) -> _Arm:
    run, config = group.settings, group.chosen[0].result.manifest.config
    parts = [
        key.removesuffix("._target_")
        for key, value in leaves(config)
        if key.endswith("._target_") and str(value).startswith(f"{levels.__name__}.")
    ]
    keys = [*study.contender_keys, *study.condition_keys]
    changes = {key: level for key, level in _AGENT_SETTINGS.items() if key in keys and key in run}
    changes |= {
        f"{part}.{name}": level
        for part in parts
        for name, level in _STRENGTHS.items()
        if run.get(f"{part}.{name}")
    }
    others = (k for k in keys if k not in _AGENT_SETTINGS and factors.part_of(k) not in parts)
    rest = frozenset((key, run[key]) for key in others if run.get(key, "none") != "none")
    return _Arm(group, changes, parts, rest)


def _matched(pairs: Sequence[tuple[_Arm, Group]]) -> Iterator[_Matched]:
    alone: dict[tuple[Any, ...], dict[str, _Arm]] = {}
    for arm, base in pairs:
        (key, level), *more = arm.changes.items()
        if not more and key.endswith(f".{level}"):
            alike = base, arm.label(but=LEVELS), arm.group.settings[key]
            alone.setdefault(alike, {})[level] = arm
    for (base, *_), arms in alone.items():
        if len(arms) == len(LEVELS):
            yield _Matched(arms["high"], arms["low"], base)


def _cost_row(study: Study, arm: _Arm, base: Group, confidence: float) -> dict[str, Any]:
    change = _difference(arm.group, base, confidence)
    verdicts = {-1: "worse", 0: "cannot tell", 1: "better"}
    touched = set(arm.changes.values())
    return {
        "agent": _name(study, arm),
        "intervention": arm.label(),
        "level": touched.pop() if len(touched) == 1 else "both",
        "verdict": verdicts[_direction(study, change)],
        "change": change,
        "n": _basis(arm.group, base),
    }


def _finding_row(study: Study, one: _Matched, confidence: float) -> dict[str, Any]:
    high, low = (_difference(arm.group, one.base, confidence) for arm in (one.high, one.low))
    between = _difference(one.low.group, one.high.group, confidence)
    (key,) = one.high.changes
    return {
        "agent": _name(study, one.high),
        "noise": f"{one.high.label(but=LEVELS)} {factors.value_text(one.high.group.settings[key])}",
        "finding": _finding(*(_direction(study, change) for change in (high, low, between))),
        "at high": high,
        "at low": low,
        "low less high": between,
    }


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


def _difference(a: Group, b: Group, confidence: float) -> Estimate:
    """`a` less `b`, where both are the same training runs on the same episodes; else undefined."""
    if list(a.runs) != list(b.runs) or not (shared := on_shared_episodes(a, b)):
        return Estimate(math.nan, math.nan, math.nan, 0, "unpaired")
    ours, theirs = shared
    if a.is_rate and len(ours) == 1:
        return samples.paired_rate_difference(ours[0], theirs[0], confidence).estimate
    return samples.paired_difference(ours - theirs, np.zeros_like(ours[:1]), confidence).estimate


def _direction(study: Study, change: Estimate) -> int:
    """1 if surely better, -1 if surely worse, or else 0."""
    return study.sign * (int(change.low > 0) - int(change.high < 0))


def _basis(a: Group, b: Group) -> str:
    if list(a.runs) != list(b.runs) or not (shared := on_shared_episodes(a, b)):
        return "other episodes or training runs"
    runs, episodes = shared[0].shape
    return counted(episodes, "episode") + (f", {runs} runs" if runs > 1 else "")


def _name(study: Study, arm: _Arm) -> str:
    kept = dict(arm.rest)
    keys = [key for key in (*study.contender_keys, *study.condition_keys) if key in kept]
    return factors.label(arm.group.settings, list(dict.fromkeys(["method", *keys])))
