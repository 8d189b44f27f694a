"""The three-level agent: subset, goal, skill. And its skill alone, on goals that a task sets."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.hsd3.subsets import feature_ids
from hrleval.errors import UserError
from hrleval.nn.networks import LOG_STD_RANGE, for_acting, infer
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.protocols.agents import Tap, Taps
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, take


class Skill:
    """The frozen skill, steering each slot towards the goal that it was last given."""

    def __init__(
        self, hierarchy: Hierarchy, num_slots: int, device: str, taps: Taps = Agent.taps
    ) -> None:
        self._interface, self._taps = hierarchy.wiring.interface, taps
        self._network = for_acting(hierarchy.networks["skill"], device, half=True)
        self._device = device
        self.subset = np.zeros(num_slots, np.int64)
        self.target = np.zeros((num_slots, len(self._interface.ids)))
        self._goal = np.zeros((num_slots, self._interface.goal_size))

    def command(self, slots: Array, subset: Array, goal: Array, observation: Tree) -> None:
        features = self._interface.features(observation)
        self.subset[slots], self._goal[slots] = subset, goal
        self.target[slots] = self._interface.target(subset, goal, features)

    def act(self, slots: Array, observation: Tree) -> Array:
        subset, target, goal = self.subset[slots], self.target[slots], self._goal[slots]
        if (heard := self._taps("low.goal", slots, goal)) is not goal:
            target += self._interface.in_raw_units(subset, heard - goal)
        inputs = self._interface.skill_input(subset, target, observation)
        return np.tanh(infer(self._network, inputs, self._device))


class _OverSkill(Agent):
    """Sets goals for the skill, and reports on them."""

    def __init__(self, hierarchy: Hierarchy, context: AgentContext, *taps: Tap) -> None:
        self._interface = hierarchy.wiring.interface
        self.taps = Taps(*taps, observation_space=context.observation_space)
        features = [self._interface.space.features[i] for i in self._interface.ids]
        self.features = [feature.name for feature in features]
        self.relative_features = [feature.name for feature in features if feature.delta]
        self.angular_features = [feature.name for feature in features if feature.twist]
        self._skill = Skill(hierarchy, context.num_slots, context.device, self.taps)
        self._steps = np.zeros(context.num_slots, np.int64)
        self._decided = np.zeros(context.num_slots, bool)
        self._goal = np.zeros_like(self._skill.target)
        self._achieved = np.zeros_like(self._skill.target)
        self._nan_where_free = np.where(self._interface.task > 0, 0.0, np.nan)

    @abstractmethod
    def _is_due(self, steps: Array) -> Array:
        """Whether a goal is set at each of these steps."""

    @abstractmethod
    def _choose(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """The subset and the normalised goal for each slot."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._steps[slots] = 0

    def act(self, slots: Array, observation: Tree) -> Array:
        sensed, steps = self.taps("low.observation", slots, observation), self._steps[slots]
        self._decided[slots] = decided = self._is_due(steps)
        if len(due := decided.nonzero()[0]):
            deciding, seen = slots[due], take(observation, due)
            subset, goal = self._choose(deciding, seen)
            # A displacement counts from where the skill thinks it is.
            origin = seen if sensed is observation else take(sensed, due)
            self._skill.command(deciding, subset, goal, origin)
            self._goal[deciding] = self._skill.target[deciding] + self._nan_where_free[subset]
        self._steps[slots] = steps + 1
        self._achieved[slots] = self._interface.features(observation)
        return self._skill.act(slots, sensed)

    def diagnostics(self, slots: Array) -> Columns:
        """`goal` and `achieved` are raw values by slot of the skill; `goal` is NaN where free."""
        return {
            "option": self._skill.subset[slots],
            "decided": self._decided[slots],
            "goal": self._goal.take(slots, axis=0),
            "achieved": self._achieved.take(slots, axis=0),
        }


class Hsd3Agent(_OverSkill):
    """Decides at the first step of an episode, and then at every `interval`-th."""

    def __init__(self, hierarchy: Hierarchy, context: AgentContext, deterministic: bool) -> None:
        super().__init__(hierarchy, context, *get_args(Tap))
        self.options, self._interval = hierarchy.wiring.subsets, hierarchy.wiring.interval
        self._device, self._deterministic = context.device, deterministic
        self._subset_network = for_acting(hierarchy.networks["subset"], context.device)
        self._goal_network = for_acting(hierarchy.networks["goal"], context.device, deterministic)
        self._streams = Streams("policy", context.num_slots)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        self._streams.reset(slots, episodes)

    def decide(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """A subset for each slot, and a goal in [-1, 1] that is zero outside it."""
        logits, heads = infer(
            lambda x: {"subset": self._subset_network(x), "goal": self._goal_network(x)},
            self._interface.high_level_input(observation),
            self._device,
        ).values()
        logits, sampling = self.taps("high.option", slots, logits), not self._deterministic
        subset = self._streams.categorical(slots, logits) if sampling else logits.argmax(axis=1)
        heads = heads.reshape(len(slots), -1, *self._interface.goal_mask.shape)
        chosen = heads[np.arange(len(slots)), :, subset]
        goal = chosen[:, 0]
        if sampling:
            std = np.exp(np.clip(chosen[:, 1], *LOG_STD_RANGE))
            goal = goal + std * self._streams.normal(slots, goal.shape[1:])
        return subset, np.tanh(goal) * self._interface.goal_mask[subset]

    def _is_due(self, steps: Array) -> Array:
        return steps % self._interval == 0

    def _choose(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        subset, goal = self.decide(slots, self.taps("high.observation", slots, observation))
        return subset, self.taps("high.goal", slots, goal)


class SkillAgent(_OverSkill):
    """The skill with no high level: each episode's option `goal` has raw values by feature id.

    The goal is not read from the observation, so that perturbing the senses leaves it exact.
    """

    def __init__(self, hierarchy: Hierarchy, context: AgentContext) -> None:
        wiring = replace(hierarchy.wiring, delta_actions=False, mask_feats=None)
        super().__init__(replace(hierarchy, wiring=wiring), context, "low.observation", "low.goal")
        self._subsets = {tuple(feature_ids(name)): i for i, name in enumerate(wiring.subsets)}
        self._task_map = wiring.task_map
        self._subset = np.zeros(context.num_slots, np.int64)
        self._asked = np.zeros((context.num_slots, self._interface.goal_size))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        self._asked[slots] = 0
        for slot, episode in zip(slots.tolist(), episodes, strict=True):
            self._ask(slot, episode.options["goal"])

    def _ask(self, slot: int, goal: Mapping[int, float]) -> None:
        space, features = self._interface.space, tuple(sorted(goal))
        if features not in self._subsets:
            raise UserError(
                f"the task asks for features {list(features)}, but this skill has no such subset; "
                "give agent.skill=PATH, of a skill that was trained on them all"
            )
        self._subset[slot] = self._subsets[features]
        for i, value in goal.items():
            self._asked[slot, self._task_map[i]] = space.psi[i] * value + space.offset[i]

    def _is_due(self, steps: Array) -> Array:
        return steps == 0

    def _choose(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        return self._subset[slots], self._asked[slots]
