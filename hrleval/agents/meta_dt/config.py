"""The settings under `agent.training` for Meta-DT's three stages of training."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from hrleval.errors import UserError
from hrleval.protocols.training import SacSettings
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
    Width,
    settings,
)

METHOD = "meta_dt"

Horizon = Annotated[int, Field(gt=0, le=256)]
Depth = Annotated[int, Field(gt=0, le=64)]


@settings
class CollectorSac(SacSettings):
    """SAC, with the collector's defaults."""

    steps: Count = 256_000
    num_envs: Slots = 64
    updates: Count = 4
    batch_size: BatchSize = 256
    replay_size: ReplaySize = 200_000
    discount: Share = 0.96
    learning_rate: Positive = 1.5e-3
    final_learning_rate: Share = 0.3


@settings
class DataCollection(Settings):
    """Where the episodes come from: a folder, or else SAC agents that are told their task."""

    folder: Path | None = None
    """Runs with `trajectories=true`, or the original's `dataset_task_<i>.pkl` files."""
    collector: Literal["conditioned", "per_task"] = "conditioned"
    """One SAC that observes the task, or as in the original one for each task."""
    quality: Literal["medium", "expert", "mixed"] = "expert"
    """How well trained the collector is. `mixed` data is 70% medium and 30% expert."""
    medium_at: Share = 0.2
    """The share of its training after which a collector counts as medium."""
    episodes: Count = 20
    """Episodes collected on each task."""
    test_tasks: bool = True
    """Whether test tasks are played too. Their data serves only `target=privileged`."""
    noise: NonNegative = 0.0
    """Gaussian noise on top of the collector's sampled action, where the bounds are ±1."""
    detour: Share = 0.5
    """For up to this share of an episode, the collector first acts for another task.

    Those steps teach the world model, but are not imitated. Without them the task can be read from
    the collector's actions alone. The transformer then learns to infer it from its own first
    actions, which in a test are guesses, and ignores the rewards.
    """
    probe: Index = 0
    """Opening steps in which the collector goes round a small square, whatever its task.

    The collector is told its task, so it never explores. A transformer that imitates it has no
    example of finding the task out, unless the data opens with such steps.
    """
    hidden: Layers = (128, 128)
    """Layer widths of a collector and of its critics."""
    sac: CollectorSac = CollectorSac()
    """The SAC that trains the collectors. Its steps are those of each one."""


@settings
class Fitting(Settings):
    """AdamW on a fixed dataset."""

    updates: Count = 3_000
    """Gradient steps."""
    batch_size: BatchSize = 256
    """Samples in each gradient step."""
    learning_rate: Positive = 3e-3
    """The learning rate at its peak."""
    warmup: Index = 100
    """Updates over which the learning rate rises to its peak."""
    final_learning_rate: Share = 0.02
    """The share of the learning rate left at the end; it falls linearly."""
    weight_decay: NonNegative = 0.0
    """AdamW's weight decay."""
    max_gradient_norm: Positive = 1.0
    """A gradient with a larger norm is scaled down to this one."""


@settings
class WorldTraining(Fitting):
    """The context encoder, trained through a decoder that predicts the reward or the next state."""

    file: Path | None = None
    """Skips this stage: a Meta-DT checkpoint, or the original's `context_models_best.pt`."""
    horizon: Horizon = 4
    """How many transitions the encoder reads. The original's files do not record theirs."""
    other_steps: Index = 3
    """Steps from anywhere in the task's data that a task vector must also predict.

    The very next step, which is all that the original asks for, can be guessed without the task.
    """
    embedding: Width = 32
    """Width of an embedded state, action or reward."""
    hidden: Width = 64
    """Width of the GRU and of the decoder."""
    context: Width = 16
    """Size of the task vector."""


@settings
class TransformerTraining(Fitting):
    """The decision transformer, which imitates the data."""

    updates: Count = 3_500
    batch_size: BatchSize = 48
    learning_rate: Positive = 2e-3
    weight_decay: NonNegative = 1e-4
    max_gradient_norm: Positive = 0.25

    window: Count = 6
    """How many of the latest steps the transformer attends to."""
    width: Width = 64
    """The width of a token."""
    blocks: Depth = 2
    """The number of transformer blocks."""
    embedding: Width = 32
    """Width of an embedded state, before the task vector is joined to it."""
    dropout: Share = 0.0
    """The dropout rate on the tokens, the attention weights and the residual branches."""
    return_scale: Positive | None = None
    """Returns-to-go are divided by this; by default the largest magnitude of a return."""
    aimed_share: Share = 0.5
    """The share of samples whose return-to-go counts down from the default target, as in a test.

    The others have the return that was achieved. It reveals much of the task, and no test has it.
    """
    prompt_steps: Index = 3
    """The length of a prompt; 0 makes a zero-shot model."""
    prompt_from: Index = 0
    """The first update that may have prompts."""
    prompt_share: Share = 0.3
    """The share of updates after `prompt_from` that have prompts. A test's first round has none."""
    prompt_candidates: Count = 20
    """A prompt comes from one of this many best episodes of the same task."""

    def __post_init__(self) -> None:
        if self.prompt_steps and (self.prompt_from >= self.updates or not self.prompt_share):
            raise UserError(
                "with this prompt_from and prompt_share no update has a prompt; "
                "for a zero-shot model, set prompt_steps=0"
            )


@settings
class MetaDtTraining(Settings):
    """Data is collected, then the world model is trained, then the transformer."""

    data: DataCollection = DataCollection()
    """The first stage: collecting episodes."""
    world: WorldTraining = WorldTraining()
    """The second stage: the world model, whose encoder gives task vectors."""
    transformer: TransformerTraining = TransformerTraining()
    """The third stage: the transformer."""
    context: bool = True
    """`false` trains the same transformer with zeros for the task vector, as a baseline."""
    validation_episodes: Count = 45
    """The best of the periodic checkpoints is chosen on this many episodes of training tasks."""
    reports: Count = 10
    """How many times each stage logs its curves and saves what it needs to resume."""
