"""Goal spaces: the features that a skill can be asked to steer, and how they are observed.

A goal space is built in, or read from a YAML file. An `ObservationView` then presents any
environment as HSD-3 needs it: named rows of numbers, with the features' values among them.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import yaml
from gymnasium import Space, spaces

from hrleval.agents.vectors import Translated, flat_parts, part_sizes, unbounded
from hrleval.errors import UserError
from hrleval.io.files import read_limited
from hrleval.protocols import EnvBatch
from hrleval.settings import Index, Settings, describe_invalid, locate, settings
from hrleval.trees import Array, Namespace, Tree, to_host, tree_map

_WIDTH_EPSILON = 1e-7


@settings
class Feature(Settings):
    """One number that a goal can name."""

    name: str
    """Its name in tables, and for the patterns of `agent.subsets`."""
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
        """Half the width of each feature's range."""
        return np.array([f.high - f.low + _WIDTH_EPSILON for f in self.features]) / 2

    @cached_property
    def offset_inverse(self) -> Array:
        """The centre of each feature's range."""
        return np.array([f.low for f in self.features]) + self.psi_inverse

    @cached_property
    def psi(self) -> Array:
        """The factor from each feature's raw units to normalised ones."""
        return 1 / self.psi_inverse

    @cached_property
    def offset(self) -> Array:
        """The normalised value of each feature's raw zero."""
        return -self.offset_inverse * self.psi

    def normalise(self, values: Array) -> Array:
        """Map raw values (..., features) so that each feature's range becomes [-1, 1]."""
        return self.psi * values + self.offset

    def denormalise(self, normalised: Array) -> Array:
        """The inverse of `normalise`."""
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
    """The position of each foot along the given axes."""
    features = []
    for side in ("left", "right"):
        for axis, (low, high) in ranges.items():
            features.append(Feature(name=f"{side}_foot:p{axis}", low=low, high=high))
    return features


BUILT_IN = {"walker": walker, "humanoid": humanoid}


def built_in_for(sizes: Mapping[str, int]) -> GoalSpace | None:
    """The built-in goal space whose features are observed, given the size of each observed part."""
    for make in BUILT_IN.values():
        space = make()
        if sizes.get(space.key) == len(space.features):
            return space
    return None


class _Loader(yaml.BaseLoader):
    """Reads YAML without aliases or repeated keys.

    Every value stays text for its field to parse, since a feature may be called `no`.
    """

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise UserError(f"line {self.line + 1} has an alias; write its value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise UserError(f"'{key}' is given twice from line {node.start_mark.line + 1} on")
        return super().construct_mapping(node, deep)


def from_file(given: Any) -> Any:
    """The goal space in the file that `given` names. Any other value is left as it is."""
    if not isinstance(given, str | Path) or given in BUILT_IN:
        return given
    path = Path(given)
    text = read_limited(path, f"goal space (not {' or '.join(BUILT_IN)})", megabytes=1)
    try:
        content = yaml.load(text, _Loader)
        if not isinstance(content, dict):
            raise UserError("it should start with `features:` and a list of them")
        return GoalSpace(**content)
    except pydantic.ValidationError as error:
        raise UserError(f"goal space '{path}': {describe_invalid(error)}") from None
    except (yaml.YAMLError, UserError, RecursionError) as error:
        raise UserError(f"goal space '{path}': {' '.join(str(error).split())}") from None


class ObservationView:
    """Turns an environment's observations into those that `Interface` reads.

    The result is a dictionary of (rows, size) arrays, in which the goal space's `key` holds the
    features' values. A feature's function is imported only when the first observation comes.
    """

    def __init__(self, space: GoalSpace, observation_space: Space[Any], xp: Namespace = np) -> None:
        self._space, self._xp = space, xp
        given = part_sizes(observation_space, space.robot_key)
        self._features_are_observed = all(
            f.index is None and not f.function for f in space.features
        )
        if lacking := self._lacking(given):
            raise UserError(
                f"the goal space needs {lacking}, but this environment observes {given}; "
                "describe its robot with agent.goal_space=FILE.yaml"
            )
        self.sizes = given | {space.key: len(space.features)}
        self.observation_space = spaces.Dict({k: unbounded(n) for k, n in self.sizes.items()})

    def __call__(self, observation: Tree) -> Tree:
        space, parts = self._space, flat_parts(observation, self._space.robot_key)
        if self._features_are_observed:
            return parts
        values = self._xp.zeros((len(parts[space.robot_key]), len(space.features)), np.float32)
        for i, feature in enumerate(space.features):
            if feature.function:
                computed = self._computed(feature, tree_map(to_host, observation), len(values))
                values[:, i] = self._xp.asarray(computed)
            else:
                key, index = space.place_of(i)
                values[:, i] = parts[key][:, index]
        return parts | {space.key: values}

    def _lacking(self, given: dict[str, int]) -> str | None:
        """What the goal space needs and the observation lacks, if anything."""
        space = self._space
        if self._features_are_observed and given.get(space.key) != len(space.features):
            return f"{len(space.features)} '{space.key}'"
        places = [space.place_of(i) for i, f in enumerate(space.features) if not f.function]
        for key, index in [(space.robot_key, max(space.hidden, default=0)), *places]:
            if index >= given.get(key, 0):
                return f"entry {index} of '{key}'"
        return None

    @cached_property
    def _functions(self) -> dict[str, Callable[[Tree], Array]]:
        return {f.name: locate(f.function) for f in self._space.features if f.function}

    def _computed(self, feature: Feature, observation: Tree, rows: int) -> Array:
        values = np.asarray(self._functions[feature.name](observation))
        if values.shape != (rows,):
            raise UserError(
                f"{feature.function} gave shape {values.shape} for a batch of {rows} observations; "
                "it must give a number for each, as observation[:, 0] does"
            )
        return values


def viewed(world: EnvBatch, space: GoalSpace) -> EnvBatch:
    """The batch as a learner meets it: observed through a view, and with actions in [-1, 1]."""
    view = ObservationView(space, world.observation_space)
    return Translated(world, view, view.observation_space)
