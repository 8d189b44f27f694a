"""What a MULTIPOLAR checkpoint says of itself."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
import safetensors
from pydantic import Field

from hrleval.checkpoints import Header
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.settings import Count, Layers, Settings, describe_invalid, settings

METHOD = "multipolar"
MAX_SOURCES = 256


@settings
class Embedded(Settings):
    """A source. Its files are tensors of bytes in the checkpoint."""

    name: str
    """For tables."""
    config: dict[str, Any]
    """Its settings."""
    files: dict[str, str]
    """Where each of its files lay among the others, by role."""


@settings
class Design(Settings):
    """The header's `architecture`."""

    algorithm: Literal["ppo", "sac"]
    observations: Count
    """Size of the flattened observation."""
    actions: Count
    """The number of discrete actions, or the size of a continuous one."""
    discrete: bool
    hidden: Layers
    normalised: bool
    learned_weights: bool
    constant_auxiliary: bool
    sources: Annotated[tuple[Embedded, ...], Field(max_length=MAX_SOURCES)]
    env_id: str | None = None
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    dynamics: dict[str, float] = Field(default_factory=dict)
    """The physical parameters that it was trained with, where they were not the nominal ones."""

    @staticmethod
    def of(header: Header, path: Path) -> "Design":
        try:
            return Design(**header.architecture)
        except pydantic.ValidationError as error:
            raise UserError(f"checkpoint '{path}' is damaged: {describe_invalid(error)}") from error

    @property
    def method(self) -> str:
        """The label, which tells the comparisons and ablations apart."""
        if not self.sources:
            return "from_scratch"
        ablations = "_fixed" * (not self.learned_weights) + "_constant" * self.constant_auxiliary
        return f"{METHOD}_k{len(self.sources)}{ablations}"

    def source_weights(self, path: Path) -> dict[str, list[float]]:
        """Each source's weight on each action."""
        with reading(path, "checkpoint"), safetensors.safe_open(path, "numpy") as file:
            weights = file.get_tensor("actor.weights").reshape(len(self.sources), self.actions)
        if not np.isfinite(weights).all():
            raise UserError(f"checkpoint '{path}' has weights that are not finite")
        numbered = enumerate(zip(self.sources, weights.tolist(), strict=True), start=1)
        return {f"{number}: {source.name}": row for number, (source, row) in numbered}
