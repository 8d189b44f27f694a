"""The Bipedal Skills benchmark (Gehring et al., 2021), with obstacles that really collide."""

import itertools
from typing import Literal, get_args

import gymnasium

from hrleval.protocols import EnvBatch, EnvContext, EnvSettings
from hrleval.settings import settings, to_config

STEP_LIMIT = 1000

RobotName = Literal["walker"]
TaskName = Literal["hurdles", "flat"]


@settings
class Bipedal(EnvSettings):
    """A robot on a task."""

    robot: RobotName = "walker"
    """The planar Walker."""
    task: TaskName = "hurdles"
    """`hurdles`, or `flat`: an empty floor that pays nothing, on which skills are pre-trained."""
    goal_features: bool = True
    """Whether the observation has the key `goal_features`, which hierarchical agents steer."""

    @property
    def name(self) -> str:
        return "".join(word.capitalize() for word in [self.robot, *self.task.split("_")])

    @property
    def overlaps(self) -> bool:
        return True

    def build(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.bipedal.batch import BipedalBatch

        return BipedalBatch(self, context)


def register() -> None:
    """Give each robot and task a Gymnasium id, such as `hrleval/WalkerHurdles-v0`."""
    for robot, task in itertools.product(get_args(RobotName), get_args(TaskName)):
        # The original's observation has two keys, so the third is left to be asked for.
        chosen = Bipedal(robot=robot, task=task, goal_features=False)
        gymnasium.register(
            f"hrleval/{chosen.name}-v0",
            entry_point="hrleval.envs.views:SingleEnv",
            vector_entry_point="hrleval.envs.views:VectorEnv",
            max_episode_steps=STEP_LIMIT,
            kwargs=to_config(chosen),
        )
