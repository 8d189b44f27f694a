"""Verdicts: better, worse or cannot tell, on shared episodes and corrected for their number."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.robustness import own_pairs, unperturbed_first
from hrleval.analysis.statistics.samples import Difference
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study, on_shared_episodes
from hrleval.analysis.tables import cell_text, counted
from hrleval.errors import UserError, unknown
from hrleval.evaluation.intervals import CONFIDENCE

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
        if self.a.settings.get("physics") != self.b.settings.get("physics"):
            remarks.append("their physics back ends differ, so episodes share only their start")
        return remarks

    def _outlook(self) -> str:
        estimate, more = self.difference
        if not more:
            if math.isfinite(estimate.low):
                return "the means are equal"
            return "too few scores to test" if estimate.n < 2 else "they tied every time"
        if max(more.values()) > _HOPELESS:
            return "the means are all but equal"
        rounded = (counted(int(float(f"{n:.2g}")), f"more {unit}") for unit, n in more.items())
        return f"if real, it would take about {' and '.join(rounded)}"

    @property
    def evidence(self) -> str:
        estimate = self.difference.estimate
        size = f"+{cell_text(estimate)}" if estimate.value > 0 else cell_text(estimate)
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
        rivals = (one for one in self.comparisons if one.a.contender != one.b.contender)
        if any("episode" in (one.a.unit, one.b.unit) for one in rivals):
            return f"{self._level()} One training run speaks for its checkpoint, not its method."
        return self._level()

    def _level(self) -> str:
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
    pairs: list[tuple[Group, Group]] = []
    family = 0
    for ranked in unperturbed_first(study).values():
        base = next((group for group in ranked if group.contender == baseline), None)
        testable = [group for group in ranked if group is base or not group.is_one_figure]
        shown, possible = pairs_of(testable, base)
        pairs, family = pairs + shown, family + possible
    own = own_pairs(study)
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
    if not (shared := on_shared_episodes(a, b)):
        return None
    ours, theirs = shared
    n = counted(ours.shape[1], "episode")
    if len(ours) == len(theirs) == 1:
        if a.is_rate:
            return samples.paired_rate_difference(ours[0], theirs[0], confidence), n
    elif a.contender == b.contender and list(a.runs) == list(b.runs):
        n = f"{len(ours)} paired runs, {n}"  # The same agents on both sides.
        ours, theirs = ours - theirs, np.zeros_like(theirs[:1])
    else:
        n = f"{len(ours)} and {len(theirs)} runs, {n}"
    return samples.paired_difference(ours, theirs, confidence), n


def _unpaired(a: Group, b: Group, confidence: float) -> tuple[Difference, str]:
    ours, theirs = a.sample.to_numpy(), b.sample.to_numpy()
    n = f"unpaired, {counted(len(ours), a.unit)} and {counted(len(theirs), b.unit)}"
    return samples.unpaired_difference(ours, theirs, (a.unit, b.unit), confidence), n


def _in_agent_units(run: factors.Flat) -> bool:
    active = {factors.part_of(key) for key, value in factors.strengths(run).items() if value}
    return any(run.get(f"{part}.units") == "agent" for part in active)
