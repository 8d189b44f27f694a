import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from hrleval import UserError
from hrleval.agents.sb3 import Sb3
from hrleval.agents.sb3.live import from_model
from tests.agents.sb3.models import (
    IMAGE,
    TORQUES,
    VECTOR,
    assert_acts_like,
    build,
    make,
    normalised,
    saved,
    vec,
    zoo_run,
)

TIME = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
GOAL = spaces.Dict({"observation": VECTOR, "goal": spaces.Box(0, 9, (2,))})
PIXELS_FIRST = spaces.Box(0, 255, (1, 36, 36), np.uint8)


def timed(env):
    return TimeFeatureWrapper(env, max_steps=8)


class HistoryWrapper(gymnasium.Wrapper):
    """Lists the last observations, then the last actions, as RL Zoo's wrapper of this name."""

    horizon = 3
    observation_space = spaces.Box(-9, 9, (3 * (5 + 3),), np.float64)

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        self._seen, self._done = [np.zeros(5)] * 2 + [observation], [np.zeros(3)] * 3
        return np.concatenate(self._seen + self._done), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        self._seen, self._done = [*self._seen[1:], observation], [*self._done[1:], action]
        return np.concatenate(self._seen + self._done), *rest


STACKS = {
    "normaliser": (VECTOR, lambda: normalised(vec(), clip_obs=1.0, epsilon=0.1)),
    "rewards-only": (VECTOR, lambda: normalised(vec(), norm_obs=False)),
    "normaliser-then-stack": (VECTOR, lambda: VecFrameStack(normalised(vec()), 3)),
    "stack-then-normaliser": (VECTOR, lambda: normalised(VecFrameStack(vec(), 3))),
    "time-normaliser-stack": (VECTOR, lambda: VecFrameStack(normalised(vec(wrap=timed)), 2)),
    "time-in-test-mode": (
        VECTOR,
        lambda: vec(wrap=lambda e: TimeFeatureWrapper(e, test_mode=True)),
    ),
    "history-then-time": (VECTOR, lambda: normalised(vec(wrap=lambda e: timed(HistoryWrapper(e))))),
    "flatten": (GOAL, lambda: normalised(vec(GOAL, wrap=FlattenObservation))),
    "dict": (GOAL, lambda: VecFrameStack(normalised(vec(GOAL, wrap=timed)), 2)),
    "dict-one-key": (GOAL, lambda: normalised(vec(GOAL), norm_obs_keys=["goal"])),
    "images": (IMAGE, lambda: VecFrameStack(vec(IMAGE), 2)),
    "images-channels-first": (PIXELS_FIRST, lambda: VecFrameStack(vec(PIXELS_FIRST), 4)),
    "images-normalised": (IMAGE, lambda: normalised(VecTransposeImage(vec(IMAGE)))),
}


@pytest.mark.parametrize("name", STACKS)
def test_wrappers_are_restored_in_their_order(name):
    observations, wrapped = STACKS[name]
    env = wrapped()
    is_dict = isinstance(env.observation_space, spaces.Dict)
    model = make(PPO, env, "MultiInputPolicy" if is_dict else "MlpPolicy")
    agent = assert_acts_like(model, from_model(model), observations)
    if (scale := agent.observation_scale) is not None:
        shapes = {k: v.shape for k, v in scale.items()} if observations is GOAL else scale.shape
        assert shapes == (observations.shape or {"observation": (5,), "goal": (2,)})


def test_a_zoo_run_needs_nothing_but_its_path(tmp_path):
    model = make(SAC, VecFrameStack(normalised(vec(wrap=timed)), 2))
    wrapper = [{TIME: {"max_steps": 8}}, "rl_zoo3.wrappers.DelayedRewardWrapper"]
    assert_acts_like(model, zoo_run(model, tmp_path, env_wrapper=wrapper, frame_stack=2))


def test_a_bare_zip_is_told_its_wrappers(tmp_path):
    model = make(PPO, VecFrameStack(vec(wrap=TimeFeatureWrapper), 2))
    path = saved(model, tmp_path)
    with pytest.raises(UserError, match=r"\(12,\), but Noise gives Box\(5,\).*agent.frame_stack"):
        build(path)
    assert_acts_like(model, Sb3(checkpoint=path, frame_stack=2, wrappers=["TimeFeatureWrapper"]))


def test_a_missing_frame_stack_is_suggested_with_its_depth(tmp_path):
    path = saved(make(PPO, VecFrameStack(vec(), 3)), tmp_path)
    with pytest.raises(UserError, match=r"set agent\.frame_stack=3"):
        build(path)


def test_the_time_feature_counts_down_to_the_environments_own_limit(tmp_path):
    model = make(PPO, vec(wrap=TimeFeatureWrapper))
    agent = build(zoo_run(model, tmp_path, env_wrapper=TIME), max_steps=4)
    for left in (1, 0.75, 0.5):
        expected, _ = model.predict(np.array([[0, 0, 0, 0, 0, left]]), deterministic=True)
        np.testing.assert_allclose(agent.act(np.arange(1), np.zeros((1, 5))), expected, atol=1e-6)


def test_the_wrong_environment_shows_the_size_before_and_after_the_wrappers(tmp_path):
    path = zoo_run(make(PPO, vec(wrap=timed)), tmp_path, env_wrapper=TIME)
    with pytest.raises(UserError, match=r"Box\(6,\), but Noise gives Box\(2,\) \(Box\(3,\) after"):
        build(path, spaces.Box(0, 1, (2,)))
    with pytest.raises(UserError, match="TimeFeatureWrapper cannot be applied"):
        build(path, IMAGE)


def test_the_observation_scale_is_the_normalisers_on_the_newest_frame():
    env = normalised(VecFrameStack(vec(wrap=timed), 2))
    scale = build(from_model(make(PPO, env))).observation_scale
    np.testing.assert_allclose(scale, np.sqrt(env.obs_rms.var + 1e-8)[6:11])
    assert build(from_model(make(PPO, vec()))).observation_scale is None


def test_noisy_pixels_do_not_wrap_around_in_a_frame_stack():
    model = make(PPO, VecFrameStack(vec(PIXELS_FIRST), 2))
    agent = build(from_model(model), PIXELS_FIRST, TORQUES)
    frame = np.full((1, 1, 36, 36), -3.5, np.float32)
    actions = [agent.act(np.arange(1), frame) for _ in range(2)]
    expected, _ = model.predict(np.concatenate([frame, frame], axis=1), deterministic=True)
    np.testing.assert_allclose(actions[1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("rl_zoo3.wrappers.FrameSkip", "cannot restore .* 'rl_zoo3.wrappers.FrameSkip'"),
        ("mine.TimeFeatureWrapper", "cannot restore .* 'mine.TimeFeatureWrapper'"),
        ({TIME: {"max_step": 3}}, "did you mean 'max_steps'"),
        ({"VecFrameStack": {"n_stack": 10**9}}, "less than or equal to 1024"),
    ],
)
def test_an_unknown_wrapper_is_refused_unless_the_list_is_replaced(tmp_path, wrapper, message):
    model = make(PPO, vec())
    path = zoo_run(model, tmp_path, env_wrapper=[wrapper])
    with pytest.raises(UserError, match=message):
        Sb3(checkpoint=path).provenance("")
    assert_acts_like(model, Sb3(checkpoint=path, wrappers=[]), episodes=1)


def test_atari_preprocessing_is_left_to_the_environment(tmp_path):
    frames = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    model = make(PPO, VecFrameStack(vec(frames), 4), "CnnPolicy")
    wrapper = {"stable_baselines3.common.atari_wrappers.AtariWrapper": {"screen_size": 36}}
    agent = Sb3(checkpoint=zoo_run(model, tmp_path, env_wrapper=[wrapper], frame_stack=4))
    assert agent.provenance("").env_wrappers == {"atari": {"screen_size": 36}}
    assert_acts_like(model, agent, frames)
