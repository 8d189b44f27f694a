"""How much other decisions gain under the same low level.

With hindsight some decision nearly always does better, because it happens to dodge what the future
holds. That is no fault of the high level. So the search only serves to learn a rule, which sees no
more than the agent does. The rule is tuned on new episodes, and its gain is measured on yet others.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import ExtraTreesRegressor

from hrleval.evaluation.intervals import Estimate, mean_interval
from hrleval.evaluation.observers import Row
from hrleval.protocols import Episode
from hrleval.trees import Array
from hrleval.workflows.diagnose.branches import Branch, Record, Replayer
from hrleval.workflows.diagnose.decisions import Alternative, Decision, Decisions, Rule
from hrleval.workflows.diagnose.judge import Judge

_SEARCH_STEPS, _FEWEST_TRIES, _MOST_TRIES = 200_000, 300, 3000
_CONFIRM_STEPS, _FEWEST_EPISODES, _MOST_EPISODES = 80_000, 64, 400
_PER_DECISION = 4
"""Alternatives to one decision share its luck, which makes their differences clearer."""
_THRESHOLDS = (0.05, 0.4)
"""The gains that advice must promise, in standard deviations of the gains that the search saw."""
_SMALLEST, _LARGEST = 0.03, 2.0
"""The range of a goal's shift, in standard deviations of the goals that the high level set."""
_SHIFTS = 16
_FACTORS = (-1.0, 0.0, 0.5, 1.5, 2.0, 4.0)
"""A goal may also be multiplied, which suits one that is a displacement."""
_HUGE = 1e30


class Improvement(NamedTuple):
    """What the best rule that was found does for the return, on episodes that it has not seen."""

    gain: Estimate
    usual: Array
    """The returns of those episodes without the rule."""
    changes_options: bool
    tries: int
    """The number of other decisions that the search tried."""


def find_improvement(
    replayer: Replayer,
    hook: Decisions,
    decisions: Sequence[Decision],
    judge: Judge,
    new_episodes: Iterator[Episode],
    effort: float,
) -> Improvement | None:
    """Search, learn, tune and confirm. Return `None` if there was nothing else to decide."""
    records = list(dict.fromkeys(decision.record for decision in decisions))
    advisor = _LearnedAdvisor(decisions)
    if not (tried := _alternatives(decisions, advisor, judge, effort)):
        return None
    branches = [
        Branch.of(d.record, d.step, stop=judge.stop_after(d.step), change=change)
        for d, change in tried
    ]
    to_come = _mean_return_to_come(records)
    rows = replayer.play(branches, hook)
    gains = np.array([_gain(*pair, to_come) for pair in zip(branches, rows, strict=True)])
    rules = advisor.learn(tried, gains)

    length = np.mean([record.length for record in records])
    count = np.clip(_CONFIRM_STEPS / 2 / length, _FEWEST_EPISODES, _MOST_EPISODES)
    count = max(round(count * effort), _FEWEST_EPISODES)
    hook.advisor = advisor
    tuning = _returns(replayer, hook, rules, list(itertools.islice(new_episodes, count // 4)))
    best = rules[int(np.argmax(tuning.sum(axis=1)))]
    usual, ruled = _returns(
        replayer, hook, [Rule(), best], [*itertools.islice(new_episodes, count)]
    )
    hook.advisor = None
    if len(usual) < 2:
        return None
    return Improvement(mean_interval(ruled - usual), usual, best.for_options < np.inf, len(tried))


def cost_of(decision: Decision, stop: int) -> int:
    """Return about how many steps it takes to play a branch from a decision until `stop`."""
    record = decision.record
    return min(stop, record.length) - record.fork_before(decision.step)


def _alternatives(
    decisions: Sequence[Decision], advisor: "_LearnedAdvisor", judge: Judge, effort: float
) -> list[tuple[Decision, Alternative]]:
    """Draw decisions, whatever came of them, each with other options or other goals."""
    kinds = ["option"] * (len(decisions[0].preferences) > 1) + ["goal"] * advisor.shifts_goals
    cost = np.mean([cost_of(d, judge.stop_after(d.step)) for d in decisions])
    count = round(effort * np.clip(_SEARCH_STEPS / cost, _FEWEST_TRIES, _MOST_TRIES))
    random, tried = np.random.default_rng(0), []
    for kind in itertools.islice(itertools.cycle(kinds), count // _PER_DECISION):
        decision = decisions[int(random.integers(len(decisions)))]
        if kind == "option":
            options = random.permutation(len(decision.preferences))[:_PER_DECISION].tolist()
            tried += [(decision, Alternative(option=option)) for option in options]
        else:
            [others] = advisor.other_goals(decision.goal[None], random)
            goals = random.permutation(others)[:_PER_DECISION]
            tried += [(decision, Alternative(shift=goal - decision.goal)) for goal in goals]
    return tried


def _mean_return_to_come(records: Sequence[Record]) -> Array:
    """Return, for each step, the mean of what the episodes that get so far still earn."""
    longest = max(record.length for record in records)
    totals, counts = np.zeros((2, longest + 1))
    for record in records:
        totals[: record.length] += np.cumsum(record.rewards[::-1])[::-1]
        counts[: record.length] += 1
    return totals / np.maximum(counts, 1)


def _gain(branch: Branch, row: Row, to_come: Array) -> float:
    """Return what a branch gained over its record. To be still playing at the cut has its worth."""
    if row["outcome"] == "error":
        return np.nan
    record, stop = branch.record, branch.stop
    goes_on = row["length"] == stop and row["outcome"] != "terminated"
    worth = to_come[min(stop, len(to_come) - 1)]
    return row["return"] - sum(record.rewards[:stop]) + worth * (goes_on - (record.length > stop))


def _returns(
    replayer: Replayer, hook: Decisions, rules: Sequence[Rule], episodes: Sequence[Episode]
) -> Array:
    """Return the returns (rules, episodes), without the episodes in which any had an error."""
    branches = [Branch.of(Record(e, 1), change=rule) for rule in rules for e in episodes]
    returns = np.array([row["return"] for row in replayer.play(branches, hook)], float)
    returns = returns.reshape(len(rules), -1)
    return returns[:, np.isfinite(returns).all(axis=0)]


class _LearnedAdvisor:
    """Predicts what another option or goal gains, with a forest for each kind."""

    def __init__(self, decisions: Sequence[Decision]) -> None:
        goals = np.nan_to_num([decision.goal for decision in decisions])
        self.shifts_goals = goals.shape[1] > 0
        spread, size = goals.std(axis=0), np.abs(goals).mean(axis=0)
        self._scale = np.where(spread > 1e-6 * size, spread, size)
        if not self._scale.any():
            self._scale += 1
        # Goals that all lie in [-1, 1] are taken as normalised: the high level can set no others.
        self._limit = 1 if np.abs(goals).max(initial=0) <= 1 else np.inf

    def other_goals(self, goal: Array, random: np.random.Generator) -> Array:
        """Return alternatives (n, count, size) to the goals (n, size): shifted, and multiplied."""
        sizes = _SMALLEST * (_LARGEST / _SMALLEST) ** random.random((_SHIFTS // 2, 1))
        shifts = sizes * self._scale * random.standard_normal((_SHIFTS // 2, len(self._scale)))
        goal, factors = goal[:, None], np.array(_FACTORS)[:, None]
        others = np.concatenate([goal + shifts, goal - shifts, goal * factors], axis=1)
        return others.clip(-self._limit, self._limit)

    def learn(self, tried: Sequence[tuple[Decision, Alternative]], gains: Array) -> list[Rule]:
        """Fit the forests to what each alternative gained, and return the rules to choose from."""
        of_options, of_goals = [], []
        pairs = zip(tried, np.nan_to_num(gains), strict=True)
        for _, group in itertools.groupby(pairs, key=lambda pair: id(pair[0][0])):
            alike = [(decision, change, gain) for (decision, change), gain in group]
            # Against their own mean, options are free of the luck that the recorded one had.
            mean = np.mean([gain for _, change, gain in alike if change.shift is None] or [0])
            for decision, change, gain in alike:
                seen, preferences = decision.seen[None], decision.preferences[None]
                if change.shift is None:
                    of_options.append(
                        (_with_option(seen, preferences, [change.option]), gain - mean)
                    )
                else:
                    goal, shift = decision.goal[None], change.shift[None]
                    of_goals.append((_with_shift(seen, preferences, goal, shift), gain))
        rules = []
        if of_options:
            self._for_options, spread = _fitted(of_options)
            # Under the first, it also keeps a high level that samples to its favourite.
            rules += [Rule(for_options=share * spread) for share in (-1, *_THRESHOLDS)]
        if of_goals:
            self._for_goals, spread = _fitted(of_goals)
            rules += [Rule(for_goals=share * spread) for share in _THRESHOLDS]
        return rules

    def option(self, seen: Array, preferences: Array) -> tuple[Array, Array]:
        (rows, count), favourite = preferences.shape, preferences.argmax(axis=1)
        seen, preferences = seen.repeat(count, axis=0), preferences.repeat(count, axis=0)
        inputs = _with_option(seen, preferences, np.tile(np.arange(count), rows))
        worth = self._for_options.predict(inputs).reshape(rows, count)
        return worth.argmax(axis=1), worth.max(axis=1) - worth[np.arange(rows), favourite]

    def goal(self, seen: Array, preferences: Array, goal: Array) -> tuple[Array, Array]:
        others = self.other_goals(goal, np.random.default_rng(1))  # The same offer every time.
        rows, count, size = others.shape
        seen, preferences, goal = (x.repeat(count, axis=0) for x in (seen, preferences, goal))
        inputs = _with_shift(seen, preferences, goal, others.reshape(-1, size) - goal)
        gains = self._for_goals.predict(inputs).reshape(rows, count)
        return others[np.arange(rows), gains.argmax(axis=1)], gains.max(axis=1)


def _fitted(examples: Sequence[tuple[Array, float]]) -> tuple[ExtraTreesRegressor, float]:
    """Return a forest for pairs of inputs (1, columns) and gains, and the spread of those gains."""
    inputs, gains = zip(*examples, strict=True)
    forest = ExtraTreesRegressor(24, min_samples_leaf=4, random_state=0)
    return forest.fit(np.concatenate(inputs), gains), float(np.std(gains))


def _with_option(seen: Array, preferences: Array, option: Sequence[int] | Array) -> Array:
    """Return a forest's inputs: the situation, and the option with its rank among the others."""
    own = preferences[np.arange(len(seen)), option]
    rank = (preferences > own[:, None]).sum(axis=1)
    is_option = np.eye(preferences.shape[1])[option]
    return as_inputs(seen, preferences.argmax(axis=1), rank, option, is_option)


def _with_shift(seen: Array, preferences: Array, goal: Array, shift: Array) -> Array:
    """Return a forest's inputs: the situation, the high level's own goal, and the other."""
    favourite = preferences.argmax(axis=1) if preferences.size else np.zeros(len(seen))
    along, size = (goal * shift).sum(axis=1), np.abs(shift).sum(axis=1)
    return as_inputs(seen, favourite, goal, shift, goal + shift, along, size)


def as_inputs(*columns: ArrayLike) -> Array:
    """Join columns into the finite table that a model takes."""
    return np.nan_to_num(np.column_stack(columns)).clip(-_HUGE, _HUGE)
