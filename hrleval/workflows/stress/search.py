"""Finds the weakest strength at which a score falls below a share of nominal, in few batches.

An episode's *margin* is its score less its own threshold, `floor + share * (nominal - floor)` on
the same seed. The agent is broken where the mean margin is negative, so one t interval on the
margins carries the uncertainty of the nominal score and of the floor as well.

Two batches on a few episodes find the place. The answer rests on other episodes alone: its interval
runs from a strength at which the agent clearly holds to one at which it is clearly broken.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from hrleval.errors import UserError
from hrleval.evaluation.intervals import Estimate, mean_interval
from hrleval.trees import Array
from hrleval.workflows.stress.ladder import Ladder

Stage: TypeAlias = Literal["search", "confirm"]
Verdict: TypeAlias = Literal["holds", "unsure", "broken", "errors"]

STAGES: tuple[Stage, ...] = ("search", "confirm")
MOST_UNSCORED = 0.1
"""A strength is not judged if more than this share of its episodes have no score."""

_ZOOM = 4
_HEADROOM = 1.1
"""The first strengths to confirm are where the margin should be this many half-intervals."""
_SLACK = 0.4
"""The share of the interval that may lie untested at either end."""


class Trial(NamedTuple):
    """A stage's episodes at one strength or, with no `key`, unperturbed."""

    stage: Stage
    key: str | None = None
    value: float | None = None
    player: Literal["agent", "random"] = "agent"


Play: TypeAlias = Callable[[Sequence[Trial]], Sequence[Array]]
"""Plays trials as one batch. Gives each one's scores in episode order, NaN where there is none."""


@dataclass(frozen=True)
class Probe:
    """What one trial showed."""

    score: Estimate
    margin: Estimate
    verdict: Verdict
    worst: int
    """The position of the episode that fell furthest below its own threshold."""


Curve: TypeAlias = dict[int, Probe]
"""By rung, in ascending order."""


@dataclass(frozen=True)
class Baseline:
    """The scores that a stage's episodes are measured against."""

    nominal: Array
    floor: Array
    share: float

    @property
    def lead(self) -> Estimate:
        return mean_of_scored(self.nominal - self.floor)

    @property
    def thresholds(self) -> Array:
        return self.floor + self.share * (self.nominal - self.floor)

    def judge(self, scores: Array) -> Probe:
        margins = scores - self.thresholds
        margin = mean_of_scored(margins)
        verdict: Verdict = "holds" if margin.low >= 0 else "broken" if margin.high < 0 else "unsure"
        if np.isnan(scores).mean() > MOST_UNSCORED or margin.n < 2:
            verdict = "errors"
        worst = int(np.argmin(np.nan_to_num(margins, nan=np.inf)))
        return Probe(mean_of_scored(scores), margin, verdict, worst)


def mean_of_scored(scores: Array) -> Estimate:
    return mean_interval(scores[~np.isnan(scores)])


@dataclass(frozen=True)
class Climb:
    """What is known of one ladder."""

    ladder: Ladder
    baselines: Mapping[Stage, Baseline]
    curves: dict[Stage, Curve]

    @property
    def low(self) -> int:
        """The rung up to which every confirmed one clearly holds."""
        curve = self.curves["confirm"]
        return max(itertools.takewhile(lambda rung: curve[rung].verdict == "holds", curve))

    @property
    def end(self) -> int | None:
        """The first rung that is confirmed broken, or that errors keep from being judged."""
        ends = (r for r, p in self.curves["confirm"].items() if p.verdict in ("broken", "errors"))
        return next(ends, None)

    @property
    def crossing(self) -> float | None:
        """Where, between two confirmed rungs, the mean margin first turns negative."""
        judged = itertools.takewhile(
            lambda item: item[1].verdict != "errors", self.curves["confirm"].items()
        )
        return _first_zero({rung: probe.margin.value for rung, probe in judged})


@dataclass(frozen=True)
class Findings:
    """The end of a search. There are no climbs if the agent is not clearly above the floor."""

    baseline: Baseline
    """On the confirming episodes."""
    climbs: list[Climb]


def search(ladders: Sequence[Ladder], play: Play, share: float, floor: float | None) -> Findings:
    """Climb all ladders at once. With no `floor`, random actions on the same episodes give it."""
    baselines = _baselines(play, share, floor)
    fresh = baselines["confirm"]
    if not fresh.lead.low > 0:
        return Findings(fresh, [])
    nominal = {stage: baseline.judge(baseline.nominal) for stage, baseline in baselines.items()}
    climbs = [Climb(ladder, baselines, {s: {0: nominal[s]} for s in STAGES}) for ladder in ladders]

    def probe(stage: Stage, choose: Callable[[Climb], set[int]]) -> bool:
        new = [(c, rung) for c in climbs for rung in sorted(choose(c) - c.curves[stage].keys())]
        trials = [Trial(stage, c.ladder.key, c.ladder.values[rung]) for c, rung in new]
        for (climb, rung), scores in zip(new, play(trials) if new else (), strict=True):
            curve = climb.curves[stage] | {rung: baselines[stage].judge(scores)}
            climb.curves[stage] = dict(sorted(curve.items()))
        return bool(new)

    probe("search", lambda climb: climb.ladder.coarse())
    probe("search", _zoom)
    probe("confirm", _guess)
    while probe("confirm", _tighten):
        pass
    return Findings(fresh, climbs)


def _baselines(play: Play, share: float, floor: float | None) -> dict[Stage, Baseline]:
    trials = [Trial(stage) for stage in STAGES]
    if floor is None:
        trials += [Trial(stage, player="random") for stage in STAGES]
    scores = dict(zip(trials, play(trials), strict=True))
    for trial, values in scores.items():
        if (missing := np.isnan(values)).mean() > MOST_UNSCORED:
            who = "the agent" if trial.player == "agent" else "the floor's random agent"
            raise UserError(
                f"even unperturbed, {who} got no score in {missing.sum()} of {len(values)} "
                "episodes; episodes.csv has their rows"
            )

    def baseline(stage: Stage) -> Baseline:
        nominal = scores[Trial(stage)]
        if floor is None:
            return Baseline(nominal, scores[Trial(stage, player="random")], share)
        return Baseline(nominal, np.full(len(nominal), floor), share)

    return {stage: baseline(stage) for stage in STAGES}


def _zoom(climb: Climb) -> set[int]:
    """A few rungs within the first step of the coarse scan that ends below the threshold."""
    curve = climb.curves["search"]
    for before, rung in itertools.pairwise(curve):
        if curve[rung].verdict == "errors" or curve[rung].margin.value < 0:
            return _between(before, rung, _ZOOM)
    return set()


def _guess(climb: Climb) -> set[int]:
    """Where the search expects the answer and the two ends of its interval."""
    curve, top = climb.curves["search"], climb.ladder.top
    n = climb.curves["confirm"][0].margin.n

    def shifted(probe: Probe, by: float) -> float:
        if probe.verdict == "errors":
            return -math.inf
        margin = probe.margin
        return margin.value + by * (margin.high - margin.value) * math.sqrt(margin.n / n)

    def place(by: float) -> float:
        zero = _first_zero({rung: shifted(probe, by) for rung, probe in curve.items()})
        return top if zero is None else zero

    centre = place(0)
    return {math.floor(place(-_HEADROOM)), round(centre), min(top, int(place(_HEADROOM)) + 1)}


def _tighten(climb: Climb) -> set[int]:
    """Rungs that would find a missing end of the interval, or shorten a loose one."""
    low, end, top = climb.low, climb.end, climb.ladder.top
    rungs = [rung for rung in climb.curves["confirm"] if rung]
    if low == top:
        return set()
    stride = max(2, rungs[-1] - rungs[0]) if rungs else 2  # It doubles as the search moves out.
    inside = [rung for rung in rungs if low < rung < (end or math.inf)]
    if low and end and not inside:
        return _between(low, end, 3)

    wanted = set() if end else {min(top, max(inside, default=low) + stride)}
    slack = _SLACK * ((end or max(inside, default=low)) - low)
    if (above := min(inside, default=end)) and (not low or above - low > slack):
        wanted.add(max((low + above) // 2, above - stride))
    if end and inside and end - inside[-1] > slack:
        wanted.add((inside[-1] + end) // 2)
    return wanted


def _between(low: int, high: int, count: int) -> set[int]:
    return set(np.linspace(low, high, count + 2)[1:-1].round().astype(int).tolist())


def _first_zero(margins: Mapping[int, float]) -> float | None:
    """The fractional rung at which the line through these points first goes below zero."""
    for (before, above), (rung, below) in itertools.pairwise(margins.items()):
        if below < 0:
            return before + (rung - before) * (above / (above - below) if above > 0 else 0)
    return None
