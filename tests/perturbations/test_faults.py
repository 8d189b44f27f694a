import numpy as np
import pytest
from gymnasium import spaces

from hrleval.errors import UserError
from hrleval.perturbations import ActionRandom, ActionWeak, ObservationDropout, ObservationStuck
from tests.perturbations.bench import play, play_one


def test_dropped_readings_are_zero_or_the_last_good_one():
    zero = play_one(ObservationDropout(p=0.25), length=500).seen
    assert (zero == 0).mean() == pytest.approx(0.25, abs=0.04)
    last = play_one(ObservationDropout(p=0.25, fill="last"), length=500).seen
    np.testing.assert_array_equal(last, np.maximum(np.maximum.accumulate(zero), 1))


def test_a_dropped_discrete_reading_stays_in_its_space():
    played = play_one(ObservationDropout(p=1), observation_space=spaces.Discrete(9, start=1))
    assert played.seen.tolist() == [1] * 5


def test_a_stuck_sensor_keeps_its_reading():
    seen = play_one(ObservationStuck(p=1, entries=0, start=2)).seen
    assert seen[:, :2].T.tolist() == [[1, 2, 3, 3, 3], [1, 2, 3, 4, 5]]


def test_each_episode_draws_which_sensors_stick():
    wide = spaces.Box(-np.inf, np.inf, (1000,))
    first, second = play(ObservationStuck(p=0.3), seeds=(4, 5), slots=1, observation_space=wide)
    stuck = [played.seen[-1] == 1 for played in (first, second)]
    assert set(second.seen[-1]) == {1, 5}
    assert np.mean(stuck) == pytest.approx(0.3, abs=0.03)
    assert np.mean(stuck[0] & stuck[1]) == pytest.approx(0.09, abs=0.03)


def test_random_actions_are_uniform_and_come_with_probability_p():
    space = spaces.Discrete(4, start=1)
    played = play_one(ActionRandom(p=0.4), length=1500, action_space=space, script=np.ones_like)
    shares = np.bincount(played.executed) / 1500
    np.testing.assert_allclose(shares, [0, 0.7, 0.1, 0.1, 0.1], atol=0.03)


def test_a_random_action_replaces_all_entries_at_once():
    replaced = play_one(ActionRandom(p=0.5), length=50, script=np.zeros_like).executed != 0
    assert set(replaced.sum(axis=1)) == {0, 2}


@pytest.mark.parametrize(("loss", "delivered"), [(0.25, 0.75), (1, 0)])
def test_a_weak_actuator_cannot_be_overdriven(loss, delivered):
    executed = play_one(ActionWeak(loss=loss, entries=1), script=lambda step: 9).executed
    assert (executed == [9, delivered]).all()


def test_discrete_actions_cannot_be_weakened():
    with pytest.raises(UserError, match="use action_random"):
        play(ActionWeak(), action_space=spaces.Discrete(3))
