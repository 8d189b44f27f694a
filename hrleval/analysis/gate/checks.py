"""One check of a gate: a contender against the baseline or against a floor, in one condition."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from hrleval.analysis.gate.sequential import ErrorRates, bounds_of_lead, bounds_of_mean
from hrleval.analysis.statistics.comparisons import difference_of
from hrleval.analysis.statistics.samples import EPISODE, on_shared_episodes
from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Group, Study, by_seed
from hrleval.analysis.tables import counted
from hrleval.errors import UserError, suggestion, unknown
from hrleval.evaluation.intervals import Estimate
from hrleval.evaluation.settings import LABELS, NOT_EVALUATED
from hrleval.evaluation.summary import scored

Outcome: TypeAlias = Literal["passed", "failed", "undecided"]

_METHOD = "Gaffke"
_NOT_THE_AGENT = (*LABELS, *NOT_EVALUATED, *factors.SAMPLING, "labels")
_MULTIPLES = (1.5, 2, 3, 5, 10, 20, 50, 100)
_MOST_IMAGINED = 1_000_000


@dataclass(frozen=True)
class Check:
    """What a gate found of one contender in one condition."""

    contender: str
    condition: str
    column: str
    baseline: str | None
    """The contender that it is compared with, or `None` if it is held against a floor."""
    estimate: Estimate
    """Its mean less the baseline's or, for a floor, its own mean; with the gate's bounds."""
    limit: float
    """The value that the estimate is held against."""
    outcome: Outcome
    reason: str
    basis: str
    """The method and the number of units."""
    is_sequential: bool
    """Whether more episodes could decide it before the last one has been played."""


def against_baseline(study: Study, group: Group, baseline: Group, checks: int) -> Check:
    """Compare a contender with the baseline, as one of so many `checks`."""
    margin, sign = study.settings.margin, study.sign
    rates = _error_rates(checks, group, baseline)
    is_strict = study.settings.fail_if == "not_as_good"
    is_repeatable = group.is_repeatable and baseline.is_repeatable
    shared = None
    if _is_one_checkpoint(group) and _is_one_checkpoint(baseline):
        sides = [list(side.runs.values()) for side in (group, baseline)]
        shared = on_shared_episodes(sides, group.clusters)

    outlook = ""
    if shared is None or (rates.is_last and shared.unit != EPISODE):
        # Training runs and tasks are few, so the last word on them is the report's own interval.
        difference, basis = difference_of(group, baseline, 1 - 2 * rates.of_failing)
        estimate = difference.estimate
        if not math.isfinite(estimate.low) and (estimate.value or estimate.n < 2) and rates.is_last:
            raise UserError(f"{group.contender} has too few scores to be judged ({basis})")
        low, high = sorted([sign * estimate.low, sign * estimate.high])
    else:
        ours, theirs = (sign * side[0] for side in shared.sides)
        n, is_rate = len(ours), group.is_rate and shared.unit == EPISODE
        if rates.is_last and n < rates.fewest_to_fail:
            raise UserError(
                f"{counted(n, 'episode')} cannot show that a contender is worse; "
                f"the gate needs at least episodes={rates.fewest_to_fail}"
            )

        def bounds(count: int) -> tuple[float, float]:
            ours_again, theirs_again = np.resize(ours, count), np.resize(theirs, count)
            return bounds_of_lead(ours_again, theirs_again, margin, rates, is_rate, is_strict)

        is_same = _is_same_agent(group, baseline) and np.array_equal(ours, theirs)
        low, high = (0.0, 0.0) if is_same else bounds(n)
        lead = float(np.mean(ours - theirs))
        ends = (low, high) if sign > 0 else (-high, -low)
        estimate = Estimate(sign * lead, *ends, n, _METHOD)
        basis = f"{'the same agent' if is_same else _METHOD}, {counted(n, shared.unit)}"
        if rates.is_last and low < -margin < lead:
            outlook = _outlook(n, lambda count: bounds(count)[0] >= -margin)

    is_sequential = shared is not None and is_repeatable
    outcome: Outcome
    if not (rates.is_last or is_sequential):
        outcome, reason = "undecided", "needs all of its episodes"
    elif high < -margin:
        outcome, reason = "failed", "surely worse" + " by more than the margin" * bool(margin)
    elif low >= -margin:
        outcome, reason = "passed", "surely better" if low > 0 else "surely within the margin"
    elif not rates.is_last:
        outcome, reason = "undecided", "not sure when the gate stopped"
    elif is_strict:
        outcome, reason = "failed", f"not surely within the margin{outlook}"
    elif not is_repeatable:
        outcome, reason = "failed", "not surely within the margin, and episodes are not repeatable"
    else:
        outcome, reason = "passed", "not shown to be worse"
    return Check(
        contender=group.contender,
        condition=group.condition,
        column=study.metric,
        baseline=baseline.contender,
        estimate=estimate,
        limit=-sign * margin or 0.0,
        outcome=outcome,
        reason=reason,
        basis=basis,
        is_sequential=is_sequential,
    )


def against_floor(study: Study, group: Group, name: str, floor: float, checks: int) -> Check:
    """Hold a contender's mean of a column against a floor, as one of so many `checks`."""
    rates, column = _error_rates(checks, group), _column(study, group, name)
    if column == study.metric and study.sign < 0:
        raise UserError(
            f"report.require.{name} is a floor, but a lower {column} is better; "
            "hold it against a baseline with report.fail_if instead"
        )
    cells = _cells(group, column) if group.chosen else None
    shared = None
    if cells is not None and _is_one_checkpoint(group):
        shared = on_shared_episodes([[by_seed(cells.astype(float))]], group.clusters)

    outlook = ""
    if shared is None or (rates.is_last and shared.unit != EPISODE):
        estimate = group.estimate_of(column) if group.chosen else group.estimate
        basis = f"{estimate.method}, {counted(estimate.n, group.unit)}"
    else:
        scores, is_flag = shared.sides[0][0], pd.api.types.is_bool_dtype(cells)
        if is_flag and not 0 <= floor <= 1:
            raise UserError(f"report.require.{name} is a rate, so give a floor from 0 to 1")

        def bounds(count: int) -> tuple[float, float]:
            is_rate = is_flag and shared.unit == EPISODE
            return bounds_of_mean(np.resize(scores, count), floor, rates, is_rate)

        n = len(scores)
        low, high = bounds(n)
        estimate = Estimate(float(scores.mean()), low, high, n, _METHOD)
        basis = f"{_METHOD}, {counted(n, shared.unit)}"
        if rates.is_last and low < floor < estimate.value:
            outlook = _outlook(n, lambda count: bounds(count)[0] >= floor)

    is_sequential = _is_one_checkpoint(group) and group.is_repeatable
    outcome: Outcome
    if not rates.is_last and not (is_sequential and shared):
        outcome, reason = "undecided", "needs more of its episodes"
    elif cells is None and group.chosen:
        raise UserError(f"{group.contender} never reported '{column}' at {group.condition}")
    elif estimate.high < floor:
        outcome, reason = "failed", "surely below the floor"
    elif estimate.low >= floor:
        outcome, reason = "passed", "surely reaches the floor"
    elif not rates.is_last:
        outcome, reason = "undecided", "not sure when the gate stopped"
    elif estimate.value < floor:
        outcome, reason = "failed", "below the floor"
    elif study.settings.fail_if == "not_as_good":
        outcome, reason = "failed", f"does not surely reach the floor{outlook}"
    elif not group.is_repeatable:
        outcome, reason = "failed", "not surely at the floor, and episodes are not repeatable"
    else:
        outcome, reason = "passed", "reaches the floor on these episodes, but not surely"
    return Check(
        contender=group.contender,
        condition=group.condition,
        column=column,
        baseline=None,
        estimate=estimate,
        limit=floor,
        outcome=outcome,
        reason=reason,
        basis=basis,
        is_sequential=is_sequential,
    )


def _error_rates(checks: int, *groups: Group) -> ErrorRates:
    stops = [stop for group in groups if (stop := group.stopped_after)]
    return ErrorRates.at(min(stops, default=None), checks)


def _is_one_checkpoint(group: Group) -> bool:
    return len(group.chosen) == 1


def _is_same_agent(group: Group, other: Group) -> bool:
    """Whether both played the same weights with the same settings, so that they cannot differ."""
    keys = factors.differing([group.settings, other.settings])
    deciding = [key for key in keys if factors.root(key) not in _NOT_THE_AGENT]
    return factors.HASH in group.settings and set(deciding) <= {"agent.checkpoint"}


def _outlook(n: int, is_sure_after: Callable[[int], bool]) -> str:
    """Say how many episodes like the `n` that were played would make a pass sure."""
    counts = (count for multiple in _MULTIPLES if (count := int(n * multiple)) <= _MOST_IMAGINED)
    enough = next(filter(is_sure_after, counts), None)
    return f"; about {counted(enough, 'episode')} like these would make it sure" if enough else ""


def _column(study: Study, group: Group, name: str) -> str:
    """Return the column that a floor is for. `success_rate` and `return_mean` name theirs too."""
    columns = [*group.episodes] if group.chosen else [study.metric]
    bare = name if name in columns else name.removesuffix("_rate").removesuffix("_mean")
    # A flag that is reported only when it is true has no column until then.
    may_come = group.stopped_after and not suggestion(bare, columns)
    if bare not in columns and not may_come:
        raise unknown("report.require column", name, columns)
    return bare


def _cells(group: Group, column: str) -> pd.Series | None:
    """Return a column by seed, over all of a group's runs, or `None` if they lack it so far."""
    runs = [scored(entry.episodes).set_index("seed") for entry in group.chosen]
    if not all(column in rows for rows in runs):
        return None
    cells = pd.concat(rows[column] for rows in runs).infer_objects()
    if not (pd.api.types.is_numeric_dtype(cells) and np.isfinite(cells).all()):
        raise UserError(
            f"a floor needs a number or a flag in every episode, but {group.contender} at "
            f"{group.condition} has episodes without one for '{column}'"
        )
    return cells
