import json

import numpy as np
import pandas as pd
import pytest
import torch

from hrleval import checkpoints
from hrleval.agents.hsd3 import goal_space, subsets
from hrleval.agents.hsd3.config import SkillTraining
from hrleval.agents.hsd3.hierarchy import Interface
from hrleval.agents.hsd3.train import inputs
from hrleval.agents.hsd3.train.high_level import HighLevelPolicy
from hrleval.agents.hsd3.train.skill import ChainedGoals, DenseReward, GoalReaching
from hrleval.envs.bipedal import Bipedal
from hrleval.nn.networks import Architecture
from hrleval.protocols import EnvContext, Episode

WALKER = goal_space.walker()
SUBSETS = subsets.parse("0#1#2#3+4#5+6", WALKER)
INTERFACE = Interface(WALKER, SUBSETS, subsets.task_map(SUBSETS))
SLOT = np.zeros(1, int)

_SAC, _PPO = "agent.training.skill.sac", "agent.training.high_level.ppo"
TINY = (
    f"command=train logger=none threads=1 {_SAC}.steps=96 {_SAC}.num_envs=8 {_SAC}.warmup=32 "
    f"{_SAC}.batch_size=16 {_SAC}.replay_size=64 {_PPO}.steps=32 {_PPO}.num_envs=4 "
    f"{_PPO}.horizon=4 agent.training.reports=2 agent.training.high_level.validation_episodes=2"
)


def test_training_gives_a_labelled_checkpoint_that_plays(cli, tmp_path):
    assert cli(f"{TINY} train_seed=7 hydra.run.dir=trained")[0] == 0
    header = checkpoints.read_header(tmp_path / "trained/hsd3.safetensors")
    assert set(header.training) == {"skill", "high_level"}
    curves = pd.read_csv(tmp_path / "trained/curves.csv")
    validated = curves[curves["name"] == "high_level/validation_return"]
    assert header.train_step == validated.loc[validated["value"].idxmax(), "env_steps"]

    assert cli("agent.checkpoint=trained/hsd3.safetensors episodes=2 hydra.run.dir=run")[0] == 0
    config = json.loads((tmp_path / "run/manifest.json").read_text())["config"]
    assert (config["method"], config["train_seed"]) == ("hsd3", 7)


def test_the_humanoid_trains_and_plays_with_the_originals_subsets(cli, tmp_path):
    task = "env=humanoid env.task=pole_balance"
    assert cli(f"{TINY} {task} hydra.run.dir=trained")[0] == 0
    wiring = checkpoints.read_header(tmp_path / "trained/hsd3.safetensors").architecture["wiring"]
    assert (wiring["subsets"][0], len(wiring["subsets"]), wiring["interval"]) == ("0+3", 31, 1)
    assert cli(f"{task} agent.checkpoint=trained/hsd3.safetensors episodes=2 logger=none")[0] == 0


def test_the_train_seed_alone_decides_the_weights(cli, tmp_path):
    def weights(name, seed):
        cli(f"{TINY} train_seed={seed} hydra.run.dir={name}")
        return (tmp_path / name / "hsd3.safetensors").read_bytes()

    assert weights("a", 1) == weights("b", 1) != weights("c", 2)


def test_seed_without_train_seed_is_refused(cli, tmp_path):
    code, _, error = cli("command=train seed=3")
    assert code == 1
    assert "use train_seed=3" in error
    assert not list(tmp_path.glob("outputs/*"))


def test_the_dense_reward_matches_a_hand_calculation():
    reward = DenseReward(INTERFACE, top_stride=0.06)
    before, after = np.zeros((2, 1, 7))
    before[0, 1], after[0, :2] = 0.51, (0.15, 0.5)  # 3 cm of a possible 6 towards the x goal.
    height, travel = 0.5 / np.e + 0.5 * 0.85, 0.5 + np.exp(-4)
    expected = 0.3 * (0.3 + (height + 2 * travel) / 3 - 0.01 * 6 * 0.25)
    found = reward(np.array([SUBSETS.index("0,1")]), before, after, np.full((1, 6), 0.5))
    assert found == pytest.approx([expected])


def test_the_robot_carries_on_between_goals_until_it_falls():
    world = Bipedal(task="flat").build(EnvContext(1))
    env, limp = GoalReaching(world, INTERFACE, SkillTraining()), np.zeros((1, 6))
    env.reset(SLOT, [Episode(0, 0)])
    robot = env.step(SLOT, limp).observation[0, 7:66]
    assert env.reset(SLOT, [Episode(1, 1)])[0, 7:66].tolist() == robot.tolist()

    while not (step := env.step(SLOT, limp)).terminated[0]:
        pass
    assert step.reward[0] == -1
    assert env.reset(SLOT, [Episode(2, 2)])[0, 7] > 1.1


def test_the_originals_goals_follow_one_another_within_an_episode():
    training = SkillTraining(goal_steps=2, goals_per_reset=2, short_share=0, cruise_share=0)
    env = ChainedGoals(Bipedal(task="flat").build(EnvContext(1)), INTERFACE, training)
    start, push = env.reset(SLOT, [Episode(0, 0)]), np.full((1, 6), 0.5)
    steps = [env.step(SLOT, push) for _ in range(4)]
    assert [step.truncated[0] for step in steps] == [False, False, False, True]
    masks = [
        observation[0, -7:].tolist() for observation in (start, *(s.observation for s in steps))
    ]
    assert masks[0] == masks[1] != masks[2] == masks[3]
    before, after = (np.linalg.norm(o[0, :7] * WALKER.psi) for o in (start, steps[0].observation))
    assert steps[0].reward[0] == pytest.approx(before - after - 0.001 * 1.5, abs=1e-5)


def test_while_cruising_every_goal_lies_well_ahead():
    slots, world = np.arange(64), Bipedal(task="flat").build(EnvContext(64))
    env = GoalReaching(world, INTERFACE, SkillTraining(cruise_share=1))
    ahead = env.reset(slots, [Episode(i, i) for i in range(64)])[:, 1]
    assert 1.5 <= ahead.min() < ahead.max() <= 3


def test_the_mirror_is_a_symmetry_of_the_robot():
    profile = inputs.profile_for(WALKER, 60)
    input_order, action_order = inputs.mirror_orders(INTERFACE, profile, 60, 6)
    read = [entry.index for entry in inputs.skill_selection(INTERFACE, profile, 60)]
    world, slots = Bipedal(task="flat").build(EnvContext(2)), np.arange(2)
    world.reset(slots, [Episode(0, 3)] * 2)
    for state in (world.physics.qpos, world.physics.qvel):
        state[1, 3:] = state[0, 3:][action_order]

    action = np.random.default_rng(0).uniform(-1, 1, 6)
    for _ in range(5):
        observation = world.step(slots, np.stack([action, action[action_order]])).observation
    feet = np.array([SUBSETS.index("3+4"), SUBSETS.index("5+6")])
    plain, mirrored = INTERFACE.skill_input(feet, np.zeros((2, 7)), observation)
    np.testing.assert_allclose(plain[input_order][read], mirrored[read], atol=1e-4)


def test_the_saved_networks_act_as_the_policy_that_was_trained():
    policy = HighLevelPolicy(Architecture(inputs=4, hidden=[8], outputs=1), INTERFACE, -0.4)
    generator = torch.Generator().manual_seed(0)
    for parameter in policy.parameters():
        torch.nn.init.normal_(parameter, std=0.5, generator=generator)
    observation = torch.randn(1, 4, generator=generator)
    action = policy.sample(observation, generator)
    subset, goal = int(action[0, 0]), action[0, 1:]

    saved = policy.acting_networks()
    mean, log_std = saved["goal"](observation).view(2, 31, 7)[:, subset]
    density = torch.distributions.Normal(mean, log_std.exp()).log_prob(goal)
    expected = saved["subset"](observation)[0].log_softmax(0)[subset]
    expected += density[INTERFACE.goal_mask[subset] > 0].sum()
    torch.testing.assert_close(policy.score(observation, action)[0][0], expected)
