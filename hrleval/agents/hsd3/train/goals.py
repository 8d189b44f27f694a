"""The skill's own task: reach one random goal after another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

import numpy as np
from gymnasium import spaces

from hrleval.agents.hsd3.interface import Interface
from hrleval.agents.hsd3.recipe import SkillRecipe
from hrleval.agents.hsd3.subsets import feature_ids
from hrleval.agents.hsd3.train.inputs import forward
from hrleval.protocols import EnvBatch, Episode, Reduction, Step
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, put, take, zeros_for

REACHED_WITHIN = 0.1
"""The original's test of success: distance to the goal in normalised units."""

Reward = Callable[[Array, Array, Array, Array], Array]
"""From the subset, the normalised errors before and after a step, and the action."""


class GoalReaching(EnvBatch):
    """An episode is one goal. The robot carries on from the last goal unless it fell.

    The observation is the skill's input.
    """

    metrics: Mapping[str, Reduction] = MappingProxyType({"reached": "max", "fell_over": "last"})

    def __init__(self, world: EnvBatch, interface: Interface, recipe: SkillRecipe) -> None:
        self._world, self._interface, self._recipe = world, interface, recipe
        self._reward: Reward = DenseReward(interface, recipe.top_speed / world.fps)
        self.num_slots, self.fps, self.action_space = world.num_slots, world.fps, world.action_space
        self.max_steps = recipe.goal_steps
        n = self.num_slots
        self._streams = Streams("goals", n)
        self._observation = zeros_for(world.observation_space, n)
        self._subset = np.zeros(n, np.int64)
        self._target = np.zeros((n, len(interface.ids)))
        self._steps_left = np.zeros(n, np.int64)
        self._goals_left = np.zeros(n, np.int64)
        self._spell_left, self._cruises = np.zeros(n, np.int64), np.zeros(n, bool)
        self._forward = np.flatnonzero(np.isin(interface.ids, forward(interface.space)))
        self._travelling = np.flatnonzero(interface.task[:, self._forward])
        size = self._skill_input(np.arange(1)).shape[1]
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        restarting = np.flatnonzero(self._goals_left[slots] == 0).tolist()
        if restarting:
            fresh = self._world.reset(slots[restarting], [episodes[i] for i in restarting])
            put(self._observation, slots[restarting], fresh)
            self._goals_left[slots[restarting]] = self._recipe.goals_per_reset
        self._goals_left[slots] -= 1
        self._streams.reset(slots, episodes)
        self._draw_goals(slots)
        return self._skill_input(slots)

    def step(self, slots: Array, action: Array) -> Step:
        before = self._error(slots)
        step = self._world.step(slots, action)
        put(self._observation, slots, step.observation)
        error = self._error(slots)
        self._steps_left[slots] -= 1
        over = step.terminated if step.truncated is None else step.terminated | step.truncated
        self._goals_left[[*slots[over], *step.errors]] = 0
        reward = self._reward(self._subset[slots], before, error, action)
        reached = (np.linalg.norm(error, axis=1) < REACHED_WITHIN) & ~step.terminated
        return Step(
            self._skill_input(slots),
            reward=np.where(step.terminated, -1.0, reward),
            terminated=step.terminated,
            truncated=over | (self._steps_left[slots] == 0),
            info={"reached": reached, "fell_over": step.terminated},
            errors=step.errors,
        )

    def _draw_goals(self, slots: Array) -> None:
        interface, recipe = self._interface, self._recipe
        spell, choice, shorten, length = self._streams.uniform(slots, (4,)).T
        goal = 2 * self._streams.uniform(slots, (interface.goal_size,)) - 1
        subset = _pick(np.arange(len(interface.subsets)), choice)
        steps = np.where(
            shorten < recipe.short_share, _between(recipe.short_steps, length), recipe.goal_steps
        )
        if (cruising := self._cruising(slots, spell)).any():
            subset[cruising] = _pick(self._travelling, choice[cruising])
            steps[cruising] = _between(recipe.cruise_steps, length[cruising])
            far_half = 0.75 + goal[cruising, self._forward[0]] / 4
            goal[cruising, self._forward[0]] = far_half

        features = interface.features(take(self._observation, slots))
        self._subset[slots], self._steps_left[slots] = subset, steps
        self._target[slots] = interface.target(subset, goal, features)
        self._spell_left[slots] -= steps

    def _cruising(self, slots: Array, draw: Array) -> Array:
        """Which slots are in a spell of cruising; `draw` decides for those whose spell is over."""
        over = self._spell_left[slots] <= 0
        share = self._recipe.cruise_share if len(self._travelling) else 0
        self._cruises[slots[over]] = draw[over] < share
        self._spell_left[slots[over]] = self._recipe.spell_steps
        return self._cruises[slots]

    def _error(self, slots: Array) -> Array:
        """The remaining displacement in normalised units."""
        interface = self._interface
        features = self._observation[interface.space.key][slots][:, interface.ids]
        remaining = interface.remaining(self._subset[slots], self._target[slots], features)
        return remaining * interface.space.psi[interface.ids]

    def _skill_input(self, slots: Array) -> Array:
        observation = take(self._observation, slots)
        return self._interface.skill_input(self._subset[slots], self._target[slots], observation)


class ChainedGoals(GoalReaching):
    """The original's task: a goal that is reached or out of time gives way to the next at once.

    An episode lasts until the robot is reset, so values run on from one goal into the next.
    """

    metrics: Mapping[str, Reduction] = MappingProxyType({"reached": "sum", "fell_over": "last"})

    def __init__(self, world: EnvBatch, interface: Interface, recipe: SkillRecipe) -> None:
        super().__init__(world, interface, recipe)
        self._reward = partial(distance_reward, recipe.control_cost)
        self.max_steps = recipe.goal_steps * recipe.goals_per_reset

    def step(self, slots: Array, action: Array) -> Step:
        step = super().step(slots, action)
        ended = step.info["reached"] | step.truncated
        was_last = self._goals_left[slots] == 0
        if len(renewed := slots[ended & ~was_last]):
            self._goals_left[renewed] -= 1
            self._draw_goals(renewed)
        return replace(step, observation=self._skill_input(slots), truncated=ended & was_last)


def distance_reward(cost: float, _: Array, before: Array, after: Array, action: Array) -> Array:
    gained = np.linalg.norm(before, axis=1) - np.linalg.norm(after, axis=1)
    return gained - cost * np.square(action).sum(axis=1)


def _pick(choices: Array, uniform: Array) -> Array:
    return choices[(uniform * len(choices)).astype(np.int64)]


def _between(ends: tuple[int, int], uniform: Array) -> Array:
    return _pick(np.arange(ends[0], ends[1] + 1), uniform)


class DenseReward:
    """Pays each group of the subset for being near its goal, and a displacement for speed too."""

    _TRAVEL_WEIGHT = 2.0

    def __init__(self, interface: Interface, top_stride: float) -> None:
        members = [subset.split(",") for subset in interface.subsets]
        groups = sorted({group for subset in members for group in subset})
        self._slots = np.array([np.isin(interface.ids, feature_ids(g)) for g in groups], float).T
        delta = np.array([interface.space.features[i].delta for i in interface.ids])
        self._travels = delta @ self._slots > 0
        weights = np.array([np.isin(groups, subset) for subset in members], float)
        weights *= np.where(self._travels, self._TRAVEL_WEIGHT, 1.0)
        self._weights = weights / weights.sum(axis=1, keepdims=True)
        # One step at top speed, in each slot's normalised units; other slots pay nothing for speed.
        self._stride = np.where(delta, top_stride * interface.space.psi[interface.ids], np.inf)

    def __call__(self, subset: Array, before: Array, after: Array, action: Array) -> Array:
        """`before` and `after` are the normalised errors per slot around the step."""
        error = self._per_group(after)
        speed = self._per_group(before / self._stride) - self._per_group(after / self._stride)
        holding = 0.5 * np.exp(-error / 0.15) + 0.5 * (1 - np.minimum(error, 1.5))
        travelling = np.clip(speed, -1, 1) + np.exp(-8 * error)
        pay = (np.where(self._travels, travelling, holding) * self._weights[subset]).sum(axis=1)
        return 0.3 * (0.3 + pay - 0.01 * np.square(action).sum(axis=1))

    def _per_group(self, per_slot: Array) -> Array:
        return np.sqrt(np.square(per_slot) @ self._slots)
