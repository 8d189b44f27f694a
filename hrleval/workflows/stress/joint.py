"""Searches all parameters together: for the worst score, and for the smallest change that breaks.

A *position* has an entry for each parameter: the share of its limit that it uses, with a minus sign
for a change downwards. A position's *size* is its Euclidean length, so that changing one parameter
as far as its limit has size 1.

CMA-ES proposes positions, which a few `scan` episodes score. Its best proposals are played again on
the `search` episodes, because the lowest of many noisy scores is partly luck. Only the answers are
played on the `confirm` episodes, so their intervals owe nothing to the search.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import cma
import numpy as np
from scipy.stats import qmc

from hrleval.trees import Array
from hrleval.workflows.stress import StrengthGrid, StressSettings
from hrleval.workflows.stress.result import (
    JointChange,
    JointResult,
    Limits,
    Replay,
    ScannedChange,
    score_and_share,
)
from hrleval.workflows.stress.search import (
    MOST_UNSCORED,
    Baseline,
    Play,
    Stage,
    Trial,
    TrialResult,
    search_grids,
)

_MOST_CORNERS = 32
_SPREAD_PER_PARAMETER = 8
_FINALISTS = 4
_OVERSHOOT = 1.2
"""The optimiser may go this far past the limits, and is clipped, so that it can reach a corner."""
_SHRINK = 0.85
"""Directions are compared at this share of the smallest size that is known to break the agent."""
_TOWARDS_NOMINAL = 1.5 ** -np.arange(1.0, 9)
_MOST_DESCENTS = 3
_LEAD_IN = 8
"""A line is searched from this many times short of where its break is expected."""


class JointSpace:
    """The box that the parameters' limits span, and the strengths at each position in it."""

    def __init__(self, grids: Sequence[StrengthGrid]) -> None:
        self._sides: dict[str, dict[bool, StrengthGrid]] = {}
        for grid in grids:
            self._sides.setdefault(grid.key, {})[grid.rising] = grid
        self.low = np.array([-1.0 if False in sides else 0.0 for sides in self._sides.values()])
        self.high = np.array([1.0 if True in sides else 0.0 for sides in self._sides.values()])

    @property
    def limits(self) -> dict[str, Limits]:
        """The ends of each parameter's range, by config key."""
        lows, highs = self.strengths(self.low), self.strengths(self.high)
        return {
            grid.key: Limits(grid.unit, grid.values[0], lows[grid.key], highs[grid.key])
            for grid in self._grids(self.high)
        }

    def clip(self, position: Array) -> Array:
        """Return the nearest position within the limits."""
        return np.clip(position, self.low, self.high)

    def strengths(self, position: Array) -> dict[str, float]:
        """Return the strengths at a position (parameters,), by config key."""
        grids = self._grids(position)
        return {g.key: g.at_share(abs(share)) for g, share in zip(grids, position, strict=True)}

    def rounded(self, position: Array) -> Array:
        """Return the position that is really played, as strengths are rounded and may be whole."""
        pairs = zip(self._grids(position), self.strengths(position).values(), strict=True)
        shares = [grid.distance(value) / grid.distance(grid.values[-1]) for grid, value in pairs]
        return np.copysign(shares, position)

    def extremes(self, generator: np.random.Generator) -> Array:
        """Return each parameter alone at each of its limits, and the corners, or some of them."""
        alone = [row for ends in (self.low, self.high) for row in np.diag(ends)]
        ends = np.stack([self.low, self.high], axis=1)
        if 2 ** len(ends) <= _MOST_CORNERS:
            corners = np.array(list(itertools.product(*ends)))
        else:
            corners = np.stack([generator.choice(pair, _MOST_CORNERS) for pair in ends], axis=1)
        positions = np.unique([*alone, *corners], axis=0)
        return positions[positions.any(axis=1)]

    def spread(self, generator: np.random.Generator) -> Array:
        """Return positions that cover the inside of the box evenly."""
        doublings = math.ceil(math.log2(_SPREAD_PER_PARAMETER * len(self.low)))
        unit = qmc.Sobol(len(self.low), seed=generator).random_base2(doublings)
        return self.low + (self.high - self.low) * unit

    def _grids(self, position: Array) -> list[StrengthGrid]:
        """Return the grid of the side that each entry lies on. At zero, either side will do."""
        return [
            sides.get(bool(share > 0)) or sides[not share > 0]
            for sides, share in zip(self._sides.values(), position, strict=True)
        ]


class Scanned(NamedTuple):
    """A position, with its mean score less the threshold. Errors make that margin infinite."""

    margin: float
    position: Array


class Confirmed(NamedTuple):
    """A position, with what the confirming episodes showed there."""

    position: Array
    result: TrialResult


def search_jointly(
    space: JointSpace,
    play: Play,
    baselines: Mapping[Stage, Baseline],
    settings: StressSettings,
    seed: int,
    replay: Replay,
) -> JointResult:
    """Find the worst position and the smallest that breaks the agent, and confirm both."""
    search = _JointSearch(space, play, baselines, settings, seed)
    worst = search.worst()
    smallest, holds = search.smallest(worst)

    def change(found: Confirmed) -> JointChange:
        strengths = space.strengths(found.position)
        return JointChange(
            strengths,
            dict(zip(strengths, (found.position + 0.0).tolist(), strict=True)),
            size_of(found.position),
            found.result.verdict,
            *score_and_share(found.result, baselines["confirm"]),
            *replay(strengths, found.result.worst),
        )

    # The scan's own few episodes may have no lead over the floor to take a share of.
    lead, scanned = baselines["confirm"].lead.value, []
    for margin, position in search.scanned:
        kept = settings.share + margin / lead if math.isfinite(margin) else None
        scanned.append(ScannedChange(space.strengths(position), size_of(position), kept))
    return JointResult(
        space.limits, change(worst), smallest and change(smallest), holds and change(holds), scanned
    )


class _JointSearch:
    """The stages of a joint search, which share what has been scanned so far."""

    def __init__(
        self,
        space: JointSpace,
        play: Play,
        baselines: Mapping[Stage, Baseline],
        settings: StressSettings,
        seed: int,
    ) -> None:
        self._space, self._play, self._baselines = space, play, baselines
        self._resolution = settings.resolution
        self._generations = settings.generations or 3 + len(space.low)
        self._generator = np.random.default_rng(seed)
        self._extremes = space.extremes(self._generator)
        self._known: dict[tuple[Any, ...], Scanned] = {}
        self._least: Array | None = None
        """The smallest change that broke the agent on the search's episodes too."""

    @property
    def scanned(self) -> list[Scanned]:
        """Every position that the scan has played, in order."""
        return list(self._known.values())

    def worst(self) -> Confirmed:
        """Survey the box, descend from its lowest position, and choose among the lowest found."""
        space = self._space
        survey = self._scan([*self._extremes, *space.spread(self._generator)])
        optimiser = self._optimiser(min(survey, key=_worst_first).position, 0.25)
        for _ in range(self._generations):
            proposals = optimiser.ask()
            optimiser.tell(proposals, _ranks(self._scan(map(space.clip, proposals))))
        finalists = sorted(self.scanned, key=_worst_first)[:_FINALISTS]
        position = min(self._recheck(finalists), key=_worst_first).position
        [scores] = self._scores("confirm", [position])
        return Confirmed(position, self._baselines["confirm"].judge(scores))

    def smallest(self, worst: Confirmed) -> tuple[Confirmed | None, Confirmed | None]:
        """Return the smallest change that clearly breaks, and one short of it that holds."""
        self._recheck_breaks(self.scanned, _FINALISTS)
        found = None
        if self._least is not None:
            direction = self._shrink()
            found = self._along(direction / np.abs(direction).max(), size_of(direction))
        size = size_of(worst.position)
        if worst.result.verdict != "broken" or not size:
            return found or (None, None)
        if found and size_of(found[0].position) <= size:
            return found
        # The search's few episodes chose a direction that does less harm on others.
        return self._along(worst.position, size) or (worst, None)

    def _shrink(self) -> Array:
        """Look for ever smaller changes that break the agent, and return the smallest.

        Each generation compares directions at one size, just short of the smallest that is known
        to break. Scores there are neither nominal nor at the floor, so they tell directions apart.
        """
        assert self._least is not None
        for _ in range(_MOST_DESCENTS):
            steps = self._scan(np.outer(_TOWARDS_NOMINAL, self._least))
            self._recheck_breaks(steps, _FINALISTS)
            if size_of(self._least) > size_of(steps[-1].position):
                break
        start = min(self._scan_directions([*self._extremes, self._least]), key=_worst_first)
        direction = start.position if start.position.any() else self._least
        optimiser = self._optimiser(direction / size_of(direction), 0.2)
        for _ in range(self._generations):
            proposals = optimiser.ask()
            optimiser.tell(proposals, _ranks(self._scan_directions(proposals)))
        return self._least

    def _scan_directions(self, directions: Sequence[Array]) -> list[Scanned]:
        assert self._least is not None
        size = _SHRINK * size_of(self._least)
        scanned = self._scan(self._at_size(direction, size) for direction in directions)
        self._recheck_breaks([min(scanned, key=_worst_first)], 1)
        return scanned

    def _recheck_breaks(self, scanned: Sequence[Scanned], most: int) -> None:
        """Play the smallest of these breaks again, since one unlucky episode can feign a break."""
        known = math.inf if self._least is None else size_of(self._least)
        smaller = [s for s in scanned if s.margin < 0 and 0 < size_of(s.position) < known]
        if smaller:
            self._recheck(sorted(smaller, key=lambda each: size_of(each.position))[:most])

    def _recheck(self, scanned: Sequence[Scanned]) -> list[Scanned]:
        """Score these positions on the search's episodes, and note the smallest that breaks."""
        positions = [each.position for each in scanned]
        again = list(map(Scanned, self._margins("search", positions), positions))
        breaks = [each.position for each in again if each.margin < 0 and each.position.any()]
        known = [] if self._least is None else [self._least]
        self._least = min([*known, *breaks], key=size_of, default=None)
        return again

    def _along(self, end: Array, expected: float) -> tuple[Confirmed, Confirmed] | None:
        """Search the line from nominal to `end`, as a single parameter is searched.

        If it breaks the agent, return its first position that clearly does and its last that
        clearly does not. The search begins a little short of the `expected` size of the break.
        """
        sizes = StrengthGrid.of("size", "own", 0.0, size_of(end), self._resolution).values
        grid = StrengthGrid("size", "own", (0.0, *(s for s in sizes if s >= expected / _LEAD_IN)))

        def at(size: float | None) -> Array:
            return self._space.rounded(self._at_size(end, size or 0))

        def play(trials: Sequence[Trial]) -> Sequence[Array]:
            return self._play([self._trial(trial.stage, at(trial.value)) for trial in trials])

        [line] = search_grids([grid], play, self._baselines)
        curve = line.curves["confirm"]
        if line.end is None or curve[line.end].verdict != "broken":
            return None
        broken, holding = (Confirmed(at(grid.values[i]), curve[i]) for i in (line.end, line.low))
        return broken, holding

    def _scores(self, stage: Stage, positions: Sequence[Array]) -> Sequence[Array]:
        """Play a stage's episodes at these positions, as one batch."""
        return self._play([self._trial(stage, position) for position in positions])

    def _trial(self, stage: Stage, position: Array) -> Trial:
        return Trial(stage, together=tuple(self._space.strengths(position).items()))

    def _margins(self, stage: Stage, positions: Sequence[Array]) -> list[float]:
        """Return each position's mean margin. An error is no score, so many make it infinite."""
        margins = []
        for scores in self._scores(stage, positions):
            each = scores - self._baselines[stage].thresholds
            is_judged = np.isnan(each).mean() <= MOST_UNSCORED
            margins.append(float(np.nanmean(each)) if is_judged else math.inf)
        return margins

    def _scan(self, positions: Iterable[Array]) -> list[Scanned]:
        """Score positions on the scan's episodes. Those that were played before are not again."""
        rounded = [self._space.rounded(position) for position in positions]
        new = {tuple(each): each for each in rounded if tuple(each) not in self._known}
        margins = self._margins("scan", list(new.values())) if new else []
        for (name, position), margin in zip(new.items(), margins, strict=True):
            self._known[name] = Scanned(margin, position)
        return [self._known[tuple(position)] for position in rounded]

    def _at_size(self, direction: Array, size: float) -> Array:
        """Return the position of this size in a direction, as far as the limits allow."""
        allowed = np.where(direction > 0, self._space.high, -self._space.low) * direction
        return self._space.clip(allowed * size / (size_of(allowed) or 1))

    def _optimiser(self, start: Array, spread: float) -> Any:
        """Return CMA-ES, at `start`, with first steps of `spread` times each parameter's range."""
        low, high = self._space.low, self._space.high
        beyond = (_OVERSHOOT - 1) * (high - low) / 2
        options = {
            "bounds": [low - beyond, high + beyond],
            "CMA_stds": high - low,
            "popsize": 4 + 2 * len(low),
            "randn": lambda *shape: self._generator.standard_normal(shape),
            "seed": math.nan,  # This keeps it away from NumPy's global generator.
            "signals_filename": "",  # Or it would take settings from a file in the current folder.
            "verbose": -9,
        }
        return cma.CMAEvolutionStrategy(start, spread, options)


def size_of(position: Array) -> float:
    """Return how large a joint change is: the root of the sum of its squared shares of limit."""
    return float(np.linalg.norm(position))


def _worst_first(scanned: Scanned) -> tuple[float, float]:
    """Sort by margin. Among equal scores, as at the floor, the smaller change says more."""
    return scanned.margin, size_of(scanned.position)


def _ranks(generation: Sequence[Scanned]) -> list[int]:
    """Return each proposal's place from the worst. CMA-ES needs no more, and takes no infinity."""
    order = sorted(range(len(generation)), key=lambda i: _worst_first(generation[i]))
    return np.argsort(order).tolist()
