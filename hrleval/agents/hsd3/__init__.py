"""HSD-3 (Gehring et al., 2021): choose a subset of features, a goal in it, and let a skill act."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from gymnasium import Space
from pydantic import BeforeValidator

from hrleval import checkpoints
from hrleval.agents.hsd3 import presets
from hrleval.agents.hsd3.goal_file import from_file
from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.agents.hsd3.recipe import Recipe
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob, with_presets
from hrleval.settings import Count, Index, Share, settings

if TYPE_CHECKING:
    from hrleval.agents.hsd3.loading import Spaces

METHOD = "hsd3"
METHODS = (METHOD, "sd", "hsd_bandit")
"""Those whose checkpoints hold a skill."""

_SKILL_TASKS = {
    f"{robot}Goals": f"{robot}Hurdles" for robot in ("Walker", "Humanoid", "HumanoidPC")
}
"""The tasks that set goals themselves, each with the task whose shipped skill plays it."""


def _shipped_skill(given: Any) -> Any:
    return checkpoints.shipped(METHOD, "WalkerHurdles") if given == "walker" else given


@settings
class Hsd3(AgentSettings, Trainable):
    """A checkpoint of ours holds its whole interface, and a setting left at `None` is read from it.

    The original's files hold no settings. For them and for training, `None` means the value in the
    original's experiments.
    """

    batch_independent = True
    method: ClassVar[str] = METHOD
    chooses: ClassVar[bool] = True
    """Whether a policy chooses the subset at each decision."""

    checkpoint: Path | None = None
    """Ours, or the original's `checkpoint.pt`; by default the one shipped for the environment."""
    skill: Annotated[Path | None, BeforeValidator(_shipped_skill)] = None
    """Another skill: `walker` for the shipped one, a checkpoint of ours, or the original's file.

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
    """`0#1#3+4`, `all`, `torso`, a pattern for feature names, or `from_lo`: the skill's own."""
    rank_min: int = 1
    """The fewest groups in a subset."""
    rank_max: int = 99
    """The most groups in a subset."""
    from_lo_eps: Share = 1.0
    """`from_lo` keeps the subsets on which the skill scored at least 1 minus this."""
    task_map: dict[Index, Index] | None = None
    """The slot of each feature in a skill that has no sidecar; by default in ascending order."""
    delta_actions: bool | None = None
    """Whether every goal is a displacement; off in the original."""
    mask_feats: str | None = None
    """Features, as `1#4`, whose goal is held at the centre of their range."""
    training: Annotated[Recipe, with_presets(presets.HSD3)] = Recipe()
    """How `command=train` trains it; `training.preset` is `quick`, `paper` or `paper_humanoid`."""

    def provenance(self, env_name: str) -> Provenance:
        files = {"checkpoint": self.checkpoint_for(env_name)}
        if self.skill is not None:
            files["skill"] = require_file(self.skill, "skill")
        if sidecar := self.sidecar():
            files["sidecar"] = sidecar
        return checkpoints.provenance(self.method, files)

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.hsd3.agent import SkillAgent
        from hrleval.agents.hsd3.loading import load_hierarchy, load_skill_alone
        from hrleval.agents.hsd3.view import ViewingAgent

        if context.env_name in _SKILL_TASKS:
            return SkillAgent(load_skill_alone(self, context), context)
        return ViewingAgent(load_hierarchy(self, context), context, self.deterministic)

    def spaces(self, observation_space: Space[Any]) -> "Spaces":
        """Those of the levels over `skill` or `checkpoint`, on a task that observes this."""
        from hrleval.agents.hsd3 import loading

        if not (path := self.skill or self.checkpoint):
            raise UserError("the spaces depend on the skill: give skill='walker', or a file")
        skill = loading.for_method(self, loading.load_skill(self, path, observation_space))
        return loading.spaces_of(skill.wiring, observation_space)

    def refuse_code(self, env: EnvSettings) -> None:
        from hrleval.agents.hsd3.loading import refuse_code

        refuse_code(self)

    def check_trainable(self, env: EnvSettings) -> None:
        from hrleval.agents.hsd3.train import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        from hrleval.agents.hsd3.train import train

        return train(self, job)

    def checkpoint_for(self, env_name: str) -> Path:
        if given := self.checkpoint or (env_name in _SKILL_TASKS and self.skill):
            return require_file(given)
        shortcuts = ["agent.skill=walker"] if re.fullmatch(r"Walker[A-Za-z]+", env_name) else []
        return checkpoints.shipped(self.method, _SKILL_TASKS.get(env_name, env_name), *shortcuts)

    def sidecar(self) -> Path | None:
        """The original's list of a skill's subsets: beside the skill, or else the checkpoint."""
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

    training: Annotated[Recipe, with_presets(presets.SD)] = Recipe()
    """As for HSD-3."""


@settings
class HsdBandit(Hsd3):
    """The baseline in which a bandit finds one subset for the whole task."""

    method: ClassVar[str] = "hsd_bandit"
    chooses: ClassVar[bool] = False

    training: Annotated[Recipe, with_presets(presets.BANDIT)] = Recipe()
    """As for HSD-3."""
