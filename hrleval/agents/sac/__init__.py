"""Soft actor-critic (Haarnoja et al., 2018) with no hierarchy, on any continuous actions."""

from pathlib import Path
from typing import Annotated

from hrleval import checkpoints
from hrleval.agents.sac.config import METHOD, PRESETS, SacTraining
from hrleval.protocols import Agent, AgentContext, EnvSettings
from hrleval.protocols.training import Trainable, TrainingJob, with_presets
from hrleval.settings import settings


@settings
class Sac(checkpoints.Checkpointed, Trainable):
    """One network from observations to motor actions."""

    method = METHOD
    batch_independent = takes_tensors = True

    checkpoint: checkpoints.Checkpoint = None
    """A checkpoint of hrleval's, or the HSD-3 code's `checkpoint.pt`; by default the shipped."""
    deterministic: bool = True
    """Take the mean action, or sample."""
    training: Annotated[SacTraining, with_presets(PRESETS)] = SacTraining()
    """How `command=train` trains it; `training.preset` is `quick`, `paper` or `paper_humanoid`."""

    def build(self, context: AgentContext) -> Agent:
        """Load the policy, and check that it fits the environment."""
        from hrleval.agents.sac.agent import SacAgent, SacPolicy

        policy = SacPolicy.load(self.checkpoint_for(context.env_name), context.observation_space)
        return SacAgent(policy, context, self.deterministic)

    def check_trainable(self, env: EnvSettings) -> None:
        """Refuse an environment without bounded continuous actions or a step limit."""
        from hrleval.agents.sac.train import check

        check(self, env)

    def train(self, job: TrainingJob) -> Path:
        """Train a policy, and return the checkpoint that did best on validation."""
        from hrleval.agents.sac.train import train

        return train(self, job)
