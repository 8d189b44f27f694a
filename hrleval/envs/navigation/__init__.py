"""Navigation from pixels: a built-in maze, and ViZDoom."""

import importlib.util
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import Field

from hrleval.envs.navigation import scenarios
from hrleval.envs.navigation.scenarios import SCENARIOS, Scenario, TaskName
from hrleval.envs.views import register_batch
from hrleval.errors import UserError, missing_extra
from hrleval.protocols import Case, EnvBatch, EnvContext, EnvSettings, available_cores
from hrleval.protocols.tuning import MIN_MUJOCO_ENVS_PER_THREAD, BatchTuning
from hrleval.settings import Count, settings


@settings
class Maze(BatchTuning, EnvSettings):
    """The 7 by 7 maze that comes with UNREAL, seen from above. Its goal is not shown."""

    random_start: bool = False
    """Start in any free cell, drawn from the seed. Learning is then far quicker."""
    step_limit: Count = 500
    """Steps before an episode is cut off."""

    @property
    def name(self) -> str:
        return "Maze"

    @property
    def min_envs_per_thread(self) -> int:
        return MIN_MUJOCO_ENVS_PER_THREAD

    def build(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.navigation.maze import MazeBatch

        return MazeBatch(context.num_slots, self.step_limit, self.random_start)


@settings
class Vizdoom(BatchTuning, EnvSettings):
    """A ViZDoom scenario (Kempka et al., 2016), or a goal to find on the map of MyWayHome."""

    task: TaskName = "point_goal"
    """`point_goal` or `room_goal`; or the scenario `my_way_home`, `health_gathering` or `basic`."""
    split: Literal["train", "val", "test"] = "val"
    """The schedule of a goal task. No two splits share a starting point."""
    episodes_per_scene: Annotated[int, Field(gt=0, le=1000)] = 14
    """Episodes that a goal task's schedule starts in each of the eight rooms."""
    step_limit: Count | None = None
    """Steps before an episode is cut off; by default the task's own, 437 for the goal tasks.

    The objective of `point_goal` gives the share of these steps that has been used.
    """

    def __post_init__(self) -> None:
        for option in ("split", "episodes_per_scene"):
            if not self.has_goals and getattr(self, option) != getattr(Vizdoom, option):
                raise UserError(
                    f"{option} would change nothing on {self.task}; it is for room_goal, point_goal"
                )

    @property
    def name(self) -> str:
        return f"vizdoom_{self.task}".title().replace("_", "")

    @property
    def scenario(self) -> Scenario:
        """The scenario on which the task is played."""
        return SCENARIOS[self.task]

    @property
    def has_goals(self) -> bool:
        """Whether each episode has a start and a goal of its own."""
        return self.task in ("room_goal", "point_goal")

    @property
    def max_steps(self) -> int:
        """The step limit in force."""
        return self.step_limit or self.scenario.steps

    @property
    def preferred_slots(self) -> int:
        """Few, as each slot has to start an engine."""
        return min(8 * available_cores(), 64)

    @property
    def groups(self) -> tuple[str, ...]:
        return ("room",) if self.has_goals else ()

    def cases(self) -> Sequence[Case]:
        if not self.has_goals:
            return ()
        return scenarios.schedule(self.task, self.split, self.episodes_per_scene)

    def build(self, context: EnvContext) -> EnvBatch:
        if importlib.util.find_spec("vizdoom") is None:
            raise missing_extra("env=vizdoom", "vizdoom")
        from hrleval.envs.navigation.doom import doom_batch

        return doom_batch(self.task, self.max_steps, context)


def register() -> None:
    """Give each a Gymnasium id, such as `hrleval/Maze-v0` and `hrleval/VizdoomBasic-v0`."""
    register_batch(Maze(), Maze().step_limit)
    for task in get_args(TaskName):
        chosen = Vizdoom(task=task)
        register_batch(chosen, chosen.max_steps)
