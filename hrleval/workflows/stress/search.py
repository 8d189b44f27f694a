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
from hrleval.evaluation.intervals import Estimate, clustered_interval, mean_interval
from hrleval.trees import Array
from hrleval.workflows.stress import StrengthGrid

Stage: TypeAlias = Literal["scan", "search", "confirm"]
"""Each stage has its own episodes. Only a joint search has a `scan`, which has the fewest."""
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
    """One stage's episodes, with the parameter `key` at `value`, or unperturbed without a key."""

    stage: Stage
    key: str | None = None
    value: float | None = None
    player: Literal["agent", "random"] = "agent"
    together: tuple[tuple[str, float], ...] = ()
    """In a joint search, the key and value of every parameter, in place of `key` and `value`."""


Play: TypeAlias = Callable[[Sequence[Trial]], Sequence[Array]]
"""Plays trials as one batch, and gives each one's scores (episodes,), NaN where there is none."""


@dataclass(frozen=True)
class TrialResult:
    """What one trial showed."""

    score: Estimate
    margin: Estimate
    verdict: Verdict
    worst: int
    """The position of the episode that fell furthest below its own threshold."""


Curve: TypeAlias = dict[int, TrialResult]
"""The trials of one stage, by level in ascending order."""


@dataclass(frozen=True)
class Baseline:
    """The scores that a stage's episodes are measured against."""

    nominal: Array
    """The agent's unperturbed scores (episodes,)."""
    floor: Array
    """The scores (episodes,) that count as nothing."""
    share: float
    clusters: Array | None = None
    """Each episode's task or route (episodes,), if some episodes share one."""

    @property
    def lead(self) -> Estimate:
        """The agent's mean lead over the floor."""
        return self.mean(self.nominal - self.floor)

    @property
    def thresholds(self) -> Array:
        """The score (episodes,) below which each episode counts as broken."""
        return self.floor + self.share * (self.nominal - self.floor)

    def mean(self, scores: Array) -> Estimate:
        """Return the mean of the scores (episodes,) that are not NaN, with its interval."""
        known = ~np.isnan(scores)
        if self.clusters is None or not known.any():
            return mean_interval(scores[known])
        return clustered_interval(scores[known], self.clusters[known])

    def judge(self, scores: Array) -> TrialResult:
        """Decide whether the agent holds, given one trial's scores (episodes,).

        Crashes fall on the hardest episodes, so leaving them out would flatter the agent. It holds
        only if it also does with each episode that has no score counted at the floor.
        """
        unscored, margins = np.isnan(scores), scores - self.thresholds
        margin = self.mean(margins)
        cautious = self.mean(np.where(unscored, self.floor, scores) - self.thresholds)
        verdict: Verdict = "unsure"
        if unscored.mean() > MOST_UNSCORED or margin.n < 2:
            verdict = "errors"
        elif margin.high < 0:
            verdict = "broken"
        elif margin.low >= 0 and cautious.low >= 0:
            verdict = "holds"
        worst = int(np.argmin(np.nan_to_num(margins, nan=np.inf)))
        return TrialResult(self.mean(scores), margin, verdict, worst)


@dataclass(frozen=True)
class ThresholdSearch:
    """The search along one grid of strengths, with all that its trials have shown so far."""

    grid: StrengthGrid
    baselines: Mapping[Stage, Baseline]
    curves: dict[Stage, Curve]

    @property
    def low(self) -> int:
        """The level up to which every confirmed one clearly holds."""
        curve = self.curves["confirm"]
        return max(itertools.takewhile(lambda level: curve[level].verdict == "holds", curve))

    @property
    def end(self) -> int | None:
        """The first level that is confirmed broken, or that errors keep from being judged."""
        ends = (r for r, p in self.curves["confirm"].items() if p.verdict in ("broken", "errors"))
        return next(ends, None)

    @property
    def crossing(self) -> float | None:
        """Where, between two confirmed levels, the mean margin first turns negative."""
        judged = itertools.takewhile(
            lambda item: item[1].verdict != "errors", self.curves["confirm"].items()
        )
        return _first_zero({level: tried.margin.value for level, tried in judged})


def search_grids(
    grids: Sequence[StrengthGrid], play: Play, baselines: Mapping[Stage, Baseline]
) -> list[ThresholdSearch]:
    """Search all grids at once, so that their trials share each batch."""
    nominal = {stage: baselines[stage].judge(baselines[stage].nominal) for stage in STAGES}
    searches = [
        ThresholdSearch(grid, baselines, {stage: {0: nominal[stage]} for stage in STAGES})
        for grid in grids
    ]

    def try_levels(stage: Stage, choose: Callable[[ThresholdSearch], set[int]]) -> bool:
        """Play the chosen levels of all searches as one batch. Return whether any was new."""
        new, trials = [], []
        for searched in searches:
            for level in sorted(choose(searched) - searched.curves[stage].keys()):
                new.append((searched, level))
                trials.append(Trial(stage, searched.grid.key, searched.grid.values[level]))
        for (searched, level), scores in zip(new, play(trials) if new else (), strict=True):
            curve = searched.curves[stage] | {level: baselines[stage].judge(scores)}
            searched.curves[stage] = dict(sorted(curve.items()))
        return bool(new)

    try_levels("search", lambda searched: searched.grid.coarse())
    try_levels("search", _zoom)
    try_levels("confirm", _guess)
    while try_levels("confirm", _tighten):
        pass
    return searches


def play_baselines(
    play: Play, share: float, floor: float | None, clusters: Mapping[Stage, Array | None]
) -> dict[Stage, Baseline]:
    """Play each stage unperturbed. With no `floor`, random actions on the same episodes give it.

    `clusters` names the stages. It holds the task or route of each of their episodes, which is then
    the unit of every interval, or `None` where episodes share none.
    """
    trials = [Trial(stage) for stage in clusters]
    if floor is None:
        trials += [Trial(stage, player="random") for stage in clusters]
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
            floors = scores[Trial(stage, player="random")]
        else:
            floors = np.full(len(nominal), floor)
        return Baseline(nominal, floors, share, clusters[stage])

    return {stage: baseline(stage) for stage in clusters}


def _zoom(searched: ThresholdSearch) -> set[int]:
    """Choose a few levels within the first step of the coarse scan that ends below threshold."""
    curve = searched.curves["search"]
    for before, level in itertools.pairwise(curve):
        if curve[level].verdict == "errors" or curve[level].margin.value < 0:
            return _between(before, level, _ZOOM)
    return set()


def _guess(searched: ThresholdSearch) -> set[int]:
    """Choose the levels at which the scan expects the answer and the two ends of its interval."""
    curve, top = searched.curves["search"], searched.grid.top
    n = searched.curves["confirm"][0].margin.n

    def shifted(tried: TrialResult, by: float) -> float:
        if tried.verdict == "errors":
            return -math.inf
        margin = tried.margin
        return margin.value + by * (margin.high - margin.value) * math.sqrt(margin.n / n)

    def place(by: float) -> float:
        zero = _first_zero({level: shifted(tried, by) for level, tried in curve.items()})
        return top if zero is None else zero

    centre = place(0)
    return {math.floor(place(-_HEADROOM)), round(centre), min(top, int(place(_HEADROOM)) + 1)}


def _tighten(searched: ThresholdSearch) -> set[int]:
    """Choose levels that would find a missing end of the interval, or shorten a loose one."""
    low, end, top = searched.low, searched.end, searched.grid.top
    levels = [level for level in searched.curves["confirm"] if level]
    if low == top:
        return set()
    stride = max(2, levels[-1] - levels[0]) if levels else 2  # It doubles as the search moves out.
    inside = [level for level in levels if low < level < (end or math.inf)]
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
    """Return up to `count` levels, evenly spaced between two others."""
    return set(np.linspace(low, high, count + 2)[1:-1].round().astype(int).tolist())


def _first_zero(margins: Mapping[int, float]) -> float | None:
    """Return the fractional level at which the line through these margins first goes below zero."""
    for (before, above), (level, below) in itertools.pairwise(margins.items()):
        if below < 0:
            return before + (level - before) * (above / (above - below) if above > 0 else 0)
    return None
