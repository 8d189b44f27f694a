"""The interface of a perturbation, which sits between the agent and the environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from hrleval.protocols.agents import Agent
from hrleval.protocols.envs import EnvBatch, EnvSettings
from hrleval.protocols.episodes import Columns, Episode
from hrleval.settings import Part
from hrleval.trees import Array, Tree


class Perturbation:
    """Changes what passes between agent and environment. This base class changes nothing."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Prepare `slots` (n,) for `episodes`. This is called before the environment is reset."""

    def observation(self, slots: Array, observation: Tree) -> Tree:
        """Return what the agent sees (n, ...). This is called once for every observation."""
        return observation

    def action(self, slots: Array, action: Array) -> Array:
        """Return the actions (n, ...) that the environment executes."""
        return action

    def reward(self, slots: Array, reward: Array, done: Array) -> Array:
        """Return the rewards (n,) that the agent is told. `done` (n,) marks each last step.

        The recorded return is always the environment's own.
        """
        return reward

    def columns(self, slots: Array) -> Columns:
        """Return the values (n,) that were drawn for the episodes of `slots`, for their rows."""
        return {}


@dataclass(frozen=True)
class PerturbationContext:
    """The job that a perturbation is built for, and its place among the others."""

    key: str
    """Its place in the config, `perturbation` or `also.NAME`; this names its random stream."""
    env_name: str
    """The environment's name, such as `Hopper-v5`."""
    env: EnvBatch
    """The running environment, which takes changes of dynamics and pushes."""
    agent: Agent
    """The running agent, whose `taps` reach its inner signals."""
    earlier: Sequence[Perturbation] = ()
    """The perturbations that apply before it. An environment keeps only its last dynamics or push.
    """
    max_steps: int | None = None
    """The step limit of the job."""


class PerturbationSettings(Part, ABC):
    """Chooses a perturbation, as `perturbation=NAME` does on the command line."""

    takes_tensors: ClassVar[bool] = False
    """Whether a built-in one works in `EnvBatch.xp`, so that steps stay on Warp's device."""

    def for_env(self, env: EnvSettings) -> Self:
        """Return these settings with what they measure on `env` filled in, for the manifest."""
        return self

    @abstractmethod
    def build(self, context: PerturbationContext) -> Perturbation:
        """Make the perturbation. Raise a `UserError` if it cannot apply to this job."""
