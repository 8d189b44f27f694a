"""What each ViZDoom task is made of, and where the episodes of a goal task start and should end.

A scene is the room that an episode starts in. Each room has a grid of 64 places, dealt out to the
splits, so that none of training's starts or goal points is ever used to judge an agent.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from hrleval.envs.navigation.floor_plan import ROOMS, Paths
from hrleval.protocols import Case
from hrleval.trees import Array

TaskName = Literal["room_goal", "point_goal", "my_way_home", "health_gathering", "basic"]

TICS_PER_STEP = 4
STEPS_PER_SECOND = 35 / TICS_PER_STEP

_TURN_PER_TIC = 6.0
BUTTONS = {
    "wait": ("MOVE_FORWARD", 0.0),
    "forward": ("MOVE_FORWARD", 1.0),
    "fire": ("ATTACK", 1.0),
    "strafe left": ("MOVE_LEFT", 1.0),
    "strafe right": ("MOVE_RIGHT", 1.0),
    "turn left": ("TURN_LEFT", 1.0),
    "turn right": ("TURN_RIGHT", 1.0),
    # The keys above turn slowly at first and then faster. These always turn by the same angle.
    "left": ("TURN_LEFT_RIGHT_DELTA", -_TURN_PER_TIC),
    "right": ("TURN_LEFT_RIGHT_DELTA", _TURN_PER_TIC),
}
"""The engine's button for each action, and how hard it is pressed."""


@dataclass(frozen=True)
class Scenario:
    """One of the configurations that come with ViZDoom, and how it is played."""

    file: str
    actions: tuple[str, ...]
    steps: int
    objects: Mapping[str, str]
    """The class of each object that can be seen, by the engine's name for it."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The engine labels walls 0, and floors and ceilings 1."""
        return ("wall", "floor", *dict.fromkeys(self.objects.values()))


_TO_A_GOAL = Scenario("my_way_home", ("forward", "right", "left"), int(50 * STEPS_PER_SECOND), {})

# The stock scenarios have the actions, in the order, of ViZDoom's own Gymnasium environments.
SCENARIOS: dict[TaskName, Scenario] = {
    "room_goal": _TO_A_GOAL,
    "point_goal": _TO_A_GOAL,
    "my_way_home": Scenario(
        "my_way_home",
        ("wait", "strafe right", "strafe left", "forward", "turn right", "turn left"),
        2100 // TICS_PER_STEP,
        {"GreenArmor": "armour"},
    ),
    "health_gathering": Scenario(
        "health_gathering",
        ("wait", "forward", "turn right", "turn left"),
        2100 // TICS_PER_STEP,
        {"Medikit": "medikit"},
    ),
    "basic": Scenario(
        "basic",
        ("wait", "fire", "strafe right", "strafe left"),
        300 // TICS_PER_STEP,
        {
            "Cacodemon": "monster",
            "DeadCacodemon": "monster",
            "DoomPlayer": "weapon",
            "BulletPuff": "impact",
            "Blood": "impact",
        },
    ),
}


_OFFSETS = range(24, 137, 16)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SPLIT_BY_PARITY = (("train", "val"), ("test", "train"))


def places(room: str, split: str) -> Array:
    """The split's points (n, 2) in a room."""
    own = [
        (east, north)
        for i, east in enumerate(_OFFSETS)
        for j, north in enumerate(_OFFSETS)
        if _SPLIT_BY_PARITY[i % 2][j % 2] == split
    ]
    return ROOMS[room][0] + own


@cache
def schedule(task: str, split: str, episodes_per_scene: int) -> tuple[Case, ...]:
    """List a split's episodes. Scenes alternate, so that a shorter run still visits them all."""
    scenes = [_spread(task, split, scene, episodes_per_scene) for scene in ROOMS]
    return tuple(case for turn in zip(*scenes, strict=True) for case in turn)


def for_training(task: str, random: np.random.Generator) -> dict[str, Any]:
    """The options of an episode that was given none: any start and goal of the training split."""
    scene, room = random.choice(list(ROOMS), 2, replace=False).tolist()
    start, point = (random.choice(places(name, "train")) for name in (scene, room))
    return _options(task, start, room, point)


def _spread(task: str, split: str, scene: str, count: int) -> list[Case]:
    """Episodes from one scene, evenly spaced from its shortest paths to its longest."""
    starts, candidates = places(scene, split), []
    for room in (name for name in ROOMS if name != scene):
        lengths = Paths(ROOMS[room]).length_from(starts)
        for length, start, point in zip(lengths, starts, places(room, split)[::-1], strict=True):
            case = Case(_options(task, start, room, point), {"room": room, "scene": scene})
            candidates.append((round(length, 3), case))
    candidates.sort(key=lambda candidate: candidate[0])
    # Long and short ones alternate, so that the start of a schedule is no easier than the rest.
    order = np.argsort(np.arange(1, count + 1) * _GOLDEN_RATIO % 1).argsort()
    return [candidates[(2 * i + 1) * len(candidates) // (2 * count)][1] for i in order]


def _options(task: str, start: Array, room: str, point: Array) -> dict[str, Any]:
    return {"start": start.tolist(), "goal": room if task == "room_goal" else point.tolist()}
