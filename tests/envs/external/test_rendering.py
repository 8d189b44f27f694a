import gymnasium
import numpy as np
import pytest

from hrleval import UserError
from hrleval.envs.external import Gym
from tests.envs.external.toy_envs import context, start, toy


@pytest.mark.parametrize(
    "env", [Gym(id="LunarLander-v3"), Gym(make=lambda: gymnasium.make("LunarLander-v3"))]
)
def test_a_slot_is_drawn_as_gymnasium_draws_it(env):
    batch = env.build(context(2, render=True))
    start(batch, 3, 4)
    theirs = gymnasium.make("LunarLander-v3", render_mode="rgb_array")
    theirs.reset(seed=4)
    np.testing.assert_array_equal(batch.render(1), theirs.render())


@pytest.mark.parametrize("workers", [0, 1])
def test_mujoco_slots_that_share_a_process_each_show_their_own_state(workers):
    batch = toy("Slider", workers=workers).build(context(3, render=True))
    start(batch, 0, 3, 0)
    first, other, twin, again = (batch.render(slot) for slot in (0, 1, 2, 0))
    batch.close()
    assert first.shape == (48, 64, 3)
    assert first[..., 0].max() > 50 > first[..., 1].mean()
    assert (first == twin).all()
    assert (first == again).all()
    assert (first != other).any()


def test_an_environment_that_cannot_be_drawn_is_refused_before_the_run():
    with pytest.raises(UserError, match="cannot be drawn"):
        toy().build(context(1, render=True))
