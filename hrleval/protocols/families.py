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
"""As a reset option, it holds the task's numbers. As a label, it holds the task's name."""
ROUND = "round"
"""The label that counts how many episodes just before this one were earlier tries at its task."""


class TaskFamily(EnvSettings, ABC):
    """An environment whose cases are tasks that its observations do not show."""

    shows_in: ClassVar[Literal["reward", "dynamics"]] = "reward"
    """Whether the tasks differ in their rewards or in their dynamics."""
    drifting: ClassVar[tuple[int, ...]] = ()
    """Entries of the observation that only say how far the robot has come."""

    @property
    def has_every_task(self) -> bool:
        """Whether its tasks are the whole family, so that their choice adds no error to a mean."""
        return False

    @abstractmethod
    def once_each(self, split: Split) -> Self:
        """Return these settings with one case for each task of a split."""

    @abstractmethod
    def label(self, task: Sequence[float]) -> str:
        """Return a task's name, which follows from its numbers alone."""

    def shaping(self, observation: Array) -> Array | float:
        """Return an extra reward (n,) for the observations (n, size).

        It helps to train the policies that collect a dataset, and is never part of the dataset.
        """
        return 0.0


@dataclass(frozen=True, slots=True)
class Round(Episode):
    """One of several tries at a task. It holds enough for the earlier tries to be played again."""

    earlier: tuple[int, ...] = ()
    """The seeds of the earlier rounds, in order."""
    memories: tuple[Any, ...] = ()
    """What the agent kept of the earlier rounds that did not fail, filled in just before playing.
    """


class Adaptive(ABC):
    """An agent that makes use of `Round.memories`."""

    @abstractmethod
    def memory(self, slot: int, last_observation: Tree) -> Any:
        """Return what later rounds should know of the episode that this slot has just finished."""


class ReportsEpisodeMetrics(ABC):
    """An agent that adds columns to the rows, such as the return that it was aiming for."""

    @abstractmethod
    def episode_metrics(self, slots: Array) -> Columns:
        """Return columns (n,) for the episodes that `slots` have just finished."""
