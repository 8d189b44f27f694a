"""Why a Gymnasium environment's episode ended: as its `info` says, or as its state shows."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from hrleval.envs.external.wrappers import Env
from hrleval.io.secrets import without_secrets
from hrleval.protocols.envs import ENDING, GOAL

_LONGEST_NAME = 60


def cause_of_ending(env: Env, info: Mapping[str, Any], terminated: bool) -> str | None:
    """Return the cause of the ending that the last step brought, or `None` if nothing tells.

    Gymnasium's own environments report none, so it is read from their state. If that shows no
    reason to end, then a wrapper ended the episode, and the cause stays unknown.
    """
    if isinstance(said := info.get(ENDING), str) and said.strip():
        return _as_name(str.__str__(said))  # The value of an enum, and not its member's name.
    if terminated:
        for kind in type(env.unwrapped).__mro__:
            if kind.__module__.startswith("gymnasium.envs.") and kind.__name__ in _STOCK:
                return _from_state(_STOCK[kind.__name__], env.unwrapped)
    return None


@lru_cache
def _as_name(text: str) -> str:
    """Return a short line that a CSV reader takes for text, and no spreadsheet for a formula."""
    name = " ".join(without_secrets(text).split())[:_LONGEST_NAME].strip()
    is_text = name[0].isalpha() and name.lower() not in ("true", "false", "inf", "infinity", "nan")
    return name if is_text else f"ending {name}"


def _from_state(rule: Callable[[Any], str | None], env: Any) -> str | None:
    try:
        return rule(env)
    except (AttributeError, IndexError, TypeError):  # A subclass may keep its state elsewhere.
        return None


def _cart_pole(env: Any) -> str | None:
    if abs(env.state[2]) > env.theta_threshold_radians:
        return "dropped_pole"
    return "left_track" if abs(env.state[0]) > env.x_threshold else None


def _acrobot(env: Any) -> str | None:
    height = -math.cos(env.state[0]) - math.cos(env.state[0] + env.state[1])
    return GOAL if height > 1 else None


def _mountain_car(env: Any) -> str | None:
    return GOAL if env.state[0] >= env.goal_position else None


def _legged_robot(env: Any) -> str | None:
    return None if env.is_healthy else "fell"


def _inverted_pendulum(env: Any) -> str | None:
    return "dropped_pole" if abs(env.data.qpos[1]) > 0.2 else None


def _double_pendulum(env: Any) -> str | None:
    return "dropped_pole" if env.data.site_xpos[0, 2] <= 1 else None


def _lunar_lander(env: Any) -> str | None:
    from gymnasium.envs.box2d.lunar_lander import SCALE, VIEWPORT_W

    if not env.lander.awake:  # It has come to rest, which pays for the landing.
        return GOAL
    if env.game_over:
        return "collision"
    return None if 0 < env.lander.position.x < VIEWPORT_W / SCALE else "out_of_bounds"


def _bipedal_walker(env: Any) -> str | None:
    from gymnasium.envs.box2d.bipedal_walker import TERRAIN_GRASS, TERRAIN_LENGTH, TERRAIN_STEP

    if env.game_over:
        return "fell"
    if env.hull.position.x < 0:
        return "out_of_bounds"
    return GOAL if env.hull.position.x > (TERRAIN_LENGTH - TERRAIN_GRASS) * TERRAIN_STEP else None


def _frozen_lake(env: Any) -> str | None:
    return {b"G": GOAL, b"H": "fell"}.get(bytes(env.desc.flat[env.s]))


_STOCK: dict[str, Callable[[Any], str | None]] = {
    "CartPoleEnv": _cart_pole,
    "AcrobotEnv": _acrobot,
    "MountainCarEnv": _mountain_car,
    "Continuous_MountainCarEnv": _mountain_car,
    **dict.fromkeys(["HopperEnv", "Walker2dEnv", "AntEnv", "HumanoidEnv"], _legged_robot),
    "InvertedPendulumEnv": _inverted_pendulum,
    "InvertedDoublePendulumEnv": _double_pendulum,
    "LunarLander": _lunar_lander,
    "BipedalWalker": _bipedal_walker,
    "FrozenLakeEnv": _frozen_lake,
}
"""For each of Gymnasium's classes, the rule that reads the cause from a terminated instance."""
