"""Which inputs the `scaled` networks read, how each is scaled, and the robot's mirror symmetry."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hrleval.agents.hsd3.goal_space import GoalSpace, humanoid, walker
from hrleval.agents.hsd3.hierarchy import Interface
from hrleval.nn.networks import Input
from hrleval.trees import Array

_NEAR_GAIN = 4.0
"""A displacement is also given magnified and squashed, so that the skill can stop on it."""


@dataclass(frozen=True)
class RobotProfile:
    """What training knows of a robot beyond its goal space."""

    sensors: Mapping[int, tuple[float, float]]
    """Shift and scale of each entry of the robot's observation that the networks read."""
    twin_sensors: Mapping[int, int] = field(default_factory=dict)
    """Pairs of entries that change places in a mirror."""
    twin_features: Mapping[int, int] = field(default_factory=dict)
    """Pairs of goal features that do."""
    twin_actions: Mapping[int, int] = field(default_factory=dict)
    """Pairs of motors that do."""
    subsets: str = "all"
    """The subsets of the original's experiments."""


_LEG_ANGLES = [(0.6, 1.5), (-1.0, 1.2), (0.0, 1.5)]
_RIGHT_SOLE, _LEFT_SOLE = 41, 59
_WALKER = RobotProfile(
    sensors={0: (1.2, 5.0), 2: (0.0, 2.0), 9: (0.0, 1.0), 10: (0.0, 0.5), 11: (0.0, 0.3)}
    | dict(enumerate(2 * _LEG_ANGLES, start=3))
    | dict.fromkeys(range(12, 18), (0.0, 0.12))
    | dict.fromkeys([_RIGHT_SOLE, _LEFT_SOLE], (0.5, 2.0)),
    twin_sensors={i: i + 3 for i in (3, 4, 5, 12, 13, 14)} | {_RIGHT_SOLE: _LEFT_SOLE},
    twin_features={3: 5, 4: 6},
    twin_actions={0: 3, 1: 4, 2: 5},
    subsets="0#1#2#3+4#5+6",
)
_HUMANOID = RobotProfile(
    sensors={2: (1.2, 5.0), 3: (1.0, 2.0)}
    | dict.fromkeys(range(4, 7), (0.0, 3.0))
    | dict.fromkeys(range(7, 28), (0.0, 1.5))
    | dict.fromkeys(range(28, 31), (0.0, 1.0))
    | dict.fromkeys(range(31, 34), (0.0, 0.3))
    | dict.fromkeys(range(34, 55), (0.0, 0.15))
    | dict.fromkeys([96, 114], (0.5, 2.0)),  # The soles' upward contact forces.
    subsets="0+3#2+3#3+4#3+6+7+8#3+9+10+11",
)


def _distance(index: int, centre: float, near: tuple[float, ...]) -> tuple[Input, ...]:
    """A distance, and the same again magnified around each of `near`, where timing matters."""
    magnified = (Input(index=index, shift=place, scale=3.0, squash=True) for place in near)
    return Input(index=index, shift=centre, scale=1.2 / centre), *magnified


_LAST_STRIDES, _NEXT_FOOTFALLS = (0.3, 0.8, 1.4), (0.15, 0.5, 0.9, 1.3)
_TASK_INPUTS = {
    ("next_hurdle", 3): (
        *_distance(0, 2.0, _LAST_STRIDES),
        Input(index=1, shift=0.4, scale=8.0),
        Input(index=2, shift=1.0),
    ),
    ("next_bar", 3): (
        *_distance(0, 2.0, _LAST_STRIDES),
        Input(index=1, shift=1.55, scale=8.0),
        Input(index=2, shift=1.0),
    ),
    ("next_obstacle", 4): (
        Input(index=0, shift=0.5, scale=2.0),
        *_distance(1, 2.0, _LAST_STRIDES),
        *(Input(index=2, shift=usual, scale=8.0, squash=True) for usual in (0.22, 1.55)),
        Input(index=3, shift=1.0),
    ),
    ("next_gap_platform", 3): (
        *_distance(0, 1.2, _NEXT_FOOTFALLS),
        *_distance(1, 1.2, _NEXT_FOOTFALLS),
        Input(index=2, shift=1.0),
    ),
    ("next_steps", 3): (
        *(Input(index=0, shift=near, scale=3.0, squash=True) for near in (0.15, 0.5, 0.9, 1.5)),
        *(Input(index=1, shift=near, scale=2.0, squash=True) for near in (0.9, 1.4, 3.0)),
        Input(index=2, shift=1.0),
    ),
    ("ball", 6): (
        *_distance(0, 1.2, _NEXT_FOOTFALLS),
        Input(index=1, shift=0.15, scale=2.0, squash=True),
        *(Input(index=speed, scale=0.2, squash=True) for speed in (3, 4)),
    ),
    ("pole", 2): (Input(index=0, scale=5.0), Input(index=1, scale=1.0)),
}
"""How each task's part of the observation is read, by that part's key and size."""


def profile_for(space: GoalSpace, robot_size: int) -> RobotProfile:
    """A built-in robot's profile. Any other robot's reads all `robot_size` entries, unscaled."""
    if space == walker():
        return _WALKER
    if space == humanoid():
        return _HUMANOID
    return RobotProfile(dict.fromkeys(range(robot_size), (0.0, 1.0)))


def forward(space: GoalSpace) -> list[int]:
    """The id of the feature along which the benchmark's courses run, in a list.

    The list is empty for a user's own goal space, whose tasks may have no way forwards.
    """
    is_built_in = space in (walker(), humanoid())
    return [i for i, feature in enumerate(space.features) if feature.delta and is_built_in][:1]


def skill_selection(
    interface: Interface, profile: RobotProfile, robot_size: int
) -> tuple[Input, ...]:
    """The skill's inputs, as a selection from `Interface.skill_input`."""
    space, columns = interface.space, len(interface.ids)
    psi = space.psi[interface.ids]
    errors = [Input(index=column, scale=psi[column]) for column in range(columns)]
    near = [
        Input(index=column, scale=_NEAR_GAIN * psi[column], squash=True)
        for column, feature in enumerate(interface.ids)
        if space.features[feature].delta
    ]
    place = _skill_positions(interface, robot_size)
    sensors = [
        Input(index=place[i], shift=shift, scale=scale)
        for i, (shift, scale) in sorted(profile.sensors.items())
        if i in place
    ]
    mask = [Input(index=columns + len(place) + column) for column in range(columns)]
    return (*errors, *near, *sensors, *mask)


def high_level_selection(
    space: GoalSpace, profile: RobotProfile, sizes: Mapping[str, int]
) -> tuple[Input, ...]:
    """The high level's inputs, as a selection from `Interface.high_level_input`.

    `sizes` has the size of each part of the observation.
    """
    selection, start = [], 0
    for key in sorted(set(sizes) - {space.key}):
        if key == space.robot_key:
            sensors = sorted(profile.sensors.items())
            own = tuple(Input(index=i, shift=shift, scale=scale) for i, (shift, scale) in sensors)
        else:
            unscaled = tuple(Input(index=i) for i in range(sizes[key]))
            own = _TASK_INPUTS.get((key, sizes[key]), unscaled)
        selection += [replace(entry, index=start + entry.index) for entry in own]
        start += sizes[key]
    return tuple(selection)


def mirror_orders(
    interface: Interface, profile: RobotProfile, robot_size: int, actions: int
) -> tuple[Array, Array] | None:
    """The orders in which a mirror puts the entries of the skill's input, and of its action.

    It is `None` if the robot has no known symmetry, or the skill steers only one of its sides.
    """
    column_of = {feature: column for column, feature in enumerate(interface.ids.tolist())}
    pairs = profile.twin_features.items()
    if not profile.twin_actions or any((a in column_of) != (b in column_of) for a, b in pairs):
        return None
    columns, place = len(column_of), _skill_positions(interface, robot_size)
    goal = {column_of[a]: column_of[b] for a, b in pairs if a in column_of}
    sensors = {place[a]: place[b] for a, b in profile.twin_sensors.items()}
    mask = {columns + len(place) + a: columns + len(place) + b for a, b in goal.items()}
    inputs = _swapped(2 * columns + len(place), goal | sensors | mask)
    return inputs, _swapped(actions, profile.twin_actions)


def _skill_positions(interface: Interface, robot_size: int) -> dict[int, int]:
    """Where each visible entry of the robot's observation stands in the skill's input."""
    visible = [i for i in range(robot_size) if i not in interface.space.hidden]
    return {entry: len(interface.ids) + i for i, entry in enumerate(visible)}


def _swapped(size: int, pairs: Mapping[int, int]) -> Array:
    order = np.arange(size)
    for a, b in pairs.items():
        order[a], order[b] = b, a
    return order
