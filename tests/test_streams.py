import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from hrleval import UserError
from hrleval.protocols import Episode
from hrleval.streams import Streams


def started(seeds, name="policy"):
    streams, slots = Streams(name, len(seeds)), np.arange(len(seeds))
    streams.reset(slots, [Episode(0, seed) for seed in seeds])
    return streams, slots


@pytest.mark.parametrize(("method", "law"), [("uniform", "uniform"), ("normal", "norm")])
def test_draws_follow_their_law_independently_across_seeds_entries_and_steps(method, law):
    streams, slots = started(range(5000))
    draws = np.hstack([getattr(streams, method)(slots, (3,)) for _ in range(2)])
    assert stats.kstest(draws.ravel(), law).pvalue > 0.01
    with_next_seed = np.hstack([draws[:-1], draws[1:]])
    assert np.abs(np.corrcoef(with_next_seed.T) - np.eye(12)).max() < 0.05


def test_an_episodes_draws_do_not_depend_on_its_slot_or_its_neighbours():
    (alone, slot), (crowd, slots) = started([7]), started([1, 2, 7, 3])
    crowd.normal(slots[:2], (9,))
    for shape in [(), (5,), (2, 3)]:
        assert (alone.normal(slot, shape)[0] == crowd.normal(slots, shape)[2]).all()


def test_each_name_has_its_own_stream():
    (one, slot), (other, _) = started([7]), started([7], "perturbation")
    assert one.uniform(slot) != other.uniform(slot)


def test_categorical_draws_follow_the_logits():
    streams, slots = started(range(20_000))
    chosen = streams.categorical(slots, np.log(np.tile([0.7, 0.2, 0.1], (len(slots), 1))))
    np.testing.assert_allclose(np.bincount(chosen) / len(slots), [0.7, 0.2, 0.1], atol=0.01)


@pytest.mark.parametrize(
    ("space", "mean"),
    [
        (spaces.Box(np.float32([0, -4]), np.float32([1, 2])), [0.5, -1]),
        (spaces.Box(0, 2, (1,), np.int64), [1]),
        (spaces.Discrete(3, start=-1), 0),
        (spaces.MultiDiscrete([2, 5]), [0.5, 2]),
        (spaces.MultiBinary(2), [0.5, 0.5]),
    ],
)
def test_action_draws_are_uniform_over_the_space(space, mean):
    streams, slots = started(range(5000))
    actions = streams.sampler(space)(slots)
    assert all(space.contains(action) for action in actions[:200])
    np.testing.assert_allclose(actions.mean(axis=0), mean, atol=0.07)


def test_an_unbounded_space_is_refused():
    with pytest.raises(UserError, match="needs bounds"):
        Streams("policy", 1).sampler(spaces.Box(0, np.inf))
