"""A task with its frozen skill, as an environment on which any library can train a high level."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import Field, InstanceOf

from hrleval.agents.hsd3 import Hsd3
from hrleval.errors import UserError
from hrleval.io.files import require_file, sha256
from hrleval.protocols import Case, EnvBatch, EnvContext, EnvSettings
from hrleval.protocols.tuning import BatchTuning, tuning_of
from hrleval.settings import Target, settings, to_config


@settings
class OverSkill(BatchTuning, EnvSettings):
    """A task in which each step is one decision of a high level, carried out by a frozen skill.

    The action is a score for each subset and then the goal, all in [-1, 1]. The subset with the
    highest score is taken. With a single subset, there are no scores.
    """

    world: Annotated[InstanceOf[EnvSettings], Target]
    """The task. Its rewards are summed over each decision's steps."""
    agent: Annotated[InstanceOf[Hsd3], Target] = Field(default_factory=lambda: Hsd3(skill="walker"))  # type: ignore[arg-type]
    """Names the `skill`, and may set its `subsets`, `interval` and so on."""
    function: tuple[str, ...] = ()
    """The functions that the goal space may run, as `module:function`. Any other is refused."""

    def __post_init__(self) -> None:
        if self.agent.skill is None:
            raise UserError("its agent needs a skill: `walker`, or a checkpoint")

    @property
    def name(self) -> str:
        """The task's name, followed by `OverSkill`."""
        return f"{self.world.name}OverSkill"

    @property
    def preferred_slots(self) -> int:
        """The batch size at which the task runs best."""
        return tuning_of(self.world).preferred_slots

    @property
    def groups(self) -> tuple[str, ...]:
        """The labels by which the task's results are broken down."""
        return self.world.groups

    def cases(self) -> Sequence[Case]:
        """The task's own cases."""
        return self.world.cases()

    def identity(self) -> dict[str, Any]:
        """What decides the episodes. The skill counts by its content, wherever its file lies."""
        agent = to_config(self.agent) | {"skill": sha256(self._skill), "training": None}
        return {"over_skill": agent, "world": self.world.identity()}

    def build(self, context: EnvContext) -> EnvBatch:
        """Build the task, load the skill, and check that the two fit."""
        from hrleval.agents.hsd3 import loading, steering

        with ExitStack() as on_failure:
            on_failure.callback((world := self.world.build(context)).close)
            skill = loading.load_skill(self.agent, self._skill, world.observation_space)
            skill = loading.for_method(self.agent, skill)
            loading.check_fit(skill, world.observation_space, world.action_space)
            named = {feature.function for feature in skill.wiring.goal_space.features}
            if code := sorted(map(str, named - {None, *self.function})):
                raise UserError(f"the goal space names code; to run it, give function={code}")
            on_failure.pop_all()
        return steering.by_scores(steering.SteeredBatch(world, skill), len(skill.wiring.subsets))

    def make(self, **options: Any) -> gymnasium.Env[Any, Any]:
        """Make it as a Gymnasium environment. `options` are those of `gymnasium.make`."""
        return gymnasium.make(self._spec(), **options)

    def make_vec(self, num_envs: int, **options: Any) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
        """Make it as a vector environment, in which skill and physics run on the whole batch."""
        return gymnasium.make_vec(self._spec(), num_envs, **options)

    @property
    def _skill(self) -> Path:
        assert self.agent.skill is not None
        return require_file(self.agent.skill, "skill")

    def _spec(self) -> EnvSpec:
        return EnvSpec(
            "hrleval/OverSkill-v0",
            entry_point="hrleval.envs.views:SingleEnv",
            vector_entry_point="hrleval.envs.views:VectorEnv",
            kwargs=to_config(self),
        )
