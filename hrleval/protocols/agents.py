"""What the loop asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from gymnasium import Space

from hrleval.protocols.episodes import Columns, Episode
from hrleval.settings import Part
from hrleval.trees import Array, Tree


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
    features: Sequence[str] = ()
    """Names for the columns of the `goal` and `achieved` diagnostics."""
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

        Observers understand `option`, `decided`, `goal`, `achieved`, `value`, `policy` (a chance
        for each action), `pixel_control` (n, height, width), `reward_prediction` (the chances of
        zero, positive and negative) and `segmentation` (a class for each pixel).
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
