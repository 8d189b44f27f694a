"""Where the episodes of a goal task start, and where they should end.

A scene is the room that an episode starts in. Each room has a grid of 64 places, dealt out to the
splits, so that none of training's starts or goal points is ever used to judge an agent.
"""

from functools import cache
from typing import Any

import numpy as np

from hrleval.envs.navigation.floor_plan import ROOMS, Paths
from hrleval.protocols import Case
from hrleval.trees import Array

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
    """The scenes take turns, so that a shorter run still visits them all."""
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
