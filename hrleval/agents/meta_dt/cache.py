"""Runs the two networks a step at a time, keeping all that stays the same between steps.

Until its window is full, the transformer keeps every key and value. Once it slides, it keeps only
the tokens, the first block's keys and values, and the prompt's: the deeper ones were made while
attending to steps that have left the window, so keeping them would give another policy.
"""

import copy
import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.meta_dt.transformer import Transformer, causal
from hrleval.agents.meta_dt.world_model import WorldModel
from hrleval.nn.networks import ROW_MULTIPLE, infer, linear, on_device
from hrleval.nn.recurrent import SlotMemory
from hrleval.trees import Array

M = TypeVar("M", bound=nn.Module)


def frozen_copy(module: M, device: str) -> M:
    """A copy for acting, in whose linear layers no row's last bits depend on the other rows."""
    acting = copy.deepcopy(module).to(device).requires_grad_(False).eval()
    for name, layer in list(acting.named_modules()):
        if isinstance(layer, nn.Linear):
            acting.set_submodule(name, _PaddedLinear(layer))
    return acting


class _PaddedLinear(nn.Module):
    """A frozen linear layer that pads its rows as `infer` does, for inputs of any shape."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._linear = linear(layer.weight, layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        *leading, width = inputs.shape
        count, rows = math.prod(leading), inputs.reshape(-1, width)
        if extra := -count % ROW_MULTIPLE:
            rows = torch.cat([rows, rows.new_zeros(extra, width)])
        return self._linear(rows.contiguous())[:count].view(*leading, -1)


class ContextCache:
    """Gives each slot's task vector, one step at a time.

    The encoder starts every window from a state of zeros, so one state cannot be carried through an
    episode. Instead each of the `horizon` windows under way has a state of its own, and one
    transition advances them all.
    """

    def __init__(self, world: WorldModel, num_slots: int, device: str) -> None:
        shape, self._world, self._device = world.shape, world, device
        self._hidden = SlotMemory(1, torch.zeros(shape.horizon, shape.hidden, device=device))
        """The windows' states, by the number of transitions that each has seen."""
        # An episode is preceded by steps of zeros, so the states that those give are its first.
        for _ in range(shape.horizon - 1):
            self.advance(np.arange(1), np.zeros((1, shape.states + shape.actions + 1)))
        (blank,) = self._hidden[on_device(SlotMemory.keys(np.arange(1)), device)]
        self._hidden = SlotMemory(num_slots, blank)

    def clear(self, slots: Array) -> None:
        """Forget these slots' transitions, for new episodes."""
        self._hidden.clear(slots)

    def advance(self, slots: Array, steps: Array) -> Array:
        """The task vectors (slots, context) of the windows that end in `steps` (slots, entries).

        At an episode's start, pass a step of zeros.
        """
        return infer(self._step, {"steps": steps, "keys": SlotMemory.keys(slots)}, self._device)

    def _step(self, rows: dict[str, Tensor]) -> Tensor:
        encoder, hidden = self._world.encoder, self._hidden[rows["keys"]]
        advanced = encoder.step(self._world.embed(rows["steps"])[:, None], hidden)
        hidden[:, 1:] = advanced[:, :-1]
        self._hidden[rows["keys"]] = hidden
        return encoder.head(advanced[:, -1])


class TokenCache:
    """Each slot's window of tokens for the transformer, with their keys and values.

    A window ends in the state token whose action is wanted.
    """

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
        """Empty these slots' windows and drop their prompts, for new episodes."""
        self._held[slots], self._prompted[slots] = 0, False

    def prompt(self, slots: Array, tokens: Tensor) -> None:
        """Put a prompt's tokens (slots, tokens, width) before these slots' windows."""
        self._prompted[slots] = True
        for block, kept in zip(self._blocks, self._prompt_pairs, strict=True):
            kept[self._index(slots)] = pairs = block.pairs(tokens)
            tokens = block(tokens, pairs, causal(tokens, pairs))

    def advance(self, slots: Array, tokens: Tensor) -> Tensor:
        """Append a step's tokens, and return the action before its tanh, as (slots, actions).

        `tokens` is (slots, 3, width): the previous action, and the new return-to-go and state.
        Slots whose windows are equally long run together. Padding them all to one length would
        make a row's sums depend on its neighbours.
        """
        kinds = 2 * self._held[slots] + self._prompted[slots]
        newest = torch.empty_like(tokens[:, 0])
        for kind in np.unique(kinds).tolist():
            rows = np.flatnonzero(kinds == kind)
            held, prompted = divmod(kind, 2)
            first = 0 if held else 1  # An episode's first step has no previous action.
            fresh = tokens[self._index(rows), first:]
            alike = self._index(slots[rows])
            newest[self._index(rows)] = self._run(alike, fresh, held, bool(prompted))
            self._held[slots[rows]] = min(held + fresh.shape[1], self._capacity)
        return self._transformer.output(newest)

    def _run(self, slots: Tensor | slice, tokens: Tensor, held: int, prompted: bool) -> Tensor:
        """The top block's output for the newest token, in slots that all hold `held` tokens."""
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
        """An index for these rows: a slice if they are neighbours, since that needs no copy."""
        first, last = int(ascending[0]), int(ascending[-1])
        if last - first + 1 == len(ascending):
            return slice(first, last + 1)
        return torch.tensor(ascending, device=self._device)
