"""The policy: F(s) = mean over sources k of W[k] * advice[k], plus auxiliary(s)."""

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.multipolar.design import Design
from hrleval.networks import Architecture, Network
from hrleval.trees import Array, Tree, leaves

_CLIP = 10.0


class Actor(nn.Module):
    """Its input is the normalised observation, then the sources' advice.

    It gives logits, or the mean and log std of a Gaussian, which under SAC goes through tanh.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, size, is_sac = design, design.actions, design.algorithm == "sac"
        self.auxiliary = Network(
            Architecture(
                inputs=design.observations,
                hidden=design.hidden,
                outputs=2 * size if is_sac else size,
                activation="relu" if is_sac else "tanh",
            )
        )
        self.weights = nn.Parameter(torch.ones(len(design.sources), size), design.learned_weights)
        self.constant = nn.Parameter(torch.zeros(size)) if design.constant_auxiliary else None
        shared_std = not (is_sac or design.discrete)
        self.log_std = nn.Parameter(torch.zeros(size)) if shared_std else None

    def forward(self, inputs: Tensor) -> Tensor:
        split = self.design.observations
        return self.aggregate(self.auxiliary.output(inputs[:, :split]), inputs[:, split:])

    def aggregate(self, auxiliary: Tensor, advice: Tensor) -> Tensor:
        size = self.design.actions
        mean, log_std = auxiliary[:, :size], auxiliary[:, size:]
        if self.constant is not None:
            mean = self.constant.expand_as(mean)
        if len(self.weights):
            mean = mean + (self.weights * advice.unflatten(1, self.weights.shape)).mean(1)
        if self.log_std is not None:
            log_std = self.log_std.expand_as(mean)
        return mean if self.design.discrete else torch.cat([mean, log_std], dim=1)


def flattened(observation: Tree) -> Array:
    """A row of numbers for each slot, with a dictionary's parts in the order of their keys."""
    parts = [part.reshape(len(part), -1) for _, part in sorted(leaves(observation))]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def unflattened(row: Array, batch: Tree) -> dict[str, Array]:
    """A row of `flattened(batch)` in its parts, under the keys that `leaves` gives them."""
    parts = dict(sorted(leaves(batch)))
    pieces = np.split(row, np.cumsum([part[0].size for part in parts.values()])[:-1])
    return {key: own.reshape(parts[key].shape[1:]) for key, own in zip(parts, pieces, strict=True)}


def normalised(values: Array, mean: Array | float, std: Array) -> Array:
    return np.minimum(np.maximum((values - mean) / std, -_CLIP), _CLIP).astype(np.float32)
