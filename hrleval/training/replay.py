"""Replay of the loop's transitions, as n-step returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrleval.protocols import Transition


class Sample(NamedTuple):
    """A batch of steps, each with the target `reward + discount * V(next_observation)`.

    Observations and actions are (rows, size). `reward` and `discount` are (rows,), and cover all
    the steps up to `next_observation`.
    """

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor


class Replay:
    """A ring buffer of the last `capacity` transitions, stored as (time, slot, ...).

    Every slot must be live in every step. A step's place in the ring is `time * slots + slot`.
    """

    def __init__(self, capacity: int, n_step: int, discount: float, device: str) -> None:
        self._capacity, self._n_step, self._discount = capacity, n_step, discount
        self._device = device
        self._fields: dict[str, Tensor] = {}
        self._added = 0

    @property
    def ready(self) -> bool:
        """Whether it holds enough steps for one n-step return."""
        return self._added >= self._n_step

    def add(self, transition: Transition) -> None:
        """Store one step of the batch, in place of the oldest if the ring is full."""
        step = stored_fields([transition], self._device)
        if not self._fields:
            length = max(self._capacity // len(transition.slots), self._n_step)
            self._fields = {k: v.new_zeros(length, *v.shape) for k, v in step.items()}
        elif transition.errors:
            before = {
                name: ring[(self._added - 1) % len(ring)] for name, ring in self._fields.items()
            }
            _replace_failed(step, before, transition)
        for name, ring in self._fields.items():
            ring[self._added % len(ring)] = step[name]
        self._added += 1

    def state_dict(self) -> dict[str, Any]:
        """The ring's content, for a snapshot."""
        return {"fields": self._fields, "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the ring. Episodes that were under way are gone, so they end as if truncated."""
        self._fields = {name: ring.to(self._device) for name, ring in state["fields"].items()}
        self._added = state["added"]
        ends = self._fields["done"]
        ends[(self._added - 1) % len(ends)] = 1

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        """Draw `count` steps uniformly, each with its n-step return.

        A return stops at its episode's end. It is continued by the next observation's value there,
        unless the episode terminated.
        """
        length, num_slots = self._fields["reward"].shape
        oldest, newest = max(self._added - length, 0), self._added - self._n_step
        drawn = torch.randint(
            oldest * num_slots, (newest + 1) * num_slots, (count,), generator=generator
        )
        first = last = drawn.to(self._device) % (length * num_slots)
        reward = self._read("reward", first)
        discount = torch.full_like(reward, self._discount)
        for _ in range(self._n_step - 1):
            goes_on = self._goes_on(last)
            last = (last + num_slots * goes_on) % (length * num_slots)
            reward += goes_on * discount * self._read("reward", last)
            discount = torch.where(goes_on, self._discount * discount, discount)
        return Sample(
            observation=self._read("observation", first),
            action=self._read("action", first),
            reward=reward,
            discount=discount * (1 - self._read("terminated", last)),
            next_observation=self._read("next_observation", last),
        )

    def _read(self, name: str, places: Tensor) -> Tensor:
        """One field of the steps at these places."""
        return self._fields[name].flatten(0, 1).index_select(0, places)

    def _goes_on(self, places: Tensor) -> Tensor:
        """Whether a return that has reached these steps takes in the next ones too."""
        return self._read("done", places) == 0


class StepConditionedReplay(Replay):
    """Replay for an action that is held over `interval` steps (Whitney et al., 2020).

    Every step starts a return, which runs up to the next decision. Entry `clock` of the observation
    counts the steps since the last decision.
    """

    def __init__(
        self, capacity: int, interval: int, discount: float, device: str, clock: int
    ) -> None:
        super().__init__(capacity, interval, discount, device)
        self._clock = clock

    def _goes_on(self, places: Tensor) -> Tensor:
        is_held = self._read("next_observation", places)[:, self._clock] != 0
        return super()._goes_on(places) & is_held


def _replace_failed(
    step: dict[str, Tensor], before: dict[str, Tensor], transition: Transition
) -> None:
    """End the failed slots' episodes a step earlier, and repeat that real step in their place."""
    failed = torch.from_numpy(transition.failed)
    before["done"][failed] = 1
    for name, values in step.items():
        values[failed] = before[name][failed]


def stored_fields(steps: Sequence[Transition], device: str) -> dict[str, Tensor]:
    """The fields that learners keep, by name, as float32 tensors of (steps * slots, ...)."""

    def joined(name: str) -> Tensor:
        rows = np.concatenate([getattr(step, name) for step in steps], dtype=np.float32)
        return torch.from_numpy(rows).to(device)

    names = ("observation", "action", "reward", "next_observation", "terminated", "done")
    return {name: joined(name) for name in names}
