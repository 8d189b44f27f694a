"""The settings under `agent.training` for MULTIPOLAR, and the design that a checkpoint records.

The training defaults are the original's on Acrobot and LunarLander.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
import safetensors
from pydantic import Field

from hrleval.checkpoints import Header
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.protocols.training import PpoSettings, SacSettings
from hrleval.settings import (
    BatchSize,
    Count,
    Index,
    Layers,
    NonNegative,
    Positive,
    ReplaySize,
    Settings,
    Share,
    Slots,
    describe_invalid,
    settings,
)

METHOD = "multipolar"
MAX_SOURCES = 256


@settings
class TransferPpo(PpoSettings):
    """PPO, as on Acrobot."""

    steps: Count = 200_000
    num_envs: Slots = 16
    horizon: BatchSize = 256
    epochs: Count = 4
    discount: Share = 0.99
    gae_lambda: Share = 0.94
    entropy_weight: NonNegative = 0.0
    value_weight: NonNegative = 0.25  # The original's is 0.5, on half the squared error.
    max_gradient_norm: Positive = 0.5
    learning_rate: Positive = 2.5e-4
    final_learning_rate: Share = 1.0


@settings
class TransferSac(SacSettings):
    """SAC, as on LunarLanderContinuous."""

    steps: Count = 500_000
    num_envs: Slots = 1
    warmup: Index = 1000
    updates: Count = 1
    batch_size: BatchSize = 256
    actor_interval: Count = 1
    replay_size: ReplaySize = 50_000
    n_step: Count = 1
    discount: Share = 0.99
    polyak: Share = 0.005
    learning_rate: Positive = 3e-4
    initial_temperature: Positive = 1.0


@settings
class MultipolarTraining(Settings):
    """Which learner trains the agent, and how."""

    algorithm: Literal["auto", "ppo", "sac"] = "auto"
    """`auto` is PPO for discrete actions and SAC for continuous ones."""
    hidden: Layers = (64, 64)
    """Layer widths of the auxiliary network and of the critics."""
    normalise: bool = True
    """Whether PPO scales observations and rewards by their running statistics. SAC never does."""
    ppo: TransferPpo = TransferPpo()
    """The learner when it is PPO."""
    sac: TransferSac = TransferSac()
    """The learner when it is SAC."""
    reports: Count = 20
    """How many times training logs its curves and saves a checkpoint."""
    validation_episodes: Index = 32
    """The best checkpoint is chosen on this many episodes kept for that; 0 keeps the last."""


@settings
class Embedded(Settings):
    """A source agent inside a checkpoint, where its files are stored as tensors of bytes."""

    name: str
    """Its name in tables."""
    config: dict[str, Any]
    """Its settings."""
    files: dict[str, str]
    """Where each of its files lay among the others, by role."""

    @property
    def is_foreign(self) -> bool:
        """Whether it is a user's own policy or agent, and not one of hrleval's methods."""
        target = str(self.config.get("_target_"))
        return not target.startswith("hrleval.") or target.startswith("hrleval.agents.external.")


@settings
class MultipolarDesign(Settings):
    """The `architecture` in a checkpoint's header: all that is needed to rebuild the agent."""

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
    def of(header: Header, path: Path) -> "MultipolarDesign":
        """The design in `header`. `path` is the file to blame if it is damaged."""
        try:
            return MultipolarDesign(**header.architecture)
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
        """Each source's weight on each action, read from the checkpoint without loading torch."""
        with reading(path, "checkpoint"), safetensors.safe_open(path, "numpy") as file:
            weights = file.get_tensor("actor.weights").reshape(len(self.sources), self.actions)
        if not np.isfinite(weights).all():
            raise UserError(f"checkpoint '{path}' has weights that are not finite")
        numbered = enumerate(zip(self.sources, weights.tolist(), strict=True), start=1)
        return {f"{number}: {source.name}": row for number, (source, row) in numbered}
