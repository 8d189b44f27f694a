"""Meta-DT's networks in a checkpoint, and the reader of the original's world models."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from hrleval import checkpoints
from hrleval.agents.meta_dt.config import METHOD
from hrleval.agents.meta_dt.transformer import Transformer, TransformerShape
from hrleval.agents.meta_dt.world_model import Scaler, WorldModel, WorldShape
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.nn.networks import with_weights
from hrleval.settings import Settings, settings, to_config

_ORIGINAL_NAMES = {
    "encoder.state.{}": "context_encoder.state_encoder.0.{}",
    "encoder.action.{}": "context_encoder.action_encoder.0.{}",
    "encoder.reward.{}": "context_encoder.reward_encoder.0.{}",
    "encoder.from_input.{}": "context_encoder.gru.{}_ih_l0",
    "encoder.from_hidden.{}": "context_encoder.gru.{}_hh_l0",
    "encoder.head.{}": "context_encoder.context_output.{}",
    "decoder.state.{}": "decoder.state_encoder.0.{}",
    "decoder.action.{}": "decoder.action_encoder.0.{}",
    "decoder.first.{}": "decoder.linear1.{}",
    "decoder.second.{}": "decoder.linear2.{}",
    "decoder.head.{}": "decoder.linear3.{}",
}
"""The original's name for each layer of the world model. `{}` is `weight` or `bias`."""


@settings
class TargetReturns(Settings):
    """Returns to aim for, from the data."""

    training: float
    """The mean, over the training tasks, of each task's best return."""
    best: dict[str, float]
    """Each task's best return, by the task's name. Test tasks are among them."""


@settings
class _StoredArchitecture(Settings):
    world: WorldShape
    transformer: TransformerShape
    targets: TargetReturns
    context: bool

    def __post_init__(self) -> None:
        for size in ("states", "actions", "context"):
            if getattr(self.world, size) != getattr(self.transformer, size):
                raise UserError(f"its two networks differ in the size of their {size}")


@dataclass(frozen=True)
class MetaDtModel:
    """Everything that a checkpoint holds: the two networks, and the returns to aim for."""

    world: WorldModel
    transformer: Transformer
    targets: TargetReturns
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
    def load(path: Path) -> "MetaDtModel":
        """Read a checkpoint that `save` wrote."""
        header = checkpoints.read_header(path, METHOD)
        with reading(path, "checkpoint"):
            stored = _StoredArchitecture(**header.architecture)
            weights = partial(checkpoints.under, checkpoints.read_tensors(path))
            world = with_weights(partial(WorldModel, stored.world), weights("world"))
            build = partial(Transformer, stored.transformer)
            transformer = with_weights(build, weights("transformer"))
        return MetaDtModel(world, transformer, stored.targets, stored.context)


def read_original_world_model(path: Path, horizon: int) -> WorldModel:
    """Read the original's `context_models_best.pt`, which does not record its `horizon`.

    The original feeds its networks raw values, so the scalers are set to change nothing.
    """
    checkpoints.check_torch_file(path)
    saved = checkpoints.read_torch_file(path)
    kinds = [kind for kind in ("reward", "state") if f"{kind}_decoder" in saved]
    if "context_encoder" not in saved or not kinds:
        raise UserError(f"'{path}' is not a world model: it needs a context_encoder and a decoder")
    with reading(path, "world model"):
        parts = {
            "context_encoder": saved["context_encoder"],
            "decoder": saved[f"{kinds[0]}_decoder"],
        }
        weights = {}
        for ours, theirs in _ORIGINAL_NAMES.items():
            part, _, name = theirs.partition(".")
            for kind in ("weight", "bias"):
                weights[ours.format(kind)] = parts[part][name.format(kind)]
        embedding, states = weights["encoder.state.weight"].shape
        context, hidden = weights["encoder.head.weight"].shape
        actions = weights["encoder.action.weight"].shape[1]
        for i, size in enumerate([states, actions, 1]):
            weights |= Scaler(size).state_dict(prefix=f"scalers.{i}.")
        shape = WorldShape(
            states=states,
            actions=actions,
            horizon=horizon,
            embedding=embedding,
            hidden=hidden,
            context=context,
            predicts="reward" if kinds[0] == "reward" else "state",
        )
        return with_weights(partial(WorldModel, shape), weights)
