"""What a stress test found: breaking points, their ranking, and `stress.json`."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import pydantic

from hrleval.analysis.study.factors import grouped
from hrleval.io.files import read_json, write_json
from hrleval.trees import Array
from hrleval.workflows.stress.ladder import Ladder, Unit
from hrleval.workflows.stress.search import Baseline, Climb, Probe, Stage, Verdict, mean_of_scored

RESULT = "stress.json"
METHOD = "a 95% interval from paired Student t tests"

Status: TypeAlias = Literal["breaks", "unsure", "errors", "holds"]
Replay: TypeAlias = Callable[[str, float, int], tuple[int, str]]
"""From a key, a strength and a confirming episode's position, to its seed and its command."""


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
        ladder = Ladder(self.parameter, self.unit, (self.neutral,))
        return math.inf if value is None else ladder.distance(value)


@dataclass(frozen=True)
class Stressed:
    """A stress test's result. With no lead over the floor, it has no breaking points."""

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

    def write(self, folder: Path) -> None:
        write_json(folder / RESULT, dataclasses.asdict(self))

    @staticmethod
    def read(folder: Path) -> "Stressed":
        return pydantic.TypeAdapter(Stressed).validate_python(read_json(folder / RESULT, "result"))


def mean(scores: Array) -> Mean:
    return Mean(*mean_of_scored(scores)[:3])


def breaking_point(climb: Climb, replay: Replay) -> BreakingPoint:
    ladder, curve, end = climb.ladder, climb.curves["confirm"], climb.end
    values, crossing = ladder.values, climb.crossing
    status: Status = "holds" if climb.low == ladder.top else "unsure"
    if end:
        status = "breaks" if curve[end].verdict == "broken" else "errors"
    failure = None
    if crossing is not None:
        rung = end if end and status == "breaks" else min(r for r in curve if r > crossing)
        failure = Failure(values[rung], *replay(ladder.key, values[rung], curve[rung].worst))
    held = [r for each in climb.curves.values() for r, p in each.items() if p.verdict == "holds"]
    again = [values[rung] for rung in sorted(held) if end and status == "breaks" and rung > end]
    return BreakingPoint(
        parameter=ladder.key,
        direction="up" if ladder.rising else "down",
        unit=ladder.unit,
        neutral=values[0],
        limit=values[-1],
        status=status,
        strength=None if crossing is None else _strength(ladder, crossing),
        low=values[climb.low],
        high=values[end] if end and status == "breaks" else None,
        errors_from=values[end] if end and status == "errors" else None,
        recovers_at=next(iter(again), None),
        failure=failure,
        points=[
            _point(stage, values[rung], probe, climb.baselines[stage])
            for stage, probes in climb.curves.items()
            for rung, probe in probes.items()
            if rung
        ],
    )


def _strength(ladder: Ladder, rung: float) -> int | float:
    """Of whole numbers, the first past the crossing."""
    value = ladder.value_at(rung)
    return math.floor(value) + 1 if ladder.unit == "steps" else value


def _point(stage: Stage, strength: float, probe: Probe, baseline: Baseline) -> Point:
    if probe.verdict == "errors":
        return Point(stage, strength, probe.verdict, None, None)
    lead = baseline.lead.value
    kept = Mean(*(baseline.share + m / lead for m in probe.margin[:3])) if lead > 0 else None
    return Point(stage, strength, probe.verdict, Mean(*probe.score[:3]), kept)


def ranked(points: Sequence[BreakingPoint], budgeted: bool) -> list[BreakingPoint]:
    """The weakest first. Newtons and steps do not compare, unless the user gave each a limit."""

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
