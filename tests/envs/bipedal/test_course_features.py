from contextlib import closing

import numpy as np
import pytest

from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.course_features import course_features
from hrleval.protocols import EnvContext, Episode

SLOTS = np.arange(16)


def started(task, **settings):
    with closing(Bipedal(task=task, **settings).build(EnvContext(len(SLOTS)))) as env:
        observation = env.reset(SLOTS, [Episode(i, i) for i in SLOTS.tolist()])
        return course_features(env.task, env.courses, SLOTS), observation


@pytest.mark.parametrize(
    ("task", "ranges"),
    [
        ("hurdles", {"tallest_hurdle": (0.16, 0.46), "run_up": (4, 7), "closest_spacing": (3, 6)}),
        ("limbo", {"lowest_bar": (1.2, 1.5)}),
        ("hurdles_limbo", {"tallest_hurdle": (0.16, 0.46), "lowest_bar": (1.2, 1.5)}),
        ("gaps", {"widest_gap": (0.2, 0.7), "shortest_platform": (0.5, 2.5)}),
        ("stairs", {"shortest_step": (0.5, 1), "longest_step": (0.5, 1)}),
    ],
)
def test_features_vary_within_the_ranges_that_courses_are_drawn_from(task, ranges):
    features, _ = started(task)
    for name, (low, high) in ranges.items():
        values = features[f"course.{name}"]
        assert low <= values.min() < values.max() <= high


def test_the_first_gap_is_the_one_that_the_robot_observes():
    features, observation = started("gaps")
    to_gap, to_platform, _ = observation["next_gap_platform"].T
    np.testing.assert_allclose(features["course.first_gap"], to_platform - to_gap, atol=1e-3)


def test_fixed_sizes_are_exactly_equal_and_props_have_no_course():
    assert set(started("gaps", fixed_size=True)[0]["course.widest_gap"]) == {0.2}
    assert started("pole_balance")[0] == {}
