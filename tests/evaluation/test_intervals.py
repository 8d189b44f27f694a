import math

import pytest
from scipy import stats

from hrleval.evaluation.intervals import mean_interval, rate_interval


def test_the_mean_interval_equals_scipys():
    values = [1.0, 4.0, 2.5, 9.0]
    assert mean_interval(values)[1:3] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )


def test_one_value_gives_no_interval():
    assert math.isnan(mean_interval([3.0]).low)


@pytest.mark.parametrize(
    ("successes", "expected"), [(9, (0.596, 0.982)), (0, (0, 0.278)), (10, (0.722, 1))]
)
def test_wilson_intervals_keep_their_width_at_the_ends(successes, expected):
    assert rate_interval(successes, 10)[1:3] == pytest.approx(expected, abs=1e-3)
