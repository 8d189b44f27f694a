"""What the loop asks of environments, agents, perturbations and loggers.

A batch has `num_slots` slots, each playing one episode at a time. Every method takes `slots`,
the ascending indices of those concerned, and arrays with one row for each of them. Nobody writes
into an array that was handed over, in either direction.

Each part comes as a pair: light settings, which a YAML file names and which import nothing heavy
until `build` is called, and the running object.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias

from gymnasium import Space

from hrleval.errors import UserError
from hrleval.settings import Part, to_config
from hrleval.trees import Array, Tree

Columns: TypeAlias = Mapping[str, Array]
Reduction: TypeAlias = Literal["last", "sum", "max"]


@dataclass(frozen=True, slots=True)
class Episode:
    """One episode to play. All of its randomness follows from `seed`."""

    index: int
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)
    """Reset options for the environment: a task, a route, a weather."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """Perturbation settings for this episode alone, by config key: `{"perturbation.std": 0.3}`."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Columns to add to the episode's row."""


# Environments


@dataclass(frozen=True, slots=True)
class Step:
    """What one step of a batch gave."""

    observation: Tree
    reward: Array
    terminated: Array
    truncated: Array | None = None
    """Endings that the environment makes for other reasons; the loop applies `max_steps`."""
    info: Columns = field(default_factory=dict)
    """Numbers or flags; NaN in a row whose simulator did not report that entry."""
    errors: Mapping[int, str] = field(default_factory=dict)
    """The cause, by slot, where the simulator failed in this step or in the reset before it."""


class EnvBatch(ABC):
    """Many simulators that are reset explicitly and stepped together."""

    observation_space: Space[Any]
    action_space: Space[Any]
    num_slots: int
    max_steps: int | None
    """The environment's own step limit."""
    fps: float
    """Steps per second of simulated time."""
    metrics: Mapping[str, Reduction] = {}
    """Entries of `Step.info` that always become columns, and how each is reduced over steps."""

    @abstractmethod
    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Start these episodes and return their first observations."""

    @abstractmethod
    def step(self, slots: Array, action: Array) -> Step:
        """Advance these slots only. A finished slot stays as it is until it is reset."""

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        """Give physical parameters, such as `mass.torso`, to the episodes about to be reset.

        `scale` multiplies nominal values and `values` replaces them; whatever is not named goes
        back to nominal. A name that would change nothing is a `UserError`, even with no slots.
        """
        raise UserError("this environment has no physical parameters to change")

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        """Hold a force (n, 3), in newtons, on a body until the next push or reset.

        `None` is the robot's root. An unknown body is a `UserError`, even with no slots.
        """
        raise UserError("this environment has no bodies to push")

    def render(self, slot: int) -> Array:
        """A picture (height, width, 3) of the slot as it is now."""
        raise UserError("this environment cannot be drawn")

    def close(self) -> None:  # noqa: B027
        """Release processes and graphics contexts."""


def available_cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class EnvContext:
    """What a job asks of its environment."""

    num_slots: int
    threads: int = field(default_factory=available_cores)
    """Cores to use, as threads or worker processes."""
    info_keys: tuple[str, ...] = ()
    """Entries of `Step.info` that the user wants beyond the environment's own `metrics`."""
    render: bool = False
    """Whether `render` will be called."""


class EnvSettings(Part, ABC):
    """Chooses an environment."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Names the task in tables and finds shipped checkpoints: `WalkerHurdles`, `Hopper-v5`."""

    @property
    def preferred_slots(self) -> int:
        """The batch size past which this environment gets no faster: `num_envs=auto`."""
        return 256

    @property
    def overlaps(self) -> bool:
        """Whether two batches may step in two threads, and spend little of a step in Python."""
        return False

    @property
    def expected_columns(self) -> tuple[str, ...]:
        """Columns that these settings ask for by name, so that their absence is a mistake."""
        return ()

    def identity(self) -> dict[str, Any]:
        """All that decides its episodes, as JSON. Rows are mixed only where this is the same."""
        return to_config(self)

    def for_agent(self, provenance: Provenance) -> Self:
        """These settings, with what the user left open taken from the agent's checkpoint."""
        return self

    @abstractmethod
    def build(self, context: EnvContext) -> EnvBatch: ...


# Agents


@dataclass(frozen=True)
class Provenance:
    """What an agent's files say about it. Nothing here is guessed."""

    method: str | None = None
    train_seed: int | None = None
    train_step: int | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    """Every file that the agent reads, by role; the weights are `checkpoint`."""
    env_id: str | None = None
    """The Gymnasium id that it was trained on, which may be a retired one."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    env_wrappers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Training wrappers that only the environment can apply, with their arguments: `atari`."""


@dataclass(frozen=True)
class AgentContext:
    """The job that an agent is built for."""

    env_name: str
    observation_space: Space[Any]
    action_space: Space[Any]
    num_slots: int
    max_steps: int | None = None
    """The environment's own step limit, whatever limit the job sets."""
    device: str = "cpu"
    trust: bool = False
    """Whether files that can run code may be loaded."""


class Agent(ABC):
    """Acts on a batch, and owns its memory, preprocessing and random streams per slot."""

    options: Sequence[str] = ()
    """Names for the values of the `option` diagnostic."""
    observation_scale: Tree | None = None
    """What the agent's normaliser divides each entry of the observation by, if it has one."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """Forget these slots' past, and seed their streams."""

    @abstractmethod
    def act(self, slots: Array, observation: Tree) -> Array: ...

    def observe(self, slots: Array, action: Array, reward: Array) -> None:  # noqa: B027
        """Be told the action that was executed, and its reward."""

    def diagnostics(self, slots: Array) -> Columns:
        """What lay behind the last actions.

        Observers understand `option`, `decided`, `goal`, `achieved`, `value` and `policy`.
        """
        return {}


class AgentSettings(Part, ABC):
    """Chooses an agent."""

    batch_independent: ClassVar[bool] = False
    """Whether, on a CPU, copies built from these settings act alike in any batch and thread."""

    @abstractmethod
    def provenance(self, env_name: str) -> Provenance:
        """Find and describe the agent's files. `env_name` is empty if the user left it open."""

    @abstractmethod
    def build(self, context: AgentContext) -> Agent:
        """Load the agent. Spaces that it cannot act on are a `UserError` that shows both."""


# Perturbations


class Perturbation:
    """Sits between agent and environment. This base class changes nothing."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Prepare for these episodes, before the environment is reset."""

    def observation(self, slots: Array, observation: Tree) -> Tree:
        """What the agent sees; called once for each observation, the first included."""
        return observation

    def action(self, slots: Array, action: Array) -> Array:
        """What the environment executes."""
        return action

    def reward(self, slots: Array, reward: Array, done: Array) -> Array:
        """The reward that the agent is told. The recorded return stays the environment's own."""
        return reward

    def columns(self, slots: Array) -> Columns:
        """Values drawn for these slots' episodes, for their rows."""
        return {}


@dataclass(frozen=True)
class PerturbationContext:
    """Where a perturbation sits."""

    key: str
    """Its place in the config, `perturbation` or `also.NAME`; this names its random stream."""
    env_name: str
    env: EnvBatch
    agent: Agent
    earlier: Sequence[Perturbation] = ()
    """Those that apply before it. An environment keeps only its last dynamics or push."""


class PerturbationSettings(Part, ABC):
    """Chooses a perturbation."""

    def for_env(self, env: EnvSettings) -> Self:
        """These settings, with what they measure on the environment written out for the record."""
        return self

    @abstractmethod
    def build(self, context: PerturbationContext) -> Perturbation: ...


# Loggers


class Logger:
    """Sends one job's results elsewhere. This base class sends nothing."""

    def log(self, values: Mapping[str, float], step: int) -> None:
        """Record a point of a learning curve, against environment steps."""

    def log_run(self, folder: Path) -> None:
        """Record a finished evaluation from its run folder."""


class LoggerSettings(Part, ABC):
    """Chooses a logger."""

    @abstractmethod
    def open(self, folder: Path) -> AbstractContextManager[Logger]:
        """Start logging the job whose manifest is in `folder`."""
