"""Anyone's agent: an exported file, a Python callable, or a class that follows `Agent`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from hrleval.agents.external import formats, sources
from hrleval.agents.external.formats import recognises
from hrleval.agents.libraries.files import statistics_files
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.settings import Index, Slots, settings

__all__ = ["External", "recognises"]


@settings
class External(AgentSettings):
    """A policy maps observations to actions or, for discrete actions, to logits or Q-values."""

    usual_env = "gym"

    checkpoint: Path | None = None
    """An ONNX, `torch.export` or TorchScript file; with `policy`, any file that it loads itself."""
    policy: Annotated[Any, AfterValidator(sources.as_config)] = None
    """A `_target_` with keyword arguments beside it or, from Python, the object itself: a callable,
    an `Agent`, or a class or function that makes one."""
    deterministic: bool = True
    """Whether to take the largest logit rather than sample. A policy with a parameter of this name
    is given it."""
    inputs: Literal["auto", "arrays", "tensors"] = "auto"
    """Whether Python code is given NumPy arrays or torch tensors. `auto` is tensors for a torch
    module and its methods."""
    batched: bool = True
    """Whether the policy takes a batch, or one observation at a time with no batch axis."""
    batch_size: Slots | None = None
    """The only batch size that the policy takes, where its file does not say so."""
    output: Index | str | None = None
    """Which of several outputs is the action, by position or name. By default it is the one named
    `action`, or the only one that fits the action space."""
    clip: bool = True
    """Whether continuous actions are clipped to their bounds, as most libraries do in training."""
    rescale: bool | None = None
    """Whether the policy acts in [-1, 1], to be scaled to the bounds of the actions. It must be set
    for a policy that ends in tanh, where those bounds are others."""
    normalizer: Literal["none"] | Path | None = None
    """A file of statistics with which observations are normalised before the policy gets them."""
    state: dict[str, str] = Field(default_factory=dict)
    """For a recurrent ONNX file, the output that gives each state input its next value. Names such
    as `h_in` and `h_out` are paired without it."""
    revision: Literal[1, 2] | None = None
    """The rules by which the policy is played; a new job records 2. Stored runs without it had
    rules 1, where episodes share the policy's state and an unnamed action is the first output."""

    def __post_init__(self) -> None:
        if self.checkpoint is None and self.policy is None:
            raise UserError("give agent.checkpoint=FILE or agent.policy._target_=my.module.thing")
        if self.policy is None and self.inputs != "auto":
            raise UserError("inputs is for Python code; a file gets what its format takes")
        if self.batch_size and not self.batched:
            raise UserError("batch_size means nothing with batched=false; leave one out")
        if self.state and self.policy is not None:
            raise UserError("state is for ONNX files; the state of Python code is found without it")

    @property
    def runs_foreign_code(self) -> bool:
        return True

    @property
    def thread_safe(self) -> bool:
        """A file that does not sample is loaded once for each thread, and shares nothing."""
        return self.policy is None and self.deterministic and self.revision == 2

    def for_env(self, env: EnvSettings) -> Self:
        return replace(self, revision=self.revision or 2)

    def provenance(self, env_name: str) -> Provenance:
        files = {} if self.checkpoint is None else {"checkpoint": require_file(self.checkpoint)}
        if self.policy is None:
            files = formats.files_of(files["checkpoint"])
        else:
            files |= sources.files_of(self.policy)
        if isinstance(self.normalizer, Path):
            files |= statistics_files(self.normalizer)
        return Provenance(files=files)

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.external.agent import build

        return build(self, context)
