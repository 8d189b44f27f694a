"""Families of tasks, and agents that get better at one from round to round."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeAlias

from hrleval.protocols.envs import EnvSettings
from hrleval.protocols.episodes import Columns, Episode
from hrleval.trees import Array, Tree

Split: TypeAlias = Literal["train", "test"]

TASK = "task"
"""As a reset option, the task's numbers; as a label, its name."""
ROUND = "round"
"""A label: how many of the episodes just before this one were earlier tries at its task."""


class TaskFamily(EnvSettings, ABC):
    """An environment whose cases are tasks that its observations do not show."""

    shows_in: ClassVar[Literal["reward", "dynamics"]] = "reward"
    """What gives a task away."""
    drifting: ClassVar[tuple[int, ...]] = ()
    """Entries of the observation that only say how far the robot has come."""

    @property
    def has_every_task(self) -> bool:
        """Whether its tasks are the whole family, so that their choice adds no error to a mean."""
        return False

    @abstractmethod
    def once_each(self, split: Split) -> Self:
        """These settings, with one case for each task of a split."""

    @abstractmethod
    def label(self, task: Sequence[float]) -> str:
        """A task's name, which follows from its numbers alone."""

    def shaping(self, observation: Array) -> Array | float:
        """Added to the reward of those who learn to collect data, and never to the data."""
        return 0.0


@dataclass(frozen=True, slots=True)
class Round(Episode):
    """One of several tries at a task. It says enough for the earlier ones to be played again."""

    earlier: tuple[int, ...] = ()
    """Their seeds, in order."""
    memories: tuple[Any, ...] = ()
    """What the agent kept of those that did not fail; filled in just before it is played."""


class Adaptive(ABC):
    """An agent that makes use of `Round.memories`."""

    @abstractmethod
    def memory(self, slot: int, last_observation: Tree) -> Any:
        """What to keep of the episode that this slot has just finished."""


class ReportsEpisodeMetrics(ABC):
    """An agent with something to say of each episode, such as what it was aiming for."""

    @abstractmethod
    def episode_metrics(self, slots: Array) -> Columns:
        """Columns for the rows of the episodes that these slots have just finished."""
