"""Settings of HSD-3's two stages of training."""

from typing import Annotated, Literal

from pydantic import Field

from hrleval.errors import UserError
from hrleval.protocols.training import PpoSettings, SacSettings
from hrleval.settings import (
    BatchSize,
    Count,
    Layers,
    NonNegative,
    Positive,
    ReplaySize,
    Settings,
    Share,
    Slots,
    settings,
)

NetworkKind = Literal["scaled", "d2rl"]
"""Plain layers on chosen, scaled inputs; or the original's, which all read the whole raw input."""
Widths = Annotated[Layers, Field(min_length=1)]


@settings
class SkillSac(SacSettings):
    """SAC, with the skill's defaults."""

    steps: Count = 4_000_000
    final_learning_rate: Share = 0.3


@settings
class HighLevelPpo(PpoSettings):
    """PPO, with the high level's defaults."""

    steps: Count = 3_600_000
    epochs: Count = 4
    minibatches: Count = 4
    discount: Share = 0.99
    entropy_weight: NonNegative = 0.0
    learning_rate: Positive = 3e-4


@settings
class HighLevelSac(SacSettings):
    """SAC summed over subsets, with defaults for a processor. A step is the robot's."""

    num_envs: Slots = 64
    updates: Count = 2
    batch_size: BatchSize = 128
    replay_size: ReplaySize = 300_000
    discount: Share = 0.99
    learning_rate: Positive = 1e-3
    initial_temperature: Positive = 0.02
    subset_learning_rate: Positive | None = None
    """For the choice of subset; by default the goal policy's."""
    goal_weights: Literal["own", "shared", "both"] = "both"
    """Whether the critic reads a goal by its subset's own weights, common ones, or their sum."""

    def __post_init__(self) -> None:
        if self.n_step != SacSettings.n_step:
            raise UserError("n_step has no effect here: a return runs up to the next decision")


@settings
class BanditRecipe(Settings):
    """How HSD-Bandit draws each training episode's subset."""

    window: Count = 500
    """The latest episodes that it goes by."""
    explore: Share = 0.5
    """The chance of a uniform draw, in place of the highest upper bound."""


@settings
class SkillRecipe(Settings):
    """Pre-training the skill on random goals, on an empty floor."""

    networks: NetworkKind = "scaled"
    """With `scaled`, the Walker's batches are mirrored too."""
    hidden: Widths = (256, 256)
    """Layer widths of the skill and of its critics."""
    reward: Literal["dense", "distance"] = "dense"
    """Nearness and speed; or the original's fall in distance, where reaching a goal ends it."""
    control_cost: NonNegative = 0.001
    """Under `distance`, the cost of the action's squared length."""
    goal_steps: Count = 72
    """How long a goal lasts."""
    short_share: Share = 0.5
    """The share of goals that are cut short, as they will be under a high level."""
    short_steps: tuple[Count, Count] = (5, 30)
    """The range of a short goal's length."""
    cruise_share: Share = 0.6
    """The share of the time in which every goal says to keep moving forwards, as on a course.

    Independent goals turn the robot round before it gathers speed, so it would never learn to run.
    Only the built-in goal spaces have a way forwards.
    """
    cruise_steps: tuple[Count, Count] = (5, 15)
    """The range of such a goal's length."""
    spell_steps: Count = 200
    """How long the robot cruises, or does not, before that is drawn again."""
    goals_per_reset: Count = 100
    """Between goals the robot carries on, until it falls or has had this many."""
    top_speed: Positive = 3.5
    """Speed towards a displacement goal is paid up to this, in the feature's units a second."""
    sac: SkillSac = SkillSac()
    """The learner."""


@settings
class HighLevelRecipe(Settings):
    """Training the high level on the task, over the frozen skill."""

    learner: Literal["ppo", "sac"] = "ppo"
    """The original's SAC needs fewer steps, and PPO far less time for each."""
    networks: NetworkKind = "scaled"
    """How the networks read the observation."""
    hidden: Widths = (256, 256)
    """Layer widths of the subset, goal and value networks."""
    initial_log_std: float = -1.0
    """Of PPO's goal, before its tanh."""
    progress_reward: NonNegative = 0.2
    """Shaping, in training only: paid for each metre forwards, in a built-in goal space."""
    fall_penalty: NonNegative = 3.0
    """Shaping, in training only: taken on `fell_over`, on top of the task's own penalty."""
    nearness_reward: NonNegative = 0.0
    """Shaping, in training only: times `info["nearness"]`, which GoalWall and PoleBalance give."""
    reward_scale: Positive = 1.0
    """The shaped reward is multiplied by this, so that values stay near unit size."""
    validation_episodes: Count = 64
    """The best of the periodic checkpoints is chosen on this many episodes kept for that alone."""
    ppo: HighLevelPpo = HighLevelPpo()
    """Under `learner=ppo`; one of its steps is a decision."""
    sac: HighLevelSac = HighLevelSac()
    """Under `learner=sac`."""
    bandit: BanditRecipe = BanditRecipe()
    """Under `agent=hsd_bandit`."""


@settings
class Recipe(Settings):
    """The skill is trained first, then the high level."""

    skill: SkillRecipe = SkillRecipe()
    """The first stage."""
    high_level: HighLevelRecipe = HighLevelRecipe()
    """The second stage."""
    reports: Count = 20
    """How often each stage logs its curves and saves a checkpoint."""
    count_skill_steps: bool = True
    """Whether `train_step` includes the skill's steps, or starts at 0 with the high level."""
