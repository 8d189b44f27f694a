"""HSD-3 (Gehring et al., 2021): choose a subset of features, a goal in it, and let a skill act."""

from pathlib import Path
from typing import Literal

from hrleval import checkpoints
from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.agents.hsd3.recipe import Recipe
from hrleval.files import require_file
from hrleval.learning import Trainable, TrainingJob
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.settings import Count, Index, Share, settings

METHOD = "hsd3"


@settings
class Hsd3(AgentSettings, Trainable):
    """A checkpoint of ours holds its whole interface, and a setting left at `None` is read from it.

    The original's files hold no settings. For them and for training, `None` means the value in the
    original's experiments.
    """

    batch_independent = True

    checkpoint: Path | None = None
    """Ours, or the original's `checkpoint.pt`; by default the one shipped for the environment."""
    skill: Path | None = None
    """Another skill: a checkpoint of ours, or the original's skill file with its `_abs.json`.

    Under `command=train`, this skips pre-training.
    """
    deterministic: bool = True
    """Take the likeliest subset and the mean goal, or sample them. The skill never samples."""
    interval: Count | None = None
    """Steps between decisions; the original has 5, or 1 on PoleBalance."""
    goal_space: Literal["walker", "humanoid"] | GoalSpace | None = None
    """A built-in goal space, or features and ranges written out; by default the robot's own."""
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
    training: Recipe = Recipe()
    """How `command=train` trains it."""

    def provenance(self, env_name: str) -> Provenance:
        checkpoint = self.checkpoint_for(env_name)
        files = {"checkpoint": checkpoint}
        if self.skill is not None:
            files["skill"] = require_file(self.skill, "skill")
        if sidecar := self.sidecar():
            files["sidecar"] = sidecar
        if not checkpoints.is_safetensors(checkpoint):
            return Provenance(METHOD, files=files)
        header = checkpoints.read_header(checkpoint, METHOD)
        return Provenance(METHOD, header.train_seed, header.train_step, files)

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.hsd3.agent import Hsd3Agent
        from hrleval.agents.hsd3.loading import load_hierarchy

        return Hsd3Agent(load_hierarchy(self, context), context, self.deterministic)

    def check_trainable(self, env: EnvSettings) -> None:
        from hrleval.agents.hsd3.train import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        from hrleval.agents.hsd3.train import train

        return train(self, job)

    def checkpoint_for(self, env_name: str) -> Path:
        if self.checkpoint is None:
            return checkpoints.shipped(METHOD, env_name)
        return require_file(self.checkpoint)

    def sidecar(self) -> Path | None:
        """The original's list of a skill's subsets: beside the skill, or else the checkpoint."""
        weights, ending = (self.skill, "_abs") if self.skill else (self.checkpoint, "-lo_abs")
        if weights is None or checkpoints.is_safetensors(weights):
            return None
        path = weights.expanduser().with_name(f"{weights.stem}{ending}.json")
        return path if path.is_file() else None
