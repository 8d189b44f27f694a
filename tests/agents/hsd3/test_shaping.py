from contextlib import closing

import numpy as np
import pytest

from hrleval import UserError
from hrleval.agents.hsd3.config import Shaping
from hrleval.agents.hsd3.goal_space import walker
from hrleval.agents.hsd3.train.shaping import ShapedBatch
from hrleval.agents.sac import Sac
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.protocols import EnvContext, Episode

SLOT = np.zeros(1, int)


def test_a_shaped_return_is_the_tasks_plus_the_distance_less_the_fall():
    shaping = Shaping(progress_reward=0.2, fall_penalty=3, reward_scale=0.5)
    with closing(Bipedal().build(EnvContext(1))) as world:
        env = ShapedBatch(world, shaping, walker())
        for seed in range(2):
            start = env.reset(SLOT, [Episode(seed, seed)])["observation"][0, 1]
            steps = [env.step(SLOT, np.zeros((1, 6)))]
            while not steps[-1].terminated[0]:
                steps.append(env.step(SLOT, np.zeros((1, 6))))
            gained = steps[-1].observation["observation"][0, 1] - start
            assert abs(gained) > 0.01
            assert sum(step.info["task_return"][0] for step in steps) == -1
            shaped = sum(step.reward[0] for step in steps)
            assert shaped == pytest.approx(0.5 * (-1 + 0.2 * gained - 3), abs=1e-5)


def test_flat_sac_refuses_to_pay_for_progress_where_there_is_no_way_forwards():
    with pytest.raises(UserError, match=r"progress_reward needs the Walker.*Pendulum-v1"):
        Sac(training={"progress_reward": 1}).check_trainable(Gym(id="Pendulum-v1"))
