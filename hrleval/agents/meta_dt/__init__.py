"""Meta-DT (Wang et al., 2024): a decision transformer that infers its task as it goes."""

from pathlib import Path
from typing import Literal

from hrleval import checkpoints
from hrleval.agents.meta_dt.config import METHOD, MetaDtTraining
from hrleval.protocols import Agent, AgentContext, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob
from hrleval.settings import Count, settings


@settings
class MetaDt(checkpoints.Checkpointed, Trainable):
    """A transformer that infers its task from its last few transitions, without changing a weight.

    It is zero-shot, or few-shot where the environment has `rounds`.
    """

    method = METHOD
    usual_env = "point_robot"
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
    """Which stretch of an earlier round is the prompt of a later one.

    It is the one on which the world model's error is `largest`, or one `sampled` in proportion to
    that error.
    """
    candidates: Count = 3
    """The prompt's round is drawn evenly from this many earlier ones with the highest returns."""
    deterministic: bool = True
    """Ignored, so that a sweep can set it for every agent: the transformer never samples."""
    training: MetaDtTraining = MetaDtTraining()
    """How `command=train` trains it."""

    def provenance(self, env_name: str) -> Provenance:
        """The checkpoint and its labels.

        The method's label marks the baseline without task vectors, and a privileged target, so that
        neither is pooled with the method itself.
        """
        path = self.checkpoint_for(env_name)
        header = checkpoints.read_header(path, METHOD)
        baseline = "_no_context" if header.architecture.get("context") is False else ""
        privileged = "_privileged" if self.target == "privileged" else ""
        method = METHOD + baseline + privileged
        return Provenance(method, header.train_seed, header.train_step, {"checkpoint": path})

    def build(self, context: AgentContext) -> Agent:
        """Load both networks, and check that they fit the environment."""
        from hrleval.agents.meta_dt.agent import MetaDtAgent
        from hrleval.agents.meta_dt.loading import MetaDtModel

        return MetaDtAgent(MetaDtModel.load(self.checkpoint_for(context.env_name)), self, context)

    def check_trainable(self, env: EnvSettings) -> None:
        """Refuse anything but a task family, and data or a world model that do not fit it."""
        from hrleval.agents.meta_dt.train import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        """Collect data, fit the world model and then the transformer, and return the checkpoint."""
        from hrleval.agents.meta_dt.train import train

        return train(self, job)
