"""The interface of an agent, and of the settings that build one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from gymnasium import Space

from hrleval.errors import UserError
from hrleval.protocols.episodes import Columns, Episode
from hrleval.settings import Part
from hrleval.trees import Array, Namespace, Tree

if TYPE_CHECKING:
    from hrleval.protocols.envs import EnvSettings

Tap: TypeAlias = Literal[
    "high.observation", "high.option", "high.goal", "low.observation", "low.goal"
]
"""A signal inside a hierarchical agent that a perturbation may change.

`high.observation` and `low.observation` are what each level sees. `high.option` is the high level's
preference for each option (n, options), in which -inf rules one out. `high.goal` is the goal as it
is set at a decision, and `low.goal` is that goal as the low level reads it in each step.
"""


@dataclass(frozen=True)
class Provenance:
    """What an agent's files say about it. Nothing here is guessed."""

    method: str | None = None
    """The name of the method that trained it."""
    train_seed: int | None = None
    """The seed of its training run."""
    train_step: int | None = None
    """The number of environment steps for which it had trained."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """Every file that the agent reads, by role. The weights have the role `checkpoint`."""
    env_id: str | None = None
    """The Gymnasium id that it was trained on, which may be a retired one."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """The keywords with which that environment was made."""
    env_wrappers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Training wrappers that only the environment can apply, with their arguments.

    `atari` is the preprocessing, and `dynamics` the physical parameters. `contact_forces` says
    whether an Ant or a Humanoid was ever shown any (`seen`).
    """
    reads_observations: bool = True
    """Whether its actions depend on what it observes, and so on the statistics of a normaliser."""
    details: Mapping[str, dict[str, list[float]]] = field(default_factory=dict)
    """Named rows of numbers for the manifest, which a panel of the report shows."""
    learner: str | None = None
    """The algorithm that trained it, such as `ppo`. A verdict says so if two of them differ."""
    reward_terms: Mapping[str, str] | None = None
    """The settings that made its reward in training, by name. It is empty for the task's own."""


@dataclass(frozen=True)
class AgentContext:
    """The job that an agent is built for."""

    env_name: str
    """The environment's name, such as `Hopper-v5`."""
    observation_space: Space[Any]
    """The space of one slot's observation."""
    action_space: Space[Any]
    """The space of one slot's action."""
    num_slots: int
    """The number of episodes that are played at once."""
    max_steps: int | None = None
    """The environment's own step limit, whatever limit the job sets."""
    device: str = "cpu"
    """The torch device for its networks: `cpu` or `cuda[:N]`."""
    trust: bool = False
    """Whether files that can run code may be loaded."""
    isolated: bool = False
    """Whether to keep episodes apart at any cost, because they were found to share state."""
    xp: Namespace = np
    """The namespace of observations and actions: `numpy`, unless the settings take tensors."""


class NeedsOneSlot(Exception):
    """Raised by `AgentSettings.build` if the agent cannot keep several slots' memories apart.

    The job is then built again with one slot, and the exception's text is shown as the reason.
    """


class Taps:
    """Lets perturbations change signals inside an agent, such as the goal of a high level.

    The agent names the signals that it offers, and passes each through this object before using it.
    """

    def __init__(self, *offered: Tap, observation_space: Space[Any] | None = None) -> None:
        self.offered = offered
        self.observation_space = observation_space
        """What the levels observe, if the agent has rearranged the environment's observation."""
        self._changes: dict[Tap, list[Callable[[Array, Tree], Tree]]] = {}

    def __call__(self, tap: Tap, slots: Array, signal: Tree) -> Tree:
        """Return the signal to go on with. It is the same object, unless a change is attached."""
        for change in self._changes.get(tap, ()):
            signal = change(slots, signal)
        return signal

    def require(self, tap: Tap) -> None:
        """Raise a `UserError` unless the agent offers this signal."""
        if tap not in self.offered:
            has = f"only {', '.join(self.offered)}" if self.offered else "no levels to reach into"
            raise UserError(
                f"this intervention needs an agent whose `taps` offer {tap}, as agent=hsd3's do; "
                f"this one has {has}"
            )

    def attach(self, tap: Tap, change: Callable[[Array, Tree], Tree]) -> None:
        """Have `change(slots, signal)` replace the signal from now on, after earlier changes."""
        self.require(tap)
        self._changes.setdefault(tap, []).append(change)

    def clear(self) -> None:
        """Detach every change, so that an agent can be used in another evaluation."""
        self._changes.clear()


class Agent(ABC):
    """Acts on a batch, and keeps the memory, preprocessing and random stream of each slot."""

    options: Sequence[str] = ()
    """Names for the values of the `option` diagnostic."""
    option_labels: Mapping[str, str] = {}
    """What to show people in place of some of those names. Columns keep the names."""
    features: Sequence[str] = ()
    """Names for the columns of the `goal` and `achieved` diagnostics."""
    relative_features: Sequence[str] = ()
    """The features whose goal is a displacement from their value at the decision."""
    angular_features: Sequence[str] = ()
    """The features that are angles, whose differences wrap around."""
    taps: Taps = Taps()
    """The signals that perturbations may change. An agent that offers any makes its own `Taps`."""
    observation_scale: Tree | None = None
    """What the agent's normaliser divides each entry of the observation by, if it has one."""
    samples: bool = False
    """Whether it was seen to draw random numbers, whatever its settings say."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """Start `episodes` in `slots` (n,): clear their memories and seed their random streams."""

    @abstractmethod
    def act(self, slots: Array, observation: Tree) -> Array:
        """Return the actions (n, *action_shape) for the observations (n, *observation_shape)."""

    def observe(self, slots: Array, action: Array, reward: Array) -> None:  # noqa: B027
        """Take note of the actions (n, ...) that were executed, and of their rewards (n,).

        Perturbations may have changed both, so the actions need not be those that `act` returned.
        """

    def diagnostics(self, slots: Array) -> Columns:
        """Return what lay behind the last actions of these slots, for observers and panels.

        Every entry is optional. The built-in observers and panels understand these:

        | Name | Shape | Meaning |
        |---|---|---|
        | `option` | (n,) | The option that is active, as an index into `options` |
        | `decided` | (n,) | Whether the high level acted in this step |
        | `goal` | (n, features) | The goal in raw units, with NaN where a feature is free |
        | `achieved` | (n, features) | The features in the observation that was acted on |
        | `value` | (n,) | The estimate of the state's value |
        | `policy` | (n, actions) | The probability of each discrete action |
        | `pixel_control` | (n, height, width) | The value of changing each cell of the image |
        | `reward_prediction` | (n, 3) | The probabilities of a zero, positive and negative reward |
        | `segmentation` | (n, height, width) | The predicted class of each pixel |
        """
        return {}

    def close(self) -> None:  # noqa: B027
        """Release what the agent holds, once its job has no more episodes for it."""


class AgentSettings(Part, ABC):
    """Chooses an agent, as `agent=NAME` does on the command line."""

    batch_independent: ClassVar[bool] = False
    """Whether, on a CPU, its actions are the same to the last bit in any batch and thread.

    Only such an agent lets worker processes run ahead of each other.
    """
    takes_tensors: ClassVar[bool] = False
    """Whether a built-in agent works in `AgentContext.xp`, so that steps stay on Warp's device."""
    usual_env: ClassVar[str] = "walker"
    """The choice of `env=` that is made when the user makes none."""

    @property
    def thread_safe(self) -> bool:
        """Whether two agents built from these settings may act at once, each on its own thread."""
        return self.batch_independent

    def for_env(self, env: "EnvSettings") -> Self:
        """Return these settings, with the choices that the files and `env` decide filled in.

        The manifest records the result, so that a stored run is played again as it was played.
        """
        return self

    @abstractmethod
    def provenance(self, env_name: str) -> Provenance:
        """Find and describe the agent's files. `env_name` is empty if the user left it open."""

    @abstractmethod
    def build(self, context: AgentContext) -> Agent:
        """Load the agent. If its spaces are not the job's, raise a `UserError` that shows both."""
