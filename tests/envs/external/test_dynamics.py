import gymnasium
import numpy as np
import pytest
from gymnasium.envs.box2d import lunar_lander

from hrleval import UserError
from hrleval.envs.external import Gym
from tests.envs.external.sharing_envs import Drift
from tests.envs.external.toy_envs import context, start, toy

NO_SLOTS = np.zeros(0, np.int64)


def changed(batch, scale=(), values=()):
    """Starts an episode of seed 0 in every slot, with these columns."""
    columns = [{name: np.array(v) for name, v in dict(c).items()} for c in (scale, values)]
    batch.set_dynamics(np.arange(batch.num_slots), *columns)
    return start(batch, *[0] * batch.num_slots)[0]


def after(steps, batch, slots, action):
    actions = np.array([action] * len(slots))
    return [batch.step(slots, actions) for _ in range(steps)][-1]


@pytest.mark.parametrize("workers", [0, 2])
def test_attributes_change_per_slot_from_nominal_and_are_restored(workers):
    batch = toy(workers=workers).build(context(3))
    for _ in range(3):
        slots = changed(batch, {"gain": [1, 2, 3]}, {"bonus": [0.5] * 3})
    assert after(1, batch, slots, [0.0]).reward.tolist() == [1.5, 2.5, 3.5]
    assert after(1, batch, changed(batch), [0.0]).reward.tolist() == [1, 1, 1]
    batch.close()


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (toy(), "gian", "did you mean 'gain'"),
        (toy(workers=1), "gian", "did you mean 'gain'"),
        (toy(), "unused", "unknown physical parameter"),
        (toy(), "bonus", "would change nothing, as it is 0"),
        (toy("Slider"), "mass.bal", "did you mean 'mass.ball'"),
        (Gym(id="CartPole-v1", native=False), "total_mass", "physical parameter"),
    ],
)
def test_a_name_that_changes_nothing_is_refused_even_with_no_slots(env, name, message):
    batch = env.build(context(1))
    with pytest.raises(UserError, match=message):
        batch.set_dynamics(NO_SLOTS, {name: np.zeros(0)}, {})
    batch.close()


def test_a_parameter_that_is_switched_off_is_refused_with_its_switch(caplog):
    def lander(**kwargs):
        return Gym(id="LunarLander-v3", kwargs=kwargs, workers=0).build(context(1))

    with pytest.raises(UserError, match=r"set env\.kwargs\.enable_wind=true"):
        changed(lander(), {"wind_power": [2]})
    scales = {"wind_power": [2], "gravity": [0.5], "SIDE_ENGINE_AWAY": [2]}
    changed(lander(enable_wind=True), scales)
    assert "changed nothing" not in caplog.text


def test_a_parameter_that_may_only_matter_later_is_flagged_once(caplog):
    class Late(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        prize = 1.0

        def reset(self, *, seed=None, options=None):
            self._left = 5000
            return seed % 2, {}

        def step(self, action):
            self._left -= 1
            return 0, 0.0 if self._left else self.prize, not self._left, False, {}

    batch = Gym(make=Late, workers=0).build(context(1))
    for _ in range(2):
        changed(batch, {"prize": [2]})
    assert caplog.text.count("'prize' changed nothing") == 1


def test_a_parameter_that_the_constructor_builds_on_is_refused_with_its_keyword():
    class Spring(Drift):
        def __init__(self, mass=2.0, stiffness=1.0):
            self.mass, self.stiffness, self.gain = mass, stiffness, 1 / mass

        def noise(self):
            return 0.1 * self.mass - self.stiffness * self.place

    batch = Gym(make=Spring, workers=0).build(context(1))
    changed(batch, {"stiffness": [0.5]})
    with pytest.raises(UserError, match=r"derives other values from 'mass'.*env\.kwargs\.mass"):
        changed(batch, {"mass": [2]})


def test_an_attribute_that_reset_overwrites_is_refused():
    with pytest.raises(UserError, match="the environment's reset sets it"):
        changed(toy().build(context(1)), values={"clock": [3.0]})


@pytest.mark.parametrize(
    ("env_id", "scale", "values"),
    [
        ("CartPole-v1", {"masscart": [1, 5]}, {"length": [0.5, 2], "masspole": [0.1, 2]}),
        ("Acrobot-v1", {"LINK_LENGTH_2": [1, 0.5]}, {"LINK_COM_POS_1": [0.5, 0.2]}),
        ("Acrobot-v1", {"LINK_COM_POS_1": [1, 0.5]}, {"LINK_LENGTH_1": [1, 0.4]}),
        ("Hopper-v5", {"mass": [1, 2], "friction": [1, 0.2]}, {}),
    ],
)
def test_parameters_act_as_on_the_native_path(env_id, scale, values):
    seen = []
    for native in (True, False):
        batch = Gym(id=env_id, native=native, workers=0).build(context(2))
        action = np.zeros(batch.action_space.shape, batch.action_space.dtype)
        seen.append(after(5, batch, changed(batch, scale, values), action).observation)
    np.testing.assert_allclose(*seen, atol=1e-6)
    assert not np.allclose(*seen[1], atol=1e-3)


def test_lunar_landers_constants_are_each_instances_own(monkeypatch):
    batch = Gym(id="LunarLander-v3", workers=0).build(context(2))
    slots = changed(batch, {"SCALE": [1.5, 1]}, {"MAIN_ENGINE_POWER": [30, 13]})
    seen = after(10, batch, slots, 2).observation
    assert (lunar_lander.SCALE, lunar_lander.MAIN_ENGINE_POWER) == (30, 13)

    for slot, constants in [(1, {}), (0, {"SCALE": 45.0, "MAIN_ENGINE_POWER": 30.0})]:
        for name, value in constants.items():
            monkeypatch.setattr(lunar_lander, name, value)
        env = gymnasium.make("LunarLander-v3")
        env.reset(seed=0)
        np.testing.assert_array_equal(seen[slot], [env.step(2) for _ in range(10)][-1][0])


@pytest.mark.parametrize("workers", [0, 2])
def test_mass_and_pushes_on_a_users_mujoco_env_follow_newton(workers):
    batch = toy("Slider", workers=workers).build(context(2))

    def speeds(slots, newtons):  # A step is 0.1 s.
        return after(1, batch, slots, [newtons]).observation[:, 0]

    for _ in range(2):
        slots = changed(batch, {"mass": [1, 2]})
    np.testing.assert_allclose(speeds(slots, 1.0), [0.05, 0.025])
    batch.push(slots[1:], None, np.array([[4.0, 0, 0]]))
    np.testing.assert_allclose(speeds(slots, 0.0), [0.05, 0.125])
    np.testing.assert_allclose(speeds(slots, 0.0), [0.05, 0.225])
    np.testing.assert_allclose(speeds(changed(batch), 1.0), [0.05, 0.05])
    with pytest.raises(UserError, match="did you mean 'ball'"):
        batch.push(NO_SLOTS, "bal", np.zeros((0, 3)))
    batch.close()


def test_only_mujoco_bodies_can_be_pushed():
    with pytest.raises(UserError, match="no bodies to push"):
        toy().build(context(1)).push(NO_SLOTS, None, np.zeros((0, 3)))
