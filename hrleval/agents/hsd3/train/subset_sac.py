"""The original's high-level learner: SAC over a subset and a goal, summed exactly over subsets."""

import dataclasses
import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.hsd3.config import HighLevelSac
from hrleval.nn.networks import Architecture, Network
from hrleval.training.replay import Sample, StepConditionedReplay
from hrleval.training.sac import SoftLearner, WeightGroup, squashed
from hrleval.trees import Array

_GOAL_ENTROPY = -1.0
"""The target for each active entry of a goal."""
_SUBSET_ENTROPY_SHARE = 0.5
"""The target for the choice of subset, as a share of a uniform choice's entropy."""

GoalWeights = Literal["own", "shared", "both"]


class _Choices(NamedTuple):
    """A goal drawn for each subset that may be chosen. Each field starts with (choices, rows)."""

    log_chance: Tensor
    goal: Tensor
    log_density: Tensor
    """The mean over the goal's active entries."""
    temperature: Tensor


class SubsetSac(SoftLearner):
    """Learns on `SteeredBatch`, from every step of the robot and not only from decisions.

    If `chooses` is false, the subset is not learnt, but read from one more entry at the end of the
    observation. `log_temperature` has an entry for each subset's goals, and a last one for the
    choice of subset.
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
        count, size = goal_mask.shape
        self._clock = trunk.inputs - 1
        """The entry of the observation that counts the steps since the last decision."""
        outputs = {"goal": 2 * count * size} | ({"subset": count} if chooses else {})
        self.networks = {
            name: Network(dataclasses.replace(trunk, outputs=width))
            for name, width in outputs.items()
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
        """A subset's index and a goal for each slot, as (slots, 1 + goal_size).

        The replay must hold the action in force at every step, so a decision is repeated until the
        next one.
        """
        if (due := observation[:, self._clock] == 0).any():
            with torch.no_grad():
                seen = self._read(torch.tensor(observation[due], device=self._device))
                self._held[slots[due]] = self._decide(seen).cpu().numpy()
        return self._held[slots]

    def prepare(self, batch: Sample) -> Sample:
        """Select and scale the observations once for all the networks."""
        return batch._replace(
            observation=self._read(batch.observation),
            next_observation=self._read(batch.next_observation),
        )

    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each critic's value of the subset and goal that were in force, as (2, rows)."""
        state, subset, goal = observation[:, :-1], action[:, 0].long(), action[None, :, 1:]
        return self._values(self.critics, state, goal, subset)[:, 0]

    def soft_value(self, observation: Tensor) -> Tensor:
        """The target critics' value of deciding anew, in expectation over the subsets."""
        return self._expected(self.targets, observation, self._choices(observation))

    def actor_loss(self, observation: Tensor) -> Tensor:
        """The policies' loss, plus the losses that steer each temperature to its target entropy."""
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
        """The networks that go into a checkpoint."""
        return self.networks

    def _groups(self) -> dict[str, WeightGroup]:
        """Each policy has an optimiser of its own, in place of the actor's one."""
        rates = {"goal": None, "subset": self._subset_rate}
        groups = super()._groups()
        del groups["actor"]
        for name, network in self.networks.items():
            groups[name] = WeightGroup([*network.parameters()], rates[name])
        return groups

    def _read(self, observation: Tensor) -> Tensor:
        """The policies' selected input, then the steps since the decision, then the given subset.

        The policies only ever act at decisions, so their input always has a time of 0.
        """
        raw = nn.functional.pad(observation[:, : self._clock], (0, 1))
        steps = observation[:, self._clock, None]
        return torch.cat([self.networks["goal"].select(raw), steps, observation[:, -1:]], dim=1)

    def _choices(self, observation: Tensor) -> _Choices:
        """Draw a goal for every subset, or for the given one if the learner does not choose."""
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


class SubsetCritic(nn.Module):
    """The high level's critic, Q(state, steps since the decision, subset, goal).

    It equals an ordinary network on the state, the one-hot subset, and the goal placed in that
    subset's block of an otherwise zero vector. Each layer that reads this input is kept in two
    factors, so that the state's share is worked out once for all subsets, and no zeros are
    multiplied.
    """

    def __init__(self, trunk: Architecture, subsets: int, goals: int, weights: GoalWeights) -> None:
        super().__init__()
        states, hidden = trunk.selected + 1, trunk.hidden
        reading = hidden if trunk.skip else hidden[:1]
        self.inlets = nn.ModuleList(
            _InputLayer(states, subsets, goals, w, weights) for w in reading
        )
        self.layers = nn.ModuleList(map(nn.Linear, hidden, hidden[1:]))
        self.head = nn.Linear(hidden[-1], 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, state: Tensor, goal: Tensor, subset: Tensor | None) -> Tensor:
        """The values (choices, rows) of goals (choices, rows, goal_size).

        `state` is (rows, inputs), and ends with the steps since the decision. The choices are all
        the subsets if `subset` is `None`, and otherwise each row's one subset.
        """
        hidden = self.inlets[0](state, goal, subset).relu_()
        for i, layer in enumerate(self.layers, start=1):
            hidden = layer(hidden)
            if i < len(self.inlets):
                hidden = hidden + self.inlets[i](state, goal, subset)
            hidden = hidden.relu_()
        with torch.autocast(hidden.device.type, enabled=False):  # As in `Network.output`.
            return self.head(hidden.float())[..., 0]


class _InputLayer(nn.Module):
    """What the critic's input adds to one layer."""

    def __init__(
        self, states: int, subsets: int, goals: int, width: int, weights: GoalWeights
    ) -> None:
        super().__init__()
        self.state = nn.Linear(states, width)
        bound = 1 / math.sqrt(states)

        def drawn(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(*shape, width).uniform_(-bound, bound))

        self.subset = drawn(subsets, 1)
        self.goal = nn.ParameterList()
        if weights in ("own", "both"):
            self.goal.append(drawn(subsets, goals))
        if weights in ("shared", "both"):
            self.goal.append(drawn(1, goals))

    def forward(self, state: Tensor, goal: Tensor, subset: Tensor | None) -> Tensor:
        """The layer's share of the input, as (choices, rows, width)."""
        count = len(self.subset)
        on_goal = sum(part.expand(count, -1, -1) for part in self.goal)
        blocks = torch.cat([on_goal, self.subset], dim=1)  # type: ignore[list-item]
        action = nn.functional.pad(goal, (0, 1), value=1.0)  # The 1 picks the subset's own row.
        if subset is None:
            return torch.bmm(action, blocks).add_(self.state(state))
        chosen = nn.functional.one_hot(subset, count)[:, :, None] * action[0, :, None]
        return (chosen.flatten(1) @ blocks.flatten(0, 1) + self.state(state))[None]
