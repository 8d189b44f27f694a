"""The Bipedal Skills benchmark (Gehring et al., 2021), with obstacles that really collide."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import Field

from hrleval.envs.bipedal import goal_lists
from hrleval.envs.physics import on_physics
from hrleval.envs.views import register_batch
from hrleval.errors import UserError
from hrleval.protocols import Case, EnvBatch, EnvContext, EnvSettings
from hrleval.protocols.tuning import MIN_MUJOCO_ENVS_PER_THREAD, BatchTuning, slots_for_mujoco
from hrleval.settings import NonNegative, settings

RobotName = Literal["walker", "humanoid", "humanoid_pc"]
TaskName = Literal[
    "hurdles", "limbo", "hurdles_limbo", "gaps", "stairs", "goal_wall", "pole_balance",
    "flat", "goals",
]  # fmt: skip

_USUAL_GOALS_PER_SUBSET = 50
_STEP_LIMITS = {"goal_wall": 250, "goals": 72}

_TASKS_OF_OPTION = {
    "fixed_height": ("hurdles", "limbo", "hurdles_limbo"),
    "notouch": ("limbo", "hurdles_limbo"),
    "fixed_size": ("gaps",),
    "touch_ball_reward": ("goal_wall",),
    "pole_velocity": ("pole_balance",),
    "goals_per_subset": ("goals",),
}


@settings
class Bipedal(BatchTuning, EnvSettings):
    """A robot on a task of the Bipedal Skills benchmark."""

    robot: RobotName = "walker"
    """The planar `walker`; the `humanoid`, by torques; or `humanoid_pc`, by joint positions."""
    task: TaskName = "hurdles"
    """One of the seven; `flat`, an empty floor for pre-training skills; or `goals` to test one."""
    goal_features: bool = True
    """Whether the observation has the key `goal_features`, which hierarchical agents steer."""
    fixed_height: bool = False
    """Every hurdle is at its highest and every bar at its lowest."""
    notouch: bool = False
    """The first touch of each bar costs a point."""
    fixed_size: bool = False
    """Every gap is at its shortest and every platform at its longest."""
    touch_ball_reward: NonNegative = 0.0
    """Paid for the first touch of the ball, which the key `touched_ball` then shows."""
    pole_velocity: bool = False
    """Observe the pole's velocity, where the original reads positions by mistake."""
    goals_per_subset: Annotated[int, Field(gt=0, le=10_000)] | None = None
    """How many goals are listed for each subset of features; by default 50."""

    def __post_init__(self) -> None:
        for option, tasks in _TASKS_OF_OPTION.items():
            # Any task's settings can be moved to the flat floor as they are.
            if getattr(self, option) and self.task not in (*tasks, "flat"):
                raise UserError(
                    f"{option} would change nothing on {self.task}; it is for {', '.join(tasks)}"
                )

    @property
    def name(self) -> str:
        return f"{self.robot}_{self.task}".title().replace("_Pc", "PC").replace("_", "")

    @property
    def step_limit(self) -> int:
        """The most steps that an episode of this task lasts."""
        return _STEP_LIMITS.get(self.task, 1000)

    @property
    def preferred_slots(self) -> int:
        return slots_for_mujoco()

    @property
    def min_envs_per_thread(self) -> int:
        return MIN_MUJOCO_ENVS_PER_THREAD

    @property
    def runs_on_warp(self) -> bool:
        return True

    @property
    def groups(self) -> tuple[str, ...]:
        return ("subset",) if self.task == "goals" else ()

    def cases(self) -> Sequence[Case]:
        if self.task != "goals":
            return ()
        return goal_lists.of(self.robot).cases(self.goals_per_subset or _USUAL_GOALS_PER_SUBSET)

    def build(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.bipedal.batch import BipedalBatch

        return on_physics(BipedalBatch(self, context), context)


def register() -> None:
    """Give each robot and task a Gymnasium id, such as `hrleval/WalkerHurdles-v0`."""
    for robot, task in itertools.product(get_args(RobotName), get_args(TaskName)):
        # The original's observation has two keys, so the third is left to be asked for.
        chosen = Bipedal(robot=robot, task=task, goal_features=False)
        register_batch(chosen, chosen.step_limit)
