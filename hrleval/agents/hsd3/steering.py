"""A task as a high level meets it, through the frozen skill: step by step, or by decisions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.hsd3.agent import Skill
from hrleval.agents.hsd3.goal_space import viewed
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.vectors import unbounded
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array, Tree, put, take, tree_map, zeros_for

_COMBINED: Mapping[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "max": np.fmax,
    "last": lambda _, new: new,
}


class SteeredBatch(EnvBatch):
    """The task with the skill in control. A step is one step of the robot.

    An action is (slots, 1 + goal_size): a subset's index, and then a goal. It is read at decisions,
    and ignored between them. The observation is the high level's input, whose last entry counts the
    steps since the last decision.
    """

    def __init__(self, world: EnvBatch, hierarchy: Hierarchy, device: str = "cpu") -> None:
        wiring, slots = hierarchy.wiring, world.num_slots
        self.world, self.interval = viewed(world, wiring.goal_space), wiring.interval
        self._interface = wiring.interface
        self._skill = Skill(hierarchy, slots, device)
        self._observation = zeros_for(self.world.observation_space, slots)
        self._steps = np.zeros(slots, np.int64)

        self.num_slots, self.fps, self.max_steps = slots, world.fps, world.max_steps
        self.metrics = world.metrics
        size = self._interface.high_level_input(self._observation).shape[1]
        self.observation_space = unbounded(size)
        self.action_space = unbounded(1 + self._interface.goal_size)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Start episodes, whose first step is a decision."""
        self._steps[slots] = 0
        return self._high_level_input(slots, self.world.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        """Hand the skill new goals where a decision is due, and let it take one step."""
        before = take(self._observation, slots)
        if len(due := np.flatnonzero(self._steps[slots] % self.interval == 0)):
            subset, goal = action[due, 0].astype(np.int64), action[due, 1:]
            self._skill.command(slots[due], subset, goal, take(before, due))
        step = self.world.step(slots, self._skill.act(slots, before))
        self._steps[slots] += 1
        out_of_time = self._steps[slots] >= (self.max_steps or np.inf)
        truncated = out_of_time if step.truncated is None else out_of_time | step.truncated
        seen = self._high_level_input(slots, step.observation)
        return replace(step, observation=seen, truncated=truncated)

    def _high_level_input(self, slots: Array, observation: Tree) -> Array:
        put(self._observation, slots, observation)
        seen = self._interface.high_level_input(observation)
        seen[:, -1] = self._steps[slots] % self.interval
        return seen


class DecisionBatch(EnvBatch):
    """The task with one step for each decision: all that the skill does until the next one.

    Rewards are summed over those steps. `decode` turns actions of `action_space` into those of
    `SteeredBatch`.
    """

    def __init__(
        self, steered: SteeredBatch, action_space: Space[Any], decode: Callable[[Array], Array]
    ) -> None:
        self._steered, self._decode = steered, decode
        self.observation_space, self.action_space = steered.observation_space, action_space
        self.num_slots, self.fps = steered.num_slots, steered.fps / steered.interval
        self.max_steps = steered.max_steps and math.ceil(steered.max_steps / steered.interval)
        self.metrics = steered.metrics

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Start episodes of the task."""
        return self._steered.reset(slots, episodes)

    def step(self, slots: Array, action: Array) -> Step:
        """Step the robot `interval` times. A slot whose episode ends or fails stops early."""
        action = self._decode(action)
        step = self._steered.step(slots, action)
        observation, reward, terminated, truncated = map(np.array, _outcome(step))
        info = tree_map(np.array, {k: v for k, v in step.info.items() if k in self.metrics})
        errors, bystanders = dict(step.errors), {*step.bystanders}
        for _ in range(self._steered.interval - 1):
            over = terminated | truncated
            over[slots.searchsorted(list(errors))] = True
            if not len(rows := np.flatnonzero(~over)):
                break
            step = self._steered.step(slots[rows], action[rows])
            observation[rows], step_reward, terminated[rows], truncated[rows] = _outcome(step)
            reward[rows] += step_reward
            for name, values in info.items():
                values[rows] = _COMBINED[self.metrics[name]](values[rows], step.info[name])
            errors |= step.errors
            bystanders.update(step.bystanders)
        observation[:, -1] = 0
        return Step(observation, reward, terminated, truncated, info, errors, bystanders)

    def render(self, slot: int) -> Array:
        """The task's own picture of a slot."""
        return self._steered.world.render(slot)

    def close(self) -> None:
        """Close the task."""
        self._steered.world.close()


def by_scores(steered: SteeredBatch, subsets: int) -> DecisionBatch:
    """Decisions whose action is one box, so that any library can learn them.

    The box holds a score for each subset, and then the goal. The subset with the highest score is
    taken. With only one subset, there are no scores.
    """
    scores = subsets if subsets > 1 else 0

    def decode(action: Array) -> Array:
        subset = action[:, :scores].argmax(axis=1) if scores else np.zeros(len(action))
        return np.column_stack([subset, action[:, scores:].clip(-1, 1)])

    size = scores + spaces.flatdim(steered.action_space) - 1
    return DecisionBatch(steered, spaces.Box(-1, 1, (size,), np.float32), decode)


def _outcome(step: Step) -> tuple[Any, ...]:
    return step.observation, step.reward, step.terminated, step.truncated
