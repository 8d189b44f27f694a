"""The actor, in the forms that the shared PPO and SAC train."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from hrleval.agents.multipolar.actor import Actor
from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network
from hrleval.training.ppo import ActorCritic


class PpoPolicy(ActorCritic):
    """It starts near the mean of its sources, as the auxiliary network starts near zero."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        design = actor.design
        self.actor, self._discrete, self._own = actor, design.discrete, design.observations
        self.critic = Network(
            Architecture(inputs=self._own, hidden=design.hidden, outputs=1, activation="tanh")
        )
        _make_orthogonal(actor.auxiliary, head_gain=0.01)
        _make_orthogonal(self.critic, head_gain=1.0)

    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        output = self.actor(observation)
        if self._discrete:
            return torch.multinomial(output.softmax(1).cpu(), 1, generator=generator)
        normal = _gaussian(output)
        noise = torch.randn(normal.mean.shape, generator=generator).to(output.device)
        return normal.mean + normal.stddev * noise

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        output = self.actor(observation)
        if self._discrete:
            log_chances = output.log_softmax(1)
            entropy = -(log_chances.exp() * log_chances).sum(1)
            return log_chances.gather(1, action.long())[:, 0], entropy
        normal = _gaussian(output)
        return normal.log_prob(action).sum(1), normal.entropy().sum(1)

    def value(self, observation: Tensor) -> Tensor:
        return self.critic(observation[:, : self._own])[:, 0]


class SacActor(nn.Module):
    """What `Sac` asks of a network. Its critics see the advice too."""

    def __init__(self, actor: Actor, inputs: int) -> None:
        super().__init__()
        self.actor, self.select = actor, nn.Identity()
        design = actor.design
        self.architecture = Architecture(
            inputs=inputs, hidden=design.hidden, outputs=2 * design.actions
        )

    def output(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs)


def _gaussian(output: Tensor) -> Normal:
    mean, log_std = output.chunk(2, dim=1)
    return Normal(mean, log_std.clamp(*LOG_STD_RANGE).exp(), validate_args=False)


def _make_orthogonal(network: Network, head_gain: float) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, head_gain if layer is network.head else math.sqrt(2))
            nn.init.zeros_(layer.bias)
