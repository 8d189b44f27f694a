"""HSD-3 (Gehring et al., 2021): choose a subset of features, a goal in it, and let a skill act."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from gymnasium import Space
from pydantic import BeforeValidator

from hrleval import checkpoints
from hrleval.agents.hsd3.config import (
    BANDIT_PRESETS,
    HSD3_PRESETS,
    METHOD,
    SD_PRESETS,
    Hsd3Training,
)
from hrleval.agents.hsd3.goal_space import GoalSpace, from_file
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob, with_presets
from hrleval.settings import Count, Index, Share, settings

if TYPE_CHECKING:
    from hrleval.agents.hsd3.loading import LevelSpaces


_SKILL_TASKS = {
    f"{robot}Goals": f"{robot}Hurdles" for robot in ("Walker", "Humanoid", "HumanoidPC")
}
"""The tasks that set goals themselves, each with the task whose shipped skill plays it."""


def _shipped_skill(given: Any) -> Any:
    """`walker` is the checkpoint of the run that pre-trained the skill."""
    return checkpoints.by_name("hsd3-WalkerHurdles-long" if given == "walker" else given)


@settings
class Hsd3(AgentSettings, Trainable):
    """A high level chooses a subset of goal features and a goal in it, and a skill moves the robot.

    A checkpoint of hrleval's records how its levels are joined, so a setting left at `None` is read
    from it. The original's files record no settings. For them, and for training, `None` means the
    value in the original's experiments.
    """

    batch_independent = takes_tensors = True
    method: ClassVar[str] = METHOD
    chooses: ClassVar[bool] = True
    """Whether a policy chooses the subset at each decision."""

    checkpoint: checkpoints.Checkpoint = None
    """A checkpoint of hrleval's, a shipped one's name, or the original's `checkpoint.pt`.

    By default it is the one shipped for the task.
    """
    skill: Annotated[Path | None, BeforeValidator(_shipped_skill)] = None
    """Another skill: `walker` for the shipped one, an hrleval checkpoint, or the original's file.

    Under `command=train`, this skips pre-training.
    """
    deterministic: bool = True
    """Take the likeliest subset and the mean goal, or sample them. The skill never samples."""
    interval: Count | None = None
    """Steps between decisions; the original has 5, or 1 on PoleBalance."""
    goal_space: Annotated[
        Literal["walker", "humanoid"] | GoalSpace | None, BeforeValidator(from_file)
    ] = None
    """A built-in goal space, a YAML file, or its content; by default the robot's own."""
    subsets: str | None = None
    """The groups of features whose combinations the high level chooses between.

    It is feature ids such as `0#1#3+4`, `all`, `torso`, a pattern for features' names, or `from_lo`
    for the subsets that the skill was trained on.
    """
    rank_min: int = 1
    """The fewest groups in a subset."""
    rank_max: int = 99
    """The most groups in a subset."""
    from_lo_eps: Share = 1.0
    """`from_lo` keeps the subsets on which the skill scored at least 1 minus this."""
    task_map: dict[Index, Index] | None = None
    """Each feature's place in the goal of a skill that has no sidecar; by default ascending."""
    delta_actions: bool | None = None
    """Whether every goal is a displacement; off in the original."""
    mask_feats: str | None = None
    """Features, as `1#4`, whose goal is held at the centre of their range."""
    training: Annotated[Hsd3Training, with_presets(HSD3_PRESETS)] = Hsd3Training()
    """How `command=train` trains it; `training.preset` is `quick`, `paper` or `paper_humanoid`."""

    def provenance(self, env_name: str) -> Provenance:
        """The checkpoint with its labels, and the skill's files if they are separate."""
        files = {"checkpoint": self.checkpoint_for(env_name)}
        if self.skill is not None:
            files["skill"] = require_file(self.skill, "skill")
        if sidecar := self.sidecar():
            files["sidecar"] = sidecar
        return checkpoints.provenance(self.method, files)

    def build(self, context: AgentContext) -> Agent:
        """The whole agent, or the skill alone on a task that sets the goals itself."""
        from hrleval.agents.hsd3.agent import Hsd3Agent, SkillAgent
        from hrleval.agents.hsd3.loading import load_hierarchy, load_skill_alone

        if context.env_name in _SKILL_TASKS:
            return SkillAgent(load_skill_alone(self, context), context)
        return Hsd3Agent(load_hierarchy(self, context), context, self.deterministic)

    def spaces(self, observation_space: Space[Any]) -> "LevelSpaces":
        """What each level observes and chooses, on a task with this observation space.

        They depend on the skill, so `skill` or `checkpoint` must be set.
        """
        from hrleval.agents.hsd3 import loading

        if not (path := self.skill or self.checkpoint):
            raise UserError("the spaces depend on the skill: give skill='walker', or a file")
        skill = loading.for_method(self, loading.load_skill(self, path, observation_space))
        return loading.spaces_of(skill.wiring, observation_space)

    def refuse_code(self, env: EnvSettings) -> None:
        """Refuse a goal space that names functions to run."""
        from hrleval.agents.hsd3.loading import refuse_code

        refuse_code(self)

    def check_trainable(self, env: EnvSettings) -> None:
        """Refuse a goal space, subsets or a skill that do not fit the environment."""
        from hrleval.agents.hsd3.train import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        """Train a skill, unless `skill` gives one, and then a high level over it."""
        from hrleval.agents.hsd3.train import train

        return train(self, job)

    def checkpoint_for(self, env_name: str) -> Path:
        """The file to play on this environment: the user's, or else the shipped one."""
        if self.checkpoint is not None:
            return require_file(self.checkpoint)
        if env_name in _SKILL_TASKS and self.skill is not None:
            return require_file(self.skill)
        shortcuts = ["agent.skill=walker"] if re.fullmatch(r"Walker[A-Za-z]+", env_name) else []
        return checkpoints.shipped(self.method, _SKILL_TASKS.get(env_name, env_name), *shortcuts)

    def sidecar(self) -> Path | None:
        """The JSON file in which the original lists a skill's subsets, if there is one.

        It lies beside the skill's file or, if no skill is given, beside the checkpoint.
        """
        weights, ending = (self.skill, "_abs") if self.skill else (self.checkpoint, "-lo_abs")
        if weights is None or checkpoints.is_safetensors(weights):
            return None
        path = weights.expanduser().with_name(f"{weights.stem}{ending}.json")
        return path if path.is_file() else None


@settings
class Sd(Hsd3):
    """The baseline with one fixed subset: by default every feature, or else `subsets=0+1`."""

    method: ClassVar[str] = "sd"
    chooses: ClassVar[bool] = False

    training: Annotated[Hsd3Training, with_presets(SD_PRESETS)] = Hsd3Training()
    """How `command=train` trains it, with the same keys and presets as HSD-3."""


@settings
class HsdBandit(Hsd3):
    """The baseline in which a bandit finds one subset for the whole task."""

    method: ClassVar[str] = "hsd_bandit"
    chooses: ClassVar[bool] = False

    training: Annotated[Hsd3Training, with_presets(BANDIT_PRESETS)] = Hsd3Training()
    """How `command=train` trains it, with the same keys and presets as HSD-3."""
