"""Trains policies on Hopper for a few updates with whichever release of rsl_rl is on the path.

Usage: python train_rsl_rl.py FOLDER
"""

import copy
import sys
from importlib import metadata
from pathlib import Path

import gymnasium
import numpy as np
import torch
import yaml
from playing import record
from rsl_rl import runners
from tensordict import TensorDict

MAJOR = int(metadata.version("rsl-rl-lib").partition(".")[0])
WIDTHS = (8, 6)


class Hoppers:
    """rsl_rl's `VecEnv`. The actor of a newer release sees two groups, not in sorted order."""

    num_envs, num_actions, max_episode_length, device = 4, 3, 1000, "cpu"

    def __init__(self):
        self.cfg, self.episode_length_buf = {}, torch.zeros(self.num_envs)
        self.envs = gymnasium.make_vec("Hopper-v5", self.num_envs, vectorization_mode="sync")
        self.observation = self.envs.reset(seed=0)[0]

    def get_observations(self):
        seen = as_input(self.observation)
        return seen if MAJOR >= 3 else (seen, {"observations": {}})

    def step(self, actions):
        self.observation, reward, terminated, truncated, _ = self.envs.step(actions.numpy())
        done = torch.tensor(terminated | truncated).long()
        seen = as_input(self.observation)
        return seen, torch.tensor(reward).float(), done, {"observations": {}, "final_obs": seen}


def as_input(observations):
    values = torch.tensor(observations).float()
    if MAJOR < 3:
        return values
    return TensorDict({"pose": values[:, :5], "motion": values[:, 5:]}, [len(values)])


def config(activation, rnn=None, normalise=True, clip=None, **own):
    """What Isaac Lab and mjlab save as `params/agent.yaml`."""
    groups = ["pose", "motion"]
    memory = {"rnn_type": rnn, "rnn_hidden_dim": 5, "rnn_num_layers": 2} if rnn else {}
    common = {
        "seed": 7,
        "num_steps_per_env": 16,
        "save_interval": 100,
        "logger": "tensorboard",
        "clip_actions": clip,
        "algorithm": {"class_name": "PPO", "learning_rate": 0.02, "schedule": "fixed"},
    }
    if MAJOR >= 4:
        model = {"class_name": "RNNModel" if rnn else "MLPModel", "hidden_dims": WIDTHS}
        model |= {"activation": activation, "obs_normalization": normalise, **memory}
        roles = {"actor": model | own, "critic": dict(model)}
        return common | roles | {"obs_groups": {"actor": groups, "critic": groups}}
    policy = {"class_name": "ActorCriticRecurrent" if rnn else "ActorCritic", **memory, **own}
    policy |= {"activation": activation, "actor_hidden_dims": WIDTHS, "critic_hidden_dims": WIDTHS}
    if MAJOR == 2:
        return common | {"policy": policy, "empirical_normalization": normalise}
    policy["actor_obs_normalization"] = normalise
    return common | {"policy": policy, "obs_groups": {"policy": groups, "critic": groups}}


def distribution(name, **arguments):
    return {"distribution_cfg": {"class_name": f"{name}Distribution", **arguments}}


def sac():
    saved = config("swish", **distribution("SquashedGaussian", action_range=(-0.5, 0.9)))
    saved["critic"]["class_name"] = "QMLPModel"
    small = {"batch_size": 16, "num_updates": 2, "num_warmup_transitions": 16}
    saved["algorithm"] = {"class_name": "SAC", "replay_buffer_capacity": 1000, **small}
    return saved


def cases():
    if MAJOR == 2:
        return {"mlp": config("elu"), "lstm": config("crelu", "lstm", normalise=False)}
    if MAJOR == 3:
        return {
            "mlp": config("lrelu", state_dependent_std=True, noise_std_type="log"),
            "gru": config("tanh", "gru", clip=0.2),
        }
    if MAJOR == 4:
        return {"mlp": config("selu", stochastic=True, noise_std_type="log")}
    return {
        "mlp": config("elu", **distribution("Gaussian")),
        "gru": config("gelu", "gru", **distribution("HeteroscedasticGaussian")),
        "lstm": config("mish", "lstm", clip=0.2, **distribution("Gaussian", std_type="log")),
        "beta": config("softplus", **distribution("Beta", action_range=(-0.5, 1.0))),
    } | ({"sac": sac()} if MAJOR >= 6 else {})


def train(folder, saved):
    torch.manual_seed(saved["seed"])
    (folder / "params").mkdir(parents=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(saved, sort_keys=False))
    is_sac = saved["algorithm"]["class_name"] == "SAC"
    kind = runners.OffPolicyRunner if is_sac else runners.OnPolicyRunner
    runner = kind(Hoppers(), copy.deepcopy(saved), str(folder))
    runner.learn(3)

    policy = runner.get_inference_policy()
    network = policy if MAJOR >= 4 else runner.alg.policy
    limit = saved["clip_actions"] or np.inf  # The wrappers of Isaac Lab and mjlab apply it.

    @torch.inference_mode()
    def act(observation):
        return policy(as_input(observation[None]))[0].numpy().clip(-limit, limit)

    @torch.inference_mode()
    def std(observation):
        seen = as_input(observation[None])
        if MAJOR >= 4:
            network(seen, stochastic_output=True)
            return network.output_std.numpy()
        network.act(runner.obs_normalizer(seen) if MAJOR == 2 else seen)
        return network.action_std.numpy()

    noise = {} if folder.name.endswith("beta") else {"std": std}
    record(folder, folder / "model_2.pt", act, reset=torch.inference_mode()(network.reset), **noise)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, saved in cases().items():
        train(Path(sys.argv[1], f"rsl_rl_{MAJOR}_{name}"), saved)
