from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from hrleval.agents.external import External
from hrleval.errors import UserError
from hrleval.protocols import Agent, AgentContext, Episode

FIXTURES = Path(__file__).parents[2] / "fixtures" / "libraries"
VECTOR = spaces.Box(-50, 50, (2,))
SLOTS = np.arange(2)
SEEN = np.float32([[3, 2], [1, 40]])
NORMALISED = [[1, 0], [0, 3]]


@pytest.fixture
def statistics(tmp_path):
    np.savez(tmp_path / "s.npz", mean=[1.0, 2.0], var=[4.0, 9.0], clip=3)
    return tmp_path / "s.npz"


def started(policy, observations=VECTOR, actions=VECTOR, **settings):
    context = AgentContext("Task", observations, actions, len(SLOTS))
    agent = External(policy=policy, revision=2, **settings).build(context)
    agent.reset(SLOTS, [Episode(i, i) for i in SLOTS])
    return agent


class Echo(Agent):
    def act(self, slots, observation):
        return observation


@pytest.mark.parametrize("policy", [lambda seen: seen, torch.nn.Identity(), Echo()])
def test_the_normaliser_comes_before_any_policy(statistics, policy):
    agent = started(policy, normalizer=statistics)
    np.testing.assert_allclose(agent.act(SLOTS, SEEN), NORMALISED, atol=1e-6)
    np.testing.assert_allclose(agent.observation_scale, [2, 3])
    assert External(policy=policy, normalizer=statistics).provenance("").files["normalizer"]


def test_a_checkpoints_statistics_serve_its_export():
    path, space = FIXTURES / "rsl_rl_6_mlp" / "model_2.pt", spaces.Box(-1e4, 1e4, (11,))
    state = torch.load(path)["actor_state_dict"]
    expected = (1 - state["obs_normalizer._mean"]) / (state["obs_normalizer._std"] + 0.01)
    agent = started(lambda seen: seen, space, space, normalizer=path)
    np.testing.assert_allclose(agent.act(SLOTS, np.ones((2, 11)))[:1], expected, rtol=1e-5)
    with pytest.raises(UserError, match=r"shape \(11,\), but Task gives Box\(2,\)"):
        started(lambda seen: seen, normalizer=path)


def test_statistics_under_other_names_are_refused(tmp_path):
    np.savez(tmp_path / "s.npz", mu=[0.0, 0.0], sigma=[1.0, 1.0])
    with pytest.raises(UserError, match=r"'mean' and 'var'.*'mu'"):
        started(lambda seen: seen, normalizer=tmp_path / "s.npz")


def test_a_torch_modules_gradients_pass_the_normaliser_and_the_rescaling(statistics):
    agent = started(torch.nn.Tanh(), normalizer=statistics, rescale=True)
    seen = torch.tensor(SEEN, requires_grad=True)
    actions = agent.differentiable_policy().forward(SLOTS, seen).actions
    np.testing.assert_allclose(actions.detach(), agent.act(SLOTS, SEEN), atol=1e-5)
    slopes = 50 * (1 - np.tanh(NORMALISED) ** 2) / [2, 3] * [[1, 1], [1, 0]]
    np.testing.assert_allclose(torch.autograd.grad(actions.sum(), seen)[0], slopes, rtol=1e-5)


def test_logits_are_given_for_each_choice():
    agent = started(torch.nn.Linear(2, 5), actions=spaces.MultiDiscrete([2, 3]))
    logits = agent.differentiable_policy().forward(SLOTS, torch.tensor(SEEN)).logits
    chosen = torch.stack([part.argmax(1) for part in logits], dim=1)
    np.testing.assert_array_equal(chosen, agent.act(SLOTS, SEEN))


class Accumulates(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, seen):
        self.total = self.total + seen.mean(0)
        return seen + self.total


class Detached(torch.nn.Module):
    def forward(self, seen):
        return seen.detach()


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        (lambda seen: seen, "not a torch module"),
        (Echo(), "no method differentiable_policy"),
        (Accumulates(), "keeps state"),
        (Detached(), "no gradient"),
    ],
)
def test_a_policy_without_usable_gradients_says_why(policy, said):
    seen = torch.tensor(SEEN, requires_grad=True)
    with pytest.raises(UserError, match=said):
        started(policy).differentiable_policy().forward(SLOTS, seen)
