import numpy as np
import pytest

from hrleval.envs import classic
from hrleval.envs.classic.systems import SYSTEMS
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, Episode
from tests.envs.physics.peers import assert_same_episodes, make

SLOTS = np.arange(3)
# Gymnasium squares Pendulum's float32 torque by `powf`, which now and then rounds another way.
REWARD_TOLERANCE = {"Pendulum-v1": 1e-9}
PUMPS = {
    "CartPole-v0": lambda seen: (seen[:, 2] + seen[:, 3] > 0).astype(int),
    "Acrobot-v1": lambda seen: 2 * (seen[:, 5] > 0),
    "MountainCar-v0": lambda seen: 2 * (seen[:, 1] > 0),
    "MountainCarContinuous-v0": lambda seen: np.tanh(1e3 * seen[:, 1:] + 0.5) * 1.01,
}


def pair(env_id, **kwargs):
    batch = classic.native(env_id, kwargs, EnvContext(len(SLOTS), render=True))
    return batch, [make(env_id, render_mode="rgb_array", **kwargs) for _ in SLOTS]


def assert_same(env_id, batch, peers, **how):
    tolerance = REWARD_TOLERANCE.get(env_id, 0)
    return assert_same_episodes(batch, peers, range(4), reward_tolerance=tolerance, **how)


def change_attributes(env, values):
    """What a careful user of Gymnasium would write by hand."""
    vars(env).update(values)
    if "masspole" in values:
        env.total_mass = env.masspole + env.masscart
        env.polemass_length = env.masspole * env.length
    if "LINK_LENGTH_1" in values:
        env.LINK_COM_POS_1 *= env.LINK_LENGTH_1
        env.LINK_COM_POS_2 *= env.LINK_LENGTH_2


@pytest.mark.parametrize("env_id", SYSTEMS)
def test_whole_random_episodes_equal_gymnasiums(env_id):
    assert len(assert_same(env_id, *pair(env_id))) == 4


@pytest.mark.parametrize("env_id", PUMPS)
def test_whole_successful_episodes_equal_gymnasiums(env_id):
    endings = assert_same(env_id, *pair(env_id), policy=PUMPS[env_id])
    assert any(endings) == (env_id != "CartPole-v0")


@pytest.mark.parametrize(
    ("env_id", "kwargs", "options"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True}, {"low": 0.01}),
        ("Acrobot-v1", {}, {"low": -3, "high": "3"}),
        ("Pendulum-v1", {"g": 3}, {"x_init": 0.3}),
        ("MountainCar-v0", {"goal_velocity": 0.045}, {"low": -1.2, "high": -1.1}),
        ("MountainCarContinuous-v0", {"goal_velocity": 0.05}, {"high": 0.4}),
    ],
)
def test_keywords_and_reset_options_act_as_in_gymnasium(env_id, kwargs, options):
    assert_same(env_id, *pair(env_id, **kwargs), policy=PUMPS.get(env_id), options=options)


@pytest.mark.parametrize("env_id", SYSTEMS)
def test_each_slot_moves_and_looks_like_gymnasium_with_its_attributes(env_id):
    batch, peers = pair(env_id)
    names = SYSTEMS[env_id].positive + SYSTEMS[env_id].non_negative
    random = np.random.default_rng(0)
    scale = {name: random.uniform(0.6, 1.3, len(SLOTS)) for name in names}
    for _ in range(2):  # Nothing compounds.
        batch.set_dynamics(SLOTS, scale, {})
    for slot, peer in enumerate(peers):
        env = peer.unwrapped
        change_attributes(env, {n: getattr(env, n) * scale[n][slot].item() for n in names})
    assert_same(env_id, batch, peers, limit=100)
    for slot, peer in enumerate(peers):
        np.testing.assert_array_equal(batch.render(slot), peer.render())


def test_values_replace_nominal_ones_until_the_slot_is_given_others():
    batch, peers = pair("CartPole-v1")
    batch.set_dynamics(SLOTS, {"gravity": np.full(3, 2.0)}, {})
    batch.set_dynamics(
        SLOTS[:2], {}, {"masscart": np.array([20.0, 1]), "masspole": np.full(2, 0.1)}
    )
    change_attributes(peers[0].unwrapped, {"masscart": 20.0, "masspole": 0.1})
    change_attributes(peers[2].unwrapped, {"gravity": 19.6})
    assert_same("CartPole-v1", batch, peers)


@pytest.mark.parametrize(
    ("name", "amounts", "message"),
    [
        ("mascart", [], "did you mean 'masscart'"),
        ("total_mass", [], "unknown physical parameter"),
        ("length", [0.0], "must be above 0"),
    ],
)
def test_a_parameter_that_means_nothing_is_refused(name, amounts, message):
    with pytest.raises(UserError, match=message):
        pair("CartPole-v1")[0].set_dynamics(SLOTS[: len(amounts)], {}, {name: np.array(amounts)})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lo": 0}, "did you mean 'low'"), ({"low": 1}, "must be lower"), ({"low": "a"}, "float")],
)
def test_bad_reset_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        pair("CartPole-v1")[0].reset(SLOTS[:1], [Episode(0, 0, options)])


def test_an_action_that_gymnasium_would_refuse_is_an_error_of_that_slot():
    batch, _ = pair("CartPole-v1")
    batch.reset(SLOTS, [Episode(0, 0)] * 3)
    assert batch.step(SLOTS, np.array([1, 2, 0])).errors == {1: "action 2 is not one of 0 to 1"}
    assert list(batch.step(SLOTS, np.array([0.3, 1, -1])).errors) == [0, 2]


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [("LunarLander-v3", {}), ("CartPole-v1", {"g": 9.0}), ("Pendulum-v1", {"g": "low"})],
)
def test_other_ids_and_keywords_are_left_to_gymnasium(env_id, kwargs):
    assert classic.native(env_id, kwargs, EnvContext(1)) is None
