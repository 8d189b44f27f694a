"""Replay of the loop's transitions, as n-step returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrleval.evaluation.rollout import Transition


class Sample(NamedTuple):
    """A batch whose target is `reward + discount * V(next_observation)`."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor


class Replay:
    """A ring of batched steps, (time, slot, ...). Every slot must be live in every step."""

    def __init__(self, capacity: int, n_step: int, discount: float, device: str) -> None:
        self._capacity, self._n_step, self._discount = capacity, n_step, discount
        self._device = device
        self._fields: dict[str, Tensor] = {}
        self._added = 0

    @property
    def ready(self) -> bool:
        return self._added >= self._n_step

    def add(self, transition: Transition) -> None:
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
        return {"fields": self._fields, "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The episodes that were under way are gone, so their last steps count as truncations."""
        self._fields = {name: ring.to(self._device) for name, ring in state["fields"].items()}
        self._added = state["added"]
        ends = self._fields["done"]
        ends[(self._added - 1) % len(ends)] = 1

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        """Returns stop at an episode's end, and bootstrap there unless it was a termination."""
        length, width = self._fields["reward"].shape
        oldest, newest = max(self._added - length, 0), self._added - self._n_step
        drawn = torch.randint(oldest * width, (newest + 1) * width, (count,), generator=generator)
        first = last = drawn.to(self._device) % (length * width)
        reward = self._read("reward", first)
        discount = torch.full_like(reward, self._discount)
        for _ in range(self._n_step - 1):
            goes_on = self._goes_on(last)
            last = (last + width * goes_on) % (length * width)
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
        """A step's place is `time * slots + slot`."""
        return self._fields[name].flatten(0, 1).index_select(0, places)

    def _goes_on(self, places: Tensor) -> Tensor:
        """Whether a return that has reached these steps takes in the next ones too."""
        return self._read("done", places) == 0


class StepConditionedReplay(Replay):
    """For an action that is held over `interval` steps (Whitney et al., 2020).

    Every step starts a return, which runs up to the next decision. The observation's entry `clock`
    counts the steps since the last one.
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
    """What learners keep of these steps, one after another, as float32 tensors."""

    def joined(name: str) -> Tensor:
        rows = np.concatenate([getattr(step, name) for step in steps], dtype=np.float32)
        return torch.from_numpy(rows).to(device)

    names = ("observation", "action", "reward", "next_observation", "terminated", "done")
    return {name: joined(name) for name in names}
