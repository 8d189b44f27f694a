"""What a recurrent network remembers of each slot, kept on the network's device."""

import torch
from torch import Tensor

from hrleval.trees import Array


class SlotMemory:
    """A recurrent state for each slot, which starts as `blank`.

    A network reads and writes states by indexing with keys, which go through `infer` with its other
    inputs. `infer` pads a batch with zeros, so key 0 is a spare row that belongs to no slot.
    """

    def __init__(self, num_slots: int, blank: Tensor) -> None:
        self._blank, self._rows = blank, blank.expand(1 + num_slots, *blank.shape).clone()

    @staticmethod
    def keys(slots: Array) -> Array:
        """The keys under which these slots' states are kept."""
        return slots + 1

    def __getitem__(self, keys: Tensor) -> Tensor:
        return self._rows.index_select(0, keys)

    def __setitem__(self, keys: Tensor, states: Tensor) -> None:
        self._rows.index_copy_(0, keys, states)

    @torch.inference_mode()
    def clear(self, slots: Array) -> None:
        """Set these slots' states back to `blank`, for new episodes."""
        self._rows[torch.from_numpy(self.keys(slots))] = self._blank
