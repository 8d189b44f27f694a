"""The interface of a batch of environments, and of the settings that build one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from gymnasium import Space

from hrleval.errors import UserError
from hrleval.protocols.agents import Provenance
from hrleval.protocols.episodes import Case, Columns, Episode, Reduction
from hrleval.settings import Part, to_config
from hrleval.trees import Array, Namespace, Tree

Physics: TypeAlias = Literal["cpu", "warp"]

ENDING = "ending"
"""The column that says why an episode ended, and the entry of a Gymnasium `info` that fills it."""
GOAL = "goal"
"""The one ending that means success."""


@dataclass(frozen=True, slots=True)
class Step:
    """The result of one step of `n` slots."""

    observation: Tree
    """The observations after the step (n, *observation_shape)."""
    reward: Array
    """The rewards (n,)."""
    terminated: Array
    """Whether the task itself ended each episode (n,), as booleans."""
    truncated: Array | None = None
    """Whether the environment cut each episode short (n,). The loop applies the step limit."""
    info: Columns = field(default_factory=dict)
    """Numbers or flags by name, with NaN in a row whose simulator did not report that entry.

    The built-in observers understand these entries:

    | Name | Shape | Meaning |
    |---|---|---|
    | `success` | (n,) | Whether the task is solved; true or false, or 1 or 0 |
    | `position` | (n, 2) | Where the agent is after the step |
    | `start` | (n, 2) | Where it began the episode |
    | `shortest_path` | (n,) | The length of the shortest way to the goal, in the same units |
    | `obstacle_distance` | (n,) | The distance to the next obstacle when the action was chosen |
    | `mask` | (n, height, width) | The true class of each pixel of the observation acted on |
    """
    errors: Mapping[int, str] = field(default_factory=dict)
    """The cause, by slot, where the simulator failed in this step or in the reset before it."""
    bystanders: Collection[int] = ()
    """The failed slots that only went down with another's fault, as in a shared process."""
    flags: Collection[str] = ()
    """Entries of `info` that are flags, but are given as 0, 1 and NaN since some rows lack them."""


class EnvBatch(ABC):
    """Many simulators that are stepped together, and never reset themselves."""

    observation_space: Space[Any]
    """The space of one slot's observation."""
    action_space: Space[Any]
    """The space of one slot's action."""
    num_slots: int
    """The number of episodes that it plays at once. It may be fewer than were asked for."""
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
    endings: Sequence[str] = ()
    """The causes for which it ends an episode, such as `fell` and `goal`; see `ending`."""
    xp: Namespace = np
    """The namespace of its observations, actions, rewards and `info`; see `use_tensors`."""

    @abstractmethod
    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Start `episodes` in `slots` (n,), and return their first observations (n, ...)."""

    @abstractmethod
    def step(self, slots: Array, action: Array) -> Step:
        """Advance `slots` (n,) by one step, with the actions (n, *action_shape).

        All other slots stay as they are, and so does a finished slot until it is reset.
        """

    def use_tensors(self, device: str) -> None:  # noqa: B027
        """Take and give tensors from now on, if its steps run on that torch device, and set `xp`.

        This is asked only if all other parts of the job take tensors. Slots and `Step.terminated`
        stay NumPy arrays, and the batch itself reports actions and rewards that are not finite.
        """

    def ending(self, slots: Array) -> Array | None:
        """Return why it ended the episodes of `slots` (n,), as integers (n,) into `endings`.

        It is asked only about slots that it has just terminated or truncated, before they are
        reset, so other steps pay nothing. -1 gives no cause. `None`, the default, says that every
        termination has the first cause, so an environment with only one needs no code.
        """
        return None

    def save_state(self, slots: Array) -> Tree | None:
        """Return copies (n, ...) of all that steps change in `slots`, or `None` if it cannot.

        `command=diagnose` then branches off in mid-episode, instead of replaying from the seed.
        """
        return None

    def load_state(self, slots: Array, state: Tree) -> None:
        """Put `slots` (n,) into saved states, from which they go on exactly as the saved ones did.

        Each has just been reset with the episode that was saved, perhaps from another slot.
        """
        raise NotImplementedError

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        """Give physical parameters, such as `mass.torso`, to the episodes about to be reset.

        `scale` multiplies nominal values and `values` replaces them, each with an array (n,) by
        name. Whatever is not named goes back to nominal. A name that would change nothing is a
        `UserError`, even with no slots.
        """
        raise UserError("this environment has no physical parameters to change")

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        """Hold a force (n, 3), in newtons, on a body until the next push or reset.

        `None` is the robot's root. An unknown body is a `UserError`, even with no slots.
        """
        raise UserError("this environment has no bodies to push")

    def render(self, slot: int) -> Array:
        """Return a picture (height, width, 3) of the slot as it is now, in bytes of RGB."""
        raise UserError("this environment cannot be drawn")

    def close(self) -> None:  # noqa: B027
        """Release processes and graphics contexts."""


class AsyncEnvBatch(EnvBatch):
    """A batch whose slots are spread over workers, none of which need wait for the others."""

    worker_slots: Sequence[Array]
    """Each worker's slots, the larger shares first. Slots that add no speed are left out."""

    @abstractmethod
    def begin_reset(self, slots: Array, episodes: Sequence[Episode]) -> Callable[[], Tree]:
        """Start a `reset`, and return a function that waits for its result."""

    @abstractmethod
    def begin_step(self, slots: Array, action: Array) -> Callable[[], Step]:
        """Start a `step`, and return a function that waits for its result."""

    @abstractmethod
    def ready(self, workers: Collection[int]) -> Sequence[int]:
        """Wait until some of these workers have answered, and return their numbers."""


class LockstepBatch(EnvBatch):
    """A batch whose simulators can only be reset all together, as a vector environment's can.

    Episode i plays in simulator i % `size`. `reset` ends every episode that is still in play, so
    the loop plays in waves: it starts the next episodes only when all of the last have ended.
    """

    size: int
    """The number of simulators, which may exceed `num_slots`."""


def available_cores() -> int:
    """Return the number of cores that this process may use, which may not be all there are."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class EnvContext:
    """The job that an environment is built for."""

    num_slots: int
    """The number of episodes to play at once."""
    threads: int = field(default_factory=available_cores)
    """Cores to use, as threads or worker processes."""
    info_keys: tuple[str, ...] = ()
    """Entries of `Step.info` that the user wants beyond the environment's own `metrics`."""
    render: bool = False
    """Whether `render` will be called."""
    step_timeout: float = 120.0
    """Seconds after which a simulator counts as hung."""
    episodes: int = 0
    """How many will be played, or 0 if unknown. A short job does not repay starting workers."""
    physics: Physics = "cpu"
    """The physics engine. `warp` is only asked of settings whose `runs_on_warp` is true."""
    repeatable: bool = True
    """Whether Warp must sum in a fixed order, which is slower."""
    device: str = "auto"
    """The job's own setting. Warp takes the GPU that `cuda:N` names, or else the first."""
    isolated: bool = False
    """Whether to keep episodes apart at any cost, because they were found to share state."""
    trust: bool = False
    """Whether the environment's files may run code, or read files outside their folder."""


class EnvSettings(Part, ABC):
    """Chooses an environment, as `env=NAME` does on the command line."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The name in tables, and of shipped checkpoints: `WalkerHurdles` or `Hopper-v5`."""

    @property
    def runs_on_warp(self) -> bool:
        """Whether `build` heeds `EnvContext.physics`."""
        return False

    @property
    def seeds_episodes(self) -> bool:
        """Whether an episode follows from its seed. If not, runs say so, and are not paired."""
        return True

    @property
    def expected_columns(self) -> tuple[str, ...]:
        """Columns that these settings ask for by name, so that their absence is a mistake."""
        return ()

    @property
    def groups(self) -> tuple[str, ...]:
        """The labels of its cases by which results are broken down, such as `task` or `suite`."""
        return ()

    def cases(self) -> Sequence[Case]:
        """Return the tasks, goals or routes in which episodes differ besides their seed, if any.

        Episode i plays case i, starting over after the last. By default each case is played once.
        """
        return ()

    def identity(self) -> dict[str, Any]:
        """Return all that decides its episodes, as JSON. Rows are mixed only if this is equal."""
        return to_config(self)

    def files(self, trust: bool) -> Mapping[str, Path]:
        """Return every file that it reads, by role, or refuse those that need a missing `trust`.

        The manifest has their hashes. A setting that is named like a role counts by its file's
        content, wherever that lies.
        """
        return {}

    def for_agent(self, provenance: Provenance) -> Self:
        """Return these settings, with what the user left open taken from the agent's files."""
        return self

    def check_max_steps(self, max_steps: int) -> None:
        """Refuse a step limit of the job's that the environment could not honour."""

    @abstractmethod
    def build(self, context: EnvContext) -> EnvBatch:
        """Start the simulators. The caller closes the batch."""
