"""Runs the two networks a step at a time, keeping all that stays the same between steps.

Until its window is full, the transformer keeps every key and value. Once it slides, it keeps only
the tokens, the first block's keys and values, and the prompt's: the deeper ones were made while
attending to steps that have left the window, so keeping them would give another policy.
"""

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.meta_dt.transformer import Transformer, causal
from hrleval.agents.meta_dt.world import WorldModel
from hrleval.nn.networks import infer, on_device
from hrleval.nn.recurrent import SlotMemory
from hrleval.trees import Array


class Contexts:
    """The encoder's state cannot be carried on, since each window starts it from zero.

    So every window under way has a state of its own, and one transition advances them all.
    """

    def __init__(self, world: WorldModel, num_slots: int, device: str) -> None:
        shape, self._world, self._device = world.shape, world, device
        self._hidden = SlotMemory(1, torch.zeros(shape.horizon, shape.hidden, device=device))
        """By the number of transitions that a window has seen."""
        for _ in range(shape.horizon - 1):
            self.advance(np.arange(1), np.zeros((1, shape.states + shape.actions + 1)))
        (blank,) = self._hidden[on_device(SlotMemory.keys(np.arange(1)), device)]
        self._hidden = SlotMemory(num_slots, blank)

    def clear(self, slots: Array) -> None:
        self._hidden.clear(slots)

    def advance(self, slots: Array, steps: Array) -> Array:
        """The task vectors of the windows that end in these steps: zeros, to start an episode."""
        return infer(self._step, {"steps": steps, "keys": SlotMemory.keys(slots)}, self._device)

    def _step(self, rows: dict[str, Tensor]) -> Tensor:
        encoder, hidden = self._world.encoder, self._hidden[rows["keys"]]
        advanced = encoder.step(self._world.embed(rows["steps"])[:, None], hidden)
        hidden[:, 1:] = advanced[:, :-1]
        self._hidden[rows["keys"]] = hidden
        return encoder.head(advanced[:, -1])


class Windows:
    """The transformer's windows. Each ends in the state token whose action is wanted."""

    def __init__(self, transformer: Transformer, num_slots: int, device: str) -> None:
        shape = transformer.shape
        self._transformer, self._blocks, self._device = transformer, transformer.layers, device
        self._capacity = 3 * shape.window - 1

        def pairs(length: int) -> Tensor:
            return torch.zeros(shape.blocks, num_slots, length, 2 * shape.width, device=device)

        self._pairs, self._prompt_pairs = pairs(self._capacity), pairs(3 * shape.prompt_steps)
        self._tokens = torch.zeros(num_slots, self._capacity, shape.width, device=device)
        self._held = np.zeros(num_slots, np.int64)
        self._prompted = np.zeros(num_slots, bool)

    def clear(self, slots: Array) -> None:
        self._held[slots], self._prompted[slots] = 0, False

    def prompt(self, slots: Array, tokens: Tensor) -> None:
        self._prompted[slots] = True
        for block, kept in zip(self._blocks, self._prompt_pairs, strict=True):
            kept[self._index(slots)] = pairs = block.pairs(tokens)
            tokens = block(tokens, pairs, causal(tokens, pairs))

    def advance(self, slots: Array, tokens: Tensor) -> Tensor:
        """The output after three more tokens: the last action, and the new return and state.

        Slots with the same lengths run together. Padding them to one length would make a row's
        sums depend on its neighbours.
        """
        kinds = 2 * self._held[slots] + self._prompted[slots]
        newest = torch.empty_like(tokens[:, 0])
        for kind in np.unique(kinds).tolist():
            rows, (held, prompted) = np.flatnonzero(kinds == kind), divmod(kind, 2)
            fresh = tokens[self._index(rows), 0 if held else 1 :]
            alike = self._index(slots[rows])
            newest[self._index(rows)] = self._run(alike, fresh, held, bool(prompted))
            self._held[slots[rows]] = min(held + fresh.shape[1], self._capacity)
        return self._transformer.output(newest)

    def _run(self, slots: Tensor | slice, tokens: Tensor, held: int, prompted: bool) -> Tensor:
        slides = held == self._capacity
        window = self._extend(self._tokens, slots, tokens, held)
        for depth, block in enumerate(self._blocks):
            pairs = block.pairs(tokens)
            if depth == 0 or not slides:
                pairs = self._extend(self._pairs[depth], slots, pairs, held)
            if prompted:
                pairs = torch.cat([self._prompt_pairs[depth, slots], pairs], 1)
            if block is not self._blocks[-1]:
                tokens = window if slides and depth == 0 else tokens
                tokens = block(tokens, pairs, causal(tokens, pairs))
        return block(tokens[:, -1:], pairs, None)[:, 0]

    def _extend(self, kept: Tensor, slots: Tensor | slice, fresh: Tensor, held: int) -> Tensor:
        """Append to these slots' windows, dropping the oldest step from full ones."""
        if held == self._capacity:
            kept[slots] = window = torch.cat([kept[slots], fresh], 1)[:, fresh.shape[1] :]
            return window
        end = held + fresh.shape[1]
        kept[slots, held:end] = fresh
        return kept[slots, :end]

    def _index(self, ascending: Array) -> Tensor | slice:
        """A run of neighbours, as there usually is, can be read without a copy."""
        first, last = int(ascending[0]), int(ascending[-1])
        if last - first + 1 == len(ascending):
            return slice(first, last + 1)
        return torch.tensor(ascending, device=self._device)
