"""Which of the variables that episodes drew move their result, and the region where it is worst.

In this module `harm` is a number for each episode that is higher where things went worse: 1 for a
failure and 0 otherwise, or a negated score. `units` names the independent sample that each episode
belongs to: its seed, or its task or route.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hrleval.trees import Array

FEWEST_UNITS = 20
"""With fewer independent samples than this, neither half of them could show anything."""

_MOST_BINS = 5
_UNITS_PER_BIN = 10
_DEPTH = 4
_SMALLEST_LEAF = 3
_MOST_FITTED = 20_000
"""More episodes than this would not move a region's edges, and would only slow the tree down."""
_HINT_OF_EDGE = 0.1
"""The searching half proposes an edge if it adds to the others at this risk."""
_RISK_OF_EXTRA_EDGE = 0.05
"""The held-out half must then bear each edge out at this one."""


@dataclass(frozen=True)
class Effect:
    """How much one variable, taken alone, moves a result."""

    bins: Array
    """The bin (episodes,) of each episode, from 0 for the variable's lowest values."""
    explained: float
    """The share of the result's variance that the bins explain, less what chance would."""
    p: float
    """The chance of so large a share if the variable had no effect, by an F test."""


def effect_of(variable: Array, result: Array, units: Array) -> Effect:
    """Measure a variable's effect (episodes,) on a result, whatever shape that effect has."""
    count = min(max(len(np.unique(units)) // _UNITS_PER_BIN, 2), _MOST_BINS)
    values, bins = np.unique(variable, return_inverse=True)
    if len(values) > count:
        edges = np.quantile(variable, np.arange(1, count) / count, method="lower")
        edges = np.minimum(edges, values[-2])  # Or a common highest value would leave one bin.
        bins = np.unique(np.searchsorted(edges, variable), return_inverse=True)[1]
    # Where units span several bins, luck that their episodes share only widens the error.
    labels, results = _by_unit(bins, result, units) or (bins, result)
    sizes, deviations = np.bincount(labels), results - results.mean()
    total = float(np.square(deviations).sum())
    between = float((np.bincount(labels, deviations) ** 2 / sizes).sum())
    freedom, left = len(sizes) - 1, len(results) - len(sizes)
    if not (np.ptp(results) > 0 and freedom and left):
        return Effect(bins, 0.0, 1.0)
    noise = max(total - between, 0) / left
    p = float(special.fdtrc(freedom, left, between / freedom / noise)) if noise else 0.0
    return Effect(bins, max(between - freedom * noise, 0) / total, p)


class Edge(NamedTuple):
    """One side of a region: a column of the variables is over a value, or else under it."""

    column: int
    is_over: bool
    value: float

    def holds(self, variables: Array) -> Array:
        """Return whether each episode (episodes,) is on the region's side of this edge."""
        return (variables[:, self.column] > self.value) == self.is_over


@dataclass(frozen=True)
class Region:
    """A box of variables that one half of the episodes chose, and the other half's test of it."""

    edges: Sequence[Edge]
    inside: Array
    """Whether each episode (episodes,) lies in the box."""
    held_out: Array
    """Whether each episode (episodes,) belongs to the half that had no part in choosing it."""
    p: float
    """The chance that the held-out episodes would be this much worse inside, with no effect."""


def worst_region(variables: Array, harm: Array, units: Array) -> Region | None:
    """Find the region of `variables` (episodes, columns) with the clearest excess of harm.

    Return `None` if the half that searches shows no difference at all.
    """
    names, unit_of = np.unique(units, return_inverse=True)
    generator = np.random.default_rng(0)
    held_out = generator.permutation(len(names))[unit_of] % 2 == 1
    rows = generator.permutation(np.flatnonzero(~held_out))[:_MOST_FITTED]
    edges = _EdgeFinder(variables[rows], harm[rows], units[rows]).find()
    if not edges:
        return None
    edges = _needed(
        edges, variables[held_out], harm[held_out], units[held_out], _RISK_OF_EXTRA_EDGE
    )
    inside = _within(edges, variables)
    return Region(edges, inside, held_out, _p(inside[held_out], harm[held_out], units[held_out]))


class _EdgeFinder:
    """Grows a decision tree, takes its most harmful node, and keeps the edges that it needs."""

    def __init__(self, variables: Array, harm: Array, units: Array) -> None:
        self._variables, self._harm, self._units = variables, harm, units
        # The tree works in float32, which would merge values that are large or close together.
        self._sorted = np.sort(variables, axis=0)
        columns = zip(self._sorted.T, variables.T, strict=True)
        self._ranks = np.stack([np.searchsorted(*column) for column in columns], axis=1)

    def find(self) -> list[Edge]:
        """Return the region's edges by column, the lower before the upper."""
        everywhere = np.ones(len(self._harm), bool)
        nodes = self._nodes(everywhere, range(self._variables.shape[1]), _DEPTH)
        if not nodes:
            return []
        edges = self._proposed(max(nodes, key=self._contrast))
        # A tree places its first cut before it knows the others, so each is placed once more.
        for place, edge in enumerate(edges):
            among = _within_others(edges, place, self._variables)
            stump = self._nodes(among, [edge.column], depth=1)
            edges[place] = next((new for [new] in stump if new.is_over == edge.is_over), edge)
        return sorted(self._proposed(edges), key=lambda edge: (edge.column, not edge.is_over))

    def _proposed(self, edges: list[Edge]) -> list[Edge]:
        return _needed(edges, self._variables, self._harm, self._units, _HINT_OF_EDGE)

    def _contrast(self, edges: Sequence[Edge]) -> float:
        """Return how well lying within these edges goes with harm, as a correlation."""
        inside = _within(edges, self._variables)
        return float(np.corrcoef(inside, self._harm)[0, 1]) if np.ptp(inside * 1) else 0.0

    def _nodes(self, among: Array, columns: Sequence[int], depth: int) -> list[list[Edge]]:
        """Fit a tree to some episodes and columns, and return each node as the edges above it."""
        from sklearn.tree import DecisionTreeRegressor  # It takes a second to load.

        harm = self._harm[among]
        if not (len(harm) and np.ptp(harm)):
            return []
        model = DecisionTreeRegressor(
            max_depth=depth, min_samples_leaf=_SMALLEST_LEAF, random_state=0
        )
        tree: Any = model.fit(
            self._ranks[among][:, columns], (harm - harm.mean()) / harm.std()
        ).tree_
        paths: dict[int, list[Edge]] = {0: []}
        for node in np.flatnonzero(tree.children_left >= 0).tolist():  # Parents come first.
            column = columns[tree.feature[node]]
            value = self._value_at(column, tree.threshold[node])
            paths[tree.children_left[node]] = [*paths[node], Edge(column, False, value)]
            paths[tree.children_right[node]] = [*paths[node], Edge(column, True, value)]
        return list(paths.values())[1:]

    def _value_at(self, column: int, rank: float) -> float:
        """Return the number with the fewest digits that cuts a column at this rank."""
        values = self._sorted[:, column]
        below = values[int(rank)]
        above = values[np.searchsorted(values, below, side="right")]
        middle = float(below + above) / 2
        # With many episodes the gap is tiny, but no edge is known to better than this.
        slack = 0.005 * (values[-1] - values[0]) if len(values) > 100 else 0
        shortest = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
        fitting = (v for v in shortest if below < v < above or abs(v - middle) < slack)
        return next((v for v in fitting if v not in (below, above)), middle)


def _needed(
    edges: Sequence[Edge], variables: Array, harm: Array, units: Array, risk: float
) -> list[Edge]:
    """Drop edges, weakest first, until each adds to what the others say at this risk."""
    edges = list(edges)
    while len(edges) > 1:
        inside, chances = _within(edges, variables), []
        for place in range(len(edges)):
            among = _within_others(edges, place, variables)
            chances.append(_p(inside[among], harm[among], units[among]))
        if max(chances) < risk:
            break
        del edges[int(np.argmax(chances))]
    return edges


def _within_others(edges: Sequence[Edge], place: int, variables: Array) -> Array:
    return _within([*edges[:place], *edges[place + 1 :]], variables)


def _within(edges: Sequence[Edge], variables: Array) -> Array:
    inside = np.ones(len(variables), bool)
    for edge in edges:
        inside &= edge.holds(variables)
    return inside


def _p(inside: Array, harm: Array, units: Array) -> float:
    """Test, on one side, whether harm is higher inside. Each unit counts once."""
    from scipy import stats  # scikit-learn has loaded it already.

    if inside.all() or not inside.any() or harm[inside].mean() <= harm[~inside].mean():
        return 1.0
    if whole_units := _by_unit(inside, harm, units):
        side, harm = whole_units
        if np.isin(harm, (0, 1)).all():  # Fisher's exact test.
            failed = harm[side].sum()
            return float(stats.hypergeom.sf(failed - 1, len(harm), harm.sum(), side.sum()))
        return float(stats.mannwhitneyu(harm[side], harm[~side], alternative="greater").pvalue)
    # Units lie on both sides, so each gives its part of the covariance of side and harm.
    products = (inside - inside.mean()) * (harm - harm.mean())
    parts = np.bincount(np.unique(units, return_inverse=True)[1], products)
    error = parts.std(ddof=1) / math.sqrt(len(parts))
    return float(special.stdtr(len(parts) - 1, -parts.mean() / error)) if error else 0.0


def _by_unit(labels: Array, values: Array, units: Array) -> tuple[Array, Array] | None:
    """Return each unit's label and mean value, or `None` if some unit has several labels."""
    _, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    if (labels != labels[first[unit_of]]).any():
        return None
    return labels[first], np.bincount(unit_of, values) / np.bincount(unit_of)
