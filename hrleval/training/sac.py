"""Soft actor-critic, for actions in [-1, 1]."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from hrleval.evaluation.loop import Transition
from hrleval.learning import SacSettings
from hrleval.networks import LOG_STD_RANGE, Architecture, Network
from hrleval.training.learner import Learner, anneal
from hrleval.training.replay import Replay, Sample
from hrleval.trees import Array


def squashed_sample(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A tanh-Gaussian action and its log-density, from a network's [mean, log std]."""
    mean, log_std = output.chunk(2, dim=-1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = mean + log_std.exp() * noise
    gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return raw.tanh(), (gaussian - log_slope).sum(-1)


class Sac(Learner):
    """Trains `actor` in place, with twin critics of the same widths on the same inputs."""

    def __init__(
        self,
        actor: Network,
        settings: SacSettings,
        generator: torch.Generator,
        device: str = "cpu",
        augment: Callable[[Sample], Sample] | None = None,
    ) -> None:
        super().__init__()
        spec = actor.architecture
        self._actions = spec.outputs // 2
        critic = Architecture(
            inputs=spec.selected + self._actions, hidden=spec.hidden, outputs=1, layer_norm=True
        )
        self.actor = actor.to(device)
        self.critics = nn.ModuleList([Network(critic), Network(critic)]).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        log_temperature = math.log(settings.initial_temperature)
        self.log_temperature = torch.tensor(log_temperature, device=device, requires_grad=True)

        self._actor_parameters = [*self.actor.parameters(), self.log_temperature]
        self._actor_optimiser = torch.optim.Adam(self._actor_parameters, fused=True)
        self._critic_optimiser = torch.optim.Adam(self.critics.parameters(), fused=True)
        self._replay = Replay(settings.replay_size, settings.n_step, settings.discount, device)
        self._settings, self._generator, self._device = settings, generator, device
        self._augment = augment
        self._counts = {"steps": 0, "updates": 0}

    def act(self, slots: Array, observation: Array) -> Array:
        if self._counts["steps"] < self._settings.warmup:
            return 2 * torch.rand(len(slots), self._actions, generator=self._generator).numpy() - 1
        with torch.no_grad():
            inputs = self.actor.select(torch.tensor(observation, device=self._device))
            return self._policy(inputs)[0].cpu().numpy()

    def learn(self, transition: Transition, progress: float) -> None:
        settings = self._settings
        self._replay.add(transition)
        self._counts["steps"] += len(transition.slots)
        if self._counts["steps"] < settings.warmup or not self._replay.ready:
            return
        for optimiser in (self._actor_optimiser, self._critic_optimiser):
            anneal(optimiser, settings.learning_rate, settings.final_learning_rate, progress)
        for _ in range(settings.updates):
            batch = self._replay.sample(settings.batch_size, self._generator)
            self._update(self._augment(batch) if self._augment else batch)

    def parts(self) -> dict[str, Any]:
        return {
            "actor": self.actor,
            "critics": self.critics,
            "targets": self.targets,
            "log_temperature": self.log_temperature,
            "actor_optimiser": self._actor_optimiser,
            "critic_optimiser": self._critic_optimiser,
            "replay": self._replay,
            "generator": self._generator,
            "counts": self._counts,
        }

    def critic_loss(self, batch: Sample) -> Tensor:
        """Squared error against the soft n-step target. Observations are already selected."""
        with torch.no_grad():
            action, log_prob = self._policy(batch.next_observation)
            value = self._values(self.targets, batch.next_observation, action).amin(0)
            soft_value = value - self.log_temperature.exp() * log_prob
            target = batch.reward + batch.discount * soft_value
        values = self._values(self.critics, batch.observation, batch.action)
        return (values - target).square().mean(1).sum()

    def actor_loss(self, observation: Tensor) -> Tensor:
        """The policy's loss plus the temperature's; neither has a gradient in the other."""
        action, log_prob = self._policy(observation)
        value = self._values(self.critics, observation, action).amin(0)
        temperature, entropy = self.log_temperature.detach().exp(), -log_prob.detach().mean()
        self.losses |= {"temperature": temperature, "entropy": entropy}
        policy_loss = (temperature * log_prob - value).mean()
        return policy_loss + self.log_temperature * (entropy + self._actions)

    def _update(self, batch: Sample) -> None:
        batch = batch._replace(
            observation=self.actor.select(batch.observation),
            next_observation=self.actor.select(batch.next_observation),
        )
        loss = self.critic_loss(batch)
        self._critic_optimiser.zero_grad()
        loss.backward()
        self._critic_optimiser.step()
        self.losses["critic_loss"] = loss.detach()

        self._counts["updates"] += 1
        if self._counts["updates"] % self._settings.actor_interval:
            return
        self._actor_optimiser.zero_grad()
        self.actor_loss(batch.observation).backward(inputs=self._actor_parameters)
        self._actor_optimiser.step()
        for target, source in zip(
            self.targets.parameters(), self.critics.parameters(), strict=True
        ):
            target.lerp_(source.detach(), self._settings.polyak)

    def _policy(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn(len(inputs), self._actions, generator=self._generator)
        return squashed_sample(self._run(self.actor, inputs), noise.to(self._device))

    def _values(self, critics: nn.ModuleList, inputs: Tensor, action: Tensor) -> Tensor:
        both = torch.cat([inputs, action], dim=1)
        return torch.stack([self._run(critic, both)[:, 0] for critic in critics])  # type: ignore[arg-type]

    def _run(self, network: Network, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self._settings.bfloat16):
            return network.output(inputs)
