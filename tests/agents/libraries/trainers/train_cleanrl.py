"""Trains networks with the layers and the saved names of CleanRL's scripts, for a few updates.

CleanRL is a set of scripts, not a library, so these are small trainers of our own in its layout.

Usage: python train_cleanrl.py FOLDER
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from playing import record
from torch import nn

UPDATES, ROLLOUT = 3, 6


def mlp(sizes, activation):
    layers = []
    for inputs, outputs in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


def convolutions():
    shapes = [(4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]
    layers = [step for shape in shapes for step in (nn.Conv2d(*shape), nn.ReLU())]
    return [*layers, nn.Flatten(), nn.Linear(64 * 7 * 7, 512), nn.ReLU()]


class Ppo(nn.Module):
    def __init__(self, env):
        super().__init__()
        inputs = env.observation_space.shape[0]
        self.critic = mlp([inputs, 64, 64, 1], nn.Tanh)
        self.actor = mlp([inputs, 64, 64, env.action_space.n], nn.Tanh)

    def forward(self, seen):
        return torch.distributions.Categorical(logits=self.actor(seen))


class PpoContinuous(nn.Module):
    def __init__(self, env):
        super().__init__()
        (inputs,), (outputs,) = env.observation_space.shape, env.action_space.shape
        self.critic = mlp([inputs, 64, 64, 1], nn.Tanh)
        self.actor_mean = mlp([inputs, 64, 64, outputs], nn.Tanh)
        self.actor_logstd = nn.Parameter(torch.zeros(1, outputs))

    def forward(self, seen):
        return torch.distributions.Normal(self.actor_mean(seen), self.actor_logstd.exp())


class PpoAtari(nn.Module):
    def __init__(self, env):
        super().__init__()
        self.network = nn.Sequential(*convolutions())
        self.actor, self.critic = nn.Linear(512, env.action_space.n), nn.Linear(512, 1)

    def forward(self, seen):
        return torch.distributions.Categorical(logits=self.actor(self.network(seen / 255)))


class QNetwork(nn.Module):
    def __init__(self, env):
        super().__init__()
        shape, choices = env.observation_space.shape, env.action_space.n
        self.divisor = 255 if len(shape) == 3 else 1
        if len(shape) == 3:
            self.network = nn.Sequential(*convolutions(), nn.Linear(512, choices))
        else:
            self.network = mlp([shape[0], 120, 84, choices], nn.ReLU)

    def forward(self, seen):
        return self.network(seen / self.divisor)


class Squashed(nn.Module):
    """The actor of SAC if it `samples`, and otherwise that of TD3 and DDPG."""

    def __init__(self, env, samples):
        super().__init__()
        space, self.samples = env.action_space, samples
        self.fc1, self.fc2 = nn.Linear(env.observation_space.shape[0], 256), nn.Linear(256, 256)
        for head in ("fc_mean", "fc_logstd") if samples else ("fc_mu",):
            self.add_module(head, nn.Linear(256, space.shape[0]))
        self.register_buffer("action_scale", torch.tensor(space.high - space.low) / 2)
        self.register_buffer("action_bias", torch.tensor(space.high + space.low) / 2)

    def hidden(self, seen):
        return self.fc2(self.fc1(seen).relu()).relu()

    def forward(self, seen):
        head = self.fc_mean if self.samples else self.fc_mu
        return head(self.hidden(seen)).tanh() * self.action_scale + self.action_bias

    def std(self, seen):
        return (-5 + 3.5 * (self.fc_logstd(self.hidden(seen)).tanh() + 1)).exp()


def as_tensor(values):
    return torch.tensor(np.array(values)).float()


def fit(env, modules, loss, rate):
    """Take a few steps on `loss(observations, actions, rewards)`, over rollouts of random play."""
    optimizer = torch.optim.Adam(nn.ModuleList(modules).parameters(), rate)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(UPDATES):
        steps = []
        for _ in range(ROLLOUT):
            action = env.action_space.sample().clip(-1, 5)
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, reward - terminated))
            observation = env.reset()[0] if terminated or truncated else following
        optimizer.zero_grad()
        loss(*map(as_tensor, zip(*steps, strict=True))).backward()
        optimizer.step()


def normalised(env):
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
    return wrappers.TransformObservation(env, lambda seen: seen.clip(-10, 10), None)


def atari(env_id):
    """The wrappers of the Atari scripts, but for those that end an episode or clip its reward."""
    import ale_py
    import cv2
    from stable_baselines3.common import atari_wrappers

    gymnasium.register_envs(ale_py)
    env = atari_wrappers.MaxAndSkipEnv(atari_wrappers.NoopResetEnv(gymnasium.make(env_id)))
    env = wrappers.ResizeObservation(atari_wrappers.FireResetEnv(env), (84, 84))
    grey = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    # CleanRL pins Gymnasium 0.29, whose `GrayScaleObservation` is this call.
    env = wrappers.TransformObservation(
        env, lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), grey
    )
    return wrappers.FrameStackObservation(env, 4)


def train(parent, script, env_id):
    """Train and save as the script of this name does; return the model's path and its policy."""
    torch.manual_seed(1)
    path = parent / "runs" / f"{env_id}__{script}__1__1798900000" / f"{script}.cleanrl_model"
    path.parent.mkdir(parents=True)
    env = atari(env_id) if script.endswith("atari") else gymnasium.make(env_id)
    rate, more = (1e-4 if script.endswith("atari") else 0.02), {}

    if script.startswith("ppo"):
        agent = {"ppo": Ppo, "ppo_atari": PpoAtari}.get(script, PpoContinuous)(env)
        env = normalised(env) if isinstance(agent, PpoContinuous) else env

        def loss(seen, actions, rewards):
            log_prob = agent(seen).log_prob(actions).view(len(seen), -1).sum(1)
            return -(log_prob * (rewards - rewards.mean())).mean()

        fit(env, [agent], loss, rate)
        torch.save(agent.state_dict(), path)
        policy = lambda seen: agent(seen).mode  # noqa: E731
        if isinstance(agent, PpoContinuous):
            env.set_wrapper_attr("update_running_mean", False)
            rms = env.get_wrapper_attr("obs_rms")
            np.savez(f"{path}.normalizer.npz", mean=rms.mean, var=rms.var, clip=10)
            more["std"] = lambda seen: agent.actor_logstd.exp()
    elif script.startswith("dqn"):
        network = QNetwork(env)

        def loss(seen, actions, rewards):
            return (
                (network(seen).gather(1, actions.long()[:, None])[:, 0] - rewards).square().mean()
            )

        fit(env, [network], loss, rate)
        torch.save(network.state_dict(), path)
        policy = lambda seen: network(seen).argmax(1)  # noqa: E731
    else:
        policy = Squashed(env, samples=script.startswith("sac"))
        critic = mlp([env.observation_space.shape[0] + env.action_space.shape[0], 8, 1], nn.ReLU)

        def loss(seen, actions, rewards):
            error = critic(torch.cat([seen, actions], 1))[:, 0] - rewards
            return error.square().mean() - critic(torch.cat([seen, policy(seen)], 1)).mean()

        fit(env, [policy, critic], loss, 1e-3)
        critics = [critic.state_dict()] * (2 if script.startswith("td3") else 1)
        torch.save(policy.state_dict() if policy.samples else (policy.state_dict(), *critics), path)
        more = {"std": policy.std} if policy.samples else {}

    def on_one(function):
        return torch.no_grad()(lambda seen: function(as_tensor([seen]))[0].numpy())

    return path, env, on_one(policy), {name: on_one(function) for name, function in more.items()}


def train_and_record(parent, script, env_id):
    folder = parent / f"cleanrl_{script}"
    path, env, act, more = train(folder, script, env_id)
    if env.has_wrapper_attr("obs_rms"):
        normalise, space, plain = env.env.observation, env.unwrapped.action_space, act
        act = lambda raw: plain(normalise(raw).clip(-10, 10)).clip(space.low, space.high)  # noqa: E731
    record(folder, path, act, env_id=env_id, **more)


SCRIPTS = {
    "ppo": "CartPole-v1",
    "ppo_continuous_action": "Hopper-v5",
    "dqn": "CartPole-v1",
    "sac_continuous_action": "Pendulum-v1",
    "td3_continuous_action": "Hopper-v5",
    "ddpg_continuous_action": "Pendulum-v1",
}

if __name__ == "__main__":
    for script, env_id in SCRIPTS.items():
        train_and_record(Path(sys.argv[1]), script, env_id)
