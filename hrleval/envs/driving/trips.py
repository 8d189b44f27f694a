"""What one episode asks for: its reset options."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pydantic

from hrleval.errors import UserError
from hrleval.settings import Index, Settings, describe_invalid, settings


@settings
class Trip(Settings):
    """A simulator adds its towns and weathers. What an episode omits is always the default."""

    start: Index | None = None
    """The number of the pose at which the car starts; by default one is drawn."""
    end: Index | None = None
    """The goal, likewise."""
    vehicles: Index = 0
    """How many other vehicles are about."""
    collision_fails: bool = False
    """Whether a collision ends the episode as a failure, or is only recorded."""

    def __post_init__(self) -> None:
        if self.start is not None and self.start == self.end:
            raise UserError(f"start and end are both {self.start}")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        try:
            return cls(**options)
        except pydantic.ValidationError as error:
            raise UserError(describe_invalid(error)) from None

    def check_poses(self, count: int) -> None:
        for name, pose in {"start": self.start, "end": self.end}.items():
            if pose is not None and pose >= count:
                raise UserError(f"{name}={pose}, but this town's poses are 0 to {count - 1}")

    def poses(self, count: int, random: np.random.Generator) -> tuple[int, int]:
        """The start and the end, among a town's `count` poses."""
        self.check_poses(count)
        drawn = (int(n) for n in random.permutation(count) if n not in (self.start, self.end))
        start, end = (next(drawn) if pose is None else pose for pose in (self.start, self.end))
        return start, end
