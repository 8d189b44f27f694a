"""The goals on which a skill is tested: the benchmark's ranges and subsets, and a fixed list."""

import functools
import itertools
from typing import NamedTuple

from numpy.random import RandomState

from hrleval.protocols import Case


class GoalList(NamedTuple):
    """The goals that one robot can be given. Features are known by their numbers."""

    ranges: tuple[tuple[float, float], ...]
    groups: tuple[str, ...]
    """Features that are asked for together."""
    relative: tuple[int, ...]
    """Features whose goal is a displacement from the start."""
    angles: tuple[int, ...] = ()

    def subsets(self) -> list[tuple[str, ...]]:
        """Return every combination of groups, the smallest first."""
        ranks = range(1, len(self.groups) + 1)
        return [chosen for rank in ranks for chosen in itertools.combinations(self.groups, rank)]

    def draw(self, subset: tuple[str, ...], random: RandomState) -> dict[int, float]:
        """Return a value for each feature of the subset, uniform in its range."""
        features = sorted({int(i) for group in subset for i in group.split("+")})
        return {i: float(random.uniform(*self.ranges[i])) for i in features}

    @functools.cache  # noqa: B019
    def cases(self, per_subset: int) -> tuple[Case, ...]:
        """Return the fixed list of goals.

        It cycles through the subsets, so a shorter list is the start of a longer one.
        """
        random = RandomState(0)
        return tuple(
            Case({"goal": self.draw(subset, random)}, {"subset": ",".join(subset)})
            for subset in self.subsets() * per_subset
        )


_HEIGHT, _TRAVEL = (0.95, 1.5), (-3.0, 3.0)
_WALKER = GoalList(
    ranges=(_HEIGHT, _TRAVEL, (-1.3, 1.3), *2 * [(-0.72, 0.99), (-1.3, 0.0)]),
    groups=("0", "1", "2", "3+4", "5+6"),
    relative=(1,),
)
_HUMANOID = GoalList(
    ranges=(
        *(_TRAVEL, _TRAVEL, _HEIGHT),
        *((-1.57, 1.57), (-1.57, 1.57), (-0.5, 0.5)),
        *2 * [(-1.0, 1.0), (-1.0, 1.0), (-1.0, 0.2)],
    ),
    groups=("0+3", "2+3", "3+4", "3+6+7+8", "3+9+10+11"),
    relative=(0, 1),
    angles=(3,),
)


def of(robot: str) -> GoalList:
    """Return the goals of the robot with this name."""
    return _WALKER if robot == "walker" else _HUMANOID
