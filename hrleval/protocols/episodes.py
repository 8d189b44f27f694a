"""Episodes, and the types in which figures about them are passed around."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from hrleval.trees import Array

Columns: TypeAlias = Mapping[str, Array]
"""Arrays by name, each with a row for every slot concerned."""
Reduction: TypeAlias = Literal["last", "sum", "max"]
"""How the values that the steps of an episode report become one cell of its row."""


@dataclass(frozen=True, slots=True)
class Episode:
    """One episode to play. All of its randomness follows from `seed`."""

    index: int
    """Its place in the evaluation's list, which is the `episode` column of its row."""
    seed: int
    """The seed of the environment's reset, and of every random stream in the episode."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Reset options for the environment, such as a task, a route or a weather."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """Perturbation settings for this episode alone, by config key: `{"perturbation.std": 0.3}`."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Columns to add to the episode's row."""


@dataclass(frozen=True, slots=True)
class Case:
    """An entry in an environment's own list of what to play, such as a task or a route."""

    options: Mapping[str, Any]
    """The reset options of the episodes that play this case."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Columns to add to the rows of those episodes."""
    key: str | None = None
    """If set, a run plays the case only once, with a seed that follows from this name."""
