"""Sums up each corridor's course in a few columns, against which a report sets the score.

They describe a fixed stretch at the start, however far the robot got, so that they are causes of an
episode's result and never effects of it.
"""

from collections.abc import Mapping

import numpy as np

from hrleval.envs.bipedal import corridors
from hrleval.envs.bipedal.corridors import HALF_X, HALF_Z, Z
from hrleval.envs.bipedal.tasks import BipedalTask
from hrleval.protocols import Columns
from hrleval.trees import Array

DESCRIBED = 5
"""How many obstacles are described. Over a whole course, all extremes would be nearly the same."""


def course_features(task: BipedalTask, courses: Mapping[str, Array], slots: Array) -> Columns:
    """Return the `course.*` columns (n,) of these slots, in metres. Tasks with props have none."""
    if not isinstance(task, corridors.Corridor):
        return {}
    obstacles = courses["obstacles"][slots, : 2 * DESCRIBED + 1]
    lengths = 2 * obstacles[..., HALF_X]
    if isinstance(task, corridors.Gaps):  # A gap and a platform alternate after the first platform.
        gaps, platforms = lengths[:, 1::2], lengths[:, 2::2]
        features = {
            "first_gap": gaps[:, 0],
            "widest_gap": gaps.max(axis=1),
            "shortest_platform": platforms.min(axis=1),
        }
    elif isinstance(task, corridors.Stairs):
        steps = lengths[:, :DESCRIBED]
        features = {"shortest_step": steps.min(axis=1), "longest_step": steps.max(axis=1)}
    else:
        markers = courses["markers"][slots, :DESCRIBED]
        features = _barrier_heights(task, obstacles[:, :DESCRIBED])
        features |= {"run_up": markers[:, 0], "closest_spacing": np.diff(markers).min(axis=1)}
    # Rounded to a millimetre, so that equal sizes are equal although they come from sums.
    return {f"course.{name}": values.round(3) for name, values in features.items()}


def _barrier_heights(task: corridors.Corridor, barriers: Array) -> dict[str, Array]:
    """Return the top of the tallest hurdle and the room under the lowest bar, if there are any."""
    is_bar = np.resize([kind is corridors.BAR for kind in task.window], DESCRIBED)
    hurdles, bars, heights = barriers[:, ~is_bar], barriers[:, is_bar], {}
    if not is_bar.all():
        heights["tallest_hurdle"] = (hurdles[..., Z] + hurdles[..., HALF_Z]).max(axis=1)
    if is_bar.any():  # A capsule's first size is its radius.
        heights["lowest_bar"] = (bars[..., Z] - bars[..., HALF_X]).min(axis=1)
    return heights
