"""Soft actor-critic, for actions in [-1, 1]."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network
from hrleval.protocols import Transition
from hrleval.protocols.training import SacSettings
from hrleval.training.learner import Learner, anneal
from hrleval.training.replay import Replay, Sample
from hrleval.trees import Array


def _draw(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A Gaussian sample, and the bounded log std that it was drawn with."""
    log_std = nn.functional.hardtanh(log_std, *LOG_STD_RANGE)  # `clamp`, with a quicker gradient.
    return mean + log_std.exp() * noise, log_std


def squashed(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a tanh-Gaussian action, and give the log-density of each of its entries.

    `noise` is standard normal. All arguments and both results have the same shape.
    """
    raw, log_std = _draw(mean, log_std, noise)
    gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return raw.tanh(), gaussian - log_slope


def squashed_sample(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Draw actions (rows, actions) and their log-densities (rows,) from a policy's output.

    `output` is (rows, 2 * actions): the means, and then the log standard deviations.
    """
    mean, log_std = output.chunk(2, dim=-1)
    action, log_densities = squashed(mean, log_std, noise)
    return action, log_densities.sum(-1)


class WeightGroup(NamedTuple):
    """The weights of one optimiser. A learning rate of `None` is the actor's."""

    weights: list[Tensor]
    learning_rate: float | None = None


class SoftLearner(Learner):
    """The base of every kind of SAC: replay, twin critics with targets, and the order of updates.

    A subclass says how its networks are run. `critic` builds one of the two critics.
    """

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
        self._move_targets = partial(
            get_ema_multi_avg_fn(1 - settings.polyak),
            list(self.targets.parameters()),
            list(self.critics.parameters()),
            None,
        )
        self._replay, self._settings = replay, settings
        self._generator, self._device = generator, device
        self._counts = {"steps": 0, "updates": 0}
        self._optimisers: dict[str, torch.optim.Adam] = {}
        self._learning_rates: dict[str, float] = {}
        for name, group in self._groups().items():
            self._optimisers[name] = torch.optim.Adam(group.weights, fused=True)
            self._learning_rates[name] = group.learning_rate or settings.learning_rate

    @abstractmethod
    def soft_value(self, observation: Tensor) -> Tensor:
        """The target critics' value of following the policy, entropy included, as (rows,)."""

    @abstractmethod
    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each critic's value of each action: (2, rows)."""

    @abstractmethod
    def actor_loss(self, observation: Tensor) -> Tensor:
        """The policy's loss plus the temperatures' loss. Neither has a gradient in the other."""

    @abstractmethod
    def prepare(self, batch: Sample) -> Sample:
        """Turn a batch's raw observations into those that the three methods above take."""

    def critic_loss(self, batch: Sample) -> Tensor:
        """The critics' mean squared errors against the soft n-step target, summed over the two."""
        with torch.inference_mode():
            target = batch.reward + batch.discount * self.soft_value(batch.next_observation)
        return (self.values(batch.observation, batch.action) - target).square().mean(1).sum()

    def learn(self, transition: Transition, progress: float) -> None:
        """Store the step and, when one is due after the warm-up, make a round of updates."""
        settings, width = self._settings, len(transition.slots)
        self._replay.add(transition)
        self._counts["steps"] += width
        is_due = self._counts["steps"] // width % settings.update_interval == 0
        if self._warming_up or not (is_due and self._replay.ready):
            return
        for name, optimiser in self._optimisers.items():
            anneal(optimiser, self._learning_rates[name], settings.final_learning_rate, progress)
        for _ in range(settings.updates):
            batch = self.prepare(self._replay.sample(settings.batch_size, self._generator))
            self._update_critics(batch)
            self._counts["updates"] += 1
            if self._counts["updates"] % settings.actor_interval == 0:
                self._update_actor(batch.observation)

    def parts(self) -> dict[str, Any]:
        """The networks, their optimisers, the replay and the counters."""
        return {
            "actor": self._actor,
            "critics": self.critics,
            "targets": self.targets,
            "log_temperature": self.log_temperature,
            **{f"{name}_optimiser": each for name, each in self._optimisers.items()},
            "replay": self._replay,
            "generator": self._generator,
            "counts": self._counts,
        }

    @property
    def _warming_up(self) -> bool:
        return self._counts["steps"] < self._settings.warmup

    def _groups(self) -> dict[str, WeightGroup]:
        settings = self._settings
        return {
            "critic": WeightGroup([*self.critics.parameters()], settings.critic_learning_rate),
            "actor": WeightGroup([*self._actor.parameters()]),
            "temperature": WeightGroup([self.log_temperature], settings.temperature_learning_rate),
        }

    def _update_critics(self, batch: Sample) -> None:
        loss = self.critic_loss(batch)
        loss.backward()
        self._optimisers["critic"].step()
        self._optimisers["critic"].zero_grad()
        self.losses["critic_loss"] = loss.detach()

    def _update_actor(self, observation: Tensor) -> None:
        """Update the actor and the temperatures, and move the target critics."""
        # Naming the inputs spares autograd the gradients of the critics' weights.
        self.actor_loss(observation).backward(inputs=self._actor_parameters)
        for name, optimiser in self._optimisers.items():
            if name != "critic":
                optimiser.step()
                optimiser.zero_grad()
        self._move_targets()

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self._device)

    def _autocast(self) -> AbstractContextManager[object]:
        if not self._settings.bfloat16:  # Even switched off, it costs as much as a small layer.
            return nullcontext()
        return torch.autocast(torch.device(self._device).type, torch.bfloat16)


class SacLearner(SoftLearner):
    """Trains `actor` in place, with twin critics of the same shape on the same inputs.

    `augment` may change each batch before it is learnt from, for example by mirroring it.
    """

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

    @torch.inference_mode()
    def act(self, slots: Array, observation: Array) -> Array:
        """Sample actions (slots, actions): uniformly in the warm-up, and then from the policy."""
        if self._warming_up:
            return 2 * torch.rand(len(slots), self._actions, generator=self._generator).numpy() - 1
        inputs = self.actor.select(torch.tensor(observation, device=self._device))
        mean, log_std = self._run(self.actor, inputs).chunk(2, dim=1)
        raw, _ = _draw(mean, log_std, self._noise(*mean.shape))
        return raw.tanh().cpu().numpy()

    def prepare(self, batch: Sample) -> Sample:
        """Augment the batch, and select and scale its observations once for all the networks."""
        batch = self._augment(batch) if self._augment else batch
        return batch._replace(
            observation=self.actor.select(batch.observation),
            next_observation=self.actor.select(batch.next_observation),
        )

    def soft_value(self, observation: Tensor) -> Tensor:
        """The lower target critic's value of a sampled action, plus its weighted entropy."""
        action, log_prob = self._policy(observation)
        value = self._values(self.targets, observation, action).amin(0)
        return value - self.log_temperature.exp() * log_prob

    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each critic's value of each action, as (2, rows)."""
        return self._values(self.critics, observation, action)

    def actor_loss(self, observation: Tensor) -> Tensor:
        """The policy's loss, plus one that steers the entropy towards -1 for each action entry."""
        action, log_prob = self._policy(observation)
        value = self.values(observation, action).amin(0)
        temperature, entropy = self.log_temperature.detach().exp(), -log_prob.detach().mean()
        self.losses |= {"temperature": temperature, "entropy": entropy}
        policy_loss = (temperature * log_prob - value).mean()
        return policy_loss + self.log_temperature * (entropy + self._actions)

    def _policy(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        noise = self._noise(len(inputs), self._actions)
        return squashed_sample(self._run(self.actor, inputs), noise)

    def _values(self, critics: nn.ModuleList, inputs: Tensor, action: Tensor) -> Tensor:
        both = torch.cat([inputs, action], dim=1)
        return torch.cat([self._run(critic, both).T for critic in critics])  # type: ignore[arg-type]

    def _run(self, network: Network, inputs: Tensor) -> Tensor:
        with self._autocast():
            return network.output(inputs)
