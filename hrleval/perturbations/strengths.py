"""How hard a perturbation hits: set in the config, or for one episode by `Episode.parameters`."""

import math
from abc import ABC
from dataclasses import dataclass
from functools import cache
from typing import Annotated, get_type_hints

from pydantic import Field

from hrleval.errors import UserError, unknown
from hrleval.protocols import Episode, PerturbationSettings
from hrleval.settings import Index, NonNegative, Share

MAX_STEPS = 1000


@dataclass(frozen=True)
class Strength:
    """The values that one setting can take. In a field's annotation, it marks a strength."""

    neutral: float | None = 0.0
    """The value that changes nothing; `None` where only the environment knows it."""
    low: float = 0.0
    high: float = math.inf
    integer: bool = False

    def check(self, key: str, value: float) -> float:
        """Return `value` if the setting `key` can take it, and raise a `UserError` if not."""
        inside = math.isfinite(value) and self.low <= value <= self.high
        if not inside or (self.integer and value % 1):
            kind = "a whole number" if self.integer else "a number"
            raise UserError(f"{key}={value:g}: it takes {kind} from {self.low:g} to {self.high:g}")
        return value


Amount = Annotated[NonNegative, Strength()]
Signed = Annotated[float, Strength(low=-math.inf)]
Fraction = Annotated[Share, Strength(high=1.0)]
Steps = Annotated[Index, Field(le=MAX_STEPS), Strength(high=MAX_STEPS, integer=True)]


class Adjustable(PerturbationSettings, ABC):
    """Settings whose strengths can be set for each episode, so `command=stress` can search them."""

    def strengths(self) -> dict[str, Strength]:
        """Return the strengths by their keys within these settings: `std`, `scale.mass`."""
        return dict(_marked_fields(type(self)))

    def strength(self, name: str) -> Strength:
        """Return one strength that an episode may set. Any other name is a `UserError`."""
        known = self.strengths()
        if name not in known:
            raise unknown("strength", name, known)
        return known[name]

    def episode_strengths(self, episode: Episode, key: str) -> dict[str, float]:
        """Return the strengths that an episode sets for the perturbation under config `key`."""
        own = {}
        for full, value in episode.parameters.items():
            if (name := full.removeprefix(f"{key}.")) != full:
                own[name] = self.strength(name).check(full, value)
        return own


@cache
def _marked_fields(kind: type) -> dict[str, Strength]:
    return {
        name: mark
        for name, hint in get_type_hints(kind, include_extras=True).items()
        for mark in getattr(hint, "__metadata__", ())
        if isinstance(mark, Strength)
    }
