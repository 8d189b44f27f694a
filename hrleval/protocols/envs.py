"""What the loop asks of an environment."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from gymnasium import Space

from hrleval.errors import UserError
from hrleval.protocols.agents import Provenance
from hrleval.protocols.episodes import Case, Columns, Episode, Reduction
from hrleval.settings import Part, to_config
from hrleval.trees import Array, Tree

Physics: TypeAlias = Literal["cpu", "mjx"]


@dataclass(frozen=True, slots=True)
class Step:
    """What one step of a batch gave."""

    observation: Tree
    reward: Array
    terminated: Array
    truncated: Array | None = None
    """Endings that the environment makes for other reasons; the loop applies `max_steps`."""
    info: Columns = field(default_factory=dict)
    """Numbers or flags; NaN in a row whose simulator did not report that entry.

    Observers understand `success`; `position` (n, 2) after the step, with `start` (n, 2) and
    `shortest_path` in the same units; and, as of when the action was chosen, `obstacle_distance`
    and `mask` (n, height, width), the true class of each pixel of the observation.
    """
    errors: Mapping[int, str] = field(default_factory=dict)
    """The cause, by slot, where the simulator failed in this step or in the reset before it."""
    bystanders: Collection[int] = ()
    """Those of these slots that only went down with another's fault, as in a shared process."""
    flags: Collection[str] = ()
    """Entries of `info` that are flags, but are given as 0, 1 and NaN since some rows lack them."""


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
    action_names: Sequence[str] = ()
    """What each discrete action is called."""
    classes: Sequence[str] = ()
    """Names for the values of `info["mask"]`."""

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


class AsyncEnvBatch(EnvBatch):
    """A batch whose slots come in teams, each of which can go on while the others are at work."""

    worker_slots: Sequence[Array]
    """The slots of each, larger teams first. Slots that would not make it faster are in none."""

    @abstractmethod
    def begin_reset(self, slots: Array, episodes: Sequence[Episode]) -> Callable[[], Tree]:
        """As `reset` without waiting: the function that it gives does that."""

    @abstractmethod
    def begin_step(self, slots: Array, action: Array) -> Callable[[], Step]:
        """As `step` without waiting."""

    @abstractmethod
    def ready(self, teams: Collection[int]) -> Sequence[int]:
        """Wait until some of these teams are not at work, and give their numbers."""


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
    step_timeout: float = 120.0
    """Seconds after which a simulator counts as hung."""
    episodes: int = 0
    """How many will be played, if that is known: a short job does not repay starting workers."""
    physics: Physics = "cpu"
    """`mjx` is only asked of settings that say `runs_on_mjx`."""
    device: str = "auto"
    """The job's own setting. MJX takes the GPU that `cuda:N` names, or else the first."""
    isolated: bool = False
    """Whether to keep episodes apart at any cost, because they were found to share state."""


class EnvSettings(Part, ABC):
    """Chooses an environment."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Names the task in tables and finds shipped checkpoints: `WalkerHurdles`, `Hopper-v5`."""

    @property
    def runs_on_mjx(self) -> bool:
        """Whether `build` heeds `EnvContext.physics`."""
        return False

    @property
    def expected_columns(self) -> tuple[str, ...]:
        """Columns that these settings ask for by name, so that their absence is a mistake."""
        return ()

    @property
    def groups(self) -> tuple[str, ...]:
        """Labels of its cases by which results are also broken down: `task`, `room`, `suite`."""
        return ()

    def cases(self) -> Sequence[Case]:
        """What episodes differ in besides their seed, if anything.

        Episode i plays case i, starting over after the last; by default each is played once.
        """
        return ()

    def identity(self) -> dict[str, Any]:
        """All that decides its episodes, as JSON. Rows are mixed only where this is the same."""
        return to_config(self)

    def for_agent(self, provenance: Provenance) -> Self:
        """These settings, with what the user left open taken from the agent's checkpoint."""
        return self

    @abstractmethod
    def build(self, context: EnvContext) -> EnvBatch: ...
