"""Layers that the world model and the transformer share."""

import copy
import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from hrleval.nn.networks import ROW_MULTIPLE, linear
from hrleval.trees import Array

M = TypeVar("M", bound=nn.Module)


class Scaler(nn.Module):
    """Standardises the last axis. Until it is fitted, it changes nothing."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, values: Array) -> None:
        """An entry that never varies keeps its scale, or any noise on it would swamp the rest."""
        rows = torch.tensor(values, dtype=torch.float64).flatten(end_dim=-2)
        std = rows.std(0, correction=0)
        self.mean.copy_(rows.mean(0))
        self.std.copy_(std.where(std > 1e-6, 1))

    def forward(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.std


def for_acting(module: M, device: str) -> M:
    """A frozen copy in whose linear layers no row's last bits depend on the rest of the batch."""
    acting = copy.deepcopy(module).to(device).requires_grad_(False).eval()
    for name, layer in list(acting.named_modules()):
        if isinstance(layer, nn.Linear):
            acting.set_submodule(name, _PaddedLinear(layer))
    return acting


class _PaddedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._linear = linear(layer.weight, layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        *leading, width = inputs.shape
        count, rows = math.prod(leading), inputs.reshape(-1, width)
        if extra := -count % ROW_MULTIPLE:
            rows = torch.cat([rows, rows.new_zeros(extra, width)])
        return self._linear(rows.contiguous())[:count].view(*leading, -1)
