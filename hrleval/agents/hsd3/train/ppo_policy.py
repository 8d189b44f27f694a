"""The high level as PPO trains it: a choice of subset, and a Gaussian goal within it."""

import dataclasses

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

from hrleval.agents.hsd3.hierarchy import Interface
from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network, restore
from hrleval.training.ppo import ActorCritic

_OWN_HEAD_WEIGHT = 0.3
"""A subset's goal is a shared head plus this much of its own, so all learn from every step."""


class HighLevelPolicy(ActorCritic):
    """A policy whose action is (rows, 1 + goal_size): a subset's index, then the goal before tanh.

    If `chooses` is false, the policy does not pick the subset. It reads it from one more entry at
    the end of the observation.
    """

    goal_mask: Tensor

    def __init__(
        self,
        trunk: Architecture,
        interface: Interface,
        initial_log_std: float,
        chooses: bool = True,
    ) -> None:
        super().__init__()
        self._inputs, self._chooses = trunk.inputs, chooses
        self._count, self._size = interface.goal_mask.shape
        self.register_buffer("goal_mask", torch.tensor(interface.goal_mask))
        self.subset = Network(dataclasses.replace(trunk, outputs=self._count))
        self.goal = Network(dataclasses.replace(trunk, outputs=(1 + self._count) * self._size))
        self.critic = Network(dataclasses.replace(trunk, outputs=1 if chooses else self._count))
        self.log_std = nn.Parameter(torch.full((self._size,), initial_log_std))
        for head in (self.subset.head, self.goal.head):  # Start uniform, and at the centre.
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        """Draw a subset, and then a goal from that subset's Gaussian."""
        if self._chooses:
            chances = self.subset(observation).softmax(1).cpu()
            subset = torch.multinomial(chances, 1, generator=generator).to(observation.device)
        else:
            subset = observation[:, -1:].long()
        goal = self._goal(observation, subset[:, 0])
        noise = torch.randn(goal.mean.shape, generator=generator).to(observation.device)
        return torch.cat([subset, goal.mean + goal.stddev * noise], dim=1)

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each action and the entropy to reward, both (rows,).

        Only the entries of the goal that the subset steers count, and only the choice of subset
        earns the entropy bonus.
        """
        subset = action[:, 0].long()
        goal_log_probs = self._goal(observation, subset).log_prob(action[:, 1:])
        log_prob = (goal_log_probs * self.goal_mask[subset]).sum(1)
        if not self._chooses:
            return log_prob, torch.zeros_like(log_prob)
        choice = Categorical(logits=self.subset(observation), validate_args=False)
        return choice.log_prob(subset) + log_prob, choice.entropy()

    def value(self, observation: Tensor) -> Tensor:
        """The value of each observation, under the given subset if there is one."""
        values = self.critic(observation[:, : self._inputs])
        return (values if self._chooses else values.gather(1, observation[:, -1:].long()))[:, 0]

    def acting_networks(self) -> dict[str, Network]:
        """The networks in the original's form: a mean and a log std for every subset's goal."""
        state = {name: tensor.clone() for name, tensor in self.goal.state_dict().items()}
        weight, bias = state["head.weight"], state["head.bias"]
        means = self._per_subset(weight.T).flatten(1).T
        state["head.weight"] = torch.cat([means, torch.zeros_like(means)])
        log_std = self.log_std.detach().repeat(self._count)
        state["head.bias"] = torch.cat([self._per_subset(bias[None]).flatten(), log_std])
        folded = dataclasses.replace(self.goal.architecture, outputs=len(state["head.bias"]))
        return {"goal": restore(folded, state)} | ({"subset": self.subset} if self._chooses else {})

    def _goal(self, observation: Tensor, subset: Tensor) -> Normal:
        means = self._per_subset(self.goal(observation[:, : self._inputs]))
        std = self.log_std.clamp(*LOG_STD_RANGE).exp()
        return Normal(means[torch.arange(len(subset)), subset], std, validate_args=False)

    def _per_subset(self, heads: Tensor) -> Tensor:
        """Add the shared head to each subset's own: (rows, outputs) to (rows, subsets, size)."""
        heads = heads.unflatten(1, (1 + self._count, self._size))
        return heads[:, :1] + _OWN_HEAD_WEIGHT * heads[:, 1:]
