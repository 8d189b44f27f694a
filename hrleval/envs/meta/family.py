"""What all task families share: the two splits, and the order in which tasks are played."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import numpy as np
from pydantic import AfterValidator, Field

from hrleval.errors import UserError, unknown
from hrleval.protocols import Case, Episode
from hrleval.protocols.families import ROUND, TASK, Split, TaskFamily
from hrleval.settings import Count, Index, settings
from hrleval.streams import hash_text
from hrleval.trees import Array

MAX_TASKS = 10_000
MAX_CASES = 1_000_000


def _check_count(tasks: Any) -> Any:
    if not 1 <= (tasks if isinstance(tasks, int) else len(tasks)) <= MAX_TASKS:
        raise UserError(f"a split has from 1 to {MAX_TASKS:,} tasks")
    return tasks


Tasks: TypeAlias = Annotated[
    int | tuple[float | tuple[float, ...], ...], AfterValidator(_check_count)
]


@settings
class Family(TaskFamily, ABC):
    """A family of tasks with a training and a test split.

    Each split has a random stream of its own, so the size of one does not change the other.
    """

    size: ClassVar[int] = 1
    """The numbers in a task."""
    noun: ClassVar[str]
    """What a task is called in tables, such as `goal` or `speed`."""
    step_limit: ClassVar[int] = 200

    split: Split = "test"
    """Which tasks are evaluated. Training always takes `train_tasks`."""
    train_tasks: Tasks = 45
    """How many training tasks to draw, or a list of the tasks themselves."""
    test_tasks: Tasks = 50
    """How many test tasks to draw, or a list of them. The original has only 5."""
    task_seed: Index = 0
    """Chooses which tasks are drawn."""
    repeats: Count = 1
    """Visits to each task. With one, an interval over episodes is also one over tasks."""
    rounds: Annotated[int, Field(gt=0, le=100)] = 1
    """Episodes in a visit. A few-shot agent remembers the earlier ones; 1 is zero-shot."""

    def __post_init__(self) -> None:
        for given in (self.train_tasks, self.test_tasks):
            for task in () if isinstance(given, int) else given:
                self.checked(task)
        if len(self.tasks) * self.repeats * self.rounds > MAX_CASES:
            raise UserError(f"tasks times repeats times rounds may come to {MAX_CASES:,} at most")

    @abstractmethod
    def draw(self, random: np.random.Generator, count: int) -> Array:
        """Return `count` new tasks, (count, size)."""

    @cached_property
    def tasks(self) -> Array:
        """The tasks of the chosen split, (count, size)."""
        given = self.train_tasks if self.split == "train" else self.test_tasks
        if not isinstance(given, int):
            return np.array([self.checked(task) for task in given])
        return self.draw(np.random.default_rng(hash_text(f"{self.split} {self.task_seed}")), given)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def groups(self) -> tuple[str, ...]:
        """A task that is played only once is no group: its row says it all."""
        if self.rounds > 1:
            return ROUND, TASK
        return (TASK,) if self.repeats > 1 else ()

    def cases(self) -> Sequence[Case]:
        rounds = [{ROUND: i} for i in range(self.rounds)] if self.rounds > 1 else [{}]
        return self.repeats * [
            Case({TASK: tuple(task)}, {TASK: self.label(task), **label})
            for task in self.tasks.tolist()
            for label in rounds
        ]

    def once_each(self, split: Split) -> Self:
        return dataclasses.replace(self, split=split, repeats=1, rounds=1)

    def label(self, task: Sequence[float]) -> str:
        return " ".join([self.noun, *(f"{number:.4f}" for number in task)])

    def checked(self, task: Any) -> Array:
        """Return one task's numbers, (size,), or raise a `UserError` if they are not a task."""
        numbers = np.array(task, float).ravel()
        if len(numbers) != self.size or not np.isfinite(numbers).all():
            wanted = "one number" if self.size == 1 else f"{self.size} numbers"
            raise UserError(f"a {self.noun} of {self.name} is {wanted}, not {numbers.tolist()}")
        return numbers

    def task_of(self, episode: Episode) -> Array:
        """Return the task in an episode's options, or else one that its seed chooses."""
        for name in episode.options.keys() - {TASK}:
            raise unknown("reset option", name, [TASK])
        if TASK in episode.options:
            return self.checked(episode.options[TASK])
        return self.tasks[episode.seed % len(self.tasks)]
