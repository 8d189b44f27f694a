"""What a recurrent network remembers of each slot, kept on the network's device."""

import torch
from torch import Tensor

from hrleval.trees import Array


class SlotMemory:
    """A network reads and writes it by `keys`, which go through `infer` with its other inputs.

    The zeros with which `infer` pads them are the key of a spare row.
    """

    def __init__(self, num_slots: int, blank: Tensor) -> None:
        self._blank, self._rows = blank, blank.expand(1 + num_slots, *blank.shape).clone()

    @staticmethod
    def keys(slots: Array) -> Array:
        return slots + 1

    def __getitem__(self, keys: Tensor) -> Tensor:
        return self._rows.index_select(0, keys)

    def __setitem__(self, keys: Tensor, states: Tensor) -> None:
        self._rows.index_copy_(0, keys, states)

    @torch.inference_mode()
    def clear(self, slots: Array) -> None:
        self._rows[torch.from_numpy(self.keys(slots))] = self._blank
