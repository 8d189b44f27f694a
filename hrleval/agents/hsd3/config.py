"""The settings under `agent.training` for HSD-3's two stages of training, and their presets."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hrleval.errors import UserError
from hrleval.protocols.training import PpoSettings, SacSettings, merged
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

METHOD = "hsd3"
METHODS = (METHOD, "sd", "hsd_bandit")
"""The methods whose checkpoints hold a skill."""

NetworkKind = Literal["scaled", "d2rl"]
"""`scaled` networks read chosen inputs at about unit size. In the original's `d2rl` networks, every
layer reads the whole raw input."""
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
    """SAC summed over subsets, with defaults that suit a CPU. Its steps are the robot's."""

    num_envs: Slots = 64
    updates: Count = 2
    batch_size: BatchSize = 128
    replay_size: ReplaySize = 300_000
    discount: Share = 0.99
    learning_rate: Positive = 1e-3
    initial_temperature: Positive = 0.02
    subset_learning_rate: Positive | None = None
    """The learning rate of the choice of subset; by default the goal policy's."""
    goal_weights: Literal["own", "shared", "both"] = "both"
    """Whether the critic reads a goal by its subset's own weights, common ones, or their sum."""

    def __post_init__(self) -> None:
        if self.n_step != SacSettings.n_step:
            raise UserError("n_step has no effect here: a return runs up to the next decision")


@settings
class BanditSettings(Settings):
    """How HSD-Bandit draws each training episode's subset."""

    window: Count = 500
    """How many of the latest episodes the bandit ranks the subsets by."""
    explore: Share = 0.5
    """The chance that the bandit draws a subset uniformly, and not by the highest upper bound."""


@settings
class SkillTraining(Settings):
    """Pre-training the skill on random goals, on an empty floor."""

    networks: NetworkKind = "scaled"
    """`scaled`, which also mirrors half of the Walker's batches, or the original's `d2rl`."""
    hidden: Widths = (256, 256)
    """Layer widths of the skill and of its critics."""
    reward: Literal["dense", "distance"] = "dense"
    """`dense` pays for nearness to the goal and for speed.

    `distance` is the original's: it pays for the fall in distance, and a goal ends when reached.
    """
    control_cost: NonNegative = 0.001
    """Under `distance`, the cost of the action's squared length."""
    goal_steps: Count = 72
    """How many steps a goal lasts."""
    short_share: Share = 0.5
    """The share of goals that are cut short, as they will be under a high level."""
    short_steps: tuple[Count, Count] = (5, 30)
    """The fewest and the most steps that a short goal lasts."""
    cruise_share: Share = 0.6
    """The share of the time in which every goal says to keep moving forwards, as on a course.

    Independent goals turn the robot round before it gathers speed, so it would never learn to run.
    Only the built-in goal spaces have a way forwards.
    """
    cruise_steps: tuple[Count, Count] = (5, 15)
    """The fewest and the most steps that a goal lasts while the robot cruises."""
    spell_steps: Count = 200
    """Steps after which it is drawn again whether the robot cruises."""
    goals_per_reset: Count = 100
    """Between goals the robot carries on, until it falls or has had this many."""
    top_speed: Positive = 3.5
    """Speed towards a displacement goal is paid up to this, in the feature's units a second."""
    sac: SkillSac = SkillSac()
    """The SAC that trains the skill."""


@settings
class Shaping(Settings):
    """What is added to a task's reward in training. Evaluation always scores the task's own."""

    progress_reward: NonNegative = 0.0
    """Shaping, in training only: paid for each metre forwards, on the benchmark's robots."""
    fall_penalty: NonNegative = 0.0
    """Shaping, in training only: taken on `fell_over`, on top of the task's own penalty."""
    nearness_reward: NonNegative = 0.0
    """Shaping, in training only: times `info["nearness"]`, which GoalWall and PoleBalance give."""
    reward_scale: Positive = 1.0
    """The shaped reward is multiplied by this, so that values stay near unit size."""


@settings
class HighLevelTraining(Shaping):
    """Training the high level on the task, over the frozen skill."""

    learner: Literal["ppo", "sac"] = "ppo"
    """`sac` is the original's learner and needs fewer steps; `ppo` takes far less time for each."""
    networks: NetworkKind = "scaled"
    """`scaled` reads chosen inputs at about unit size; `d2rl` is the original's network."""
    hidden: Widths = (256, 256)
    """Layer widths of the subset, goal and value networks."""
    initial_log_std: float = -1.0
    """The first log standard deviation of PPO's goal, before its tanh."""
    progress_reward: NonNegative = 0.2
    fall_penalty: NonNegative = 3.0
    validation_episodes: Count = 64
    """The best of the periodic checkpoints is chosen on this many episodes kept for that alone."""
    ppo: HighLevelPpo = HighLevelPpo()
    """The learner under `learner=ppo`. One of its steps is a decision."""
    sac: HighLevelSac = HighLevelSac()
    """The learner under `learner=sac`."""
    bandit: BanditSettings = BanditSettings()
    """The bandit of `agent=hsd_bandit`."""


@settings
class Hsd3Training(Settings):
    """The skill is trained first, then the high level."""

    skill: SkillTraining = SkillTraining()
    """The first stage, which trains the skill. `agent.skill` skips it."""
    high_level: HighLevelTraining = HighLevelTraining()
    """The second stage, which trains the high level."""
    reports: Count = 20
    """How many times each stage logs its curves and saves a checkpoint."""
    count_skill_steps: bool = True
    """Whether `train_step` includes the skill's steps, or starts at 0 with the high level."""


# `agent.training.preset`: `quick` is the defaults above, and the others are the original's configs.
# A round of `updates` follows every `update_interval * num_envs` environment steps.
_SAC = {
    "actor_interval": 1,
    "polyak": 0.005,
    "final_learning_rate": 1.0,
    "temperature_learning_rate": 1e-4,
    "updates": 50,
}
WALKER_SAC = _SAC | {
    "steps": 10_000_000,
    "num_envs": 1,
    "update_interval": 50,
    "batch_size": 256,
    "replay_size": 1_000_000,
    "warmup": 1_000,
    "discount": 0.99,
    "learning_rate": 3e-4,
}
HUMANOID_SAC = WALKER_SAC | {
    "steps": 100_000_000,
    "num_envs": 5,
    "update_interval": 100,
    "batch_size": 512,
    "replay_size": 2_000_000,
    "warmup": 10_000,
}

_WALKER_SKILL = {
    "networks": "d2rl",
    "hidden": [1024] * 4,
    "reward": "distance",
    "control_cost": 0.001,
    "short_share": 0,
    "cruise_share": 0,
    "sac": _SAC
    | {
        "steps": 50_000_000,
        "num_envs": 20,
        "update_interval": 50,
        "batch_size": 256,
        "replay_size": 3_000_000,
        "warmup": 10_000,
        "n_step": 1,
        "discount": 1 - 1 / 72,
        "learning_rate": 1e-4,
    },
}
_HUMANOID_SKILL = merged(
    _WALKER_SKILL,
    {"control_cost": 0, "sac": {"steps": 250_000_000, "update_interval": 250, "batch_size": 1024}},
)
_HIGH_LEVEL = {
    "learner": "sac",
    "networks": "d2rl",
    "hidden": [256] * 4,
    "progress_reward": 0,
    "fall_penalty": 0,
    "sac": {"initial_temperature": 1.0},
}


def _presets(walker: dict[str, Any], humanoid: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A method's presets, given what is particular to its high level's SAC on each robot."""

    def preset(skill: dict[str, Any], sac: dict[str, Any]) -> dict[str, Any]:
        return {"skill": skill, "high_level": merged(_HIGH_LEVEL, {"sac": sac})}

    return {
        "quick": {},
        "paper": preset(_WALKER_SKILL, WALKER_SAC | walker),
        "paper_humanoid": preset(_HUMANOID_SKILL, HUMANOID_SAC | humanoid),
    }


_OWN_WEIGHTS = {"goal_weights": "own", "critic_learning_rate": 1e-4}
_SHARED_WEIGHTS = {"goal_weights": "shared"}
_SHARED_AND_SLOWER = _SHARED_WEIGHTS | {"learning_rate": 1e-4}
_TEN_ENVS = {"num_envs": 10, "warmup": 31_000}

HSD3_PRESETS = _presets(_OWN_WEIGHTS, _OWN_WEIGHTS | {"subset_learning_rate": 1e-4})
SD_PRESETS = _presets(_SHARED_WEIGHTS, _SHARED_AND_SLOWER)
BANDIT_PRESETS = _presets(
    _SHARED_WEIGHTS | _TEN_ENVS | {"update_interval": 5},
    _SHARED_AND_SLOWER | _TEN_ENVS | {"update_interval": 50},
)
