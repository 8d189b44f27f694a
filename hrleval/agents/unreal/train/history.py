"""The actors' recent steps, for the rollout and for replay, and the network unrolled over them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hrleval.agents.unreal.networks import REWARD_FRAMES, UnrealNetwork
from hrleval.agents.unreal.train import losses


class ActorSteps(NamedTuple):
    """One step of every actor (actor, ...), or runs of steps (time, run, ...)."""

    image: Tensor
    context: Tensor
    action: Tensor
    reward: Tensor
    """The reward after scaling and clipping."""
    next_image: Tensor
    """The image after the step. Where `done`, it is the episode's last."""
    next_context: Tensor
    length: Tensor
    """Steps played in the episode, this one included."""
    terminated: Tensor
    done: Tensor
    failed: Tensor
    """Whether the simulator failed. Such a step only holds its place, and is not learnt from."""


class ActorHistory:
    """A ring buffer of the last `length` steps of every actor."""

    def __init__(self, length: int, generator: torch.Generator) -> None:
        self._length, self._generator = length, generator
        self.added = 0

    def add(self, step: ActorSteps) -> None:
        """Store a step of every actor. A failed one truncates its episode a step earlier."""
        if not self.added:
            self._ring = ActorSteps(
                *(field.new_zeros(self._length, *field.shape) for field in step)
            )
        self._ring.done[(self.added - 1) % self._length] |= step.failed
        for ring, field in zip(self._ring, step, strict=True):
            ring[self.added % self._length] = field
        self.added += 1

    def latest(self, steps: int) -> ActorSteps:
        """The last `steps` steps of every actor, as (time, actor, ...)."""
        times = torch.arange(self.added - steps, self.added) % self._length
        return ActorSteps(*(ring[times] for ring in self._ring))

    def runs(self, count: int, steps: int) -> ActorSteps:
        """Draw `count` runs of `steps` consecutive steps, as (time, run, ...).

        A run that meets its episode's end goes on with the same actor's next episode.
        """
        first = self._oldest + self._below(self.added - self._oldest - steps + 1, count)
        times = (first + torch.arange(steps)[:, None]) % self._length
        actors = self._below(self._ring.done.shape[1], count)
        return ActorSteps(*(ring[times, actors] for ring in self._ring))

    def reward_samples(self, count: int) -> tuple[Tensor, Tensor] | None:
        """Draw three consecutive frames (count, 3, ...), and the reward for acting on the last.

        Rewarded and unrewarded samples are equally likely, if there are both kinds. The result is
        `None` while no episode has three frames.
        """
        times = torch.arange(self._oldest, self.added)[REWARD_FRAMES - 1 :] % self._length
        usable = ((self._ring.length[times] >= REWARD_FRAMES) & ~self._ring.failed[times]).cpu()
        if not usable.any():
            return None
        rewarded = (self._ring.reward[times] != 0).cpu()
        pools = usable & rewarded, usable & ~rewarded
        chances = torch.stack([pool / pool.sum().clamp(min=1) for pool in pools]).sum(dim=0)
        drawn = torch.multinomial(chances.flatten(), count, True, generator=self._generator)
        rows, actors = torch.unravel_index(drawn, chances.shape)
        window = (times[rows, None] + torch.arange(1 - REWARD_FRAMES, 1)) % self._length
        return self._ring.image[window, actors[:, None]], self._ring.reward[times[rows], actors]

    @property
    def _oldest(self) -> int:
        return max(self.added - self._length, 0)

    def _below(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self._generator)


class Unrolled:
    """The network run over `steps` (time, run, ...), with gradients.

    `features` and `states` have a row for each step, ordered by time and then by run.
    """

    def __init__(
        self, network: UnrealNetwork, steps: ActorSteps, state: Tensor | None = None
    ) -> None:
        """Memory starts from `state`, or else empty, and is emptied when an episode begins."""
        self._network, self.steps = network, steps
        self.features = network.encode(steps.image.flatten(0, 1))
        projected = self.by_time(network.project(self.features, steps.context.flatten(0, 1)))
        if state is None:
            state = steps.reward.new_zeros(projected.shape[1], network.state_size)
        states = []
        for inputs, goes_on in zip(projected, steps.length[..., None] > 1, strict=True):
            states.append(state := network.core(inputs, state * goes_on))
        self.states = torch.cat(states)

    def by_time(self, rows: Tensor) -> Tensor:
        """Reshape (time * run, ...) to (time, run, ...)."""
        return rows.unflatten(0, self.steps.action.shape)

    def learnable(self, outputs: Tensor) -> Tensor:
        """A head's outputs as (time, run, ...), with no gradient from the steps that failed."""
        failed = self.steps.failed.view(-1, *[1] * (outputs.ndim - 1))
        return self.by_time(torch.where(failed, outputs.detach(), outputs))

    @torch.no_grad()
    def returns(
        self, reward: Tensor, estimate: Callable[[Tensor], Tensor], discount: float
    ) -> Tensor:
        """The discounted returns of `reward` (time, run, ...), in the same shape.

        At a time limit and at the run's end, they are continued by `estimate` of the next state.
        """
        steps, network = self.steps, self._network
        cut = steps.done.clone()
        cut[-1] = True
        following = torch.zeros_like(reward)
        if (unfinished := cut & ~steps.terminated).any():
            features = network.encode(steps.next_image[unfinished])
            memory = self.by_time(self.states)[unfinished]
            after = network.advance(features, steps.next_context[unfinished], memory)
            following[unfinished] = estimate(after)
        return losses.returns(reward, following, cut, discount)
