"""Replay of the loop's transitions, as n-step returns."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hrleval.evaluation.loop import Transition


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
        step = stored_fields(transition, self._device)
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
        fields = self._fields
        length, width = fields["reward"].shape
        oldest, newest = max(self._added - length, 0), self._added - self._n_step
        first = torch.randint(oldest, newest + 1, (count,), generator=generator).to(self._device)
        slot = torch.randint(width, (count,), generator=generator).to(self._device)

        offsets = torch.arange(self._n_step, device=self._device)
        window = (first[:, None] + offsets) % length, slot[:, None]
        last = self._is_last(window)
        counted = last.cumsum(1) == last  # No step before this one was a last.
        steps = counted.sum(1)
        start, end = (first % length, slot), ((first + steps - 1) % length, slot)
        return Sample(
            observation=fields["observation"][start],
            action=fields["action"][start],
            reward=(fields["reward"][window] * counted * self._discount**offsets).sum(1),
            discount=self._discount**steps * (1 - fields["terminated"][end]),
            next_observation=fields["next_observation"][end],
        )

    def _is_last(self, window: tuple[Tensor, Tensor]) -> Tensor:
        """1 for each step after which a return stops, and else 0."""
        return self._fields["done"][window]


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

    def _is_last(self, window: tuple[Tensor, Tensor]) -> Tensor:
        decides_next = self._fields["next_observation"][..., self._clock][window] == 0
        return super()._is_last(window).maximum(decides_next)


def _replace_failed(
    step: dict[str, Tensor], before: dict[str, Tensor], transition: Transition
) -> None:
    """End the failed slots' episodes a step earlier, and repeat that real step in their place."""
    failed = torch.from_numpy(transition.failed)
    before["done"][failed] = 1
    for name, values in step.items():
        values[failed] = before[name][failed]


def stored_fields(transition: Transition, device: str) -> dict[str, Tensor]:
    """What learners keep of a transition, as float32 tensors."""
    names = ("observation", "action", "reward", "next_observation", "terminated", "done")
    return {
        name: torch.tensor(getattr(transition, name), dtype=torch.float32, device=device)
        for name in names
    }
