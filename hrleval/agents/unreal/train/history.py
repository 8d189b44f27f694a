"""The actors' recent steps: the rollout to learn from, and the replay of the auxiliary tasks."""

from typing import NamedTuple

import torch
from torch import Tensor

from hrleval.agents.unreal.network import REWARD_FRAMES


class Steps(NamedTuple):
    """One step of every actor (actor, ...), or runs of steps (time, run, ...)."""

    image: Tensor
    context: Tensor
    action: Tensor
    reward: Tensor
    """As the agent feels it: scaled and clipped."""
    next_image: Tensor
    """Where `done`, the episode's last."""
    next_context: Tensor
    length: Tensor
    """Steps played in the episode, this one included."""
    terminated: Tensor
    done: Tensor
    failed: Tensor
    """It is no real step, and only holds its place."""


class History:
    """A ring of `length` steps of every actor."""

    def __init__(self, length: int, generator: torch.Generator) -> None:
        self._length, self._generator = length, generator
        self.added = 0

    def add(self, step: Steps) -> None:
        """The step before one that failed becomes its episode's last, as at a time limit."""
        if not self.added:
            self._ring = Steps(*(field.new_zeros(self._length, *field.shape) for field in step))
        self._ring.done[(self.added - 1) % self._length] |= step.failed
        for ring, field in zip(self._ring, step, strict=True):
            ring[self.added % self._length] = field
        self.added += 1

    def latest(self, steps: int) -> Steps:
        times = torch.arange(self.added - steps, self.added) % self._length
        return Steps(*(ring[times] for ring in self._ring))

    def runs(self, count: int, steps: int) -> Steps:
        """Runs from anywhere. One that meets its episode's end goes on with the next episode."""
        first = self._oldest + self._below(self.added - self._oldest - steps + 1, count)
        times = (first + torch.arange(steps)[:, None]) % self._length
        actors = self._below(self._ring.done.shape[1], count)
        return Steps(*(ring[times, actors] for ring in self._ring))

    def reward_samples(self, count: int) -> tuple[Tensor, Tensor] | None:
        """Frames (count, 3, ...) of one episode, and the reward for acting on the last of them.

        Each is as likely to be rewarded as not, if there are both kinds.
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
