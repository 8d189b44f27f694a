"""RL Baselines3 Zoo's trained agents (MIT), against the scores in its `benchmark.md`."""

import json
import math
import subprocess
import sys

import pytest

import hrleval
from hrleval.agents.sb3 import Sb3
from hrleval.envs.external import Gym

CLASSIC = {
    "a2c/Pendulum-v1": (-162.965, 103.210, 750),
    "ars/MountainCar-v0": (-122.000, 33.456, 1229),
    "ddpg/Pendulum-v1": (-152.099, 94.282, 750),
    "dqn/MountainCar-v0": (-100.849, 9.925, 1487),
    "ppo/Acrobot-v1": (-73.506, 18.201, 2013),
    "ppo/CartPole-v1": (500.0, 0.0, 300),
    "sac/Pendulum-v1": (-156.995, 88.714, 750),
}
"""Mean, standard deviation and episodes."""
RETIRED = {
    "ars/Hopper-v3": (3343.919, 5.730, 150),
    "ppo/HalfCheetah-v3": (5819.099, 663.530, 150),
    "ppo/Hopper-v3": (2410.435, 10.026, 150),
    "ppo/LunarLander-v2": (242.119, 31.823, 369),
    "ppo/Walker2d-v3": (3478.798, 821.708, 171),
    "sac/HalfCheetah-v3": (9535.451, 100.470, 150),
    "trpo/Ant-v3": (4982.301, 663.761, 153),
}


@pytest.fixture
def zoo(outside):
    return lambda name: outside("zoo") / f"{name}_1" / f"{name.partition('/')[2]}.zip"


@pytest.mark.parametrize("name", CLASSIC)
def test_classic_control_lands_within_three_standard_errors(zoo, name):
    mean, std, episodes = CLASSIC[name]
    ours = hrleval.evaluate(Sb3(checkpoint=zoo(name)), Gym(), episodes=200, progress=False).summary
    error = math.sqrt(std**2 / episodes + ours["return_std"] ** 2 / 200)
    assert abs(ours["return_mean"] - mean) <= 3 * error


@pytest.mark.parametrize("name", RETIRED)
def test_an_agent_of_a_retired_id_lands_on_its_score_from_its_path_alone(cli, tmp_path, zoo, name):
    line = "episodes=8 logger=none hydra.run.dir=run"
    code, _, errors = cli(line, f"agent.checkpoint={zoo(name)}")
    assert code == 0, errors
    mean, std, episodes = RETIRED[name]
    ours = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert abs(ours["return_mean"] - mean) <= 3 * std * math.sqrt(1 / episodes + 1 / 8)


def test_neither_sb3_nor_gym_is_imported_and_provenance_needs_no_torch(zoo):
    script = """
import sys
from gymnasium import make
from hrleval.agents.sb3 import Sb3
from hrleval.protocols import AgentContext

agent = Sb3(checkpoint=sys.argv[1])
env = make(agent.provenance("").env_id)
print("torch" in sys.modules)
agent.build(AgentContext("Pendulum", env.observation_space, env.action_space, 1))
print(sorted({"gym", "stable_baselines3", "sb3_contrib"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, zoo("a2c/Pendulum-v1")]
    assert subprocess.check_output(command, text=True).split() == ["False", "[]"]
