"""Verdicts: better, worse or cannot tell, on shared episodes and corrected for their number."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeVar

import numpy as np
import pandas as pd

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.robustness import nominals, unperturbed_first
from hrleval.analysis.statistics.samples import Difference
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study
from hrleval.analysis.tables import cell_text, counted
from hrleval.errors import UserError, unknown
from hrleval.intervals import CONFIDENCE
from hrleval.trees import Array

T = TypeVar("T")

ALL_PAIRS_UP_TO = 5
_HOPELESS = 1_000_000


@dataclass(frozen=True)
class Comparison:
    a: Group
    b: Group
    difference: Difference
    """`a` less `b`."""
    basis: str
    """The interval's method and n."""
    verdict: Literal["better", "worse", "cannot tell"]

    @property
    def claim(self) -> str:
        a, b = self.a, self.b
        if a.condition != b.condition:
            if self.verdict == "cannot tell":
                return f"Cannot tell {a.contender} at {a.condition} from itself at {b.condition}"
            return f"{a.contender} is {self.verdict} at {a.condition} than at {b.condition}"
        where = f"{'on' if a.condition.startswith(a.settings['env']) else 'at'} {a.condition}"
        if self.verdict == "cannot tell":
            return f"Cannot tell {a.contender} from {b.contender} {where}"
        return f"{a.contender} is {self.verdict} than {b.contender} {where}"

    @property
    def remarks(self) -> list[str]:
        """What it would take to tell, and reasons for care."""
        remarks = [self._outlook()] if self.verdict == "cannot tell" else []
        if not (self.a.is_complete and self.b.is_complete):
            remarks.append("rests on incomplete runs")
        if self.a.contender != self.b.contender and _in_agent_units(self.a.settings):
            remarks.append("noise is in each agent's own units, so they faced different noise")
        return remarks

    def _outlook(self) -> str:
        estimate, more, unit = self.difference
        if more is None:
            return "no difference seen" if math.isfinite(estimate.low) else "too few scores to test"
        if more > _HOPELESS:
            return f"it would take over {counted(_HOPELESS, f'more {unit}')}"
        return f"it would take about {counted(int(float(f'{more:.2g}')), f'more {unit}')}"

    @property
    def evidence(self) -> str:
        estimate = self.difference.estimate
        size = "+" * (estimate.value > 0) + cell_text(estimate)
        return "; ".join([f"{size} ({self.basis})", *self.remarks])


@dataclass(frozen=True)
class Verdicts:
    comparisons: Sequence[Comparison]
    family: int
    """How many comparisons could have been shown; each interval is widened for them all."""

    @property
    def confidence(self) -> float:
        return 1 - (1 - CONFIDENCE) / max(self.family, 1)

    @property
    def note(self) -> str:
        if self.family == 1:
            return "The interval is 95%."
        level = f"{100 * self.confidence:.{1 + len(str(self.family))}f}".rstrip("0").rstrip(".")
        return (
            f"Intervals are {level}% (Bonferroni, {self.family:,} comparisons),"
            " to hold the chance of any false verdict to 5%."
        )


def compare(study: Study) -> Verdicts:
    """Contenders against each other, then each against itself without the perturbation."""
    baseline = baseline_of(study)
    pairs, family = [], 0
    for ranked in unperturbed_first(study).values():
        base = next((group for group in ranked if group.contender == baseline), None)
        shown, possible = pairs_of(ranked, base)
        pairs, family = pairs + shown, family + possible
    own = [(group, base) for group, base in nominals(study).items() if group is not base]
    family += len(own)
    confidence = Verdicts((), family).confidence
    return Verdicts([_comparison(a, b, study.sign, confidence) for a, b in pairs + own], family)


def pairs_of(ranked: Sequence[T], baseline: T | None) -> tuple[list[tuple[T, T]], int]:
    """The pairs to show, and how many to correct for: a leader was picked from all of them."""
    if baseline is not None:
        return [(other, baseline) for other in ranked if other is not baseline], len(ranked) - 1
    possible = math.comb(len(ranked), 2)
    if len(ranked) <= ALL_PAIRS_UP_TO:
        return list(itertools.combinations(ranked, 2)), possible
    return [(ranked[0], other) for other in ranked[1:]], possible


def baseline_of(study: Study) -> str | None:
    """The name of the contender that `report.baseline` means."""
    if study.settings.baseline is None:
        return None
    wanted = factors.value_text(study.settings.baseline)
    names = {group.contender: group.settings for group in study.groups}
    if wanted in names:
        return wanted
    keys = [*study.contender_keys, "method"]
    matches = [
        name
        for name, run in names.items()
        if wanted in map(factors.value_text, factors.values(run, keys))
    ]
    if len(matches) > 1:
        raise UserError(f"report.baseline '{wanted}' could be any of: {', '.join(matches)}")
    if not matches:
        raise unknown("report.baseline", wanted, names)
    return matches[0]


def _comparison(a: Group, b: Group, sign: int, confidence: float) -> Comparison:
    difference, n = _paired(a, b, confidence) or _unpaired(a, b, confidence)
    low, high = sorted([sign * difference.estimate.low, sign * difference.estimate.high])
    basis = f"{difference.estimate.method}, {n}"
    if low > 0 or high < 0:
        return Comparison(a, b, difference, basis, "better" if low > 0 else "worse")
    return Comparison(a, b, difference, basis, "cannot tell")


def _paired(a: Group, b: Group, confidence: float) -> tuple[Difference, str] | None:
    """`None` unless most of the shortest run's episodes were played by all."""
    runs = [*a.runs.values(), *b.runs.values()]
    seeds = reduce(pd.Index.intersection, (scores.index for scores in runs))
    if len(seeds) < max(2, min(map(len, runs)) / 2):
        return None
    ours, theirs = _matrix(a, seeds), _matrix(b, seeds)
    n = counted(len(seeds), "episode")
    if len(runs) == 2 and a.is_rate:
        return samples.paired_rate_difference(ours[0], theirs[0], confidence), n
    if len(runs) > 2 and a.contender == b.contender and list(a.runs) == list(b.runs):
        n = f"{len(ours)} paired runs, {n}"  # The same agents on both sides.
        ours, theirs = ours - theirs, np.zeros((1, len(seeds)))
    elif len(runs) > 2:
        n = f"{len(ours)} and {len(theirs)} runs, {n}"
    return samples.paired_difference(ours, theirs, confidence), n


def _matrix(group: Group, seeds: pd.Index) -> Array:
    return np.array([run.to_numpy()[run.index.get_indexer(seeds)] for run in group.runs.values()])


def _unpaired(a: Group, b: Group, confidence: float) -> tuple[Difference, str]:
    ours, theirs = a.sample.to_numpy(), b.sample.to_numpy()
    n = f"unpaired, {counted(len(ours), a.unit)} and {counted(len(theirs), b.unit)}"
    return samples.unpaired_difference(ours, theirs, (a.unit, b.unit), confidence), n


def _in_agent_units(run: factors.Flat) -> bool:
    active = {factors.part_of(key) for key, value in factors.strengths(run).items() if value}
    return any(run.get(f"{part}.units") == "agent" for part in active)
