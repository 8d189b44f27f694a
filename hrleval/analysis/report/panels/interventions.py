"""What each intervention in a hierarchy costs, and which level a loss of score comes from.

The evidence is the same agent on the same episodes, with one level disturbed and the other intact.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hrleval.analysis.report.panels.arms import LEVELS, Arm, arms_of, counterparts, label
from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.comparisons import Verdicts
from hrleval.analysis.study.arrangement import Group, Study, on_shared_episodes
from hrleval.analysis.tables import Table, counted
from hrleval.evaluation.intervals import Estimate
from hrleval.trees import Array

_NO_BASE = "Cannot tell: add a run without it (a strength of 0, or null)."


def tables(study: Study, groups: Sequence[Group]) -> tuple[Table, Table]:
    """The finding wherever the two levels can be weighed against each other, and of every arm."""
    arms = arms_of(study, groups)
    pairs = counterparts(arms)
    verdicts = Verdicts((), len(pairs) + sum(arm.base is not None for arm in arms) or 1)
    evidence = (
        f"Changes in mean {study.metric} from the same agent left alone, paired by episode and by"
        f" training run. {verdicts.note}"
    )
    return (
        Table(
            "Which level a loss comes from",
            [_levels_row(study, high, low, verdicts.confidence) for high, low in pairs],
            ["agent", "intervention"],
            f"Each level gets its part of the intervention, while the other is spared. {evidence}",
        ),
        Table(
            "Interventions",
            [_arm_row(study, arm, verdicts.confidence) for arm in arms],
            ["agent", "intervention"],
            evidence,
        ),
    )


def _arm_row(study: Study, arm: Arm, confidence: float) -> dict[str, Any]:
    touched = {change.level for change in arm.changes}
    level = touched.pop() if len(touched) == 1 else "both"
    row = {"agent": arm.agent, "intervention": label(arm.changes), "level": level}
    if arm.base is None:
        return row | {"finding": _NO_BASE}
    if not (shared := _shared(arm.group, arm.base)):
        return row | {"finding": "Cannot tell: its episodes or training runs are other ones."}
    source = "the two levels together" if level == "both" else f"the {level} level"
    findings = {
        -1: f"The loss comes from {source}.",
        0: "Cannot tell if there is a loss.",
        1: "No loss: it does better.",
    }
    change, (runs, episodes) = _difference(arm.group, arm.base, confidence), shared[0].shape
    n = counted(episodes, "episode") + f", {runs} runs" * (runs > 1)
    return row | {"finding": findings[_direction(study, change)], "change": change, "n": n}


def _levels_row(study: Study, high: Arm, low: Arm, confidence: float) -> dict[str, Any]:
    assert high.base is not None
    changes = {
        "at high": _difference(high.group, high.base, confidence),
        "at low": _difference(low.group, high.base, confidence),
        "low less high": _difference(low.group, high.group, confidence),
    }
    finding = _finding(*(_direction(study, change) for change in changes.values()))
    both = label(high.changes + low.changes)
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


def _shared(a: Group, b: Group) -> list[Array] | None:
    """Their scores, if both are the same training runs on the same episodes."""
    return on_shared_episodes(a, b) if list(a.runs) == list(b.runs) else None


def _difference(a: Group, b: Group, confidence: float) -> Estimate:
    """`a` less `b`; undefined unless they are paired."""
    if not (shared := _shared(a, b)):
        return Estimate(math.nan, math.nan, math.nan, 0, "unpaired")
    ours, theirs = shared
    if a.is_rate and len(ours) == 1:
        return samples.paired_rate_difference(ours[0], theirs[0], confidence).estimate
    return samples.paired_difference(ours - theirs, np.zeros_like(ours[:1]), confidence).estimate


def _direction(study: Study, change: Estimate) -> int:
    """1 if surely better, -1 if surely worse, or else 0."""
    return study.sign * (int(change.low > 0) - int(change.high < 0))
