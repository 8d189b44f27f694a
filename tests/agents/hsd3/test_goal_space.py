import numpy as np
import pytest

from hrleval.agents.hsd3 import goal_space
from hrleval.agents.hsd3.goal_space import Feature, GoalSpace, wrap


@pytest.mark.parametrize("robot", ["Walker", "HumanoidPC"])
def test_tables_match_the_original(recorded, space_of, robot):
    space, expected = space_of[robot], recorded["normalisation"][robot]
    assert [f.name for f in space.features] == expected["names"]
    assert [i for i, f in enumerate(space.features) if f.delta] == expected["delta_features"]
    assert [i for i, f in enumerate(space.features) if f.twist] == expected["twist_features"]
    for table in ("psi", "offset", "psi_inverse", "offset_inverse"):
        np.testing.assert_allclose(getattr(space, table), expected[table], atol=1e-12)


def test_a_range_maps_onto_minus_one_to_one():
    space = GoalSpace(features=[Feature(name="height", low=1, high=3)])
    values = np.array([[1.0], [2.5], [3.0]])
    np.testing.assert_allclose(space.normalise(values)[:, 0], [-1, 0.5, 1], atol=1e-6)


def test_denormalising_undoes_normalising():
    space = goal_space.humanoid()
    values = np.random.default_rng(0).normal(size=(100, 12))
    np.testing.assert_allclose(space.denormalise(space.normalise(values)), values, atol=1e-12)


def test_angles_wrap_to_the_short_way_round():
    np.testing.assert_allclose(wrap(np.array([0.5, 3.5, -4])), [0.5, -2.78319, 2.28319], atol=1e-5)


def test_a_backwards_range_is_refused():
    with pytest.raises(ValueError, match="below low"):
        Feature(name="height", low=3, high=1)
