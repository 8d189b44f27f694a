"""What sits between agent and environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hrleval.protocols.agents import Agent
from hrleval.protocols.envs import EnvBatch, EnvSettings
from hrleval.protocols.episodes import Columns, Episode
from hrleval.settings import Part
from hrleval.trees import Array, Tree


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
    max_steps: int | None = None
    """The step limit of the job."""


class PerturbationSettings(Part, ABC):
    """Chooses a perturbation."""

    def for_env(self, env: EnvSettings) -> Self:
        """These settings, with what they measure on the environment written out for the record."""
        return self

    @abstractmethod
    def build(self, context: PerturbationContext) -> Perturbation: ...
