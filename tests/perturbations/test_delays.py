import numpy as np
import pytest
from gymnasium import spaces

from hrleval.perturbations import ActionDelay, ActionRepeat, ObservationDelay, RewardDelay
from tests.perturbations.bench import play, play_one


def test_a_delayed_observation_starts_as_the_first_in_every_episode():
    for played in play(ObservationDelay(steps=2, entries=0), seeds=(7, 6), slots=1):
        assert played.seen[:6, :2].T.tolist() == [[1, 1, 1, 2, 3, 4], [1, 2, 3, 4, 5, 6]]


def test_delayed_continuous_actions_start_at_rest():
    np.testing.assert_allclose(play_one(ActionDelay(steps=2)).executed[:, 0], [0, 0, 0.1, 0.2, 0.3])


def test_delayed_discrete_actions_hold_the_first():
    played = play_one(ActionDelay(steps=2), action_space=spaces.Discrete(9), script=lambda t: t + 3)
    assert played.executed.tolist() == [3, 3, 3, 4, 5]


def test_a_repeated_action_is_held_for_the_extra_steps():
    executed = play_one(ActionRepeat(steps=2), length=7).executed[:, 0]
    np.testing.assert_allclose(executed, [0.1, 0.1, 0.1, 0.4, 0.4, 0.4, 0.7])


@pytest.mark.parametrize(("steps", "told"), [(2, [0, 0, 1, 2, 12]), (1000, [0, 0, 0, 0, 15])])
def test_the_last_step_pays_all_delayed_rewards(steps, told):
    _, played = play(RewardDelay(steps=steps), seeds=(3, 5), slots=1)
    assert played.told.tolist() == told
