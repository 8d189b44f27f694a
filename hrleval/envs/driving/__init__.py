"""Driving a route through a town: `env=town` on highway-env, and `env=carla`.

A point of the plane is a complex number, x + iy. Seen from above, y lies clockwise from x in both
simulators, so headings grow to the right.
"""

import gymnasium

FPS = 10
MOST_TICKS = 100_000
"""Past any route's own time limit."""


def register() -> None:
    """Give the town its Gymnasium id."""
    gymnasium.register(
        "hrleval/Town-v0",
        entry_point="hrleval.envs.driving.settings:make_registered",
        max_episode_steps=MOST_TICKS,
        kwargs={"_target_": "hrleval.envs.driving.town.Town", "options": {}},
    )
