"""Meta-DT's two networks with the returns to aim for, and their place in our checkpoint."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from hrleval import checkpoints
from hrleval.agents.meta_dt import METHOD
from hrleval.agents.meta_dt.transformer import Transformer, TransformerShape
from hrleval.agents.meta_dt.world import WorldModel, WorldShape
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.nn.networks import with_weights
from hrleval.settings import Settings, settings, to_config


@settings
class Targets(Settings):
    """Returns to aim for, from the data."""

    training: float
    """The mean over the training tasks of their best episode's."""
    best: dict[str, float]
    """Each task's best episode's, by the task's name. Test tasks are among them."""


@settings
class _Architecture(Settings):
    world: WorldShape
    transformer: TransformerShape
    targets: Targets
    context: bool

    def __post_init__(self) -> None:
        for size in ("states", "actions", "context"):
            if getattr(self.world, size) != getattr(self.transformer, size):
                raise UserError(f"its two networks differ in the size of their {size}")


@dataclass(frozen=True)
class Model:
    world: WorldModel
    transformer: Transformer
    targets: Targets
    context: bool = True
    """Whether the transformer was trained with task vectors, and not with zeros."""

    def save(self, path: Path, **labels: Any) -> None:
        """Write a checkpoint; `labels` are the rest of its header."""
        shapes = {"world": self.world.shape, "transformer": self.transformer.shape}
        architecture = to_config(shapes | {"targets": self.targets, "context": self.context})
        header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
        networks = nn.ModuleDict({"world": self.world, "transformer": self.transformer})
        checkpoints.save(path, header, networks.state_dict())

    @staticmethod
    def load(path: Path) -> "Model":
        header = checkpoints.read_header(path, METHOD)
        with reading(path, "checkpoint"):
            stored = _Architecture(**header.architecture)
            weights = partial(checkpoints.under, checkpoints.read_tensors(path))
            world = with_weights(partial(WorldModel, stored.world), weights("world"))
            build = partial(Transformer, stored.transformer)
            transformer = with_weights(build, weights("transformer"))
        return Model(world, transformer, stored.targets, stored.context)
