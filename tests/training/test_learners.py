import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from hrleval.nn.devices import torch_threads
from hrleval.nn.networks import Architecture, Network
from hrleval.protocols import EnvBatch, Step
from hrleval.protocols.training import PpoSettings, SacSettings, TrainingJob
from hrleval.training import learner
from hrleval.training.ppo import ActorCritic, Ppo, PpoBatch, advantages
from hrleval.training.replay import Replay, Sample
from hrleval.training.sac import SacLearner, squashed_sample


@pytest.fixture
def job(tmp_path):
    return TrainingJob(None, 0, tmp_path, print, "cpu", 1)


class Echo(EnvBatch):
    """Shows a number, and pays for repeating it."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))
    num_slots, max_steps = 32, 1

    def reset(self, slots, episodes):
        self._shown = np.array([[e.seed % 11 / 10 - 0.5] for e in episodes], np.float32)
        return self._shown

    def step(self, slots, action):
        return Step(self._shown, -np.abs(action - self._shown)[:, 0], np.ones(len(slots), bool))


class Linear(ActorCritic):
    """Acts around `gain` times the observation, whose value is the observation itself."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(()))

    def sample(self, observation, generator):
        return self.gain * observation + 0.1 * torch.randn(observation.shape, generator=generator)

    def score(self, observation, action):
        normal = Normal(self.gain * observation[:, 0], 0.1)
        return normal.log_prob(action[:, 0]), normal.entropy()

    def value(self, observation):
        return observation[:, 0]


def step_of(observation, reward, next_observation, terminated=False, done=False, failed=False):
    """A transition of one slot."""
    return SimpleNamespace(
        slots=np.zeros(1, int),
        observation=np.array([[observation]]),
        action=np.zeros((1, 1)),
        reward=np.array([reward]),
        next_observation=np.array([[next_observation]]),
        terminated=np.array([terminated]),
        done=np.array([done or terminated or failed]),
        failed=np.array([failed]),
        errors={0: "crash"} if failed else {},
    )


@pytest.fixture(autouse=True)
def one_thread():
    with torch_threads(1):
        yield


@pytest.fixture
def generator():
    with learner.seeded_weights(0, "test") as generator:
        yield generator


def test_n_step_returns_stop_at_an_ending_and_bootstrap_only_a_time_limit(generator):
    replay = Replay(capacity=7, n_step=3, discount=0.5, device="cpu")
    endings = {3: {"done": True}, 5: {"terminated": True}}
    for t in range(9):  # The ring holds steps 2 to 8.
        replay.add(step_of(t, 1, t + 0.5, **endings.get(t, {})))
    batch = replay.sample(200, generator)
    columns = batch.observation[:, 0], batch.reward, batch.discount, batch.next_observation[:, 0]
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (2, 1.5, 0.25, 3.5),
        (3, 1, 0.5, 3.5),
        (4, 1.5, 0, 5.5),
        (5, 1, 0, 5.5),
        (6, 1.75, 0.125, 8.5),
    }


def test_the_squashed_density_equals_torchs(generator):
    mean, log_std, noise = 0.5 * torch.randn(3, 20, 4, generator=generator, dtype=torch.float64)
    action, log_prob = squashed_sample(torch.cat([mean, log_std], dim=1), noise)
    expected = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_prob, expected.log_prob(action).sum(1))


def test_sacs_critic_loss_matches_a_hand_calculation(generator):
    actor = Network(Architecture(inputs=1, hidden=[4], outputs=2))
    sac = SacLearner(actor, SacSettings(initial_temperature=1e-12), generator)
    for critic, constant in zip([*sac.critics, *sac.targets], [1, 2, 5, 4], strict=True):
        critic.head.weight.data.zero_()
        critic.head.bias.data.fill_(constant)
    blank = torch.zeros(1, 1)
    batch = Sample(blank, blank, torch.tensor([1.0]), torch.tensor([0.5]), blank)
    assert sac.critic_loss(batch).item() == pytest.approx((1 - 3) ** 2 + (2 - 3) ** 2)


def test_advantages_do_not_cross_an_episodes_end():
    errors, done = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0.0], [1.0], [0.0]])
    assert advantages(errors, done, decay=0.5)[:, 0].tolist() == [2, 2, 4]


def test_ppo_bootstraps_a_time_limit_but_not_a_termination(generator):
    ppo = Ppo(Linear(), PpoSettings(discount=0.5), generator)
    steps = [step_of(0, 1, 8, done=True), step_of(0, 1, 8, terminated=True)]
    assert ppo.rollout(steps).value_target.tolist() == [5, 1]


def test_ppo_leaves_out_a_failed_step_and_bootstraps_the_one_before(generator):
    ppo = Ppo(Linear(), PpoSettings(discount=0.5), generator)
    steps = [step_of(6, 0, 6, failed=True), step_of(0, 1, 8), step_of(8, 0, 8, failed=True)]
    assert ppo.rollout(steps).value_target.tolist() == [5]


def test_ppos_loss_matches_a_hand_calculation(generator):
    ppo = Ppo(Linear(), PpoSettings(clip=0.2, value_weight=0.5, entropy_weight=0), generator)
    blank = torch.zeros(2, 1)
    half_as_likely = ppo.policy.score(blank, blank)[0].detach() - math.log(2)
    batch = PpoBatch(blank, blank, half_as_likely, torch.tensor([1.0, -1.0]), torch.full((2,), 3.0))
    assert ppo.loss(batch).item() == pytest.approx(0.5 * 9 - (1.2 - 2) / 2)


def test_sac_learns(generator, job):
    actor = Network(Architecture(inputs=1, hidden=[32], outputs=2))
    settings = SacSettings(warmup=256, batch_size=64, learning_rate=1e-2, replay_size=4096)
    pauses = learner.train(
        SacLearner(actor, settings, generator), Echo(), job, "", steps=3200, reports=10
    )
    returns = [figures["return"] for _, figures in pauses]
    assert returns[0] < -0.4 < -0.15 < returns[-1]


def test_an_update_uses_the_settings_of_its_own_time(generator):
    """The last update's learning rate is zero here, so it must leave the weights as they were."""
    policy = Linear()
    ppo = Ppo(policy, PpoSettings(horizon=1, minibatches=1, final_learning_rate=0), generator)
    gains = []
    for progress in (0, 0.3, 0.6, 1):
        step = step_of(1, 1, 1)
        for name in ("observation", "next_observation", "action"):
            setattr(step, name, np.array([[1.0], [-0.1]]))
        step.reward, step.done = np.array([1.0, 0.0]), np.ones(2)
        step.terminated, step.failed = np.ones(2), np.zeros(2, bool)
        ppo.learn(step, progress)
        gains.append(policy.gain.item())
    assert gains[0] != gains[1] != gains[2] == gains[3]


def test_ppo_learns(generator, job):
    policy, settings = Linear(), PpoSettings(horizon=8, minibatches=2, learning_rate=2e-2)
    pauses = list(
        learner.train(Ppo(policy, settings, generator), Echo(), job, "", steps=10_000, reports=4)
    )
    assert [steps for steps, _ in pauses] == [2528, 5024, 7520, 10_016]
    assert policy.gain.item() == pytest.approx(1, abs=0.15)
