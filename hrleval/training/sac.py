"""Soft actor-critic, for actions in [-1, 1]."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from hrleval.evaluation.rollout import Transition
from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network
from hrleval.protocols.training import SacSettings
from hrleval.training.learner import Learner, anneal
from hrleval.training.recording import recorded
from hrleval.training.replay import Replay, Sample
from hrleval.trees import Array


def _draw(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A Gaussian sample, and the bounded log std that it was drawn with."""
    log_std = nn.functional.hardtanh(log_std, *LOG_STD_RANGE)  # `clamp`, with a quicker gradient.
    return mean + log_std.exp() * noise, log_std


def squashed(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A tanh-Gaussian action, and the log-density of each of its entries."""
    raw, log_std = _draw(mean, log_std, noise)
    gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return raw.tanh(), gaussian - log_slope


def squashed_sample(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A tanh-Gaussian action and its log-density, from a network's [mean, log std]."""
    mean, log_std = output.chunk(2, dim=-1)
    action, log_densities = squashed(mean, log_std, noise)
    return action, log_densities.sum(-1)


class SoftLearner(Learner):
    """What every kind of SAC has: replay, twin critics with targets, and the order of updates."""

    def __init__(
        self,
        actor: nn.Module,
        critic: Callable[[], nn.Module],
        log_temperature: Tensor,
        replay: Replay,
        settings: SacSettings,
        generator: torch.Generator,
        device: str,
    ) -> None:
        super().__init__()
        self._actor = actor.to(device)
        self.critics = nn.ModuleList([critic(), critic()]).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = log_temperature.to(device).requires_grad_()
        learnt = [weight for weight in actor.parameters() if weight.requires_grad]
        self._actor_parameters = [*learnt, self.log_temperature]
        pairs = [*self.targets.parameters()], [*self.critics.parameters()]
        self._follow = partial(get_ema_multi_avg_fn(1 - settings.polyak), *pairs, None)
        self._replay, self._settings = replay, settings
        self._generator, self._device = generator, device
        self._counts = {"steps": 0, "updates": 0}
        self._optimisers = {
            name: (torch.optim.Adam(parameters, fused=True), rate or settings.learning_rate)
            for name, (parameters, rate) in self._groups().items()
        }

    @abstractmethod
    def soft_value(self, observation: Tensor) -> Tensor:
        """What the target critics expect of the policy from here, its entropy included."""

    @abstractmethod
    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each critic's value of each action: (2, rows)."""

    @abstractmethod
    def actor_loss(self, observation: Tensor) -> Tensor:
        """The policy's loss plus the temperatures'; neither has a gradient in the other."""

    @abstractmethod
    def prepare(self, batch: Sample) -> Sample:
        """A batch from the replay, with its observations as the three methods above take them."""

    def critic_loss(self, batch: Sample) -> Tensor:
        """Squared error against the soft n-step target."""
        with torch.no_grad():
            target = batch.reward + batch.discount * self.soft_value(batch.next_observation)
        return (self.values(batch.observation, batch.action) - target).square().mean(1).sum()

    def learn(self, transition: Transition, progress: float) -> None:
        settings, width = self._settings, len(transition.slots)
        self._replay.add(transition)
        self._counts["steps"] += width
        is_due = self._counts["steps"] // width % settings.update_interval == 0
        if self._warming_up or not (is_due and self._replay.ready):
            return
        for optimiser, rate in self._optimisers.values():
            anneal(optimiser, rate, settings.final_learning_rate, progress)
        for _ in range(settings.updates):
            batch = self._replay.sample(settings.batch_size, self._generator)
            observation = self._update_critics(*batch)
            self._counts["updates"] += 1
            if self._counts["updates"] % settings.actor_interval == 0:
                self._update_actor(observation)

    def parts(self) -> dict[str, Any]:
        return {
            "actor": self._actor,
            "critics": self.critics,
            "targets": self.targets,
            "log_temperature": self.log_temperature,
            **{f"{name}_optimiser": each for name, (each, _) in self._optimisers.items()},
            "replay": self._replay,
            "generator": self._generator,
            "counts": self._counts,
        }

    @property
    def _warming_up(self) -> bool:
        return self._counts["steps"] < self._settings.warmup

    def _groups(self) -> dict[str, tuple[list[Tensor], float | None]]:
        """The parameters of each optimiser, and its learning rate if that is not the usual."""
        settings = self._settings
        return {
            "critic": ([*self.critics.parameters()], settings.critic_learning_rate),
            "actor": ([*self._actor.parameters()], None),
            "temperature": ([self.log_temperature], settings.temperature_learning_rate),
        }

    @recorded
    def _update_critics(self, *fields: Tensor) -> Tensor:
        """Step on a `Sample`, and hand its prepared observations on to the actor."""
        batch, (optimiser, _) = self.prepare(Sample(*fields)), self._optimisers["critic"]
        loss = self.critic_loss(batch)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        self.losses["critic_loss"] = loss.detach()
        return batch.observation

    @recorded
    def _update_actor(self, observation: Tensor) -> None:
        """The temperatures and the targets move with it."""
        self.actor_loss(observation).backward(inputs=self._actor_parameters)
        for name, (optimiser, _) in self._optimisers.items():
            if name != "critic":
                optimiser.step()
                optimiser.zero_grad()
        self._follow()

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self._device)

    def _autocast(self) -> AbstractContextManager[object]:
        if not self._settings.bfloat16:  # Even switched off, it costs as much as a small layer.
            return nullcontext()
        return torch.autocast(torch.device(self._device).type, torch.bfloat16)


class Sac(SoftLearner):
    """Trains `actor` in place, with twin critics of the same shape on the same inputs."""

    def __init__(
        self,
        actor: Network,
        settings: SacSettings,
        generator: torch.Generator,
        device: str = "cpu",
        augment: Callable[[Sample], Sample] | None = None,
    ) -> None:
        spec = actor.architecture
        self.actor, self._actions, self._augment = actor, spec.outputs // 2, augment
        critic = Architecture(
            inputs=spec.selected + self._actions,
            hidden=spec.hidden,
            outputs=1,
            skip=spec.skip,
            layer_norm=not spec.skip,
        )
        super().__init__(
            actor,
            lambda: Network(critic),
            torch.tensor(math.log(settings.initial_temperature)),
            Replay(settings.replay_size, settings.n_step, settings.discount, device),
            settings,
            generator,
            device,
        )

    def act(self, slots: Array, observation: Array) -> Array:
        if self._warming_up:
            return 2 * torch.rand(len(slots), self._actions, generator=self._generator).numpy() - 1
        return self._sample(torch.tensor(observation, device=self._device)).cpu().numpy().copy()

    def prepare(self, batch: Sample) -> Sample:
        batch = self._augment(batch) if self._augment else batch
        return batch._replace(
            observation=self.actor.select(batch.observation),
            next_observation=self.actor.select(batch.next_observation),
        )

    def soft_value(self, observation: Tensor) -> Tensor:
        action, log_prob = self._policy(observation)
        value = self._values(self.targets, observation, action).amin(0)
        return value - self.log_temperature.exp() * log_prob

    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        return self._values(self.critics, observation, action)

    def actor_loss(self, observation: Tensor) -> Tensor:
        action, log_prob = self._policy(observation)
        value = self.values(observation, action).amin(0)
        temperature, entropy = self.log_temperature.detach().exp(), -log_prob.detach().mean()
        self.losses |= {"temperature": temperature, "entropy": entropy}
        policy_loss = (temperature * log_prob - value).mean()
        return policy_loss + self.log_temperature * (entropy + self._actions)

    @recorded
    @torch.no_grad()
    def _sample(self, observation: Tensor) -> Tensor:
        mean, log_std = self._run(self.actor, self.actor.select(observation)).chunk(2, dim=1)
        raw, _ = _draw(mean, log_std, self._noise(*mean.shape))
        return raw.tanh()

    def _policy(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        noise = self._noise(len(inputs), self._actions)
        return squashed_sample(self._run(self.actor, inputs), noise)

    def _values(self, critics: nn.ModuleList, inputs: Tensor, action: Tensor) -> Tensor:
        both = torch.cat([inputs, action], dim=1)
        return torch.cat([self._run(critic, both).T for critic in critics])  # type: ignore[arg-type]

    def _run(self, network: Network, inputs: Tensor) -> Tensor:
        with self._autocast():
            return network.output(inputs)
