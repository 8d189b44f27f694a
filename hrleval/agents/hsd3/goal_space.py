"""Goal spaces: the features that a skill can be asked to steer, and their normalisation."""

from collections import Counter
from functools import cached_property

import numpy as np

from hrleval.errors import UserError
from hrleval.settings import Index, Settings, settings
from hrleval.trees import Array

_WIDTH_EPSILON = 1e-7


@settings
class Feature(Settings):
    """One number that a goal can name."""

    name: str
    """For tables, and for the subset grammar's patterns."""
    low: float
    """The value that a normalised goal of -1 stands for."""
    high: float
    """The value that +1 stands for."""
    delta: bool = False
    """Whether goals are relative to the feature's value when they are set."""
    twist: bool = False
    """Whether it is an angle, whose differences wrap around."""
    index: Index | None = None
    """The entry of the observation that is its value."""
    key: str | None = None
    """The part of a dictionary observation that `index` counts in; by default the robot's."""
    function: str | None = None
    """In place of `index`, `module:function` from a batch of observations to a number for each."""

    def __post_init__(self) -> None:
        if self.high < self.low:
            raise UserError(f"feature '{self.name}' has high {self.high} below low {self.low}")
        if self.function and self.index is not None:
            raise UserError(f"feature '{self.name}' takes an index or a function, not both")
        if self.key and self.index is None:
            raise UserError(f"feature '{self.name}' has a key, so it needs an index too")


@settings
class GoalSpace(Settings):
    """Features, numbered in order. The normalised value of feature s is `psi * s + offset`."""

    features: tuple[Feature, ...]
    """Feature i is entry i of `key`, unless it has an index or a function of its own."""
    key: str = "goal_features"
    """The part of the observation that holds the features' values. The high level never sees it."""
    robot_key: str = "observation"
    """The part of the observation that the skill sees. Every other part is the task's."""
    hidden: tuple[Index, ...] = ()
    """Entries of that part which the skill does not see: the horizontal position."""

    def __post_init__(self) -> None:
        names = Counter(feature.name for feature in self.features)
        if not names:
            raise UserError("it has no features")
        if twice := [name for name, count in names.items() if count > 1]:
            raise UserError(f"two features are called '{twice[0]}'")
        if self.key == self.robot_key:
            raise UserError(f"key and robot_key are both '{self.key}'; give each feature an index")

    def place_of(self, number: int) -> tuple[str, int]:
        """The part of the observation, and its entry, that holds a feature with no function."""
        feature = self.features[number]
        if feature.index is None:
            return self.key, number
        return feature.key or self.robot_key, feature.index

    @cached_property
    def psi_inverse(self) -> Array:
        return np.array([f.high - f.low + _WIDTH_EPSILON for f in self.features]) / 2

    @cached_property
    def offset_inverse(self) -> Array:
        return np.array([f.low for f in self.features]) + self.psi_inverse

    @cached_property
    def psi(self) -> Array:
        return 1 / self.psi_inverse

    @cached_property
    def offset(self) -> Array:
        return -self.offset_inverse * self.psi

    def normalise(self, values: Array) -> Array:
        return self.psi * values + self.offset

    def denormalise(self, normalised: Array) -> Array:
        return self.psi_inverse * normalised + self.offset_inverse


def wrap(angle: Array) -> Array:
    """The same angle in [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def walker() -> GoalSpace:
    """The Walker's `bodyfeet` goal space."""
    torso = [
        Feature(name="rootz:p", low=0.95, high=1.5),
        Feature(name="rootx:p", low=-3, high=3, delta=True),
        Feature(name="rooty:p", low=-1.3, high=1.3),
    ]
    return GoalSpace(features=(*torso, *_feet(x=(-0.72, 0.99), z=(-1.3, 0))), hidden=(1,))


def humanoid() -> GoalSpace:
    """The Humanoid's `bodyfeet` goal space."""
    torso = [
        Feature(name="root:px", low=-3, high=3, delta=True),
        Feature(name="root:py", low=-3, high=3, delta=True),
        Feature(name="root:pz", low=0.95, high=1.5),
        Feature(name="root:tz", low=-1.57, high=1.57, twist=True),
        Feature(name="root:sy", low=-1.57, high=1.57),
        Feature(name="root:sx", low=-0.5, high=0.5),
    ]
    return GoalSpace(features=(*torso, *_feet(x=(-1, 1), y=(-1, 1), z=(-1, 0.2))), hidden=(0, 1))


def _feet(**ranges: tuple[float, float]) -> list[Feature]:
    return [
        Feature(name=f"{side}_foot:p{axis}", low=low, high=high)
        for side in ("left", "right")
        for axis, (low, high) in ranges.items()
    ]


BUILT_IN = {"walker": walker, "humanoid": humanoid}
