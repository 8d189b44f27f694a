"""What each ViZDoom task is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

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
