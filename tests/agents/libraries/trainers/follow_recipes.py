"""Follows the docs' recipes for TorchRL, Tianshou and d3rlpy, and checks their returns.

Usage: python follow_recipes.py FOLDER
"""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import torch
from playing import MAX_STEPS, SEEDS, record

ROOT = Path(__file__).parents[4]
ENV = "Hopper-v5"


def torchrl():
    """Return the names that the recipe uses, and the library's own policy for one observation."""
    from tensordict import TensorDict
    from tensordict.nn import NormalParamExtractor, TensorDictModule
    from torchrl.envs import DoubleToFloat, GymEnv, ObservationNorm, set_exploration_type
    from torchrl.modules import MLP, ProbabilisticActor, TanhNormal

    norm = ObservationNorm(in_keys=["observation"], standard_normal=True)
    env = GymEnv(ENV).append_transform(DoubleToFloat()).append_transform(norm)
    norm.init_stats(50)
    network = torch.nn.Sequential(MLP(11, 6, num_cells=[8]), NormalParamExtractor())
    module = TensorDictModule(network, ["observation"], ["loc", "scale"])
    actor = ProbabilisticActor(module, ["loc", "scale"], distribution_class=TanhNormal)
    env.rollout(5, actor)

    @torch.no_grad()
    @set_exploration_type("deterministic")
    def act(observation):
        raw = TensorDict({"observation": torch.tensor(observation).float()})
        return actor(norm(raw))["action"].numpy()

    return {"actor": actor, "norm": norm}, act


def tianshou():
    from tianshou.algorithm.modelfree.sac import SACPolicy
    from tianshou.env import DummyVectorEnv, VectorEnvNormObs
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.continuous import ContinuousActorProbabilistic

    envs = VectorEnvNormObs(DummyVectorEnv([lambda: gymnasium.make(ENV)]))
    space = envs.action_space[0]
    envs.reset(seed=0)
    for _ in range(10):
        envs.step(space.sample()[None])
    body = Net(state_shape=(11,), hidden_sizes=[8])
    actor = ContinuousActorProbabilistic(preprocess_net=body, action_shape=(3,), unbounded=True)
    policy = SACPolicy(actor=actor, action_space=space, deterministic_eval=True)

    def act(observation):
        return policy.compute_action(envs.get_obs_rms().norm(observation), info={})

    return {"policy": policy, "envs": envs}, act


def d3rlpy():
    from d3rlpy import algos, dataset, logging, preprocessing

    random = np.random.default_rng(0)
    observations, actions = random.normal(0.3, 2, (64, 11)), random.uniform(-0.8, 0.9, (64, 3))
    data = dataset.MDPDataset(observations, actions, np.ones(64), np.arange(64) % 16 == 15)
    algorithm = algos.TD3PlusBCConfig(
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        batch_size=8,
    ).create()
    algorithm.fit(data, 4, 4, logger_adapter=logging.NoopAdapterFactory(), show_progress=False)
    return {"algorithm": algorithm}, lambda observation: algorithm.predict(observation[None])[0]


def follow(folder, heading, train):
    page = (ROOT / "docs" / "checkpoints.md").read_text()
    section = page.partition(f"### {heading}\n")[2].partition("\n##")[0]
    saving, *plug, command = re.findall(r"```\w*\n(.*?)```", section, re.DOTALL)
    torch.manual_seed(0)
    names, act = train()
    exec(saving, {"np": np, "torch": torch, **names})
    (folder / "plug.py").write_text("".join(plug))
    record(folder, folder, act)
    expected = json.loads((folder / "expected.json").read_text())["returns"]
    (folder / "expected.json").unlink()  # It is no case for the tests, which lack the library.

    seeds = f"episode_seeds={SEEDS}".replace(" ", "")
    more = [seeds, f"max_steps={MAX_STEPS}", "logger=none", "hydra.run.dir=run"]
    subprocess.run([sys.executable, ROOT / "run.py", *command.split()[2:], *more], check=True)
    returns = pd.read_csv(folder / "run" / "episodes.csv").sort_values("episode")["return"]
    np.testing.assert_allclose(returns, expected, rtol=1e-4)


if __name__ == "__main__":
    for heading, train in {"TorchRL": torchrl, "Tianshou": tianshou, "d3rlpy": d3rlpy}.items():
        folder = Path(sys.argv[1], f"recipe_{train.__name__}").resolve()
        folder.mkdir()
        with contextlib.chdir(folder):
            follow(folder, heading, train)
