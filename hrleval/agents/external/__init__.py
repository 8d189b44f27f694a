"""Anyone's agent: an exported file, a Python callable, or a class that follows `Agent`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from hrleval.agents.external import formats, sources
from hrleval.agents.external.formats import recognises
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, Provenance
from hrleval.settings import Index, Slots, settings

__all__ = ["External", "recognises"]


@settings
class External(AgentSettings):
    """A policy maps observations to actions or, for discrete actions, to logits or Q-values."""

    checkpoint: Path | None = None
    """An ONNX, `torch.export` or TorchScript file; with `policy`, any file that it loads itself."""
    policy: Annotated[Any, AfterValidator(sources.as_config)] = None
    """A `_target_` with keyword arguments beside it or, from Python, the object itself: a callable,
    an `Agent`, or a class or function that makes one."""
    deterministic: bool = True
    """Take the largest logit, or sample. A policy with a parameter of this name is given it."""
    inputs: Literal["auto", "arrays", "tensors"] = "auto"
    """What a callable is given; `auto` is tensors for a torch module and its methods."""
    batched: bool = True
    """Whether it takes a batch, or one observation at a time with no batch axis."""
    batch_size: Slots | None = None
    """The only batch size that it takes, where its file does not say so."""
    output: Index | str | None = None
    """Which of several outputs to use, by position or name; by default `action`, or the first."""
    clip: bool = True
    """Whether continuous actions are clipped to their bounds, as most libraries do in training."""

    def __post_init__(self) -> None:
        if self.checkpoint is None and self.policy is None:
            raise UserError("give agent.checkpoint=FILE or agent.policy._target_=my.module.thing")
        if self.policy is None and self.inputs != "auto":
            raise UserError("inputs is for Python code; a file gets what its format takes")
        if self.batch_size and not self.batched:
            raise UserError("batch_size means nothing with batched=false; leave one out")

    def provenance(self, env_name: str) -> Provenance:
        files = {} if self.checkpoint is None else {"checkpoint": require_file(self.checkpoint)}
        if self.policy is None:
            return Provenance(files=formats.files_of(files["checkpoint"]))
        return Provenance(files=files | sources.files_of(self.policy))

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.external.agent import build

        return build(self, context)
