"""What is played, and how figures about it travel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from hrleval.trees import Array

Columns: TypeAlias = Mapping[str, Array]
Reduction: TypeAlias = Literal["last", "sum", "max"]


@dataclass(frozen=True, slots=True)
class Episode:
    """One episode to play. All of its randomness follows from `seed`."""

    index: int
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)
    """Reset options for the environment: a task, a route, a weather."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """Perturbation settings for this episode alone, by config key: `{"perturbation.std": 0.3}`."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Columns to add to the episode's row."""


@dataclass(frozen=True, slots=True)
class Case:
    """An entry of an environment's own list of what to play: a task, a goal, a route."""

    options: Mapping[str, Any]
    """Become the episode's reset options."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Become columns of its row."""
    key: str | None = None
    """Names a case that a run plays only once, with a seed that follows from this name."""
