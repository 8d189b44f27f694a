"""MULTIPOLAR's policy, and the conversion of its observations and actions.

The policy is F(s) = mean over sources k of W[k] * advice[k], plus auxiliary(s). A source's advice
is the action that it would take, as a vector.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from hrleval.agents.multipolar.config import MultipolarDesign
from hrleval.agents.vectors import Bounds, flat_parts
from hrleval.errors import UserError
from hrleval.nn.networks import Architecture, Network
from hrleval.trees import Array, Tree, leaves

_CLIP = 10.0


class MultipolarActor(nn.Module):
    """The policy. Its output is logits, or the means and then the log stds of a Gaussian.

    Under SAC, a sample of that Gaussian goes through tanh.
    """

    def __init__(self, design: MultipolarDesign) -> None:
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
        """Run it on (rows, observations + sources * actions): the observation, then the advice."""
        split = self.design.observations
        return self.aggregate(self.auxiliary.output(inputs[:, :split]), inputs[:, split:])

    def aggregate(self, auxiliary: Tensor, advice: Tensor) -> Tensor:
        """Add the weighted advice (rows, sources * actions) to the auxiliary network's output.

        Advice moves the logits or the means, and never the log stds.
        """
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
    """Split one row of `flattened(batch)` into its parts, under the keys that `leaves` gives."""
    parts = dict(sorted(leaves(batch)))
    pieces = np.split(row, np.cumsum([part[0].size for part in parts.values()])[:-1])
    return {key: own.reshape(parts[key].shape[1:]) for key, own in zip(parts, pieces, strict=True)}


def normalised(values: Array, mean: Array | float, std: Array) -> Array:
    """Standardise values, and clip them at ten standard deviations."""
    return np.minimum(np.maximum((values - mean) / std, -_CLIP), _CLIP).astype(np.float32)


class ActionVectors:
    """Converts between an environment's actions and the vectors that are weighted and summed.

    A discrete action's vector is one-hot. A continuous action's has its bounds at -1 and 1.
    """

    def __init__(self, space: Space[Any]) -> None:
        if not (
            isinstance(space, spaces.Discrete)
            or (isinstance(space, spaces.Box) and space.is_bounded())
        ):
            raise UserError(f"MULTIPOLAR acts in a Discrete or a bounded Box space, not in {space}")
        self._space: Any = space
        self.discrete, self.size = isinstance(space, spaces.Discrete), spaces.flatdim(space)
        if isinstance(space, spaces.Box):
            self._bounds = Bounds(space)

    def encode(self, action: Array) -> Array:
        """Turn a batch of the environment's actions into vectors (rows, size)."""
        rows = action.reshape(len(action), -1)
        if self.discrete:
            return rows - self._space.start == np.arange(self.size)
        return self._bounds.to_unit(rows).clip(-1, 1)

    def decode(self, chosen: Array) -> Array:
        """The environment's actions, from indices or from vectors, which are clipped to bounds."""
        space = self._space
        if self.discrete:
            action = chosen + space.start
        else:
            action = self._bounds.from_unit(chosen.clip(-1, 1))
        return action.reshape(len(chosen), *space.shape).astype(space.dtype)
