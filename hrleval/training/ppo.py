"""Proximal policy optimisation, for any policy that can sample and score its actions."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.evaluation.rollout import Transition
from hrleval.protocols.training import PpoSettings
from hrleval.training.learner import Learner, anneal
from hrleval.training.recording import recorded
from hrleval.training.replay import stored_fields
from hrleval.trees import Array


class ActorCritic(nn.Module, ABC):
    """What PPO needs of a method's networks."""

    @abstractmethod
    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        """An action for each row."""

    @abstractmethod
    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the entropy to reward."""

    @abstractmethod
    def value(self, observation: Tensor) -> Tensor:
        """The expected discounted return from each row."""


class Rollout(NamedTuple):
    """Steps ready to learn from."""

    observation: Tensor
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


def advantages(errors: Tensor, done: Tensor, decay: float) -> Tensor:
    """Generalised advantages from one-step errors (time, slot); none crosses an episode's end."""
    carried, result = decay * (1 - done), errors.clone()
    for t in reversed(range(len(errors) - 1)):
        result[t] += carried[t] * result[t + 1]
    return result


class Ppo(Learner):
    """Trains `policy` in place."""

    def __init__(
        self,
        policy: ActorCritic,
        settings: PpoSettings,
        generator: torch.Generator,
        device: str = "cpu",
    ) -> None:
        super().__init__()
        self.policy = policy.to(device)
        self._optimiser = torch.optim.Adam(policy.parameters(), eps=1e-5, fused=True)
        self._settings, self._generator, self._device = settings, generator, device
        self._steps: list[Transition] = []

    def act(self, slots: Array, observation: Array) -> Array:
        return self._sample(torch.tensor(observation, device=self._device)).cpu().numpy().copy()

    def learn(self, transition: Transition, progress: float) -> None:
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
                self.losses = self._update(*(field.index_select(0, rows) for field in rollout))

    def parts(self) -> dict[str, Any]:
        return {"policy": self.policy, "optimiser": self._optimiser, "generator": self._generator}

    @torch.no_grad()
    def rollout(self, steps: list[Transition]) -> Rollout:
        """Score the steps under the policy that played them. Time limits bootstrap.

        A step that failed is left out, and the one before it counts as a time limit.
        """
        flat = stored_fields(steps, self._device)
        real = ~torch.tensor(np.concatenate([step.failed for step in steps]), device=self._device)
        discount, by_time = self._settings.discount, (len(steps), -1)
        value = self.policy.value(flat["observation"])
        future = (1 - flat["terminated"]) * self.policy.value(flat["next_observation"])
        errors = (flat["reward"] + discount * future - value).where(real, 0).view(by_time)
        decay = discount * self._settings.gae_lambda
        advantage = advantages(errors, flat["done"].view(by_time), decay).flatten()
        log_prob, _ = self.policy.score(flat["observation"], flat["action"])
        whole = flat["observation"], flat["action"], log_prob, advantage, value + advantage
        kept = Rollout(*(field[real] for field in whole))
        centred = kept.advantage - kept.advantage.mean()
        return kept._replace(advantage=centred / (kept.advantage.std(correction=0) + 1e-8))

    def loss(self, batch: Rollout) -> Tensor:
        """The clipped surrogate, the value error and the entropy bonus."""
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

    @recorded
    def _update(self, *fields: Tensor) -> dict[str, Tensor]:
        """Step on a part of a `Rollout`, and give its figures."""
        self._optimiser.zero_grad()
        self.loss(Rollout(*fields)).backward()
        nn.utils.clip_grad_norm_(self.policy.parameters(), self._settings.max_gradient_norm)
        self._optimiser.step()
        return self.losses

    @recorded
    @torch.no_grad()
    def _sample(self, observation: Tensor) -> Tensor:
        return self.policy.sample(observation, self._generator)
