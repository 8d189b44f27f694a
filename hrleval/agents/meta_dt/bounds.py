"""The actions that Meta-DT can take."""

from typing import Any

from gymnasium import Space, spaces

from hrleval.agents.vectors import Bounds
from hrleval.errors import UserError


def bounds_of(space: Space[Any]) -> Bounds:
    if not (isinstance(space, spaces.Box) and space.is_bounded() and len(space.shape) == 1):
        raise UserError(f"Meta-DT needs a bounded vector of actions, not {space}")
    return Bounds(space)
