"""Settings of UNREAL's network, and of its training."""

import dataclasses
from typing import Annotated, Literal, Self

from pydantic import Field

from hrleval.errors import UserError
from hrleval.settings import Count, Index, NonNegative, Positive, Settings, Share, settings

MAX_SIZE = 4096
Size = Annotated[int, Field(gt=0, le=MAX_SIZE)]


@settings
class Design(Settings):
    """What a user chooses of the network, and of how it is told rewards."""

    encoder: Literal["plain", "erfnet"] = "plain"
    """The paper's two convolutions, or ERFNet's encoder (Romera et al., 2018)."""
    hidden: Size = 256
    """Width of the embedding and of the LSTM."""
    layer_norm: bool = True
    """Normalise the embedding. The original does not; under Adam it can then swamp the LSTM."""
    lstm: bool = True
    """Without it, a plain layer takes the same inputs."""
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


@settings
class Recipe(Design):
    """Advantage actor-critic on synchronous actors. Losses are sums over an actor's steps."""

    steps: Count = 200_000
    """Environment steps, summed over the actors."""
    num_envs: Size = 8
    """Actors, stepped together."""
    rollout: Size = 20
    """Steps of each actor between updates."""
    discount: Share = 0.99
    """Per step."""
    entropy_weight: NonNegative = 0.01
    """Of the entropy bonus."""
    final_entropy_weight: Share = 1.0
    """The share of that weight left at the end; it falls linearly."""
    initialisation: Literal["he", "uniform"] = "he"
    """`uniform` is the original's, within 1 over the root of a layer's inputs; it starts slowly."""
    standardise: bool = True
    """Centre and scale images as in the first rollout, where the original keeps them in [0, 1]."""
    value_replay: bool = True
    """Learn values from replay too."""
    auxiliary_tasks: bool = True
    """False switches off pixel control, reward prediction and value replay together."""
    pixel_control_weight: NonNegative = 0.05
    """Of that task's loss."""
    pixel_control_discount: Share = 0.9
    """Of pixel changes, per step."""
    reward_prediction_weight: NonNegative = 1.0
    """Of that task's loss, which unlike the policy's does not shrink when rewards are small."""
    value_replay_weight: NonNegative = 1.0
    """Of that task's loss, a mean over `replay_runs`: with fewer than actors, it is noisier."""
    segmentation_weight: NonNegative = 1.0
    """Of that head's loss."""
    segmentation_frames: Size = 16
    """Frames of each rollout that the head learns from; neighbours are much alike."""
    class_weights: dict[str, NonNegative] = Field(default_factory=dict)
    """What a class's pixels count for in that loss, by its name; otherwise 1."""
    replay_size: Annotated[int, Field(gt=0, le=1_000_000)] = 8000
    """Steps kept, of all actors together; each takes 42 kB."""
    replay_runs: Size = 8
    """Runs replayed in an update for pixel control, and as many others for value replay."""
    replay_steps: Size = 20
    """The length of such a run."""
    reward_samples: Size = 8
    """Samples in an update for reward prediction."""
    optimiser: Literal["adam", "rmsprop"] = "adam"
    """`rmsprop` is the original's, with its epsilon of 0.1 under the root."""
    learning_rate: Positive = 7e-4
    """It falls linearly to zero."""
    max_gradient_norm: Positive = 40.0
    """Gradients are scaled down to this."""
    bfloat16: bool = False
    """Run hidden layers in bfloat16: faster where the processor has it, far slower where not."""
    reports: Count = 10
    """How often curves are logged and a checkpoint is judged."""
    validation_episodes: Index = 32
    """The best of those checkpoints is chosen on this many episodes; 0 keeps the last."""

    def __post_init__(self) -> None:
        if self.replay_size < (least := self.num_envs * max(self.rollout, self.replay_steps)):
            raise UserError(f"replay_size must hold a rollout and a run of each actor: {least}")

    def settled(self) -> Self:
        """With `auxiliary_tasks` applied to the three switches."""
        if self.auxiliary_tasks:
            return self
        return dataclasses.replace(
            self, pixel_control=False, reward_prediction=False, value_replay=False
        )
