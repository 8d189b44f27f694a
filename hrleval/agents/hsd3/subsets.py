"""The subset grammar: which combinations of goal features the high level chooses between.

A subset is text such as `0,3+4`: groups joined by commas, each of feature ids joined by pluses.
Its rank counts groups. The order of a list of subsets indexes policy heads: it is the original's.
The choice itself is made by `decide` in `agent.py`.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.errors import UserError
from hrleval.io.console import warn

MAX_SUBSETS = 10_000

_MAX_GROUPS = 256
_NUMERIC = re.compile(r"[0-9#+\-\s]+")
_TORSO = r"root|torso:|:"
_TORSO_WORDS = {
    **{"rootz:p": "height", "rootx:p": "forward", "rooty:p": "pitch"},
    **{"root:pz": "height", "root:px": "forward", "root:py": "sideways"},
    **{"root:tz": "heading", "root:sy": "pitch", "root:sx": "roll"},
}
"""What the torso's features are called, on the Walker and on the Humanoid."""


def feature_ids(subset: str) -> list[int]:
    """The features that a subset or a `#`-separated list names, each once, ascending."""
    parts = [part.strip() for part in re.split(r"[,#+\-]", subset)]
    if not all(part.isdecimal() and len(part) < 10 for part in parts):
        raise UserError(f"'{subset}' is not a list of feature ids, such as 0#3+4")
    return sorted({int(part) for part in parts})


def labels(subsets: Sequence[str], space: GoalSpace) -> dict[str, str]:
    """Names that people can read, such as `height + left foot` for `0,3+4`.

    There are none if two subsets would get the same.
    """
    named = {subset: " + ".join(_words_for(feature_ids(subset), space)) for subset in subsets}
    return named if len(set(named.values())) == len(named) else {}


def _words_for(ids: Sequence[int], space: GoalSpace) -> list[str]:
    """A word for each feature, or one for a body such as `left_foot` if all of its are there."""
    names, words = [space.features[i].name for i in ids], []
    for name in names:
        body, _, axis = name.partition(":")
        of_body = {f.name for f in space.features if f.name.startswith(f"{body}:")}
        spelt = body if of_body <= set(names) else f"{body} {axis.removeprefix('p') or axis}"
        words.append(_TORSO_WORDS.get(name, spelt.replace("_", " ").strip()))
    return list(dict.fromkeys(words))


def parse(spec: str, space: GoalSpace, rank_min: int = 1, rank_max: int = 99) -> list[str]:
    """Every combination of the spec's groups within the rank bounds.

    The spec is `0#1#3+4` (groups of ids), `all`, `torso`, or a pattern for the start of features'
    names. A bound of zero or less gives the single groups alone.
    """
    usable = [group for group in _groups(spec, space) if _usable(group, space)]
    groups = ["+".join(map(str, group)) for group in usable]
    if len(groups) < max(rank_min, 1):
        raise UserError(f"'{spec}' gives {len(groups)} groups, fewer than rank {max(rank_min, 1)}")
    if len(groups) > _MAX_GROUPS:
        raise UserError(
            f"the subsets are made of {len(groups):,} groups; the limit is {_MAX_GROUPS}"
        )
    if min(rank_min, rank_max) <= 0:
        return groups
    ranks = range(rank_min, min(rank_max, len(groups)) + 1)
    count = sum(math.comb(len(groups), rank) for rank in ranks)
    if not 0 < count <= MAX_SUBSETS:
        raise UserError(
            f"'{spec}' at ranks {rank_min} to {rank_max} gives {count:,} subsets; "
            f"it must give 1 to {MAX_SUBSETS:,}"
        )
    found: list[str] = []
    for rank in ranks:
        found += map(",".join, itertools.combinations(groups, rank))
    return found


def refuse_unknown_features(spec: str, space: GoalSpace) -> None:
    """Refuse a spec with a feature id that the goal space lacks.

    `parse` drops such a group, as the original does, so that the original's configs still give the
    subsets that their checkpoints were trained on. New training must not lose a group to a typo.
    """
    highest = max(feature_ids(spec)) if _NUMERIC.fullmatch(spec) else 0
    if highest >= len(space.features):
        raise UserError(
            f"agent.subsets names feature {highest}, but the goal space's features are "
            f"0 to {len(space.features) - 1}"
        )


def from_scores(
    scores: Mapping[str, float], eps: float, rank_min: int = 1, rank_max: int = 99
) -> list[str]:
    """`from_lo`: the subsets on which a skill scored at least `1 - eps`, within the rank bounds."""
    kept = [subset for subset, score in scores.items() if subset != "total" and score >= 1 - eps]
    kept.sort(key=lambda subset: (_rank(subset), _natural_order(subset)))
    return within_ranks(kept, rank_min, rank_max)


def within_ranks(subsets: Sequence[str], rank_min: int, rank_max: int) -> list[str]:
    """The subsets whose rank is within the bounds. A bound of zero or less does not apply."""
    highest = rank_max if rank_max > 0 else math.inf
    kept = [subset for subset in subsets if rank_min <= _rank(subset) <= highest]
    if not kept:
        raise UserError(
            f"none of the skill's {len(subsets)} subsets has rank {rank_min} to {highest}"
        )
    return kept


def task_map(subsets: Sequence[str]) -> dict[int, int]:
    """Each used feature's place in the skill's goal, numbered in ascending order of id."""
    used = sorted({feature for subset in subsets for feature in feature_ids(subset)})
    return {feature: place for place, feature in enumerate(used)}


def _groups(spec: str, space: GoalSpace) -> list[list[int]]:
    if _NUMERIC.fullmatch(spec):
        return [feature_ids(group) for group in spec.split("#")]
    try:
        pattern = re.compile({"all": "", "torso": _TORSO}.get(spec, spec))
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"'{spec}' is neither feature ids nor a valid pattern: {error}") from error
    return [[i] for i, feature in enumerate(space.features) if pattern.match(feature.name)]


def _usable(group: list[int], space: GoalSpace) -> bool:
    features = space.features
    usable = all(i < len(features) and features[i].low < features[i].high for i in group)
    if not usable:
        warn(f"dropping group {group}: a feature is unknown or has no range")
    return usable


def _rank(subset: str) -> int:
    return subset.count(",") + 1


def _natural_order(text: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]
