"""Soft actor-critic (Haarnoja et al., 2018) with no hierarchy, on any continuous actions."""

from pathlib import Path
from typing import Annotated

from hrleval import checkpoints
from hrleval.agents.hsd3.presets import HUMANOID_SAC, WALKER_SAC
from hrleval.agents.hsd3.recipe import NetworkKind, Widths
from hrleval.protocols import Agent, AgentContext, EnvSettings
from hrleval.protocols.training import SacSettings, Trainable, TrainingJob, with_presets
from hrleval.settings import BatchSize, Count, ReplaySize, Settings, Share, Slots, settings

METHOD = "sac"

_PAPER = {"networks": "d2rl", "hidden": [256] * 4}
_PRESETS = {
    "quick": {},
    "paper": _PAPER | {"sac": WALKER_SAC | {"n_step": 1}},
    "paper_humanoid": _PAPER | {"sac": HUMANOID_SAC | {"n_step": 1}},
}


@settings
class FlatSac(SacSettings):
    """SAC, with the defaults for a whole task."""

    num_envs: Slots = 64
    batch_size: BatchSize = 256
    replay_size: ReplaySize = 500_000
    discount: Share = 0.99


@settings
class SacRecipe(Settings):
    """Training on the task's own reward."""

    networks: NetworkKind = "scaled"
    """`scaled` knows the benchmark's robots, and leaves any other observation as it is."""
    hidden: Widths = (256, 256)
    """Layer widths of the policy and of its critics."""
    validation_episodes: Count = 64
    """The best of the periodic checkpoints is chosen on this many episodes kept for that alone."""
    reports: Count = 20
    """How often it logs its curves and saves a checkpoint."""
    sac: FlatSac = FlatSac()
    """The learner."""


@settings
class Sac(checkpoints.Checkpointed, Trainable):
    """One network from observations to motor actions."""

    method = METHOD
    batch_independent = True

    checkpoint: Path | None = None
    """Ours, or the HSD-3 code's `checkpoint.pt`; by default the one shipped for the environment."""
    deterministic: bool = True
    """Take the mean action, or sample."""
    training: Annotated[SacRecipe, with_presets(_PRESETS)] = SacRecipe()
    """How `command=train` trains it; `training.preset` is `quick`, `paper` or `paper_humanoid`."""

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.sac.agent import Policy, SacAgent

        policy = Policy.load(self.checkpoint_for(context.env_name), context.observation_space)
        return SacAgent(policy, context, self.deterministic)

    def check_trainable(self, env: EnvSettings) -> None:
        from hrleval.agents.sac.train.flat import check

        check(self, env)

    def train(self, job: TrainingJob) -> Path:
        from hrleval.agents.sac.train.flat import train

        return train(self.training, job)
