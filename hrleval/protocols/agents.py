"""What the loop asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias

from gymnasium import Space

from hrleval.errors import UserError
from hrleval.protocols.episodes import Columns, Episode
from hrleval.settings import Part
from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from hrleval.protocols.envs import EnvSettings

Tap: TypeAlias = Literal[
    "high.observation", "high.option", "high.goal", "low.observation", "low.goal"
]
"""A signal inside a hierarchical agent: what a level sees, and what the high level decides.

`high.option` is a preference (n, options), of which -inf rules one out. `high.goal` is the goal as
it is set at a decision, and `low.goal` the same as the low level reads it at each step.
"""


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
    """Training wrappers that only the environment can apply, with their arguments.

    `atari` is the preprocessing, and `dynamics` the physical parameters. `contact_forces` says
    whether an Ant or a Humanoid was ever shown any (`seen`).
    """
    reads_observations: bool = True
    """Whether its actions depend on what it observes, and so on the statistics of a normaliser."""
    details: Mapping[str, dict[str, list[float]]] = field(default_factory=dict)
    """Named rows of numbers for the manifest, which a panel of the report shows."""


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
    isolated: bool = False
    """Whether to keep episodes apart at any cost, because they were found to share state."""


class NeedsOneSlot(Exception):
    """Raised by `AgentSettings.build` if the agent cannot keep the memories of several slots apart.

    The job is then built again with one slot, and plays one episode at a time.
    """


class Taps:
    """Where perturbations reach inside an agent, which passes each offered signal through here."""

    def __init__(self, *offered: Tap, observation_space: Space[Any] | None = None) -> None:
        self.offered = offered
        self.observation_space = observation_space
        """What the levels observe, if the agent has rearranged the environment's observation."""
        self._changes: dict[Tap, list[Callable[[Array, Tree], Tree]]] = {}

    def __call__(self, tap: Tap, slots: Array, signal: Tree) -> Tree:
        """The signal to go on with: the very same object, unless a perturbation is attached."""
        for change in self._changes.get(tap, ()):
            signal = change(slots, signal)
        return signal

    def require(self, tap: Tap) -> None:
        if tap not in self.offered:
            has = f"only {', '.join(self.offered)}" if self.offered else "no levels to reach into"
            raise UserError(
                f"this intervention needs an agent whose `taps` offer {tap}, as agent=hsd3's do; "
                f"this one has {has}"
            )

    def attach(self, tap: Tap, change: Callable[[Array, Tree], Tree]) -> None:
        self.require(tap)
        self._changes.setdefault(tap, []).append(change)

    def clear(self) -> None:
        """Detach everything, for an agent that outlives an evaluation."""
        self._changes.clear()


class Agent(ABC):
    """Acts on a batch, and owns its memory, preprocessing and random streams per slot."""

    options: Sequence[str] = ()
    """Names for the values of the `option` diagnostic."""
    features: Sequence[str] = ()
    """Names for the columns of the `goal` and `achieved` diagnostics."""
    relative_features: Sequence[str] = ()
    """Those whose goal is a displacement. Reports show them from their value at the decision."""
    angular_features: Sequence[str] = ()
    """Those that are angles, whose differences wrap around."""
    taps: Taps = Taps()
    """The signals that interventions may change. An agent that offers any makes its own."""
    observation_scale: Tree | None = None
    """What the agent's normaliser divides each entry of the observation by, if it has one."""
    samples: bool = False
    """Whether it was seen to draw random numbers, whatever its settings say."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """Forget these slots' past, and seed their streams."""

    @abstractmethod
    def act(self, slots: Array, observation: Tree) -> Array: ...

    def observe(self, slots: Array, action: Array, reward: Array) -> None:  # noqa: B027
        """Be told the action that was executed, and its reward."""

    def diagnostics(self, slots: Array) -> Columns:
        """What lay behind the last actions.

        Of a hierarchy, observers understand `option`; `decided`, whether the high level acted in
        this step; and in raw units (n, features), `goal`, which is NaN where a feature is free, and
        `achieved`, the features in the observation that was acted on.

        They also understand `value`, `policy` (a chance for each action), `pixel_control` (n,
        height, width), `reward_prediction` (the chances of zero, positive and negative) and
        `segmentation` (a class for each pixel).
        """
        return {}


class AgentSettings(Part, ABC):
    """Chooses an agent."""

    batch_independent: ClassVar[bool] = False
    """Whether, on a CPU, copies built from these settings act alike in any batch and thread."""
    usual_env: ClassVar[str] = "walker"
    """The choice of `env=` that is made when the user makes none."""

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
        """Load the agent. Spaces that it cannot act on are a `UserError` that shows both."""
