"""The settings under `agent.training` for UNREAL: its network, and how that is trained."""

import dataclasses
from typing import Annotated, Literal, Self

from pydantic import Field

from hrleval.errors import UserError
from hrleval.settings import Count, Index, NonNegative, Positive, Settings, Share, settings

METHOD = "unreal"

MAX_SIZE = 4096
Size = Annotated[int, Field(gt=0, le=MAX_SIZE)]


@settings
class UnrealDesign(Settings):
    """The choices that shape the network and its input. A checkpoint records them."""

    encoder: Literal["plain", "erfnet"] = "plain"
    """The paper's two convolutions, or ERFNet's encoder (Romera et al., 2018)."""
    image_size: Annotated[int, Field(ge=40, le=256, multiple_of=4)] = 84
    """The side of the square image that the network reads; the original's ERFNet has 88.

    An environment's images of any other size are resampled to it, by their nearest pixels.
    """
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of channels dropped in ERFNet's widest blocks in training; ERFNet itself has 0.3.

    The narrower blocks of its encoder drop a tenth as many.
    """
    hidden: Size = 256
    """Width of the embedding and of the LSTM."""
    layer_norm: bool = True
    """Normalise the embedding. The original does not; under Adam it can then swamp the LSTM."""
    lstm: bool = True
    """Whether the core is an LSTM. If not, a plain layer takes the same inputs."""
    pixel_control: bool = True
    """Learn, from replay, which actions would change each part of the image most."""
    reward_prediction: bool = True
    """Learn, from replay, the sign of the reward that follows three frames."""
    segmentation: Literal["none", "encoder", "lstm"] = "none"
    """What feeds a head that learns each pixel's class."""
    reward_scale: Positive = 1.0
    """Rewards are multiplied by this and then clipped, for the input and for every loss alike."""
    reward_clip: tuple[Annotated[float, Field(le=0)], NonNegative] | None = (-1.0, 1.0)
    """The range of a scaled reward. Reported returns are always the environment's own."""

    def __post_init__(self) -> None:
        if self.dropout and self.encoder != "erfnet":
            raise UserError("only ERFNet's blocks have dropout; set encoder=erfnet, or dropout=0")


@settings
class UnrealTraining(UnrealDesign):
    """Advantage actor-critic on synchronous actors. Losses are sums over an actor's steps."""

    steps: Count = 200_000
    """Environment steps, summed over the actors."""
    num_envs: Size = 8
    """The number of actors, which are stepped together."""
    rollout: Size = 20
    """Steps of each actor between updates."""
    discount: Share = 0.99
    """The discount for each step."""
    entropy_weight: NonNegative = 0.01
    """The weight of the entropy bonus."""
    final_entropy_weight: Share = 1.0
    """The share of `entropy_weight` left at the end; it falls linearly."""
    initialisation: Literal["he", "uniform"] = "he"
    """How weights start. `uniform`, within ±1/√inputs, is the original's and learns more slowly."""
    standardise: bool = True
    """Standardise images by the first rollout's statistics. The original scales them to [0, 1]."""
    value_replay: bool = True
    """Learn values from replayed steps, as well as from each rollout."""
    auxiliary_tasks: bool = True
    """False switches off pixel control, reward prediction and value replay together."""
    pixel_control_weight: NonNegative = 0.05
    """The weight of the pixel-control loss."""
    pixel_control_discount: Share = 0.9
    """The discount of pixel changes for each step."""
    reward_prediction_weight: NonNegative = 1.0
    """The weight of the reward-prediction loss, which does not shrink when rewards are small."""
    value_replay_weight: NonNegative = 1.0
    """The weight of the value-replay loss. It is a mean over `replay_runs`, and noisy with few."""
    segmentation_weight: NonNegative = 1.0
    """The weight of the segmentation loss."""
    segmentation_frames: Size = 16
    """Frames of each rollout that segmentation learns from. Neighbouring frames are much alike."""
    class_weights: dict[str, NonNegative] = Field(default_factory=dict)
    """The weight of a class's pixels in the segmentation loss, by its name; by default 1."""
    replay_size: Annotated[int, Field(gt=0, le=1_000_000)] = 8000
    """Steps kept for replay, of all actors together. With 84 by 84 images, each takes 42 kB."""
    replay_runs: Size = 8
    """Runs replayed in an update for pixel control, and as many others for value replay."""
    replay_steps: Size = 20
    """The number of steps in a replayed run."""
    reward_samples: Size = 8
    """Samples in an update for reward prediction."""
    optimiser: Literal["adam", "rmsprop"] = "adam"
    """`rmsprop` is the original's, with its epsilon of 0.1 under the root."""
    learning_rate: Positive = 7e-4
    """The learning rate at the start. It falls linearly to zero."""
    max_gradient_norm: Positive = 40.0
    """A gradient with a larger norm is scaled down to this one."""
    bfloat16: bool = False
    """Run hidden layers in bfloat16: faster where the processor has it, far slower where not."""
    reports: Count = 10
    """How many times training logs its curves and saves a checkpoint."""
    validation_episodes: Index = 32
    """The best checkpoint is chosen on this many validation episodes; 0 keeps the last."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay_size < (least := self.num_envs * max(self.rollout, self.replay_steps)):
            raise UserError(f"replay_size must hold a rollout and a run of each actor: {least}")

    def settled(self) -> Self:
        """These settings, with the three auxiliary tasks switched off if `auxiliary_tasks` is."""
        if self.auxiliary_tasks:
            return self
        return dataclasses.replace(
            self, pixel_control=False, reward_prediction=False, value_replay=False
        )
