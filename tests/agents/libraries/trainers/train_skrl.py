"""Trains policies for a few updates with whichever release of skrl is on the path.

Usage: python train_skrl.py FOLDER
"""

import copy
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import skrl
import torch
import yaml
from gymnasium.wrappers import DtypeObservation
from playing import record
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner

MAJOR = int(skrl.__version__.partition(".")[0])
SEEN = "OBSERVATIONS" if MAJOR >= 2 else "STATES"
PREPROCESSOR = "observation_preprocessor" if MAJOR >= 2 else "state_preprocessor"
STEPS = 48


def model(kind, output, activations="elu", source=SEEN, **more):
    network = [{"name": "net", "input": source, "layers": [8, 6], "activations": activations}]
    return {"class": f"{kind}Mixin", "network": network, "output": output, **more}


def config(algorithm, models, scaler=None, **agent):
    """What Isaac Lab saves as `params/agent.yaml`."""
    agent |= {PREPROCESSOR: "RunningStandardScaler", f"{PREPROCESSOR}_kwargs": scaler}
    return {
        "seed": 7,
        "models": models,
        "memory": {"class": "RandomMemory", "memory_size": 16},
        "agent": {"class": algorithm, **agent},
        "trainer": {"class": "SequentialTrainer", "timesteps": STEPS, "headless": True},
    }


def ppo(policy, separate, scaler=None):
    value = policy | {"class": "DeterministicMixin", "output": "ONE"}
    value = {key: value[key] for key in ("class", "network", "output")}
    models = {"separate": separate, "policy": policy, "value": value}
    return config("PPO", models, scaler, rollouts=16, mini_batches=2, learning_rate=0.02)


def sac(policy):
    critic = model("Deterministic", "ONE", source=f"concatenate([{SEEN}, ACTIONS])")
    roles = ("critic_1", "critic_2", "target_critic_1", "target_critic_2")
    models = {"separate": True, "policy": policy, **{role: copy.deepcopy(critic) for role in roles}}
    return config("SAC", models, batch_size=8, learning_starts=8)


def cases():
    both = {
        "ppo": ("Hopper-v5", ppo(model("Gaussian", "ACTIONS"), separate=False)),
        "sac": ("Hopper-v5", sac(model("Gaussian", "tanh(ACTIONS)", "relu", max_log_std=-1))),
    }
    mixed = model("Gaussian", "2 * tanh(ACTIONS)", ["leaky_relu", "softsign"])
    newer = {
        "scaled": ("Pendulum-v1", ppo(mixed, True, {"clip_threshold": 1.0, "epsilon": 0.1})),
        "discrete": ("CartPole-v1", ppo(model("Categorical", "ACTIONS", "tanh"), separate=True)),
    }
    return both | newer if MAJOR >= 2 else both


def train(folder, env_id, saved):
    (folder / "params").mkdir(parents=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(saved, sort_keys=False))
    saved = copy.deepcopy(saved)
    saved["agent"]["experiment"] = {
        "directory": str(folder.parent),
        "experiment_name": folder.name,
        "write_interval": 0,
        "checkpoint_interval": STEPS,
    }
    single = partial(DtypeObservation, dtype=np.float32)
    envs = gymnasium.make_vec(env_id, 4, vectorization_mode="sync", wrappers=[single])
    runner = Runner(wrap_env(envs), saved)
    runner.run()
    agent = runner.agent

    @torch.no_grad()
    def outputs(observation):
        seen = torch.tensor(observation[None]).float()
        given = (seen, None) if MAJOR >= 2 else (seen,)
        return agent.act(*given, timestep=STEPS, timesteps=STEPS)[-1]

    def act(observation):
        found = outputs(observation)
        return found["mean_actions"][0] if "mean_actions" in found else found["net_output"].argmax()

    def std(observation):
        outputs(observation)
        return agent.policy.distribution(role="policy").stddev.numpy()

    noise = {} if env_id == "CartPole-v1" else {"std": std}
    record(folder, folder / "checkpoints" / f"agent_{STEPS}.pt", act, env_id=env_id, **noise)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, (env_id, saved) in cases().items():
        train(Path(sys.argv[1], f"skrl_{MAJOR}_{name}"), env_id, saved)
