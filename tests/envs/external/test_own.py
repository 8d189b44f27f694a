"""Simulators of our own, written as Gymnasium environments."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest

from hrleval.envs.external.batch import batch_of
from hrleval.protocols import EnvContext, Episode


class Room(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, slot):
        self.slot = slot

    def reset(self, *, seed=None, options=None):
        self.goal = options["goal"]
        return np.array([self.slot, self.goal], np.float32), {}

    def step(self, action):
        info = {"mask": np.full((2, 3), self.goal), "position": (1.5, 2), "hit": True}
        return np.zeros(2, np.float32), 0.0, False, False, info if action else {}


@pytest.mark.parametrize("workers", [0, 1])
def test_options_slot_numbers_flags_and_arrays_get_through(workers):
    blanks = {"mask": np.zeros((2, 3), np.uint8), "position": np.full(2, np.nan), "hit": False}
    declared = {"metrics": {"hit": "max"}, "classes": ["wall"], "action_names": ["stay", "go"]}
    batch = batch_of(Room, EnvContext(2), blanks=blanks, workers=workers, numbered=True, **declared)
    with closing(batch):
        slots = np.arange(2)
        first = batch.reset(slots, [Episode(0, 0, {"goal": 7}), Episode(1, 1, {"goal": 8})])
        info = batch.step(slots, np.array([0, 1])).info
    assert first.tolist() == [[0, 7], [1, 8]]
    assert info["mask"].dtype == np.uint8
    assert info["mask"].tolist() == [[[0] * 3] * 2, [[8] * 3] * 2]
    np.testing.assert_equal(info["position"], [[np.nan, np.nan], [1.5, 2]])
    assert info["hit"].tolist() == [False, True]
    assert {name: getattr(batch, name) for name in declared} == declared
