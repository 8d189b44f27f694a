"""Which inputs our networks read, scaled to about unit size, and the robot's mirror symmetry."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hrleval.agents.hsd3.goal_space import GoalSpace, humanoid, walker
from hrleval.agents.hsd3.interface import Interface
from hrleval.nn.networks import Input
from hrleval.trees import Array

_NEAR_GAIN = 4.0
"""A displacement is also given magnified and squashed, so that the skill can stop on it."""


@dataclass(frozen=True)
class Profile:
    """What training knows of a robot beyond its goal space."""

    sensors: Mapping[int, tuple[float, float]]
    """Shift and scale of each entry of the robot's observation that the networks read."""
    twin_sensors: Mapping[int, int] = field(default_factory=dict)
    """Pairs of entries that change places in a mirror."""
    twin_features: Mapping[int, int] = field(default_factory=dict)
    twin_actions: Mapping[int, int] = field(default_factory=dict)
    subsets: str = "all"
    """The subsets of the original's experiments."""


_LEG_ANGLES = [(0.6, 1.5), (-1.0, 1.2), (0.0, 1.5)]
_RIGHT_SOLE, _LEFT_SOLE = 41, 59
_WALKER = Profile(
    sensors={0: (1.2, 5.0), 2: (0.0, 2.0), 9: (0.0, 1.0), 10: (0.0, 0.5), 11: (0.0, 0.3)}
    | dict(enumerate(2 * _LEG_ANGLES, start=3))
    | dict.fromkeys(range(12, 18), (0.0, 0.12))
    | dict.fromkeys([_RIGHT_SOLE, _LEFT_SOLE], (0.5, 2.0)),
    twin_sensors={i: i + 3 for i in (3, 4, 5, 12, 13, 14)} | {_RIGHT_SOLE: _LEFT_SOLE},
    twin_features={3: 5, 4: 6},
    twin_actions={0: 3, 1: 4, 2: 5},
    subsets="0#1#2#3+4#5+6",
)
_HUMANOID = Profile(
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
"""By the key and size of a task's part of the observation."""


def profile_for(space: GoalSpace, robot_size: int) -> Profile:
    """A built-in robot's profile, or else every entry, unscaled; the skill skips hidden ones."""
    if space == walker():
        return _WALKER
    if space == humanoid():
        return _HUMANOID
    return Profile(dict.fromkeys(range(robot_size), (0.0, 1.0)))


def forward(space: GoalSpace) -> list[int]:
    """The feature along which the benchmark's courses run. A user's own tasks may have none."""
    is_built_in = space in (walker(), humanoid())
    return [i for i, feature in enumerate(space.features) if feature.delta and is_built_in][:1]


def skill_selection(interface: Interface, profile: Profile, robot_size: int) -> tuple[Input, ...]:
    """Reads `Interface.skill_input`."""
    space, slots = interface.space, len(interface.ids)
    psi = space.psi[interface.ids]
    errors = [Input(index=slot, scale=psi[slot]) for slot in range(slots)]
    near = [
        Input(index=slot, scale=_NEAR_GAIN * psi[slot], squash=True)
        for slot, feature in enumerate(interface.ids)
        if space.features[feature].delta
    ]
    place = _skill_positions(interface, robot_size)
    sensors = [
        Input(index=place[i], shift=shift, scale=scale)
        for i, (shift, scale) in sorted(profile.sensors.items())
        if i in place
    ]
    mask = [Input(index=slots + len(place) + slot) for slot in range(slots)]
    return (*errors, *near, *sensors, *mask)


def high_level_selection(
    space: GoalSpace, profile: Profile, sizes: Mapping[str, int]
) -> tuple[Input, ...]:
    """Reads `Interface.high_level_input`, given the size of each part of the observation."""
    selection, start = [], 0
    for key in sorted(set(sizes) - {space.key}):
        if key == space.robot_key:
            own = tuple(
                Input(index=i, shift=a, scale=b) for i, (a, b) in sorted(profile.sensors.items())
            )
        else:
            unscaled = tuple(Input(index=i) for i in range(sizes[key]))
            own = _TASK_INPUTS.get((key, sizes[key]), unscaled)
        selection += [replace(entry, index=start + entry.index) for entry in own]
        start += sizes[key]
    return tuple(selection)


def mirror_orders(
    interface: Interface, profile: Profile, robot_size: int, actions: int
) -> tuple[Array, Array] | None:
    """How a mirror reorders the skill's input and action, if the skill steers both sides."""
    slot_of = {feature: slot for slot, feature in enumerate(interface.ids.tolist())}
    pairs = profile.twin_features.items()
    if not profile.twin_actions or any((a in slot_of) != (b in slot_of) for a, b in pairs):
        return None
    slots, place = len(slot_of), _skill_positions(interface, robot_size)
    goal = {slot_of[a]: slot_of[b] for a, b in pairs if a in slot_of}
    sensors = {place[a]: place[b] for a, b in profile.twin_sensors.items()}
    mask = {slots + len(place) + a: slots + len(place) + b for a, b in goal.items()}
    inputs = _swapped(2 * slots + len(place), goal | sensors | mask)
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
