"""Observers watch the steps of a rollout, and add columns to the rows of its episodes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from hrleval.protocols.agents import Agent
from hrleval.protocols.envs import EnvBatch
from hrleval.protocols.episodes import Columns, Episode
from hrleval.settings import Part
from hrleval.trees import Array, Tree, to_host, tree_map


@dataclass(slots=True)
class Transition:
    """One step of the `n` slots that are playing. Every array has a row for each of them.

    A step that failed holds nothing of what the simulator gave: its reward is 0, it is `done` but
    not `terminated`, and its `next_observation` is its `observation`.
    """

    slots: Array
    """The indices of the slots (n,), in ascending order."""
    episodes: Sequence[Episode]
    """The episode that each slot is playing."""
    length: Array
    """The steps played in each episode (n,), this one included. It is 1 in an episode's first."""
    observation: Tree
    """What the agent acted on (n, ...), after any perturbation."""
    action: Array
    """What the environment executed (n, ...), after any perturbation."""
    reward: Array
    """The environment's own reward (n,), which no perturbation changes."""
    next_observation: Tree
    """What the agent sees next (n, ...). Where `done`, it is the episode's last observation."""
    terminated: Array
    """Whether the task itself ended the episode (n,), and not a step limit or a fault."""
    done: Array
    """Whether the episode is over (n,): terminated, truncated or failed."""
    info: Columns
    """The environment's `Step.info`: its own metrics, and those that the job asks for."""
    errors: Mapping[int, str]
    """The cause, by slot, of each episode that failed in this step."""
    retried: Collection[int] = ()
    """Those of the failed slots whose episode starts over, and so gets no row yet."""
    flags: Collection[str] = ()
    """The environment's `Step.flags`."""

    @property
    def failed(self) -> Array:
        """A mask (n,) of the rows that are no real steps, which nothing should learn from."""
        return np.isin(self.slots, list(self.errors))

    def on_host(self) -> "Transition":
        """Return it in NumPy arrays. On Warp, its observations, actions and so on are tensors."""
        if isinstance(self.reward, np.ndarray):
            return self
        names = "observation", "action", "reward", "next_observation", "info"
        return replace(self, **{name: tree_map(to_host, getattr(self, name)) for name in names})


class Observer:
    """Watches every transition, and gives columns for each episode that ends.

    Episodes in different slots start and end at different times, so keep what you gather in arrays
    with an entry for each slot.
    """

    takes_tensors: ClassVar[bool] = False
    """Whether it can watch transitions on Warp's device. If not, it is given NumPy copies."""

    def watch(self, transition: Transition) -> None:
        """See one step of the slots that are playing."""

    def finish(self, slots: Array) -> Columns:
        """Return the columns of the episodes that these `n` slots have ended, and forget them.

        Each column is an array (n,) of numbers, flags or text. NaN or `None` leaves a cell empty.
        This follows the `watch` of an episode's last step. It is also called for an attempt that
        failed, whose columns are dropped.
        """
        return {}


@dataclass(frozen=True)
class ObserverContext:
    """The job that an observer is built for."""

    env_name: str
    """The environment's name, such as `Hopper-v5`."""
    env: EnvBatch
    """The running environment, with its spaces."""
    agent: Agent
    """The running agent, whose `diagnostics` an observer may ask for."""
    num_slots: int
    """The number of episodes that are played at once."""
    max_steps: int
    """The step limit of the job."""


class ObserverSettings(Part, ABC):
    """Chooses an observer, as `observer=NAME` does on the command line."""

    @property
    def info_keys(self) -> tuple[str, ...]:
        """Entries of a Gymnasium environment's `info` that the observer wants to see."""
        return ()

    @abstractmethod
    def build(self, context: ObserverContext) -> Observer:
        """Make the observer. A job that plays several batches makes one for each."""
