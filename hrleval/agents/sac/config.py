"""The settings under `agent.training` for flat SAC, and their presets."""

from hrleval.agents.hsd3.config import HUMANOID_SAC, WALKER_SAC, NetworkKind, Shaping, Widths
from hrleval.protocols.training import SacSettings
from hrleval.settings import BatchSize, Count, ReplaySize, Share, Slots, settings

METHOD = "sac"

_PAPER = {"networks": "d2rl", "hidden": [256] * 4}
PRESETS = {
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
class SacTraining(Shaping):
    """Training on the task's own reward, or on one that is shaped as for HSD-3's high level."""

    networks: NetworkKind = "scaled"
    """`scaled` reads the benchmark's robots at about unit size, and any other observation as it is.

    `d2rl` is the HSD-3 code's network, in which every layer reads the whole raw input.
    """
    hidden: Widths = (256, 256)
    """Layer widths of the policy and of its critics."""
    validation_episodes: Count = 64
    """The best of the periodic checkpoints is chosen on this many episodes kept for that alone."""
    reports: Count = 20
    """How many times training logs its curves and saves a checkpoint."""
    sac: FlatSac = FlatSac()
    """The SAC that trains the policy."""
