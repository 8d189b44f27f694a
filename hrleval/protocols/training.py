"""Settings of the shared learners, and of the job that a method's trainer is handed."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BeforeValidator

from hrleval.errors import unknown
from hrleval.protocols import EnvContext, EnvSettings
from hrleval.protocols.envs import Physics
from hrleval.protocols.families import TaskFamily
from hrleval.settings import (
    BatchSize,
    Count,
    Index,
    NonNegative,
    Positive,
    ReplaySize,
    Settings,
    Share,
    Slots,
    settings,
)

SNAPSHOTS = "snapshots"


@settings
class SacSettings(Settings):
    """Soft actor-critic (Haarnoja et al., 2018) with n-step returns."""

    steps: Count = 1_000_000
    """Environment steps, summed over the simulations."""
    num_envs: Slots = 128
    """Simulations stepped together."""
    warmup: Index = 10_000
    """Steps of uniform random actions before the first update."""
    updates: Count = 4
    """Updates of the critics in each round of updates."""
    update_interval: Count = 1
    """Steps of the whole batch from one round of updates to the next."""
    batch_size: BatchSize = 512
    """Transitions in an update."""
    actor_interval: Count = 2
    """Updates of the critics for each update of the actor, entropy weight and target critics."""
    replay_size: ReplaySize = 1_000_000
    """Transitions kept in the replay buffer."""
    n_step: Count = 3
    """Rewards summed before bootstrapping."""
    discount: Share = 0.975
    """The discount for each environment step."""
    polyak: Share = 0.02
    """How far the target critics move towards the critics each time."""
    learning_rate: Positive = 6e-4
    """Adam's learning rate for the actor."""
    critic_learning_rate: Positive | None = None
    """The learning rate of the critics; by default the actor's."""
    temperature_learning_rate: Positive | None = None
    """The learning rate of the entropy weight; by default the actor's."""
    final_learning_rate: Share = 1.0
    """The share of the learning rate left at the end; it falls linearly."""
    initial_temperature: Positive = 0.1
    """The entropy weight, which is then tuned towards an entropy of -1 per action."""
    bfloat16: bool = False
    """Run hidden layers in bfloat16: faster where the processor has it, far slower where not."""


@settings
class PpoSettings(Settings):
    """Proximal policy optimisation (Schulman et al., 2017). A step is one action of the policy."""

    steps: Count = 1_000_000
    """Steps, summed over the simulations."""
    num_envs: Slots = 128
    """Simulations stepped together."""
    horizon: BatchSize = 32
    """Steps of each simulation between updates."""
    epochs: Count = 5
    """Passes over each rollout."""
    minibatches: Count = 8
    """Gradient steps in a pass."""
    discount: Share = 0.97
    """The discount for each step."""
    gae_lambda: Share = 0.9
    """The lambda of generalised advantage estimation."""
    clip: Positive = 0.2
    """How far from 1 the probability ratio is rewarded."""
    entropy_weight: NonNegative = 0.003
    """The weight of the entropy bonus."""
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    max_gradient_norm: Positive = 1.0
    """A gradient with a larger norm is scaled down to this one."""
    learning_rate: Positive = 8e-4
    """Adam's learning rate at the start."""
    final_learning_rate: Share = 0.1
    """The share of the learning rate left at the end; it falls linearly."""


def with_presets(presets: Mapping[str, Mapping[str, Any]]) -> BeforeValidator:
    """Let a field of training settings take the key `preset`, which is `quick` by default.

    The preset of that name supplies every value that the user does not give.
    """

    def fill(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        own = dict(given)
        if (name := str(own.pop("preset", "quick"))) not in presets:
            raise unknown("preset", name, presets)
        return merged(presets[name], own)

    return BeforeValidator(fill)


def merged(base: Any, changes: Any) -> Any:
    """Lay `changes` over `base`, merging nested dictionaries key by key."""
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}


@dataclass(frozen=True)
class TrainingJob:
    """What `command=train` hands to a method's trainer."""

    env: EnvSettings
    """The task. A task family is narrowed to its training split, so no test task is trained on."""
    train_seed: int
    """Seeds the weights, the exploration and the training episodes."""
    folder: Path
    """The run folder, for checkpoints and snapshots."""
    log: Callable[[str, int, Mapping[str, float]], None]
    """Records figures, given the stage's name and the environment steps so far."""
    device: str
    """Where networks are trained: `cpu` or `cuda[:N]`."""
    threads: int
    """The cores that simulators and learner may use."""
    physics: Physics = "cpu"
    """The back end that the training episodes are simulated on."""
    repeatable: bool = True
    """Whether Warp must sum in a fixed order, which is slower."""

    def __post_init__(self) -> None:
        if isinstance(self.env, TaskFamily):
            object.__setattr__(self, "env", self.env.once_each("train"))

    @property
    def latest(self) -> Path:
        """Where a trainer saves its newest checkpoint before it logs, as `BestCheckpoint` does.

        In a sweep each is kept, and becomes a point of the report's learning curves.
        """
        return self.folder / "latest.safetensors"

    def env_context(self, num_slots: int) -> EnvContext:
        """Return what builds an environment for this many training episodes at once."""
        return EnvContext(
            num_slots,
            self.threads,
            physics=self.physics,
            repeatable=self.repeatable,
            device=self.device,
        )

    def snapshot(self, stage: str) -> Path:
        """Where a stage keeps what it needs to resume, until the whole job is complete."""
        return self.folder / SNAPSHOTS / f"{stage}.pt"


class Trainable(ABC):
    """Agent settings that `command=train` accepts."""

    @abstractmethod
    def check_trainable(self, env: EnvSettings) -> None:
        """Raise a `UserError` for a bad pairing or a bad file, before the run folder is created."""

    def refuse_code(self, env: EnvSettings) -> None:  # noqa: B027
        """Refuse files that name code to run. It is not called under `trust=true`."""

    @abstractmethod
    def train(self, job: TrainingJob) -> Path:
        """Train an agent, and return its checkpoint in `job.folder`."""

    def trained(self, checkpoint: Path) -> Any:
        """The settings that evaluate `checkpoint`, which `train` has written."""
        return dataclasses.replace(self, checkpoint=checkpoint)  # type: ignore[type-var]
