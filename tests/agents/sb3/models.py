"""Tiny real SB3 models, and a way to play them beside ours."""

from copy import deepcopy

import gymnasium
import numpy as np
import torch
import yaml
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, RecurrentPPO
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from hrleval.agents.sb3 import Sb3
from hrleval.protocols import AgentContext, Episode
from hrleval.trees import leaves, tree_map

VECTOR = spaces.Box(-3, 5, (5,), np.float64)
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
TORQUES = spaces.Box(np.float32([-2, 0, -0.1]), np.float32([2, 1, 0.3]))
CHOICE = spaces.Discrete(4)
LENGTH = 6


class Noise(gymnasium.Env):
    """Random observations for `LENGTH` steps, whatever the action."""

    def __init__(self, observations=VECTOR, actions=TORQUES):
        self.observation_space, self.action_space = map(deepcopy, (observations, actions))
        self._source = deepcopy(observations)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._source.seed(seed)
        self._steps = 0
        return self._source.sample(), {}

    def step(self, action):
        self._steps += 1
        return self._source.sample(), 1.0, self._steps == LENGTH, False, {}


def vec(observations=VECTOR, actions=TORQUES, wrap=lambda env: env):
    return DummyVecEnv([lambda: wrap(Noise(observations, actions))])


def normalised(env, **arguments):
    """Under a `VecNormalize` that has seen a few observations and is then frozen."""
    env = VecNormalize(env, **arguments)
    env.seed(1)
    env.action_space.seed(1)
    env.reset()
    for _ in range(10):
        env.step(np.array([env.action_space.sample()]))
    env.training = False
    return env


def make(algorithm, env, policy="MlpPolicy", arguments=None, **policy_kwargs):
    """A model whose weights are far enough from their first values for every one to matter."""
    arguments = dict(arguments or {})
    if algorithm in (SAC, TQC, TD3, DDPG, DQN, QRDQN):
        arguments["buffer_size"] = 50
    if algorithm is RecurrentPPO:
        policy_kwargs.setdefault("lstm_hidden_size", 7)
    if policy != "LinearPolicy":
        policy_kwargs.setdefault("net_arch", [13, 9])
    if algorithm is ARS:
        arguments["zero_policy"] = False
    model = algorithm(policy, env, seed=3, device="cpu", policy_kwargs=policy_kwargs, **arguments)
    with torch.no_grad():
        for weight in model.policy.parameters():
            fan_in = weight[0].numel() if weight.ndim > 1 else 10
            weight += torch.randn_like(weight) / fan_in**0.5
    return model


def saved(model, folder, name="model"):
    model.save(folder / f"{name}.zip")
    return folder / f"{name}.zip"


def zoo_run(model, folder, args=None, **config):
    """Save as RL Zoo does, and return the zip."""
    record = folder / "Noise-v0"
    record.mkdir(parents=True)
    args = {"algo": "ppo", "env": "Noise-v0", "seed": 11} | (args or {})
    for name, entries in {"args": args, "config": config}.items():
        pairs = yaml.dump([[list(pair) for pair in entries.items()]])
        (record / f"{name}.yml").write_text(
            f"!!python/object/apply:collections.OrderedDict\n{pairs}"
        )
    if model.get_vec_normalize_env():
        model.get_vec_normalize_env().save(record / "vecnormalize.pkl")
    return saved(model, folder, "Noise-v0")


def build(agent, observations=VECTOR, actions=TORQUES, slots=1, max_steps=None, **settings):
    agent = agent if isinstance(agent, Sb3) else Sb3(checkpoint=agent, **settings)
    built = agent.build(AgentContext("Noise", observations, actions, slots, max_steps))
    built.reset(np.arange(slots), [Episode(i, i) for i in range(slots)])
    return built


def by_gradients(agent, slots, observation, space):
    """The action that the differentiable policy stands for. Its gradient must reach the input."""

    def as_tensor(part):
        is_real = part.dtype.kind == "f" or part.dtype == np.uint8
        return torch.tensor(part).float().requires_grad_() if is_real else torch.tensor(part)

    tensors = tree_map(as_tensor, observation)
    output = agent.differentiable_policy().forward(slots, tensors)
    if reals := [part for _, part in leaves(tensors) if part.requires_grad]:
        total = sum(part.sum() for part in output.logits or [output.actions])
        gradients = torch.autograd.grad(total, reals, allow_unused=True)
        assert any(gradient is not None for gradient in gradients)
    shape = (len(slots), *space.shape)
    if output.actions is None:
        return torch.stack([part.argmax(1) for part in output.logits], 1).view(shape).numpy()
    return output.actions.detach().numpy().reshape(shape).clip(space.low, space.high)


def assert_acts_like(model, agent, observations=VECTOR, actions=TORQUES, episodes=3):
    """SB3 plays on its wrapped environment, and ours on a bare twin, in the last of two slots."""
    ours, slot = build(agent, observations, actions, slots=2), np.array([1])
    env, twin = model.get_env(), Noise(observations, actions)
    env.seed(5)
    seen, state, done = env.reset(), None, np.array([True])
    raw, _ = twin.reset(seed=5)
    for _ in range(episodes * LENGTH):
        if done[0]:
            ours.reset(slot, [Episode(0, 0)])
        expected, state = model.predict(seen, state, done, deterministic=True)
        batch = tree_map(lambda value: np.asarray(value)[None], raw)
        np.testing.assert_allclose(by_gradients(ours, slot, batch, actions), expected, atol=2e-5)
        action = ours.act(slot, batch)
        assert (action.shape, action.dtype) == (expected.shape, actions.dtype)
        np.testing.assert_allclose(action, expected, atol=2e-5)
        seen, _, done, _ = env.step(expected)
        raw, *_ = twin.step(action)
        if done[0]:
            raw, _ = twin.reset()
    return ours
