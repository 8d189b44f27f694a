"""The original's high-level learner: SAC over a subset and a goal, summed exactly over subsets."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.hsd3.recipe import HighLevelSac
from hrleval.agents.hsd3.train.critic import SubsetCritic
from hrleval.nn.networks import Architecture, Network
from hrleval.training.replay import Sample, StepConditionedReplay
from hrleval.training.sac import SoftLearner, squashed
from hrleval.trees import Array

_GOAL_ENTROPY = -1.0
"""The target for each active entry of a goal."""
_SUBSET_ENTROPY_SHARE = 0.5
"""The target for the choice of subset, as a share of a uniform choice's entropy."""


class _Choices(NamedTuple):
    """A goal drawn for each subset that may be chosen. Each field starts with (choices, rows)."""

    log_chance: Tensor
    goal: Tensor
    log_density: Tensor
    """The mean over the goal's active entries."""
    temperature: Tensor


class SubsetSac(SoftLearner):
    """Plays `Steered`. Unless it `chooses`, the subset is given, as one more observed entry.

    `log_temperature` has an entry for each subset's goals, and a last for the choice of subset.
    """

    def __init__(
        self,
        trunk: Architecture,
        goal_mask: Array,
        interval: int,
        chooses: bool,
        settings: HighLevelSac,
        generator: torch.Generator,
        device: str = "cpu",
    ) -> None:
        (count, size), self._clock = goal_mask.shape, trunk.inputs - 1
        outputs = {"goal": 2 * count * size} | ({"subset": count} if chooses else {})
        self.networks = {
            k: Network(dataclasses.replace(trunk, outputs=n)) for k, n in outputs.items()
        }
        self._mask = torch.tensor(goal_mask, device=device)
        self._chooses, self._subset_rate = chooses, settings.subset_learning_rate
        self._held = np.zeros((settings.num_envs, 1 + size), np.float32)
        super().__init__(
            nn.ModuleDict(self.networks),
            lambda: SubsetCritic(trunk, count, size, settings.goal_weights),
            torch.full((count + 1,), math.log(settings.initial_temperature)),
            StepConditionedReplay(
                settings.replay_size, interval, settings.discount, device, self._clock
            ),
            settings,
            generator,
            device,
        )

    def act(self, slots: Array, observation: Array) -> Array:
        """The replay must hold the action as it was chosen, so it is repeated until the next."""
        if (due := observation[:, self._clock] == 0).any():
            with torch.no_grad():
                seen = self._read(torch.tensor(observation[due], device=self._device))
                self._held[slots[due]] = self._decide(seen).cpu().numpy()
        return self._held[slots]

    def prepare(self, batch: Sample) -> Sample:
        return batch._replace(
            observation=self._read(batch.observation),
            next_observation=self._read(batch.next_observation),
        )

    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        state, subset, goal = observation[:, :-1], action[:, 0].long(), action[None, :, 1:]
        return self._values(self.critics, state, goal, subset)[:, 0]

    def soft_value(self, observation: Tensor) -> Tensor:
        return self._expected(self.targets, observation, self._choices(observation))

    def actor_loss(self, observation: Tensor) -> Tensor:
        choices = self._choices(observation)
        policy_loss = -self._expected(self.critics, observation, choices).mean()

        log_chance, log_density = choices.log_chance.detach(), choices.log_density.detach()
        weight, entropy = log_chance.exp() * choices.temperature, _entropy(log_chance).mean()
        goal_loss = -(weight * (log_density + _GOAL_ENTROPY)).sum(0).mean()
        self.losses |= {
            "temperature": weight.detach().sum(0).mean(),
            "entropy": -(log_chance.exp() * log_density).sum(0).mean(),
        }
        if not self._chooses:
            return policy_loss + goal_loss
        temperature = self.log_temperature[-1].exp()
        self.losses |= {"subset_temperature": temperature.detach(), "subset_entropy": entropy}
        target = _SUBSET_ENTROPY_SHARE * math.log(len(self._mask))
        return policy_loss + goal_loss + temperature * (entropy - target)

    def acting_networks(self) -> dict[str, Network]:
        return self.networks

    def _groups(self) -> dict[str, tuple[list[Tensor], float | None]]:
        rates = {"goal": None, "subset": self._subset_rate}
        groups = {name: group for name, group in super()._groups().items() if name != "actor"}
        for name, network in self.networks.items():
            groups[name] = [*network.parameters()], rates[name]
        return groups

    def _read(self, observation: Tensor) -> Tensor:
        """[what the policies read, with a time of 0; the steps since the decision; the subset]."""
        raw = nn.functional.pad(observation[:, : self._clock], (0, 1))
        steps = observation[:, self._clock, None]
        return torch.cat([self.networks["goal"].select(raw), steps, observation[:, -1:]], dim=1)

    def _choices(self, observation: Tensor) -> _Choices:
        state, rows = observation[:, :-2], torch.arange(len(observation), device=self._device)
        with self._autocast():
            outputs = {name: network.output(state) for name, network in self.networks.items()}
        heads = outputs["goal"].unflatten(1, (2, *self._mask.shape))
        if self._chooses:
            subsets = torch.arange(len(self._mask), device=self._device)[:, None]
            log_chance, heads = outputs["subset"].log_softmax(1).T, heads.permute(2, 0, 1, 3)
        else:
            subsets = observation[None, :, -1].long()
            log_chance, heads = state.new_zeros(subsets.shape), heads[rows, :, subsets]
        mean, log_std = heads.unbind(2)
        goal, log_densities = squashed(mean, log_std, self._noise(*mean.shape))
        mask = self._mask[subsets]
        log_density = (log_densities * mask).sum(2) / mask.sum(2).clamp(min=1)
        return _Choices(log_chance, goal * mask, log_density, self.log_temperature[subsets].exp())

    def _expected(self, critics: nn.ModuleList, observation: Tensor, choices: _Choices) -> Tensor:
        """The soft value of deciding now, however long ago the last decision was."""
        state = nn.functional.pad(observation[:, :-2], (0, 1))
        subset = None if self._chooses else observation[:, -1].long()
        value = self._values(critics, state, choices.goal, subset).amin(0)
        soft = value - choices.temperature.detach() * choices.log_density
        shortfall = math.log(len(choices.goal)) - _entropy(choices.log_chance)
        penalty = self.log_temperature[-1].detach().exp() * shortfall
        return (choices.log_chance.exp() * soft).sum(0) - penalty

    def _values(
        self, critics: nn.ModuleList, state: Tensor, goal: Tensor, subset: Tensor | None
    ) -> Tensor:
        with self._autocast():
            return torch.stack([critic(state, goal, subset) for critic in critics])

    def _decide(self, observation: Tensor) -> Tensor:
        """A draw from the policies or, in the warm-up, a uniform one."""
        choices, rows = self._choices(observation), torch.arange(len(observation))
        chances = choices.log_chance.T.exp().cpu()
        chances = torch.ones_like(chances) if self._warming_up else chances
        picked = torch.multinomial(chances, 1, generator=self._generator)[:, 0].to(self._device)
        subset = picked if self._chooses else observation[:, -1].long()
        goal = choices.goal[picked, rows]
        if self._warming_up:
            uniform = torch.rand(goal.shape, generator=self._generator).to(self._device)
            goal = (2 * uniform - 1) * self._mask[subset]
        return torch.column_stack([subset, goal])


def _entropy(log_chance: Tensor) -> Tensor:
    return -(log_chance.exp() * log_chance).sum(0)
