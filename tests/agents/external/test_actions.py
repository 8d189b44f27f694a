from collections import namedtuple

import numpy as np
import pytest
from gymnasium import spaces

from hrleval.errors import UserError
from tests.agents.external.bench import MOTORS, OBSERVATIONS, act

THREE = spaces.Discrete(3, start=1)


def always(output, count=5, **settings):
    return act(np.zeros((count, 3)), policy=lambda o: np.array([output] * len(o)), **settings)


@pytest.mark.parametrize(
    ("motors", "output", "action"),
    [
        (MOTORS, [20, -1], [9, -1]),
        (MOTORS, [np.inf, 0], [np.inf, 0]),
        (spaces.Box(-1, 1, (1,)), 0.5, [0.5]),
        (THREE, 2, 2),
        (THREE, [2.0], 2),
        (THREE, [0.1, -np.inf, 0.3], 3),
        (spaces.MultiDiscrete([2, 3]), [1, 2], [1, 2]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 9, 5, 7], [1, 0]),
        (spaces.MultiBinary(2), [True, False], [1, 0]),
    ],
)
def test_outputs_become_actions_of_the_space(motors, output, action):
    actions = always(output, motors=motors)
    assert actions.tolist() == [action] * 5
    assert actions.dtype == motors.dtype


def test_clipping_can_be_turned_off():
    assert always([20, -1], clip=False)[0].tolist() == [20, -1]


def test_logits_are_sampled_from_each_episodes_stream():
    settings = {"output": np.log([0.2, 0.3, 0.5]), "motors": THREE, "deterministic": False}
    actions = always(count=3000, **settings)
    np.testing.assert_allclose(np.bincount(actions)[1:] / 3000, [0.2, 0.3, 0.5], atol=0.03)
    np.testing.assert_array_equal(always(count=7, **settings), actions[:7])


@pytest.mark.parametrize(
    ("output", "settings", "message"),
    [
        ([1, 2, 3], {}, r"shape \(3,\) for an observation, but Toy takes actions of shape \(2,\)"),
        ([1, 2], {"motors": THREE}, r"or logits of shape \(3,\)"),
        (0, {"motors": THREE}, "0, which is no action of Discrete"),
        (1.5, {"motors": THREE}, "1.5, which is no action"),
        ([0, np.nan, 0], {"motors": THREE}, "NaN"),
        (None, {}, "not numbers"),
        ([1, 2], {"deterministic": False}, "not logits to sample"),
    ],
)
def test_what_is_no_action_is_refused(output, settings, message):
    with pytest.raises(UserError, match=message):
        always(output, **settings)


@pytest.mark.parametrize(
    ("pack", "output", "expected"),
    [
        (lambda a, b: (a, None), None, 1),
        (lambda a, b: (a[:, 0], b, (a, a)), None, 2),
        (lambda a, b: (a, b), 1, 2),
        (lambda a, b: {"value": a, "action": b}, None, 2),
        (namedtuple("Outputs", "noisy mean"), "mean", 2),
    ],
)
def test_one_of_several_outputs_is_used(pack, output, expected):
    actions = act(policy=lambda o: pack(np.full((5, 2), 1), np.full((5, 2), 2)), output=output)
    assert (actions == expected).all()


@pytest.mark.parametrize(
    ("motors", "outputs"),
    [
        (MOTORS, lambda o: (o[:, :2], o[:, 1:])),
        (MOTORS, lambda o: {"mean": o[:, :2], "log_std": o[:, 1:]}),
        (THREE, lambda o: (o, o.argmax(1) + 1)),
    ],
)
def test_outputs_that_could_each_be_the_action_are_not_guessed_between(motors, outputs):
    with pytest.raises(UserError, match=r"several outputs.*agent\.output="):
        act(policy=outputs, motors=motors)


def test_a_value_beside_logits_is_not_taken_for_the_action():
    actions = act(policy=lambda o: (o[:, :1] + 0.5, o), motors=THREE)
    assert actions.tolist() == (OBSERVATIONS.argmax(1) + 1).tolist()


def test_out_keys_name_the_entries_of_a_tuple():
    class Actor:
        out_keys = ("loc", "scale", "action")

        def __call__(self, o):
            return o[:, :2], o[:, 1:], -o[:, :2]

    np.testing.assert_allclose(act(policy=Actor()), -OBSERVATIONS[:, :2], rtol=1e-6)
    np.testing.assert_allclose(act(policy=Actor(), output="loc"), OBSERVATIONS[:, :2], rtol=1e-6)


def test_a_stored_run_keeps_the_first_of_several_outputs():
    actions = act(policy=lambda o: (o[:, :2], o[:, 1:]), revision=1)
    np.testing.assert_allclose(actions, OBSERVATIONS[:, :2], rtol=1e-6)


def test_unit_actions_are_scaled_to_uneven_bounds():
    motors = spaces.Box(np.float32([0, -4]), np.float32([10, 2]))
    assert always([0.5, -1], motors=motors, rescale=True)[0].tolist() == [7.5, -4]
    with pytest.raises(UserError, match="needs continuous actions with bounds"):
        always(1, motors=THREE, rescale=True)


def test_an_output_that_does_not_exist_lists_those_that_do():
    with pytest.raises(UserError, match=r"agent.output '2'; known: 0, 1"):
        act(policy=lambda o: (o, o), output=2)
