"""Tests the low level alone, on goals that are known to be within reach.

A high level may ask for the impossible, so missing its goals proves nothing. Each test goal is a
state that the robot has visited, from the same start and in the time until the next decision: under
the low level's own actions, or under sampled ones. Of those states, the test takes the one nearest
to what the high level asked for, so that it is a goal that the task needs.

A gentle skill covers only part of the way to any goal, and a high level that was trained on it asks
for more than it wants. That pair is sound. So a goal is missed only if the skill falls short of it
under the high level's own goal too.

The world may be random, and a state may have been visited by luck. So a goal is missed only by more
than the scatter that the same actions show.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict

from hrleval.analysis.diagnosis import Detour
from hrleval.evaluation.intervals import Estimate, clustered_interval
from hrleval.evaluation.observers import Row
from hrleval.trees import Array
from hrleval.workflows.diagnose.branches import Branch, Replayer
from hrleval.workflows.diagnose.decisions import Alternative, Decision, Decisions
from hrleval.workflows.diagnose.detours import Detours
from hrleval.workflows.diagnose.high_level import as_inputs, cost_of

_MISSED = 0.5
"""A goal is missed if more than this share of the way to it is left at the next decision."""

_STEPS, _FEWEST_GOALS, _MOST_GOALS = 40_000, 40, 160
_DETOURS = 12
_PROBE = 0.1
"""The shift that shows how each entry of the tapped goal moves the raw one."""
_EXACT = 0.05
"""A test counts only if the agent reports the meant goal, to this share of its distance."""
_ALLOWED_SCATTER = 1.25
"""Gaussian scatter exceeds this multiple of its root mean square about one time in five."""
_FEWEST_TESTS, _FOLDS = 10, 3


class _Start(NamedTuple):
    """A decision, and the step of the one after it."""

    decision: Decision
    until: int

    def branch(self, change: object = None) -> Branch:
        """Play on for one more step, since an agent reports the features that it acts on."""
        decision = self.decision
        return Branch.of(decision.record, decision.step, stop=self.until + 1, change=change)


class _Test(NamedTuple):
    start: _Start
    goal: Array
    """In raw units, with NaN for the features that do not count."""
    shift: Array
    distance: float
    usually_left: float
    """How far from the goal the episode got to be with the high level's own goal."""


def missed_goals(
    replayer: Replayer, hook: Decisions, episodes: Sequence[Sequence[Decision]], effort: float
) -> Estimate | None:
    """Return the share of reachable goals that are missed, or `None` if too few can be tested."""
    starts = [_Start(d, later.step) for own in episodes for d, later in itertools.pairwise(own)]
    if not starts or not starts[0].decision.goal.size or not replayer.agent.features:
        return None
    ruler = _Ruler(replayer, [start.decision for start in starts])
    starts = _sample(starts, ruler, effort)
    detours = Detours(replayer, [own[0].record for own in episodes])
    random, size = np.random.default_rng(0), starts[0].decision.goal.size
    branches = []
    for start in starts:
        steps = start.until - start.decision.step
        branches += [start.branch(Alternative(shift=shift)) for shift in _PROBE * np.eye(size)]
        branches += [start.branch(detours.draw(random, steps)) for _ in range(_DETOURS)]
        branches.append(start.branch())
    played = replayer.play(branches, hook, detours)
    if (scatter := _scatter(starts, branches, played, ruler)) is None:
        return None
    rows, tests = iter(played), []
    for start in starts:
        probes, visits = [*itertools.islice(rows, size)], [*itertools.islice(rows, _DETOURS + 1)]
        if test := _test_from(start, probes, visits, ruler):
            tests.append(test)
    # A goal that is hardly away from the start would only measure the noise.
    typical = np.median([test.distance for test in tests]) if tests else 0
    tests = [test for test in tests if test.distance >= typical / 2]

    missed, clusters = [], []
    played = replayer.play([t.start.branch(Alternative(shift=t.shift)) for t in tests], hook)
    for test, row in zip(tests, played, strict=True):
        is_whole = row["outcome"] != "error" and row["length"] > test.start.until
        if is_whole and ruler.distance(test.goal, row["target"]) <= _EXACT * test.distance:
            luck = _ALLOWED_SCATTER * ruler.distance(test.goal, test.goal + scatter)
            left = min(ruler.distance(test.goal, row["reached"]), test.usually_left)
            missed.append(left > max(_MISSED * test.distance, luck))
            clusters.append(test.start.decision.record.episode.index)
    if len(missed) < _FEWEST_TESTS or len(set(clusters)) < _FOLDS:
        return None
    return clustered_interval(np.array(missed, float), clusters, is_rate=True)


class _Ruler:
    """Measures each feature by how far the high level's goals typically ask it to move."""

    def __init__(self, replayer: Replayer, decisions: Sequence[Decision]) -> None:
        self._is_angle = np.isin(replayer.agent.features, replayer.agent.angular_features)
        asked = np.array([self.difference(d.target, d.achieved) for d in decisions])
        count = np.maximum(np.isfinite(asked).sum(axis=0), 1)
        typical = np.sqrt(np.nansum(np.square(asked), axis=0) / count)
        self._unit = np.where(typical > 0, typical, np.inf)

    def difference(self, goal: Array, features: Sequence[float] | Array) -> Array:
        apart = goal - np.asarray(features)
        return np.where(self._is_angle, (apart + math.pi) % math.tau - math.pi, apart)

    def distance(self, goal: Array, features: Sequence[float] | Array) -> float:
        """Return the distance over the features that the goal does not leave free."""
        return math.sqrt(np.nansum(np.square(self.difference(goal, features) / self._unit)))


def _sample(starts: Sequence[_Start], ruler: _Ruler, effort: float) -> list[_Start]:
    """Draw some of the decisions that ask for a real move, as many as the budget allows."""
    asked = np.array([ruler.distance(s.decision.target, s.decision.achieved) for s in starts])
    moving = np.flatnonzero(asked >= np.quantile(asked, 0.9) / 2)
    branches = starts[0].decision.goal.size + _DETOURS + 2
    cost = branches * np.mean([cost_of(start.decision, start.until + 1) for start in starts])
    count = max(effort * min(_STEPS / cost, _MOST_GOALS), _FEWEST_GOALS)
    return [starts[i] for i in np.random.default_rng(0).permutation(moving)[: round(count)]]


def _scatter(
    starts: Sequence[_Start], branches: Sequence[Branch], rows: Sequence[Row], ruler: _Ruler
) -> Array | None:
    """Return how far (features,) a held action's outcome lies from what its start foretells.

    It is a model's error on episodes that it has not seen, so it can only overstate the luck.
    """
    by_step = {(start.decision.record, start.decision.step): start for start in starts}
    inputs, moves, episodes = [], [], []
    for branch, row in zip(branches, rows, strict=True):
        (decision, until), detour = by_step[branch.record, branch.start], branch.change
        is_held = isinstance(detour, Detour) and detour.weight == 1
        if is_held and "reached" in row and row["length"] > until:
            push = detour.steps * np.array(detour.action)
            inputs.append(np.r_[decision.seen, detour.steps, detour.action, push])
            moves.append(ruler.difference(np.array(row["reached"]), decision.achieved))
            episodes.append(branch.index)
    if len(set(episodes)) < _FOLDS or len(episodes) < _FEWEST_TESTS:
        return None
    table, targets = as_inputs(np.array(inputs)), np.nan_to_num(moves)
    errors = []
    for model in RidgeCV(), ExtraTreesRegressor(16, min_samples_leaf=2, random_state=0):
        known = targets.ravel() if targets.shape[1] == 1 else targets
        foretold = cross_val_predict(model, table, known, groups=episodes, cv=GroupKFold(_FOLDS))
        errors.append(np.sqrt(np.square(foretold - known).mean(axis=0)))
    return np.min(errors, axis=0).reshape(-1)


def _test_from(
    start: _Start, probes: Sequence[Row], visits: Sequence[Row], ruler: _Ruler
) -> _Test | None:
    """Choose the test goal among the visited states, and find the shift that sets it.

    The last of the `visits` is the unchanged episode.
    """
    decision = start.decision
    visited = [r["reached"] for r in visits if "reached" in r and r["length"] > start.until]
    if not visited or any(row["outcome"] == "error" for row in (*probes, visits[-1])):
        return None
    # The tap may be in other units than the features, and may not reach all of them.
    moved = [ruler.difference(np.array(row["target"]), decision.target) for row in probes]
    slopes = np.nan_to_num(moved).T / _PROBE
    asked = np.where(slopes.any(axis=1), decision.target, np.nan)
    nearest = min(visited, key=lambda features: ruler.distance(asked, features))
    goal = np.where(np.isnan(asked), np.nan, nearest)
    shift = np.linalg.lstsq(slopes, np.nan_to_num(ruler.difference(goal, asked)), rcond=None)[0]
    distance = ruler.distance(goal, decision.achieved)
    usually_left = ruler.distance(goal, visits[-1]["reached"])
    return _Test(start, goal, shift, distance, usually_left) if distance > 0 else None
