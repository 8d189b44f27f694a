"""UNREAL (Jaderberg et al., 2016): a recurrent actor-critic from pixels, with auxiliary tasks."""

from pathlib import Path

from hrleval import checkpoints
from hrleval.agents.unreal.config import METHOD, UnrealTraining
from hrleval.errors import UserError
from hrleval.protocols import Agent, AgentContext, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob
from hrleval.settings import settings


@settings
class Unreal(checkpoints.Checkpointed, Trainable):
    """A recurrent policy over discrete actions, from images.

    A checkpoint records its own network, so `training` matters only to `command=train`.
    """

    method = METHOD
    usual_env = "maze"
    batch_independent = True

    deterministic: bool = False
    """Take the likeliest action. By default it samples, as the original does."""
    untrained: bool = False
    """Play the default design with random weights, as a baseline or to try an environment."""
    training: UnrealTraining = UnrealTraining()
    """How `command=train` builds and trains it."""

    def __post_init__(self) -> None:
        if self.untrained and self.checkpoint is not None:
            raise UserError("give either agent.checkpoint or agent.untrained, not both")

    def provenance(self, env_name: str) -> Provenance:
        """The checkpoint and its labels. The untrained network has no file."""
        if self.untrained:
            return Provenance(f"{METHOD} (untrained)", train_step=0)
        return super().provenance(env_name)

    def build(self, context: AgentContext) -> Agent:
        """Load the network, and check that it fits the environment."""
        from hrleval.agents.unreal.agent import UnrealAgent
        from hrleval.agents.unreal.loading import network_for

        return UnrealAgent(network_for(self, context), context, self.deterministic)

    def check_trainable(self, env: EnvSettings) -> None:
        """Refuse an environment without images and discrete actions, or a test split."""
        from hrleval.agents.unreal.train import prepare

        prepare(self, env)

    def train(self, job: TrainingJob) -> Path:
        """Train a network, and return the checkpoint that did best on validation."""
        from hrleval.agents.unreal.train import train

        return train(self, job)
