"""The policy: F(s) = mean over sources k of W[k] * advice[k], plus auxiliary(s)."""

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.multipolar.design import Design
from hrleval.agents.vectors import flat_parts
from hrleval.nn.networks import Architecture, Network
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
        """Advice moves the first entries alone: the logits, or the mean."""
        output, size = auxiliary, self.design.actions
        if self.constant is not None:
            output = torch.cat([self.constant.expand(len(output), -1), output[:, size:]], dim=1)
        if self.design.sources:
            blend = (self.weights * advice.unflatten(1, self.weights.shape)).mean(1)
            output = output + nn.functional.pad(blend, (0, output.shape[1] - size))
        if self.log_std is not None:
            output = torch.cat([output, self.log_std.expand_as(output)], dim=1)
        return output


def flattened(observation: Tree) -> Array:
    """A row of numbers for each slot, with a dictionary's parts in the order of their keys."""
    parts = flat_parts(observation, whole="")
    return np.concatenate([parts[key] for key in sorted(parts)], axis=1, dtype=np.float32)


def unflattened(row: Array, batch: Tree) -> dict[str, Array]:
    """A row of `flattened(batch)` in its parts, under the keys that `leaves` gives them."""
    parts = dict(sorted(leaves(batch)))
    pieces = np.split(row, np.cumsum([part[0].size for part in parts.values()])[:-1])
    return {key: own.reshape(parts[key].shape[1:]) for key, own in zip(parts, pieces, strict=True)}


def normalised(values: Array, mean: Array | float, std: Array) -> Array:
    return np.minimum(np.maximum((values - mean) / std, -_CLIP), _CLIP).astype(np.float32)
