"""What a stress test found: breaking points, their ranking, and `stress.json`."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import pydantic

from hrleval.analysis.study.factors import grouped
from hrleval.evaluation.intervals import Estimate
from hrleval.io.files import read_json, write_json
from hrleval.io.pickles import reading
from hrleval.workflows.stress import StrengthGrid, Unit
from hrleval.workflows.stress.search import Baseline, Stage, ThresholdSearch, TrialResult, Verdict

RESULT = "stress.json"
METHOD = "a 95% interval from paired Student t tests"

Status: TypeAlias = Literal["breaks", "unsure", "errors", "holds"]
Replay: TypeAlias = Callable[[Mapping[str, float], int], tuple[int, str]]
"""From strengths by key and a confirming episode's position, to its seed and its command."""


@dataclass(frozen=True)
class Mean:
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Point:
    """One strength that was tried."""

    stage: Stage
    strength: int | float
    verdict: Verdict
    score: Mean | None
    kept: Mean | None
    """The share of the lead over the floor. Its interval is the one that the verdict rests on."""


@dataclass(frozen=True)
class Failure:
    """The episode that fell furthest below its threshold."""

    strength: int | float
    seed: int
    command: str


@dataclass(frozen=True)
class BreakingPoint:
    """One parameter, in one direction. `low` and `high` mean weaker and stronger."""

    parameter: str
    direction: Literal["up", "down"]
    unit: Unit
    neutral: int | float
    limit: int | float
    status: Status
    strength: int | float | None
    """Where the mean score crosses the threshold, if it does."""
    low: int | float
    """The agent clearly holds up to here."""
    high: int | float | None
    """It is clearly broken here."""
    errors_from: int | float | None
    """Too many episodes fail here to judge it."""
    recovers_at: int | float | None
    """It clearly holds again here, although it is broken at a weaker strength."""
    failure: Failure | None
    points: list[Point]
    scale: str = ""
    """What it is ranked by; only ranks on the same scale compare."""
    rank: tuple[int, int] | None = None
    """The best and the worst place that the intervals allow; 1 takes the least to break."""

    def distance(self, value: float | None) -> float:
        """Return how far `value` is from changing nothing. None is infinitely far."""
        grid = StrengthGrid(self.parameter, self.unit, (self.neutral,))
        return math.inf if value is None else grid.distance(value)


@dataclass(frozen=True)
class Limits:
    """How far a joint search took one parameter."""

    unit: Unit
    neutral: int | float
    low: int | float
    high: int | float


@dataclass(frozen=True)
class JointChange:
    """A change of several parameters at once, and the score on the confirming episodes there."""

    strengths: dict[str, int | float]
    """Each parameter's value, by config key."""
    shares: dict[str, float]
    """The share of its limit that each parameter uses, which is negative for a change downwards."""
    size: float
    """The root of the sum of the squared shares."""
    verdict: Verdict
    score: Mean | None
    kept: Mean | None
    """The share of the lead over the floor."""
    seed: int
    """The seed of the episode that fell furthest below its threshold."""
    command: str
    """The command line that replays that episode."""


@dataclass(frozen=True)
class ScannedChange:
    """A change that a joint search tried on its few episodes."""

    strengths: dict[str, int | float]
    size: float
    kept: float | None
    """The share of the lead over the floor, or `None` if errors left it without a score."""


@dataclass(frozen=True)
class JointResult:
    """What a search over all parameters together found."""

    limits: dict[str, Limits]
    worst: JointChange
    smallest: JointChange | None
    """The smallest change found at which the agent is clearly broken."""
    holds: JointChange | None
    """The largest change in the direction of `smallest` up to which the agent clearly holds."""
    scanned: list[ScannedChange]


@dataclass(frozen=True)
class StressResult:
    """A stress test's result. With no lead over the floor, nothing was searched."""

    metric: str
    share: float
    nominal: Mean
    floor: Mean
    floor_from: Literal["random", "given"]
    threshold: float
    n: int
    """Confirming episodes at each strength."""
    breaking_points: list[BreakingPoint]
    method: str = METHOD
    unit: str = "episode"
    """What counts as one independent sample: an episode, a task, a route or a visit to a task."""
    units: int | None = None
    """How many of those the confirming episodes cover, unless they are episodes."""
    joint: JointResult | None = None
    """The answers of `stress.joint=true`, which take the place of `breaking_points`."""

    @property
    def was_searched(self) -> bool:
        """Whether the agent had a lead over the floor to lose."""
        return bool(self.breaking_points or self.joint)

    def write(self, folder: Path) -> None:
        """Save this as the folder's `stress.json`."""
        write_json(folder / RESULT, dataclasses.asdict(self))

    @staticmethod
    def read(folder: Path) -> "StressResult":
        """Read the folder's `stress.json`."""
        with reading(folder / RESULT, "result"):
            stored = read_json(folder / RESULT, "result")
            return pydantic.TypeAdapter(StressResult).validate_python(stored)


def mean_of(estimate: Estimate) -> Mean:
    """Keep what `stress.json` records of an estimate."""
    return Mean(estimate.value, estimate.low, estimate.high)


def breaking_point(search: ThresholdSearch, replay: Replay) -> BreakingPoint:
    """Sum up a finished search, with the command that replays its worst failure."""
    grid, curve, end = search.grid, search.curves["confirm"], search.end
    values, crossing = grid.values, search.crossing
    status: Status = "holds" if search.low == grid.top else "unsure"
    if end:
        status = "breaks" if curve[end].verdict == "broken" else "errors"
    broken_at = end if status == "breaks" else None
    failure = None
    if crossing is not None:
        level = broken_at or min(level for level in curve if level > crossing)
        failure = Failure(values[level], *replay({grid.key: values[level]}, curve[level].worst))
    points, recoveries = [], []
    for stage, results in search.curves.items():
        for level, tried in results.items():
            if level:
                points.append(_point(stage, values[level], tried, search.baselines[stage]))
            if broken_at and level > broken_at and tried.verdict == "holds":
                recoveries.append(level)
    return BreakingPoint(
        parameter=grid.key,
        direction="up" if grid.rising else "down",
        unit=grid.unit,
        neutral=values[0],
        limit=values[-1],
        status=status,
        strength=None if crossing is None else _strength(grid, crossing),
        low=values[search.low],
        high=values[broken_at] if broken_at else None,
        errors_from=values[end] if end and status == "errors" else None,
        recovers_at=values[min(recoveries)] if recoveries else None,
        failure=failure,
        points=points,
    )


def _strength(grid: StrengthGrid, level: float) -> int | float:
    """Return the strength at a fractional level; of whole numbers, the first one past it."""
    value = grid.value_at(level)
    return math.floor(value) + 1 if grid.unit == "steps" else value


def _point(stage: Stage, strength: float, tried: TrialResult, baseline: Baseline) -> Point:
    return Point(stage, strength, tried.verdict, *score_and_share(tried, baseline))


def score_and_share(tried: TrialResult, baseline: Baseline) -> tuple[Mean | None, Mean | None]:
    """Return a trial's mean score, and the share of the lead over the floor that it kept."""
    if tried.verdict == "errors":
        return None, None
    lead = baseline.lead.value
    kept = Mean(*(baseline.share + m / lead for m in tried.margin[:3])) if lead > 0 else None
    return mean_of(tried.score), kept


def ranked(points: Sequence[BreakingPoint], budgeted: bool) -> list[BreakingPoint]:
    """Sort breaking points with the weakest first, and give each its rank.

    Newtons and steps do not compare, so each unit is ranked by itself, unless `budgeted` says that
    the user gave every parameter a limit.
    """

    def scale(point: BreakingPoint) -> str:
        if budgeted and mixed:
            return "share of limit"
        return point.parameter if point.unit == "own" else point.unit

    def size(point: BreakingPoint, value: float | None) -> float:
        return point.distance(value) / (point.distance(point.limit) if budgeted and mixed else 1)

    def place(point: BreakingPoint, group: Sequence[BreakingPoint]) -> BreakingPoint:
        before = sum(size(other, other.high) <= size(point, point.low) for other in group)
        after = sum(size(point, point.high) <= size(other, other.low) for other in group)
        rank = None if point.strength is None else (1 + before, len(group) - after)
        return dataclasses.replace(point, scale=scale(point), rank=rank)

    mixed = len({p.parameter if p.unit == "own" else p.unit for p in points}) > 1
    return [
        place(point, group)
        for group in grouped(points, scale).values()
        for point in sorted(group, key=lambda p: (size(p, p.strength), size(p, p.low)))
    ]
