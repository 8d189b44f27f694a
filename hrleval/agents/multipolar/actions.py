"""Between an environment's actions and the vectors that are weighted and summed."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.vectors import Bounds
from hrleval.errors import UserError
from hrleval.trees import Array


class Actions:
    """A discrete action is one-hot; a continuous one has its bounds at -1 and 1."""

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
        rows = action.reshape(len(action), -1)
        if self.discrete:
            return rows - self._space.start == np.arange(self.size)
        return self._bounds.to_unit(rows).clip(-1, 1)

    def decode(self, chosen: Array) -> Array:
        """From the index of a discrete action, or a continuous one that may lie out of bounds."""
        space = self._space
        action = (
            chosen + space.start if self.discrete else self._bounds.from_unit(chosen.clip(-1, 1))
        )
        return action.reshape(len(chosen), *space.shape).astype(space.dtype)
