import json

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper

from hrleval import UserError
from hrleval.envs.external import Gym
from hrleval.protocols import Provenance
from hrleval.settings import from_config, to_config
from tests.envs.external.toy_envs import context, start

pytest.importorskip("ale_py")


def preprocessed(env_id, **arguments):
    trained = Provenance(env_id=env_id, env_wrappers={"atari": arguments})
    env = Gym(workers=0).for_agent(trained)
    assert from_config(json.loads(json.dumps(to_config(env)))) == env == env.for_agent(trained)
    return env


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("SpaceInvadersNoFrameskip-v4", {}),
        ("BreakoutNoFrameskip-v4", {"action_repeat_probability": 0.25, "screen_size": 64}),
    ],
)
def test_pictures_are_sb3s_and_the_return_is_the_whole_games_score(env_id, arguments):
    batch = preprocessed(env_id, **arguments).build(context(1))
    game = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(env_id))
    theirs = AtariWrapper(game, **arguments)
    assert (batch.observation_space, batch.max_steps) == (theirs.observation_space, 27_000)

    slots, seen = start(batch, 3)
    picture, total, lives_lost = theirs.reset(seed=3)[0], 0.0, 0
    for action in np.random.default_rng(0).integers(theirs.action_space.n, size=(5000, 1)):
        np.testing.assert_array_equal(seen[0], picture)
        step = batch.step(slots, action)
        seen, total = step.observation, total + step.reward[0]
        picture, _, ended, _, info = theirs.step(action[0])
        if step.terminated[0]:
            break
        if ended:
            picture, lives_lost = theirs.reset()[0], lives_lost + 1
    assert lives_lost >= 2
    assert total == info["episode"]["r"] > 0


def test_atari_preprocessing_of_another_environment_is_refused():
    with pytest.raises(UserError, match="needs an Atari game"):
        preprocessed("CartPole-v1").build(context(1))
