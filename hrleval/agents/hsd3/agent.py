"""HSD-3 as it acts: the whole agent, and its skill alone on goals that a task sets."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from hrleval.agents.hsd3.goal_space import ObservationView
from hrleval.agents.hsd3.gradients import DifferentiableHierarchy
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.hsd3.subsets import feature_ids, labels
from hrleval.agents.vectors import Bounds, action_scaler
from hrleval.errors import UserError
from hrleval.nn.networks import bounded_std, for_acting, infer
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.protocols.agents import Tap, Taps
from hrleval.protocols.gradients import DifferentiablePolicy
from hrleval.streams import Streams
from hrleval.trees import Array, Namespace, Tree, take


class Skill:
    """The frozen skill, which steers each slot towards the goal that it was last given.

    `subset` (slots,) and `target` (slots, steered features) are what each slot is aiming for.
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        num_slots: int,
        device: str,
        taps: Taps = Agent.taps,
        xp: Namespace = np,
    ) -> None:
        self._interface, self._taps = hierarchy.wiring.interface.on(xp), taps
        self.network = for_acting(hierarchy.networks["skill"], device, half=True)
        self._device, self._xp = device, xp
        self.subset = xp.zeros(num_slots, np.int64)
        self.target = xp.zeros((num_slots, len(self._interface.ids)))
        self._goal = xp.zeros((num_slots, self._interface.goal_size))

    def command(self, slots: Array, subset: Array, goal: Array, observation: Tree) -> None:
        """Give these slots a new subset (slots,) and a normalised goal (slots, goal_size).

        A goal that is a displacement counts from where `observation` says that the robot is.
        """
        features, rows = self._interface.features(observation), self._xp.asarray(slots)
        self.subset[rows], self._goal[rows] = subset, self._xp.asarray(goal, float)
        self.target[rows] = self._interface.target(subset, goal, features)

    def act(self, slots: Array, observation: Tree) -> Array:
        """The skill's mean action for each slot, as (slots, actions) in [-1, 1]."""
        rows = self._xp.asarray(slots)
        subset, target, goal = self.subset[rows], self.target[rows], self._goal[rows]
        if (perturbed := self._taps("low.goal", slots, goal)) is not goal:
            target += self._interface.in_raw_units(subset, perturbed - goal)
        inputs = self._interface.skill_input(subset, target, observation)
        return self._xp.tanh(infer(self.network, inputs, self._device))


class _GoalSetter(Agent):
    """The base of agents that set goals for a skill, and report them as diagnostics."""

    def __init__(self, hierarchy: Hierarchy, context: AgentContext, *taps: Tap) -> None:
        self._xp = xp = context.xp
        interface = hierarchy.wiring.interface
        self._interface = interface.on(xp)
        self.taps = Taps(*taps, observation_space=context.observation_space)
        features = [interface.space.features[i] for i in interface.ids]
        self.features = [feature.name for feature in features]
        self.relative_features = [feature.name for feature in features if feature.delta]
        self.angular_features = [feature.name for feature in features if feature.twist]
        self._skill = Skill(hierarchy, context.num_slots, context.device, self.taps, xp)
        self._steps = np.zeros(context.num_slots, np.int64)
        self._decided = np.zeros(context.num_slots, bool)
        self._goal = xp.zeros_like(self._skill.target)
        self._achieved = xp.zeros_like(self._skill.target)
        self._nan_where_free = xp.asarray(np.where(interface.task > 0, 0.0, np.nan))

    @abstractmethod
    def _is_due(self, steps: Array) -> Array:
        """Whether a goal is set at each of these steps."""

    @abstractmethod
    def _choose(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """The subset and the normalised goal for each slot."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Restart these slots' step counts, so that their first step sets a goal."""
        self._steps[slots] = 0

    def act(self, slots: Array, observation: Tree) -> Array:
        """Set new goals where they are due, and let the skill act."""
        skill_view = self.taps("low.observation", slots, observation)
        steps, xp = self._steps[slots], self._xp
        self._decided[slots] = decided = self._is_due(steps)
        due = decided.nonzero()[0]
        if len(due):
            deciding, due = slots[due], xp.asarray(due)
            seen, rows = take(observation, due), xp.asarray(deciding)
            subset, goal = self._choose(deciding, seen)
            # A displacement counts from where the skill thinks it is.
            origin = seen if skill_view is observation else take(skill_view, due)
            self._skill.command(deciding, subset, goal, origin)
            self._goal[rows] = self._skill.target[rows] + self._nan_where_free[subset]
        self._steps[slots] = steps + 1
        self._achieved[xp.asarray(slots)] = xp.asarray(self._interface.features(observation), float)
        return self._skill.act(slots, skill_view)

    def diagnostics(self, slots: Array) -> Columns:
        """The subset in force, whether it was just chosen, and the goal beside what was achieved.

        `goal` and `achieved` are raw values of (slots, steered features). `goal` is NaN for the
        features that the subset leaves free.
        """
        rows = self._xp.asarray(slots)
        return {
            "option": self._skill.subset[rows],
            "decided": self._decided[slots],
            "goal": self._xp.take(self._goal, rows, axis=0),
            "achieved": self._xp.take(self._achieved, rows, axis=0),
        }


class Hsd3Agent(_GoalSetter):
    """The whole agent. It decides at an episode's first step, and then every `interval` steps."""

    def __init__(self, hierarchy: Hierarchy, context: AgentContext, deterministic: bool) -> None:
        self._view = ObservationView(
            hierarchy.wiring.goal_space, context.observation_space, context.xp
        )
        self._to_bounds = action_scaler(context.action_space, context.xp)
        self._action_space: Any = context.action_space
        viewed_context = replace(context, observation_space=self._view.observation_space)
        super().__init__(hierarchy, viewed_context, *get_args(Tap))
        self.options, self._interval = hierarchy.wiring.subsets, hierarchy.wiring.interval
        self.option_labels = labels(self.options, hierarchy.wiring.goal_space)
        self._device, self._deterministic = context.device, deterministic
        self._subset_network = for_acting(hierarchy.networks["subset"], context.device)
        self._goal_network = for_acting(hierarchy.networks["goal"], context.device, deterministic)
        self._streams = Streams("policy", context.num_slots, context.xp)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Restart these slots' step counts, and seed their sampling from their episodes."""
        super().reset(slots, episodes)
        self._streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        """Act on the environment's own observations, and between its own bounds."""
        return self._to_bounds(super().act(slots, self._view(observation)))

    def decide(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """Choose a subset (slots,) and a goal (slots, goal_size) that is zero outside it."""
        outputs = infer(
            lambda x: {"subset": self._subset_network(x), "goal": self._goal_network(x)},
            self._interface.high_level_input(observation),
            self._device,
        )
        logits = self.taps("high.option", slots, outputs["subset"])
        sampling = not self._deterministic
        subset = self._streams.categorical(slots, logits) if sampling else logits.argmax(axis=1)
        # The axes are the slot, the mean or the log std, the subset, and the goal's entry.
        heads = outputs["goal"].reshape(len(slots), -1, *self._interface.goal_mask.shape)
        chosen = heads[self._xp.arange(len(slots)), :, subset]
        goal = chosen[:, 0]
        if sampling:
            std = bounded_std(chosen[:, 1], self._xp)
            goal = goal + std * self._streams.normal(slots, goal.shape[1:])
        return subset, self._xp.tanh(goal) * self._interface.goal_mask[subset]

    def differentiable_policy(self) -> DifferentiablePolicy:
        """Both levels as a torch function of the observation, for `obs_attack`."""
        skill = self._skill

        def memory(slots: Array) -> tuple[Array, Array, Array]:
            return self._is_due(self._steps[slots]), skill.subset[slots], skill.target[slots]

        forward = DifferentiableHierarchy(
            interface=self._interface,
            view=self._view,
            bounds=Bounds(self._action_space),
            subset_network=self._subset_network,
            goal_network=self._goal_network,
            skill_network=skill.network,
            memory=memory,
            device=self._device,
        )
        return DifferentiablePolicy(forward, self._device)

    def _is_due(self, steps: Array) -> Array:
        return steps % self._interval == 0

    def _choose(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        subset, goal = self.decide(slots, self.taps("high.observation", slots, observation))
        return subset, self.taps("high.goal", slots, goal)


class SkillAgent(_GoalSetter):
    """The skill with no high level, on a task that sets one goal for each episode.

    The episode's option `goal` has raw values by feature id. The goal is not read from the
    observation, so it stays exact when observations are perturbed.
    """

    def __init__(self, hierarchy: Hierarchy, context: AgentContext) -> None:
        wiring = replace(hierarchy.wiring, delta_actions=False, mask_feats=None)
        super().__init__(replace(hierarchy, wiring=wiring), context, "low.observation", "low.goal")
        self._subsets = {tuple(feature_ids(name)): i for i, name in enumerate(wiring.subsets)}
        self._task_map = wiring.task_map
        self._subset = np.zeros(context.num_slots, np.int64)
        self._episode_goal = np.zeros((context.num_slots, self._interface.goal_size))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Take each slot's subset and goal from its episode."""
        super().reset(slots, episodes)
        self._episode_goal[slots] = 0
        for slot, episode in zip(slots.tolist(), episodes, strict=True):
            self._take_goal(slot, episode.options["goal"])

    def _take_goal(self, slot: int, goal: Mapping[int, float]) -> None:
        space, features = self._interface.space, tuple(sorted(goal))
        if features not in self._subsets:
            raise UserError(
                f"the task asks for features {list(features)}, but this skill has no such subset; "
                "give agent.skill=PATH, of a skill that was trained on them all"
            )
        self._subset[slot] = self._subsets[features]
        for i, value in goal.items():
            self._episode_goal[slot, self._task_map[i]] = space.psi[i] * value + space.offset[i]

    def _is_due(self, steps: Array) -> Array:
        return steps == 0

    def _choose(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        return self._xp.asarray(self._subset[slots]), self._xp.asarray(self._episode_goal[slots])
