import numpy as np
import pytest

import hrleval
from hrleval.errors import UserError
from hrleval.perturbations import Push
from tests.perturbations.bench import play, play_one


def forward(**settings):
    return Push(direction=(2, 0, 0), **settings)


@pytest.mark.parametrize(
    ("every", "expected"),
    [(None, [0, 7, 7, 0, 0, 0, 0]), (3, [0, 7, 7, 0, 7, 7, 0]), (2, [0, 7, 7, 7, 7, 7, 7])],
)
def test_pushes_keep_their_timing_in_every_episode(every, expected):
    push = forward(force=7, start=1, duration=2, every=every)
    _, played = play(push, seeds=(2, 7), slots=1)
    assert played.force[:, 0].tolist() == expected


def test_each_push_draws_a_direction_within_the_axes():
    force = play_one(Push(force=5, direction="xy", start=0, duration=1, every=1), length=200).force
    np.testing.assert_allclose(np.linalg.norm(force, axis=1), 5)
    np.testing.assert_allclose(force.std(axis=0), [5 / 2**0.5, 5 / 2**0.5, 0], rtol=0.1)
    assert np.abs(force.mean(axis=0)).max() < 0.7


def test_pushes_on_one_body_add_up():
    played = play_one(forward(force=1, start=0, duration=3), forward(force=10, start=1, duration=3))
    assert played.force[:, 0].tolist() == [1, 11, 11, 10, 0]
    with pytest.raises(ValueError, match="the same body"):
        play_one(Push(body="foot"), Push(body="torso"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"direction": (0, 0, 0)}, "zero vector"),
        ({"direction": (1, 0)}, "takes axes"),
        ({"direction": "up"}, "takes axes"),
        ({"every": 2}, "overlap"),
    ],
)
def test_impossible_pushes_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Push(**settings)


def test_a_push_that_would_come_after_the_last_step_is_refused():
    """Reacher's episodes last 50 steps, and the first push is at step 50 by default."""
    with pytest.raises(UserError, match="start=50 would change nothing"):
        hrleval.evaluate("random", "Reacher-v5", perturbation=Push(), episodes=1)
    longer = hrleval.evaluate("random", "Reacher-v5", perturbation=Push(), episodes=1, max_steps=60)
    assert longer.summary["steps"] == 60
