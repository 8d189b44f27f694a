"""MULTIPOLAR (Barekatain et al., 2020): frozen source policies, reweighted and corrected."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, InstanceOf

from hrleval import checkpoints
from hrleval.agents.multipolar.config import (
    MAX_SOURCES,
    METHOD,
    MultipolarDesign,
    MultipolarTraining,
)
from hrleval.agents.recognise import reader_of
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob
from hrleval.settings import Target, settings


def _from_path(source: Any) -> Any:
    """Turn a file's path into the settings of the agent that reads it."""
    if isinstance(source, str | Path):
        return reader_of(require_file(Path(source), "source"))
    return source


Source = Annotated[InstanceOf[AgentSettings], Target, BeforeValidator(_from_path)]


@settings
class Multipolar(checkpoints.Checkpointed, Trainable):
    """Weighs the actions of frozen source agents, and corrects their mean with a network.

    A checkpoint holds its own sources, so the settings after `deterministic` are for training only.
    """

    method = METHOD
    usual_env = "gym"
    batch_independent = False  # A source may be a user's own model.

    deterministic: bool = True
    """Take the likeliest action, or sample. The sources never sample."""
    sources: Annotated[tuple[Source, ...], Field(max_length=MAX_SOURCES)] = ()
    """Checkpoints of any agent, or agents' settings. With none, it learns from scratch."""
    weights: Literal["learned", "fixed"] = "learned"
    """An ablation: `fixed` keeps every source's weights at 1."""
    auxiliary: Literal["network", "constant"] = "network"
    """An ablation: `constant` corrects the sources by a learned vector, whatever the state."""
    training: MultipolarTraining = MultipolarTraining()
    """How `command=train` trains it."""

    def provenance(self, env_name: str) -> Provenance:
        """The checkpoint, its labels, the environment that it learnt, and its sources' weights."""
        if self.sources or (self.weights, self.auxiliary) != ("learned", "network"):
            raise UserError(
                "sources, weights and auxiliary are for command=train; a checkpoint has its own"
            )
        path = self.checkpoint_for(env_name)
        header = checkpoints.read_header(path, METHOD)
        design = MultipolarDesign.of(header, path)
        return Provenance(
            design.method,
            header.train_seed,
            header.train_step,
            files={"checkpoint": path},
            env_id=design.env_id,
            env_kwargs=design.env_kwargs,
            env_wrappers={"dynamics": design.dynamics} if design.dynamics else {},
            details={"source_weights": design.source_weights(path)},
        )

    @property
    def runs_foreign_code(self) -> bool:
        """Whether a source in the checkpoint is a user's own policy, so that the job is audited."""
        if self.checkpoint is None:
            return False
        header = checkpoints.read_header(self.checkpoint, METHOD)
        sources = MultipolarDesign.of(header, self.checkpoint).sources
        return any(source.is_foreign for source in sources)

    def build(self, context: AgentContext) -> Agent:
        """Load the actor, and rebuild the sources from the files inside the checkpoint."""
        from hrleval.agents.multipolar.agent import load_agent

        return load_agent(self.checkpoint_for(context.env_name), context, self.deterministic)

    def refuse_code(self, env: EnvSettings) -> None:
        """Refuse sources that name code to run."""
        from hrleval.agents.multipolar.train import check

        check(self, env, trust=False)

    def check_trainable(self, env: EnvSettings) -> None:
        """Refuse an environment that the method or one of the sources does not fit."""
        from hrleval.agents.multipolar.train import check

        check(self, env)

    def train(self, job: TrainingJob) -> Path:
        """Train the sources' weights and the auxiliary network, and return the checkpoint."""
        from hrleval.agents.multipolar.train import train

        return train(self, job)

    def trained(self, checkpoint: Path) -> "Multipolar":
        """The settings that evaluate `checkpoint`, without those that are for training only."""
        return Multipolar(checkpoint=checkpoint, deterministic=self.deterministic)
