"""Trains Brax's PPO and SAC for a few updates, on a toy task with Hopper's sizes.

Each is saved as Brax's trainer saves it, in an Orbax folder, and as a pickle by `save_params`.

Usage: python train_brax.py FOLDER
"""

import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs import Env, State
from brax.io import model
from brax.training.acme import running_statistics
from brax.training.agents.ppo import networks as ppo_networks
from brax.training.agents.ppo import train as ppo
from brax.training.agents.sac import networks as sac_networks
from brax.training.agents.sac import train as sac
from flax import linen
from playing import record

COMMON = {"num_timesteps": 96, "episode_length": 8, "num_envs": 4, "num_eval_envs": 2}
PPO = {"unroll_length": 4, "batch_size": 4, "num_minibatches": 1, "learning_rate": 0.02}
SAC = {"batch_size": 8, "min_replay_size": 16, "max_replay_size": 128, "learning_rate": 0.02}


class Drift(Env):
    """A point that the action pushes. With `groups`, it is observed as Playground's robots are."""

    action_size, backend = 3, "none"

    def __init__(self, groups):
        self.groups = groups

    @property
    def observation_size(self):
        return {"joints": (11,), "privileged_state": (22,)} if self.groups else 11

    def observe(self, point):
        return {"joints": point, "privileged_state": jnp.tile(point, 2)} if self.groups else point

    def reset(self, rng):
        point = 0.3 + 0.5 * jax.random.normal(rng, (11,))
        return State(point, self.observe(point), jnp.zeros(()), jnp.zeros(()))

    def step(self, state, action):
        point = state.pipeline_state.at[:3].add(0.1 * action)
        return state.replace(pipeline_state=point, obs=self.observe(point), reward=-point @ point)


def train(parent, name, normalise, activation, pickled=None, **shape):
    folder = (parent / f"brax_{name}").resolve()
    env, saves = Drift("policy_obs_key" in shape), folder / "checkpoints"
    if name.startswith("ppo"):
        sizes = {"policy_hidden_layer_sizes": (8, 6), "value_hidden_layer_sizes": (4,)}
        factory = partial(ppo_networks.make_ppo_networks, activation=activation, **sizes, **shape)
        learn = partial(ppo.train, save_checkpoint_path=saves, run_evals=False, **PPO)
    else:
        sizes = {"hidden_layer_sizes": (8, 6)}
        factory = partial(sac_networks.make_sac_networks, activation=activation, **sizes, **shape)
        learn = partial(sac.train, checkpoint_logdir=str(saves), **SAC)
    make_policy, parameters, _ = learn(
        env, network_factory=factory, normalize_observations=normalise, **COMMON
    )
    policy = jax.jit(make_policy(parameters, deterministic=True))
    scaling = {"preprocess_observations_fn": running_statistics.normalize} if normalise else {}
    networks = factory(env.observation_size, env.action_size, **scaling)

    def act(observation):
        return np.asarray(policy(env.observe(jnp.asarray(observation)), jax.random.key(0))[0])

    def std(observation):
        seen = env.observe(jnp.asarray(observation))
        logits = networks.policy_network.apply(*parameters[:2], seen)
        return networks.parametric_action_distribution.create_dist(logits).scale

    record(folder, max(saves.iterdir()), act, std=std)
    if pickled:
        folder = folder.with_name(f"{folder.name}_pickle")
        folder.mkdir()
        model.save_params(folder / "params", parameters)
        record(folder, folder / "params", act, std=std, settings=pickled)


if __name__ == "__main__":
    parent = Path(sys.argv[1])
    said = {"activation": "swish", "normalizer": "own"}
    groups = {"policy_obs_key": "joints", "value_obs_key": "privileged_state"}
    train(parent, "ppo", True, linen.swish, said, **groups)
    normal = {"distribution_type": "normal", "noise_std_type": "log", "mean_clip_scale": 0.8}
    train(parent, "ppo_normal", False, linen.gelu, **normal)
    said = {"activation": "relu", "normalizer": "own"}
    train(parent, "sac", True, linen.relu, said, policy_network_layer_norm=True)
