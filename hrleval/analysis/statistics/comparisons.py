"""Verdicts: better, worse or cannot tell, on shared episodes and corrected for their number."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from hrleval.analysis.statistics import samples
from hrleval.analysis.statistics.robustness import own_pairs, unperturbed_first
from hrleval.analysis.statistics.samples import EPISODE, TRAINING_RUN, Difference
from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Group, Study, paired_scores
from hrleval.analysis.tables import cell_text, counted
from hrleval.errors import UserError, unknown
from hrleval.evaluation.intervals import CONFIDENCE
from hrleval.trees import leaves

T = TypeVar("T")
Verdict: TypeAlias = Literal["better", "worse", "cannot tell"]

ALL_PAIRS_UP_TO = 5
_HOPELESS = 1_000_000
_SAME_BUDGET = 1.1
"""Training budgets within this ratio count as equal, since learners round them to a rollout."""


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
    def remarks(self) -> list[str]:
        """What it would take to tell, and reasons for care."""
        a, b, remarks = self.a, self.b, []
        if self.hangs_on_errors:
            remarks.append("the lead does not hold once errors count against it")
        elif self.verdict == "cannot tell":
            remarks.append(self._outlook())
        if a.errors or b.errors:
            remarks.append(f"episodes that ended in an error: {a.errors:,} against {b.errors:,}")
        elif not (a.is_complete and b.is_complete):
            remarks.append("rests on incomplete runs")
        if not (a.is_repeatable and b.is_repeatable):
            remarks.append("episodes are not repeatable")
        if a.contender != b.contender:
            remarks += _unequal_training(a, b)
            if _in_agent_units(a.settings):
                remarks.append("noise is in each agent's own units, so they faced different noise")
        if a.settings.get("physics") != b.settings.get("physics"):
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
        """The difference with its interval, how it was computed, and the remarks."""
        estimate = self.difference.estimate
        size = f"+{cell_text(estimate)}" if estimate.value > 0 else cell_text(estimate)
        return "; ".join([f"{size} ({self.basis})", *self.remarks])


@dataclass(frozen=True)
class Verdicts:
    """All of a study's comparisons."""

    comparisons: Sequence[Comparison]
    family: int
    """How many comparisons could have been shown; each interval is widened for them all."""

    @property
    def confidence(self) -> float:
        """The level of each interval, after Bonferroni's correction."""
        return 1 - (1 - CONFIDENCE) / max(self.family, 1)

    @property
    def note(self) -> str:
        """What a reader needs to know about the intervals."""
        rivals = (one for one in self.comparisons if one.a.contender != one.b.contender)
        if any({one.a.unit, one.b.unit} != {TRAINING_RUN} for one in rivals):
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
    return Verdicts([_comparison(study, a, b, confidence) for a, b in pairs + own], family)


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


def _comparison(study: Study, a: Group, b: Group, confidence: float) -> Comparison:
    """The difference is of real scores only, but a winner must also win with its errors counted."""
    difference, basis = difference_of(a, b, confidence)
    verdict = verdict_on(difference, study.sign)
    if verdict != "cannot tell" and (a if verdict == "better" else b).errors:
        with_errors, _ = difference_of(study.penalised(a), study.penalised(b), confidence)
        if verdict_on(with_errors, study.sign) != verdict:
            return Comparison(a, b, difference, basis, "cannot tell", hangs_on_errors=True)
    return Comparison(a, b, difference, basis, verdict)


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


def _unequal_training(a: Group, b: Group) -> list[str]:
    """The ways in which, by their checkpoints' own record, the two were not trained alike."""
    remarks = [
        f"{group.contender} was selected on routes of this test"
        for group in (a, b)
        if any(entry.result.manifest.selected_on_test for entry in group.chosen)
    ]
    ours, theirs = _budget(a), _budget(b)
    if ours and theirs and max(ours, theirs) > _SAME_BUDGET * min(ours, theirs):
        remarks.append(f"unequal training budgets: {ours:,} against {theirs:,} steps")
    for name, described in {"training rewards": _reward, "learners": _learner}.items():
        one, other = described(_training(a)), described(_training(b))
        if one and other and one != other:
            remarks.append(f"different {name}: {one} against {other}")
    return remarks


def _budget(group: Group) -> int:
    """The median over the group's runs of their last `train_step`, or 0 if they do not say."""
    runs = factors.grouped(group.entries, lambda entry: entry.settings.get("train_seed")).values()
    steps = [max(entry.step for entry in run) for run in runs]
    return int(np.median(steps)) if steps and min(steps) > 0 else 0


def _training(group: Group) -> factors.Flat:
    """The recorded settings of training on the task. A skill is learnt apart from the task."""
    recorded = group.chosen[0].result.manifest.training if group.chosen else {}
    return {key: value for key, value in leaves(recorded) if factors.root(key) != "skill"}


def _reward(training: factors.Flat) -> str:
    """The shaping terms, which are the numbers named `..._reward` or `..._penalty`."""
    terms = [
        f"{key.rpartition('.')[2]}={factors.value_text(value)}"
        for key, value in sorted(training.items())
        if key.endswith(("_reward", "_penalty")) and factors.is_number(value) and value
    ]
    return " ".join(terms) or ("the task's own" if training else "")


def _learner(training: factors.Flat) -> str:
    """The setting named `learner`, or else the only learner that has settings."""
    named = {str(value) for key, value in training.items() if key.rpartition(".")[2] == "learner"}
    named = named or {"ppo", "sac"} & {part for key in training for part in key.split(".")}
    return named.pop() if len(named) == 1 else ""


def _in_agent_units(run: factors.Flat) -> bool:
    active = {factors.part_of(key) for key, value in factors.strengths(run).items() if value}
    return any(run.get(f"{part}.units") == "agent" for part in active)
