"""The three-level agent: subset, goal, skill."""

from collections.abc import Sequence

import numpy as np

from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.networks import LOG_STD_RANGE, for_acting, infer
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, take


class Skill:
    """The frozen skill, steering each slot towards the goal that it was last given."""

    def __init__(self, hierarchy: Hierarchy, num_slots: int, device: str) -> None:
        self._interface = hierarchy.wiring.interface
        self._network, self._device = for_acting(hierarchy.networks["skill"], device), device
        self.subset = np.zeros(num_slots, np.int64)
        self.target = np.zeros((num_slots, len(self._interface.ids)))

    def command(self, slots: Array, subset: Array, goal: Array, observation: Tree) -> None:
        features = self._interface.features(observation)
        self.subset[slots] = subset
        self.target[slots] = self._interface.target(subset, goal, features)

    def act(self, slots: Array, observation: Tree) -> Array:
        inputs = self._interface.skill_input(self.subset[slots], self.target[slots], observation)
        output = infer(self._network, inputs, self._device)
        return np.tanh(output[:, : output.shape[1] // 2])


class Hsd3Agent(Agent):
    """Decides at the first step of an episode, and then at every `interval`-th."""

    def __init__(self, hierarchy: Hierarchy, context: AgentContext, deterministic: bool) -> None:
        self.options = hierarchy.wiring.subsets
        self._interface, self._interval = hierarchy.wiring.interface, hierarchy.wiring.interval
        self.features = [self._interface.space.features[i].name for i in self._interface.ids]
        self._device, self._deterministic = context.device, deterministic
        self._subset_network = for_acting(hierarchy.networks["subset"], context.device)
        self._goal_network = for_acting(hierarchy.networks["goal"], context.device)
        self._skill = Skill(hierarchy, context.num_slots, context.device)
        self._streams = Streams("policy", context.num_slots)
        self._steps = np.zeros(context.num_slots, np.int64)
        self._goal = np.zeros_like(self._skill.target)
        self._achieved = np.zeros_like(self._skill.target)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._steps[slots] = 0
        self._streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        due = np.flatnonzero(self._steps[slots] % self._interval == 0)
        if len(due):
            seen = take(observation, due)
            self._skill.command(slots[due], *self.decide(slots[due], seen), seen)
            steered = self._interface.task[self._skill.subset] > 0
            self._goal = np.where(steered, self._skill.target, np.nan)
        self._steps[slots] += 1
        self._achieved[slots] = self._interface.features(observation)
        return self._skill.act(slots, observation)

    def decide(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """A subset for each slot, and a goal in [-1, 1] that is zero outside it."""
        logits, heads = infer(
            lambda x: {"subset": self._subset_network(x), "goal": self._goal_network(x)},
            self._interface.high_level_input(observation),
            self._device,
        ).values()
        sampling = not self._deterministic
        subset = self._streams.categorical(slots, logits) if sampling else logits.argmax(axis=1)
        chosen = heads.reshape(len(slots), 2, len(self.options), -1)[
            np.arange(len(slots)), :, subset
        ]
        goal = chosen[:, 0]
        if sampling:
            std = np.exp(np.clip(chosen[:, 1], *LOG_STD_RANGE))
            goal = goal + std * self._streams.normal(slots, goal.shape[1:])
        return subset, np.tanh(goal) * self._interface.goal_mask[subset]

    def diagnostics(self, slots: Array) -> Columns:
        """`goal` and `achieved` are raw values by slot of the skill; `goal` is NaN where free."""
        return {
            "option": self._skill.subset[slots],
            "decided": (self._steps[slots] - 1) % self._interval == 0,
            "goal": self._goal[slots],
            "achieved": self._achieved[slots],
        }
