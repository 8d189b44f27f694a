"""Settings of MULTIPOLAR's training. The defaults are the original's on Acrobot and LunarLander."""

from typing import Literal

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
    settings,
)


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
class Recipe(Settings):
    """The learner, and what it learns from."""

    algorithm: Literal["auto", "ppo", "sac"] = "auto"
    """`auto` is PPO for discrete actions and SAC for continuous ones."""
    hidden: Layers = (64, 64)
    """Layer widths of the auxiliary network and of the critics."""
    normalise: bool = True
    """Whether PPO scales observations and rewards by their running statistics. SAC never does."""
    ppo: TransferPpo = TransferPpo()
    """One learner."""
    sac: TransferSac = TransferSac()
    """The other."""
    reports: Count = 20
    """How often training logs its curves and saves a checkpoint."""
    validation_episodes: Index = 32
    """The best checkpoint is chosen on this many episodes kept for that; with 0, the last is."""
