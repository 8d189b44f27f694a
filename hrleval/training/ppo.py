"""Proximal policy optimisation, for any policy that can sample and score its actions."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.protocols import Transition
from hrleval.protocols.training import PpoSettings
from hrleval.training.learner import Learner, anneal
from hrleval.training.replay import stored_fields
from hrleval.trees import Array


class ActorCritic(nn.Module, ABC):
    """The networks that PPO trains. Observations are (rows, size), and so are actions."""

    @abstractmethod
    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        """Draw an action for each row, using `generator` alone."""

    @abstractmethod
    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each action, and the entropy to reward. Both are (rows,)."""

    @abstractmethod
    def value(self, observation: Tensor) -> Tensor:
        """The expected discounted return from each observation, as (rows,)."""


class PpoBatch(NamedTuple):
    """Steps that are ready to learn from. Every field has a row for each step."""

    observation: Tensor
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


def advantages(errors: Tensor, done: Tensor, decay: float) -> Tensor:
    """Generalised advantage estimates from one-step errors. All three tensors are (time, slot).

    `decay` is the discount times lambda. No estimate reaches past a step at which `done` is 1.
    """
    carried, result = decay * (1 - done), errors.clone()
    for t in reversed(range(len(errors) - 1)):
        result[t] += carried[t] * result[t + 1]
    return result


class Ppo(Learner):
    """Trains `policy` in place. Every slot must be live in every step."""

    def __init__(
        self,
        policy: ActorCritic,
        settings: PpoSettings,
        generator: torch.Generator,
        device: str = "cpu",
    ) -> None:
        super().__init__()
        self.policy = policy.to(device)
        self._weights = list(policy.parameters())
        self._optimiser = torch.optim.Adam(self._weights, eps=1e-5, fused=True)
        self._settings, self._generator, self._device = settings, generator, device
        self._steps: list[Transition] = []

    @torch.inference_mode()
    def act(self, slots: Array, observation: Array) -> Array:
        """Sample actions for observations of (slots, size)."""
        inputs = torch.tensor(observation, device=self._device)
        return self.policy.sample(inputs, self._generator).cpu().numpy()

    def learn(self, transition: Transition, progress: float) -> None:
        """Keep the step. After `horizon` of them, make several passes over them in minibatches."""
        settings = self._settings
        self._steps.append(transition)
        if len(self._steps) < settings.horizon:
            return
        rollout = self.rollout(self._steps)
        self._steps = []
        anneal(self._optimiser, settings.learning_rate, settings.final_learning_rate, progress)
        for _ in range(settings.epochs):
            order = torch.randperm(len(rollout.action), generator=self._generator)
            for rows in order.to(self._device).chunk(settings.minibatches):
                self._update(PpoBatch(*(field.index_select(0, rows) for field in rollout)))

    def parts(self) -> dict[str, Any]:
        """The policy, its optimiser and the generator. A rollout under way is not kept."""
        return {"policy": self.policy, "optimiser": self._optimiser, "generator": self._generator}

    @torch.no_grad()
    def rollout(self, steps: list[Transition]) -> PpoBatch:
        """Work out the steps' advantages and value targets under the policy that played them.

        An episode that ends at a time limit is continued by the value of its last observation. A
        step that failed is left out, and the one before it is treated as a time limit.
        """
        fields = stored_fields(steps, self._device)
        observation, action = fields["observation"], fields["action"]
        real = ~torch.tensor(np.concatenate([step.failed for step in steps]), device=self._device)
        discount, by_time = self._settings.discount, (len(steps), -1)

        value = self.policy.value(observation)
        future = (1 - fields["terminated"]) * self.policy.value(fields["next_observation"])
        errors = (fields["reward"] + discount * future - value).where(real, 0).view(by_time)
        decay = discount * self._settings.gae_lambda
        advantage = advantages(errors, fields["done"].view(by_time), decay).flatten()
        value_target = value + advantage
        log_prob, _ = self.policy.score(observation, action)

        advantage = advantage[real]
        standardised = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        return PpoBatch(
            observation[real], action[real], log_prob[real], standardised, value_target[real]
        )

    def loss(self, batch: PpoBatch) -> Tensor:
        """The weighted value error, minus the clipped surrogate objective and the entropy bonus."""
        settings = self._settings
        log_prob, entropy = self.policy.score(batch.observation, batch.action)
        ratio = (log_prob - batch.log_prob).exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        surrogate = torch.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
        value_loss = (self.policy.value(batch.observation) - batch.value_target).square().mean()
        self.losses = {
            "value_loss": value_loss.detach(),
            "entropy": entropy.detach().mean(),
            "clipped_share": (ratio != clipped).float().mean(),
        }
        bonus = settings.entropy_weight * entropy.mean()
        return settings.value_weight * value_loss - surrogate - bonus

    def _update(self, batch: PpoBatch) -> None:
        self._optimiser.zero_grad()
        self.loss(batch).backward()
        nn.utils.clip_grad_norm_(self._weights, self._settings.max_gradient_norm, foreach=True)
        self._optimiser.step()
