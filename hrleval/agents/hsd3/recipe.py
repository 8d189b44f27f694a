"""Settings of HSD-3's two stages of training."""

from hrleval.learning import PpoSettings, SacSettings
from hrleval.settings import Count, NonNegative, Positive, Settings, Share, settings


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
class SkillRecipe(Settings):
    """Pre-training the skill on random goals, on an empty floor."""

    hidden: tuple[Count, ...] = (256, 256)
    """Layer widths of the skill and of its critics."""
    goal_steps: Count = 72
    """How long a goal lasts. Reaching it does not end it."""
    short_share: Share = 0.5
    """The share of goals that are cut short, as they will be under a high level."""
    short_steps: tuple[Count, Count] = (5, 30)
    """The range of a short goal's length."""
    cruise_share: Share = 0.6
    """The share of the time in which every goal says to keep moving forwards, as on a course.

    Independent goals turn the robot round before it gathers speed, so it would never learn to run.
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

    hidden: tuple[Count, ...] = (256, 256)
    """Layer widths of the subset, goal and value networks."""
    initial_log_std: float = -1.0
    """Of the goal, before its tanh."""
    progress_reward: NonNegative = 0.2
    """Shaping, in training only: paid for each unit gained in the first displacement feature."""
    fall_penalty: NonNegative = 3.0
    """Shaping, in training only: taken when the robot falls, on top of the task's own penalty."""
    reward_scale: Positive = 1.0
    """The shaped reward is multiplied by this, so that values stay near unit size."""
    validation_episodes: Count = 64
    """The best of the periodic checkpoints is chosen on this many episodes kept for that alone."""
    ppo: HighLevelPpo = HighLevelPpo()
    """The learner; one of its steps is a decision."""


@settings
class Recipe(Settings):
    """The skill is trained first, then the high level."""

    skill: SkillRecipe = SkillRecipe()
    """The first stage."""
    high_level: HighLevelRecipe = HighLevelRecipe()
    """The second stage."""
    reports: Count = 20
    """How often each stage logs its curves and saves a checkpoint."""
