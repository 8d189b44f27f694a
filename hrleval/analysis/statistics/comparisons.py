"""Verdicts: better, worse or cannot tell, on shared episodes and corrected for their number."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.fairness import caveats
from hrleval.analysis.statistics.robustness import own_pairs, unperturbed_first
from hrleval.analysis.statistics.samples import EPISODE, TRAINING_RUN, Difference
from hrleval.analysis.statistics.suite import TaskSet, agents_of, suites
from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Group, Study, paired_scores
from hrleval.analysis.tables import cell_text, counted
from hrleval.errors import UserError, unknown
from hrleval.evaluation.intervals import CONFIDENCE
from hrleval.evaluation.looks import share_of_error

T = TypeVar("T")
Verdict: TypeAlias = Literal["better", "worse", "cannot tell"]

ALL_PAIRS_UP_TO = 5
_HOPELESS = 1_000_000


@dataclass(frozen=True)
class Comparison:
    """How one group did against another."""

    a: Group
    b: Group
    difference: Difference
    """`a` less `b`."""
    basis: str
    """The interval's method and n."""
    verdict: Verdict
    hangs_on_errors: bool = False
    """Whether the verdict was withheld because the leader's lead does not outlast its errors."""

    @property
    def claim(self) -> str:
        """The verdict as a sentence."""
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
    def names(self) -> tuple[str, str, str]:
        """The contender, its condition, and what it is compared with."""
        a, b = self.a, self.b
        return a.contender, a.condition, b.contender if a.condition == b.condition else b.condition

    @property
    def remarks(self) -> list[str]:
        """What it would take to tell, and reasons for care."""
        remarks = []
        if self.hangs_on_errors:
            remarks.append("the lead does not hold once errors count against it")
        elif self.verdict == "cannot tell":
            remarks.append(_outlook(self.difference))
        return remarks + caveats([(self.a, self.b)])

    @property
    def evidence(self) -> str:
        """The difference with its interval, how it was computed, and the remarks."""
        return _evidence(self)


@dataclass(frozen=True)
class SuiteComparison:
    """How one contender did against another across the tasks of a suite."""

    suite: TaskSet
    a: str
    b: str
    difference: Difference
    """The mean normalised score of `a` less that of `b`."""
    verdict: Verdict
    iqm_disagrees: bool = False
    """Whether the verdict was withheld because the IQM favours the other side."""

    @property
    def names(self) -> tuple[str, str, str]:
        """The contender, its condition, and what it is compared with."""
        where = f"across {len(self.suite.tasks)} tasks"
        return (
            self.a,
            f"{where} at {self.suite.condition}" if self.suite.condition else where,
            self.b,
        )

    @property
    def claim(self) -> str:
        """The verdict as a sentence."""
        a, where, b = self.names
        if self.verdict == "cannot tell":
            return f"Cannot tell {a} from {b} {where}"
        return f"{a} is {self.verdict} than {b} {where}"

    @property
    def basis(self) -> str:
        """What the difference is of, and the interval's method and n."""
        sides = (self.suite.groups[name] for name in (self.a, self.b))
        ours, theirs = (len({run for group in side for run in agents_of(group)}) for side in sides)
        return f"mean normalised score, {self.difference.estimate.method}, {ours} and {theirs} runs"

    @property
    def remarks(self) -> list[str]:
        """On how many tasks `a` leads, what it would take to tell, and reasons for care."""
        suite = self.suite
        pairs = list(zip(suite.played[self.a], suite.played[self.b], strict=True))
        leads = np.subtract(suite.task_means(self.a), suite.task_means(self.b))
        remarks = [f"ahead on {np.sum(leads > 0)} of {len(leads)} tasks"]
        if self.iqm_disagrees:
            remarks.append(
                "the IQM favours the other side, so the lead rests on a few runs or tasks"
            )
        elif self.verdict == "cannot tell":
            remarks.append(_outlook(self.difference, " on each task"))
        if shrunk := int(np.sum(suite.spans > 1)):
            remarks.append(f"{counted(shrunk, 'task')} scaled down to a span of 1")
        return remarks + caveats(pairs)

    @property
    def evidence(self) -> str:
        """The difference with its interval, how it was computed, and the remarks."""
        return _evidence(self)


def _evidence(one: Comparison | SuiteComparison) -> str:
    estimate = one.difference.estimate
    size = f"+{cell_text(estimate)}" if estimate.value > 0 else cell_text(estimate)
    return "; ".join([f"{size} ({one.basis})", *one.remarks])


def _outlook(difference: Difference, where: str = "") -> str:
    """Why there is no verdict, or what it would take to get one."""
    estimate, more = difference
    if not more:
        if math.isfinite(estimate.low):
            return "the means are equal"
        return "too few scores to test" if estimate.n < 2 else "they tied every time"
    if max(more.values()) > _HOPELESS:
        return "the means are all but equal"
    rounded = (counted(int(float(f"{n:.2g}")), f"more {unit}") for unit, n in more.items())
    return f"if real, it would take about {' and '.join(rounded)}{where}"


@dataclass(frozen=True)
class Verdicts:
    """All of a study's comparisons.

    They share a 5% chance of any false verdict. Where there are verdicts across tasks, those have
    half of it, so that many single tasks do not blunt the verdict that sums them up.
    """

    comparisons: Sequence[Comparison]
    """Those within one environment."""
    family: int
    """How many of those could have been shown; each interval is widened for them all."""
    across_tasks: Sequence[SuiteComparison] = ()
    family_across_tasks: int = 0
    suites: Sequence[TaskSet] = ()
    """The scores across tasks, also of contenders that were not compared."""

    @property
    def every(self) -> list[Comparison | SuiteComparison]:
        """All verdicts in the order in which they are shown, with those across tasks first."""
        return [*self.across_tasks, *self.comparisons]

    @property
    def confidence(self) -> float:
        """The level of each interval within an environment, after Bonferroni's correction."""
        return self._corrected(self.family)

    @property
    def confidence_across_tasks(self) -> float:
        """The level of each interval across tasks."""
        return self._corrected(self.family_across_tasks)

    def _corrected(self, family: int) -> float:
        return 1 - (1 - CONFIDENCE) / max(family, 1) / (2 if self.family_across_tasks else 1)

    @property
    def note(self) -> str:
        """What a reader needs to know about the intervals."""
        rivals = (one for one in self.comparisons if one.a.contender != one.b.contender)
        if any({one.a.unit, one.b.unit} != {TRAINING_RUN} for one in rivals):
            return f"{self.levels} One training run speaks for its checkpoint, not its method."
        return self.levels

    @property
    def levels(self) -> str:
        """A sentence on the level of the intervals."""
        if (total := self.family + self.family_across_tasks) == 1:
            return "The interval is 95%."
        levels = _percent(self.confidence, total)
        if self.family_across_tasks:
            levels = f"{_percent(self.confidence_across_tasks, total)} across tasks and {levels}"
            levels += " on single tasks"
        return (
            f"Intervals are {levels} (Bonferroni, {total:,} comparisons),"
            " to hold the chance of any false verdict to 5%."
        )


def _percent(confidence: float, family: int) -> str:
    return f"{100 * confidence:.{1 + len(str(family))}f}".rstrip("0").rstrip(".") + "%"


def compare(study: Study, heed_baseline: bool = True) -> Verdicts:
    """Compare the contenders with each other, and each with itself under other perturbations."""
    baseline = baseline_of(study) if heed_baseline else None
    pairs: list[tuple[Group, Group]] = []
    family = 0
    for ranked in unperturbed_first(study).values():
        base = next((group for group in ranked if group.contender == baseline), None)
        testable = [group for group in ranked if group is base or not group.is_one_figure]
        shown, possible = pairs_of(testable, base)
        pairs, family = pairs + shown, family + possible
    own = own_pairs(study)

    found = suites(study)
    rivals = [(suite, *_rivals(suite, baseline)) for suite in found]
    levels = Verdicts((), family + len(own), (), sum(possible for *_, possible in rivals), found)
    across_tasks = [
        _suite_comparison(suite, a, b, levels.confidence_across_tasks)
        for suite, names, _ in rivals
        for a, b in names
    ]
    comparisons = [_comparison(study, a, b, levels.confidence) for a, b in pairs + own]
    return replace(levels, comparisons=comparisons, across_tasks=across_tasks)


def _rivals(suite: TaskSet, baseline: str | None) -> tuple[list[tuple[str, str]], int]:
    """The pairs of contenders to compare across tasks, and how many to correct for."""
    testable = [name for name in suite.ranking if suite.is_testable(name)]
    return pairs_of(testable, baseline if baseline in testable else None)


def _suite_comparison(suite: TaskSet, a: str, b: str, confidence: float) -> SuiteComparison:
    """The test is of the mean, but no contender is called better than one with a higher IQM."""
    confidence = _allowing_for_stops([*suite.groups[a], *suite.groups[b]], confidence)
    difference = suite.difference(a, b, confidence)
    verdict = verdict_on(difference, sign=1)
    lead = suite.ranking[a] - suite.ranking[b]
    if verdict != "cannot tell" and lead * difference.estimate.value < 0:
        return SuiteComparison(suite, a, b, difference, "cannot tell", iqm_disagrees=True)
    return SuiteComparison(suite, a, b, difference, verdict)


def ranks(study: Study, verdicts: Verdicts) -> dict[str, dict[Group, int]]:
    """The rank of each group in each condition, best first. Equal groups share a rank.

    Groups go by their merit, except that none stands above one that a verdict says is better. The
    two can differ where the groups did not score the same episodes.
    """
    beaten_by: dict[Group, set[Group]] = {group: set() for group in study.groups}
    for one in verdicts.comparisons:
        if one.verdict != "cannot tell" and one.a.condition == one.b.condition:
            winner, loser = (one.a, one.b) if one.verdict == "better" else (one.b, one.a)
            beaten_by[loser].add(winner)
    merits = {group: study.merit(group) for group in study.groups}
    found: dict[str, dict[Group, int]] = {}
    for condition, waiting in study.rankings.items():
        placed = found[condition] = {}
        while waiting:
            unbeaten = [group for group in waiting if beaten_by[group] <= placed.keys()]
            tied = [group for group in unbeaten if merits[group] == merits[unbeaten[0]]]
            # Verdicts on different episodes can form a circle, which only a tie leaves true.
            placed |= dict.fromkeys(tied or waiting, len(placed) + 1)
            waiting = [group for group in waiting if group not in placed]
    return found


def pairs_of(ranked: Sequence[T], baseline: T | None) -> tuple[list[tuple[T, T]], int]:
    """Return the pairs to compare, and the number of comparisons to correct for.

    If only the leader's pairs are shown, all pairs count, since the leader was picked from them.
    """
    if baseline is not None:
        return [(other, baseline) for other in ranked if other != baseline], len(ranked) - 1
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


def _comparison(study: Study, a: Group, b: Group, confidence: float) -> Comparison:
    """The difference is of real scores only, but a winner must also win with its errors counted."""
    confidence = _allowing_for_stops([a, b], confidence)
    difference, basis = difference_of(a, b, confidence)
    verdict = verdict_on(difference, study.sign)
    if verdict != "cannot tell" and (a if verdict == "better" else b).errors:
        with_errors, _ = difference_of(study.penalised(a), study.penalised(b), confidence)
        if verdict_on(with_errors, study.sign) != verdict:
            return Comparison(a, b, difference, basis, "cannot tell", hangs_on_errors=True)
    return Comparison(a, b, difference, basis, verdict)


def _allowing_for_stops(groups: Sequence[Group], confidence: float) -> float:
    """A higher level if a gate stopped the runs early, since any of its looks could be the last."""
    stops = [count for group in groups if (count := group.stopped_after)]
    return 1 - (1 - confidence) * share_of_error(min(stops)) if stops else confidence


def verdict_on(difference: Difference, sign: int) -> Verdict:
    """Better or worse if the interval excludes zero. `sign` is -1 where lower is better."""
    low, high = sorted([sign * difference.estimate.low, sign * difference.estimate.high])
    return "better" if low > 0 else "worse" if high < 0 else "cannot tell"


def difference_of(a: Group, b: Group, confidence: float) -> tuple[Difference, str]:
    """The mean of `a` less that of `b`, paired where it can be; and its method and n in words."""
    difference, n = _paired(a, b, confidence) or _unpaired(a, b, confidence)
    return difference, f"{difference.estimate.method}, {n}"


def _paired(a: Group, b: Group, confidence: float) -> tuple[Difference, str] | None:
    if not (shared := paired_scores(a, b)):
        return None
    ours, theirs = shared.sides
    n = counted(ours.shape[1], shared.unit)
    if len(ours) == len(theirs) == 1:
        if a.is_rate and shared.unit == EPISODE:
            return samples.paired_rate_difference(ours[0], theirs[0], confidence), n
    elif a.contender == b.contender and list(a.runs) == list(b.runs):
        n = f"{len(ours)} paired runs, {n}"  # The same agents on both sides.
        ours, theirs = ours - theirs, np.zeros_like(theirs[:1])
    else:
        n = f"{len(ours)} and {len(theirs)} runs, {n}"
    return samples.paired_difference(ours, theirs, confidence, shared.unit), n


def _unpaired(a: Group, b: Group, confidence: float) -> tuple[Difference, str]:
    ours, theirs = a.sample.to_numpy(), b.sample.to_numpy()
    n = f"unpaired, {counted(len(ours), a.unit)} and {counted(len(theirs), b.unit)}"
    return samples.unpaired_difference(ours, theirs, (a.unit, b.unit), confidence), n
