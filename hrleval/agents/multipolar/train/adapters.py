"""Fits MULTIPOLAR to the shared PPO and SAC.

The frozen sources become part of the environment, so that the learners see an ordinary task and an
ordinary policy.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Normal

from hrleval.agents.multipolar.config import MultipolarDesign
from hrleval.agents.multipolar.networks import ActionVectors, MultipolarActor, flattened, normalised
from hrleval.agents.multipolar.sources import Sources
from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.training.ppo import ActorCritic
from hrleval.trees import Array, Tree


class RunningMoments:
    """The running mean and standard deviation of rows of numbers."""

    def __init__(self, size: int) -> None:
        self.sums = torch.zeros(3, size, dtype=torch.float64)
        """The count, the mean, and the sum of squared differences from it."""
        self._count, self.mean, self._squares = self.sums.numpy()

    @property
    def std(self) -> Array:
        """The standard deviation of each entry, kept just above zero."""
        return np.sqrt(self._squares / self._count + 1e-8)

    def add(self, rows: Array) -> None:
        """Take in rows of (rows, size), by Welford's method."""
        before = rows - self.mean
        self._count += len(rows)
        self.mean += before.sum(axis=0) / self._count
        self._squares += (before * (rows - self.mean)).sum(axis=0)


class AdvisedBatch(EnvBatch):
    """The task with the sources' advice appended to each observation, which is the actor's input.

    If the design is normalised, observations and rewards are scaled by running statistics. The
    metric `task_return` is always the environment's own return.
    """

    def __init__(
        self, world: EnvBatch, sources: Sources, design: MultipolarDesign, discount: float
    ) -> None:
        self._world, self._sources, self._actions = (
            world,
            sources,
            ActionVectors(world.action_space),
        )
        self._normalised, self._discount = design.normalised, discount
        self.observations, self.returns = RunningMoments(design.observations), RunningMoments(1)
        self._discounted = np.zeros(world.num_slots)

        self.num_slots, self.max_steps, self.fps = world.num_slots, world.max_steps, world.fps
        self.metrics = {"task_return": "sum"}
        size = design.observations + len(design.sources) * design.actions
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = world.action_space

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Start episodes, for the task and for the sources."""
        self._discounted[slots] = 0
        self._sources.reset(slots, episodes)
        return self._inputs(slots, self._world.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        """Step the task with the learner's actions, and tell the sources what was executed."""
        executed = self._actions.decode(action)
        step = self._world.step(slots, executed)
        self._sources.observe(slots, executed, step.reward)
        return Step(
            self._inputs(slots, step.observation),
            self._scaled(slots, step.reward) if self._normalised else step.reward,
            step.terminated,
            step.truncated,
            info={"task_return": step.reward},
            errors=step.errors,
        )

    def _inputs(self, slots: Array, observation: Tree) -> Array:
        own, moments = flattened(observation), self.observations
        if self._normalised:
            moments.add(own[np.isfinite(own).all(axis=1)])
            own = normalised(own, moments.mean, moments.std)
        return np.concatenate([own, self._sources.advice(slots, observation)], axis=1)

    def _scaled(self, slots: Array, reward: Array) -> Array:
        """The reward, divided by the running standard deviation of the discounted return."""
        self._discounted[slots] = so_far = self._discount * self._discounted[slots] + reward
        self.returns.add(so_far[np.isfinite(so_far), None])
        return normalised(reward, 0.0, self.returns.std)


class PpoPolicy(ActorCritic):
    """The actor with a critic, as PPO trains them.

    The auxiliary network starts near zero, so the policy starts near the mean of its sources.
    """

    def __init__(self, actor: MultipolarActor) -> None:
        super().__init__()
        design = actor.design
        self.actor, self._discrete, self._own = actor, design.discrete, design.observations
        self.critic = Network(
            Architecture(inputs=self._own, hidden=design.hidden, outputs=1, activation="tanh")
        )
        _make_orthogonal(actor.auxiliary, head_gain=0.01)
        _make_orthogonal(self.critic, head_gain=1.0)

    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        """Draw a discrete action's index (rows, 1), or a continuous action (rows, actions)."""
        output = self.actor(observation)
        if self._discrete:
            return torch.multinomial(output.softmax(1).cpu(), 1, generator=generator)
        normal = _gaussian(output)
        noise = torch.randn(normal.mean.shape, generator=generator).to(output.device)
        return normal.mean + normal.stddev * noise

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the policy's entropy. Both are (rows,)."""
        output = self.actor(observation)
        if self._discrete:
            log_chances = output.log_softmax(1)
            entropy = -(log_chances.exp() * log_chances).sum(1)
            return log_chances.gather(1, action.long())[:, 0], entropy
        normal = _gaussian(output)
        return normal.log_prob(action).sum(1), normal.entropy().sum(1)

    def value(self, observation: Tensor) -> Tensor:
        """The value of each observation, as (rows,). The critic does not see the advice."""
        return self.critic(observation[:, : self._own])[:, 0]


class SacActor(nn.Module):
    """The actor with the interface of a `Network`, for SAC, whose critics see the advice too."""

    def __init__(self, actor: MultipolarActor, inputs: int) -> None:
        super().__init__()
        self.actor, self.select = actor, nn.Identity()
        design = actor.design
        self.architecture = Architecture(
            inputs=inputs, hidden=design.hidden, outputs=2 * design.actions
        )

    def output(self, inputs: Tensor) -> Tensor:
        """The means and log stds, as (rows, 2 * actions)."""
        return self.actor(inputs)


def _gaussian(output: Tensor) -> Normal:
    mean, log_std = output.chunk(2, dim=1)
    return Normal(mean, log_std.clamp(*LOG_STD_RANGE).exp(), validate_args=False)


def _make_orthogonal(network: Network, head_gain: float) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, head_gain if layer is network.head else math.sqrt(2))
            nn.init.zeros_(layer.bias)
