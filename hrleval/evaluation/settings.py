"""What a job evaluates, and how."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, InstanceOf

from hrleval.errors import UserError
from hrleval.evaluation.episodes import seeded_episodes
from hrleval.protocols import AgentSettings, EnvSettings, Episode, PerturbationSettings
from hrleval.settings import Count, Index, Settings, Target, settings

MAX_EPISODES = 100_000_000
MAX_SLOTS = 65_536
MAX_THREADS = 1024


def _check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise UserError(f"'{device}' is not auto, cpu or cuda[:N]")
    return device


Device = Annotated[str, AfterValidator(_check_device)]
Threads = Annotated[int, Field(gt=0, le=MAX_THREADS)] | Literal["auto"]
AnyAgent = Annotated[InstanceOf[AgentSettings], Target]
AnyEnv = Annotated[InstanceOf[EnvSettings], Target]
AnyPerturbation = Annotated[InstanceOf[PerturbationSettings], Target]


@settings
class Evaluation(Settings):
    """One agent on one environment, over a fixed list of episodes."""

    agent: AnyAgent
    """Who plays."""
    env: AnyEnv
    """Where."""
    perturbation: AnyPerturbation | None = None
    """What is done to them."""
    also: dict[str, AnyPerturbation] = Field(default_factory=dict)
    """More perturbations, applied after `perturbation` in the alphabetical order of their keys."""

    episodes: Annotated[int, Field(gt=0, le=MAX_EPISODES)] = 50
    """How many episodes to play."""
    seed: Index = 0
    """Which ones: episode i has a seed derived from this and i, the same for every agent."""
    episode_seeds: (
        Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(min_length=1)] | None
    ) = None
    """The seeds for the environment's `reset`, literally, in place of `episodes` and `seed`."""
    max_steps: Count | None = None
    """The episode's step limit; by default the environment's."""

    method: str | None = None
    """Label: the method that trained the agent; by default what its checkpoint says."""
    train_seed: Index | None = None
    """Label: the training run, likewise."""
    train_step: Index | None = None
    """Label: how long it had trained, likewise."""
    name: str | None = None
    """A name for this run."""

    num_envs: Annotated[int, Field(gt=0, le=MAX_SLOTS)] | Literal["auto"] = "auto"
    """Episodes played at once. It changes the speed, not the episodes."""
    threads: Threads = "auto"
    """Cores for the simulators; `auto` is all that this process may use."""
    device: Device = "auto"
    """Where networks run: `cpu`, `cuda[:N]`, or `auto` for a GPU if there is one."""
    physics: Literal["cpu"] = "cpu"
    """The physics back end."""
    trust: bool = False
    """Allow files that can run code when they are loaded."""

    def __post_init__(self) -> None:
        repeated = [seed for seed, count in Counter(self.episode_seeds or ()).items() if count > 1]
        if repeated:
            raise UserError(f"episode_seeds repeats {repeated[0]}, which would count it twice")

    @property
    def planned(self) -> int:
        """The number of episodes."""
        return len(self.episode_seeds) if self.episode_seeds else self.episodes

    def episode_list(self) -> Iterator[Episode]:
        if self.episode_seeds:
            return itertools.starmap(Episode, enumerate(self.episode_seeds))
        return itertools.islice(seeded_episodes(self.seed), self.episodes)

    def perturbations(self) -> dict[str, PerturbationSettings]:
        """By config key, in the order in which they apply."""
        first = {"perturbation": self.perturbation} if self.perturbation else {}
        return first | {f"also.{key}": self.also[key] for key in sorted(self.also)}
