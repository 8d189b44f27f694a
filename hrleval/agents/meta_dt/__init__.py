"""Meta-DT (Wang et al., 2024): a decision transformer that infers its task as it goes."""

from pathlib import Path
from typing import Literal

from hrleval import checkpoints
from hrleval.agents.meta_dt.recipe import Recipe
from hrleval.protocols import Agent, AgentContext, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob
from hrleval.settings import Count, settings

METHOD = "meta_dt"


@settings
class MetaDt(checkpoints.Checkpointed, Trainable):
    """Zero-shot, or few-shot where the environment has `rounds`. No weight changes in a test."""

    method = METHOD
    batch_independent = True

    target: float | Literal["training", "privileged"] = "training"
    """The return to aim for. `training` is the mean over the training tasks of their best episode.

    `privileged` is the best episode in the data of the very task being played, as in the original.
    """
    count_down: bool = True
    """Whether each reward is taken off the return to aim for."""
    context: bool = True
    """`false` gives the transformer zeros in place of the task vector."""
    prompt: Literal["largest", "sampled", "none"] = "largest"
    """Which stretch of an earlier round prompts a later one, by the world model's error on it."""
    candidates: Count = 3
    """That round is one of this many with the highest returns, each as likely."""
    deterministic: bool = True
    """Ignored, so that a sweep can set it for every agent: the transformer never samples."""
    training: Recipe = Recipe()
    """How `command=train` trains it."""

    def provenance(self, env_name: str) -> Provenance:
        """The method's name says so if it is the baseline, or knows more than a test allows."""
        path = self.checkpoint_for(env_name)
        header = checkpoints.read_header(path, METHOD)
        baseline = "_no_context" if header.architecture.get("context") is False else ""
        privileged = "_privileged" if self.target == "privileged" else ""
        method = METHOD + baseline + privileged
        return Provenance(method, header.train_seed, header.train_step, {"checkpoint": path})

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.meta_dt.agent import MetaDtAgent
        from hrleval.agents.meta_dt.model import Model

        return MetaDtAgent(Model.load(self.checkpoint_for(context.env_name)), self, context)

    def check_trainable(self, env: EnvSettings) -> None:
        from hrleval.agents.meta_dt.train import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        from hrleval.agents.meta_dt.train import train

        return train(self, job)
