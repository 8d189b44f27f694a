import dataclasses
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from hrleval.agents.hsd3.config import BanditSettings, HighLevelSac
from hrleval.agents.hsd3.train.high_level import Bandit, BanditBatch
from hrleval.agents.hsd3.train.subset_sac import SubsetCritic, SubsetSac
from hrleval.evaluation.rollout import rollout
from hrleval.nn.devices import torch_threads
from hrleval.nn.networks import Architecture, Network
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.protocols.training import TrainingJob
from hrleval.training import learner
from hrleval.training.replay import Sample, StepConditionedReplay

MASK = np.array([[1, 0], [1, 1]], np.float32)
TRUNK = Architecture(inputs=2, hidden=[16], outputs=1)
CHANCES, ALPHAS, BETA = np.array([0.25, 0.75]), np.array([0.5, 2.0]), 3.0
MEANS, LOG_STDS = np.array([[0.5, 9.0], [-0.25, 1.0]]), np.array([[-1.0, 0.0], [0.0, -2.0]])

# With no noise a goal is the tanh of its mean, where the Gaussian's density is at its peak.
GOALS = np.tanh(MEANS) * MASK
_DENSITIES = -LOG_STDS - 0.5 * math.log(2 * math.pi) - np.log(1 - GOALS**2)
ELLS = np.array([_DENSITIES[0, 0], _DENSITIES[1].mean()])
ENTROPY = -(CHANCES * np.log(CHANCES)).sum()


@pytest.fixture
def generator():
    with torch_threads(1), learner.seeded_weights(0, "test") as generator:
        yield generator


class Known(torch.nn.Module):
    """Q = bias + 10 * steps since the decision + subset + the goal's sum."""

    def __init__(self, bias):
        super().__init__()
        self.bias = bias

    def forward(self, state, goal, subset):
        subsets = torch.arange(len(goal))[:, None] if subset is None else subset[None]
        return self.bias + 10 * state[:, -1] + subsets + goal.sum(2)


def known_sac(generator, chooses=True, mask=MASK):
    sac = SubsetSac(TRUNK, mask, 5, chooses, HighLevelSac(), generator)
    outputs = {"goal": np.append(MEANS, LOG_STDS), "subset": np.log(CHANCES)}
    for name, network in sac.networks.items():
        network.head.weight.data.zero_()
        network.head.bias.data = torch.tensor(outputs[name], dtype=torch.float32)
    sac.log_temperature.data = torch.tensor([*ALPHAS, BETA]).log().float()
    sac.critics, sac.targets = [Known(1), Known(2)], [Known(7), Known(4)]
    sac._noise = torch.zeros
    return sac


def batch_of(sac, arm=()):
    """Three steps into subset 1 with goal (0.5, 0.25); a time limit comes one step later."""
    fields = [[0.3, 3, *arm]], [[1, 0.5, 0.25]], [2.0], [0.9], [[0.1, 4, *arm]]
    return sac.prepare(Sample(*map(torch.tensor, fields)))


def test_the_critics_target_sums_over_every_subset(generator):
    sac = known_sac(generator)
    soft = 4 + np.arange(2) + GOALS.sum(1) - ALPHAS * ELLS
    target = 2 + 0.9 * (CHANCES @ soft + BETA * (ENTROPY - math.log(2)))
    expected = (32.75 - target) ** 2 + (33.75 - target) ** 2
    assert sac.critic_loss(batch_of(sac)).item() == pytest.approx(expected, rel=1e-5)


def test_the_policies_and_temperatures_losses_match_a_hand_calculation(generator):
    sac = known_sac(generator)
    costs = ALPHAS * ELLS - (1 + np.arange(2) + GOALS.sum(1))
    policies = CHANCES @ costs - BETA * (ENTROPY - math.log(2))
    alphas, beta = -ALPHAS * CHANCES * (ELLS - 1), BETA * (ENTROPY - 0.5 * math.log(2))
    loss = sac.actor_loss(batch_of(sac).observation)
    assert loss.item() == pytest.approx(policies + alphas.sum() + beta, rel=1e-5)

    loss.backward()
    # A temperature's loss is linear in it, and so equals its own gradient in the logarithm.
    assert sac.log_temperature.grad.tolist() == pytest.approx([*alphas, beta], rel=1e-5)
    by_chance = costs + BETA * np.log(CHANCES)
    by_logit = CHANCES * (by_chance - CHANCES @ by_chance)
    assert sac.networks["subset"].head.bias.grad.tolist() == pytest.approx(by_logit, rel=1e-4)
    assert sac.networks["goal"].head.bias.grad[[1, 5]].tolist() == [0, 0]


def test_with_the_subset_given_only_its_own_terms_count(generator):
    sac = known_sac(generator, chooses=False)
    batch, value = batch_of(sac, arm=[1]), 1 + GOALS[1].sum() - ALPHAS[1] * ELLS[1]
    target = 2 + 0.9 * (4 + value)
    expected = (32.75 - target) ** 2 + (33.75 - target) ** 2
    assert sac.critic_loss(batch).item() == pytest.approx(expected, rel=1e-5)
    expected = -(1 + value) - ALPHAS[1] * (ELLS[1] - 1)
    assert sac.actor_loss(batch.observation).item() == pytest.approx(expected, rel=1e-5)


def test_a_wholly_masked_subset_has_finite_losses(generator):
    sac = known_sac(generator, mask=MASK * [[0], [1]])
    assert sac.actor_loss(batch_of(sac).observation).isfinite()


def test_the_factored_critic_is_the_plain_network_on_goals_in_blocks(generator):
    trunk = Architecture(inputs=3, hidden=[8, 8], outputs=1, skip=True)
    critic = SubsetCritic(trunk, subsets=3, goals=2, weights="own")
    torch.nn.init.normal_(critic.head.weight)
    plain = Network(Architecture(inputs=4 + 3 + 6, hidden=[8, 8], outputs=1, skip=True))
    first, second = (
        torch.cat([i.state.weight, i.subset[:, 0].T, i.goal[0].flatten(0, 1).T], dim=1)
        for i in critic.inlets
    )
    plain.layers[0].load_state_dict({"weight": first, "bias": critic.inlets[0].state.bias})
    weight = torch.cat([critic.layers[0].weight, second], dim=1)
    bias = critic.layers[0].bias + critic.inlets[1].state.bias
    plain.layers[1].load_state_dict({"weight": weight, "bias": bias})
    plain.head = critic.head

    state, goals = torch.randn(5, 4), torch.randn(3, 5, 2)
    for i, values in enumerate(critic(state, goals, None)):
        blocks = torch.zeros(5, 3, 2)
        blocks[:, i] = goals[i]
        whole = torch.cat([state, torch.eye(3)[[i] * 5], blocks.flatten(1)], dim=1)
        torch.testing.assert_close(values, plain(whole)[:, 0])
        torch.testing.assert_close(values, critic(state, goals[[i]], torch.full((5,), i))[0])


def test_every_step_starts_a_return_that_runs_to_the_next_decision(generator):
    replay = StepConditionedReplay(20, interval=3, discount=0.5, device="cpu", clock=1)
    clocks, ends = [0, 1, 2, 0, 1, 0, 0, 1, 2], {4: "time limit", 5: "fall"}
    for t, clock in enumerate(clocks):
        step = {
            "observation": [t, clock],
            "action": [0],
            "reward": 8,
            "next_observation": [t + 0.5, (clock + 1) % 3],
            "terminated": ends.get(t) == "fall",
            "done": t in ends,
        }
        replay.add(
            SimpleNamespace(slots=[0], errors={}, **{k: np.array([v]) for k, v in step.items()})
        )
    batch = replay.sample(200, generator)
    columns = batch.observation[:, 0], batch.reward, batch.discount, batch.next_observation[:, 0]
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (0, 14, 0.125, 2.5),
        (1, 12, 0.25, 2.5),
        (2, 8, 0.5, 2.5),
        (3, 12, 0.25, 4.5),
        (4, 8, 0.5, 4.5),
        (5, 8, 0, 5.5),
        (6, 14, 0.125, 8.5),
    }


class SecondEntry(EnvBatch):
    """Decides every second step. Pays for a goal whose second entry, of subset 1, is near 0.5."""

    observation_space = action_space = spaces.Box(-1, 1, (2,))
    num_slots, max_steps, fps = 16, 2, 1

    def reset(self, slots, episodes):
        self._held = None
        return np.zeros((len(slots), 2), np.float32)

    def step(self, slots, action):
        is_second = self._held is not None
        assert not is_second or (action == self._held).all()
        self._held, reward = action, 1 - 2 * np.abs(action[:, 2] - 0.5)
        observation = np.full((len(slots), 2), not is_second, np.float32)
        return Step(
            observation, reward, np.full(len(slots), is_second), info={"task_return": reward}
        )


def test_it_learns_both_the_subset_and_the_goal(generator, tmp_path):
    settings = HighLevelSac(num_envs=16, warmup=200, batch_size=32, learning_rate=1e-2)
    sac = SubsetSac(TRUNK, MASK, 2, True, settings, generator)
    job = TrainingJob(None, 0, tmp_path, print, "cpu", 1)
    list(learner.train(sac, SecondEntry(), job, "", steps=2400, reports=1))
    logits, heads = (sac.networks[name](torch.zeros(2)) for name in ("subset", "goal"))
    assert logits.argmax() == 1
    assert heads[3].tanh().item() == pytest.approx(0.5, abs=0.15)


def test_the_bandit_tries_each_arm_and_then_takes_the_highest_bound():
    bandit, greedy = Bandit(3, BanditSettings(window=6)), np.ones(3)
    assert bandit.draw(greedy, np.zeros(3)).tolist() == [0, 1, 2]
    bandit.credit(np.array([2, 0, 0, 0, 0, 1, 2]), np.array([4, 3, 3, 3, 3, 2, -1]))
    # The 4 has left the window, but is still the best ever: 3 + 4/2, 2 + 4 and -1 + 4.
    assert bandit.draw(np.array([0.6, 0.4]), np.array([0.9, 0.9])).tolist() == [1, 2]
    assert bandit.merits().tolist() == [12 / 5, 2 / 2, -1 / 2]


def test_an_arm_lasts_an_episode_and_is_credited_with_its_return(generator):
    bandit = Bandit(2, BanditSettings())
    sac = SubsetSac(TRUNK, MASK, 2, False, HighLevelSac(num_envs=16), generator)
    episodes = [Episode(i, i) for i in range(32)]
    first, second, *_ = rollout(BanditBatch(SecondEntry(), bandit), sac, episodes, 2)
    assert bandit.state["arms"] == first.action[:, 0].tolist() == second.observation[:, 2].tolist()
    assert bandit.state["returns"] == pytest.approx(first.reward + second.reward)


def test_an_episode_that_fails_is_not_credited_to_its_arm():
    class Failing(SecondEntry):
        def step(self, slots, action):
            return dataclasses.replace(super().step(slots, action), errors={1: "crash"})

    bandit, slots = Bandit(16, BanditSettings()), np.arange(3)
    env, episodes = BanditBatch(Failing(), bandit), [Episode(i, i) for i in range(3)]
    env.reset(slots, episodes)
    env.step(slots, np.zeros((3, 3)))
    env.reset(slots, episodes)
    assert bandit.state["arms"] == [0, 2]
