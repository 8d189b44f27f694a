"""UNREAL (Jaderberg et al., 2016): a recurrent actor-critic from pixels, with auxiliary tasks."""

from pathlib import Path

from hrleval import checkpoints
from hrleval.agents.unreal.recipe import Recipe
from hrleval.errors import UserError
from hrleval.protocols import Agent, AgentContext, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob
from hrleval.settings import settings

METHOD = "unreal"


@settings
class Unreal(checkpoints.Checkpointed, Trainable):
    """A checkpoint holds its own design; `training` says what `command=train` makes."""

    method = METHOD
    batch_independent = True

    deterministic: bool = False
    """Take the likeliest action, where the original samples."""
    untrained: bool = False
    """Play the default design with random weights, as a baseline or to try an environment."""
    training: Recipe = Recipe()
    """How `command=train` builds and trains it."""

    def __post_init__(self) -> None:
        if self.untrained and self.checkpoint is not None:
            raise UserError("give either agent.checkpoint or agent.untrained, not both")

    def provenance(self, env_name: str) -> Provenance:
        if self.untrained:
            return Provenance(f"{METHOD} (untrained)", train_step=0)
        return super().provenance(env_name)

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.unreal.agent import UnrealAgent
        from hrleval.agents.unreal.loading import network_for

        return UnrealAgent(network_for(self, context), context, self.deterministic)

    def check_trainable(self, env: EnvSettings) -> None:
        from hrleval.agents.unreal.train.run import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        from hrleval.agents.unreal.train.run import train

        return train(self, job)
