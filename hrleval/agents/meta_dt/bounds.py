"""Actions between an environment's bounds and the [-1, 1] that networks work in."""

from typing import Any

from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.trees import Array


class Bounds:
    def __init__(self, space: Space[Any]) -> None:
        if not (isinstance(space, spaces.Box) and space.is_bounded() and len(space.shape) == 1):
            raise UserError(f"Meta-DT needs a bounded vector of actions, not {space}")
        self._centre, self._radius = (space.high + space.low) / 2, (space.high - space.low) / 2

    def from_unit(self, action: Array) -> Array:
        return self._centre + self._radius * action

    def to_unit(self, action: Array) -> Array:
        return (action - self._centre) / self._radius
