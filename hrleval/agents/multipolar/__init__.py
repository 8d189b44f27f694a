"""MULTIPOLAR (Barekatain et al., 2020): frozen source policies, reweighted and corrected."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, InstanceOf

from hrleval import checkpoints
from hrleval.agents.multipolar.design import MAX_SOURCES, METHOD, Design
from hrleval.agents.multipolar.recipe import Recipe
from hrleval.agents.recognise import reader_of
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.protocols.training import Trainable, TrainingJob
from hrleval.settings import Target, settings


def _from_path(source: Any) -> Any:
    return (
        reader_of(require_file(Path(source), "source"))
        if isinstance(source, str | Path)
        else source
    )


Source = Annotated[InstanceOf[AgentSettings], Target, BeforeValidator(_from_path)]


@settings
class Multipolar(checkpoints.Checkpointed, Trainable):
    """A checkpoint holds its sources, so the settings after `deterministic` are for training."""

    method = METHOD
    batch_independent = False  # A source may be a user's own model.

    deterministic: bool = True
    """Take the likeliest action, or sample. The sources never sample."""
    sources: Annotated[tuple[Source, ...], Field(max_length=MAX_SOURCES)] = ()
    """Checkpoints of any agent, or agents' settings. None learns from scratch; one, a residual."""
    weights: Literal["learned", "fixed"] = "learned"
    """An ablation: `fixed` keeps every source's weights at 1."""
    auxiliary: Literal["network", "constant"] = "network"
    """An ablation: `constant` corrects the sources by a learned vector, whatever the state."""
    training: Recipe = Recipe()
    """How `command=train` trains it."""

    def provenance(self, env_name: str) -> Provenance:
        if self.sources or (self.weights, self.auxiliary) != ("learned", "network"):
            raise UserError(
                "sources, weights and auxiliary are for command=train; a checkpoint has its own"
            )
        path = self.checkpoint_for(env_name)
        header = checkpoints.read_header(path, METHOD)
        design = Design.of(header, path)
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

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.multipolar.agent import load_agent

        return load_agent(self.checkpoint_for(context.env_name), context, self.deterministic)

    def refuse_code(self, env: EnvSettings) -> None:
        from hrleval.agents.multipolar.train import check

        check(self, env, trust=False)

    def check_trainable(self, env: EnvSettings) -> None:
        from hrleval.agents.multipolar.train import check

        check(self, env)

    def train(self, job: TrainingJob) -> Path:
        from hrleval.agents.multipolar.train import train

        return train(self, job)

    def trained(self, checkpoint: Path) -> "Multipolar":
        return Multipolar(checkpoint=checkpoint, deterministic=self.deterministic)
