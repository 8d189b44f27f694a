"""A task as a high level meets it, through the frozen skill: step by step, or by decisions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.hsd3.agent import Skill
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.hsd3.view import viewed
from hrleval.agents.vectors import unbounded
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array, Tree, put, take, tree_map, zeros_for

_COMBINED: Mapping[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "max": np.fmax,
    "last": lambda _, new: new,
}


class Steered(EnvBatch):
    """A step is the robot's. An action, a subset's index and a goal, is heeded at decisions only.

    The observation is the high level's, whose last entry counts the steps since a decision.
    `shape(observation before, step)` gives the reward, where that is not the task's own.
    """

    def __init__(
        self,
        world: EnvBatch,
        hierarchy: Hierarchy,
        device: str = "cpu",
        shape: Callable[[Tree, Step], Array] | None = None,
    ) -> None:
        wiring, slots = hierarchy.wiring, world.num_slots
        self.world, self.interval = viewed(world, wiring.goal_space), wiring.interval
        self._interface, self._shape = wiring.interface, shape
        self._skill = Skill(hierarchy, slots, device)
        self._observation = zeros_for(self.world.observation_space, slots)
        self._steps = np.zeros(slots, np.int64)

        self.num_slots, self.fps, self.max_steps = slots, world.fps, world.max_steps
        self.metrics = {**world.metrics, **({"task_return": "sum"} if shape else {})}
        size = self._interface.high_level_input(self._observation).shape[1]
        self.observation_space = unbounded(size)
        self.action_space = unbounded(1 + self._interface.goal_size)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        self._steps[slots] = 0
        return self._seen(slots, self.world.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        before = take(self._observation, slots)
        if len(due := np.flatnonzero(self._steps[slots] % self.interval == 0)):
            subset, goal = action[due, 0].astype(np.int64), action[due, 1:]
            self._skill.command(slots[due], subset, goal, take(before, due))
        step = self.world.step(slots, self._skill.act(slots, before))
        self._steps[slots] += 1
        out_of_time = self._steps[slots] >= (self.max_steps or np.inf)
        return Step(
            self._seen(slots, step.observation),
            self._shape(before, step) if self._shape else step.reward,
            step.terminated,
            out_of_time if step.truncated is None else out_of_time | step.truncated,
            {**step.info, "task_return": step.reward},
            step.errors,
            step.bystanders,
        )

    def _seen(self, slots: Array, observation: Tree) -> Array:
        put(self._observation, slots, observation)
        seen = self._interface.high_level_input(observation)
        seen[:, -1] = self._steps[slots] % self.interval
        return seen


class Decisions(EnvBatch):
    """A step is a decision, and all that the skill does until the next or the episode's end.

    `decode` turns actions of `action_space` into those of `Steered`.
    """

    def __init__(
        self, steered: Steered, action_space: Space[Any], decode: Callable[[Array], Array]
    ) -> None:
        self._steered, self._decode = steered, decode
        self.observation_space, self.action_space = steered.observation_space, action_space
        self.num_slots, self.fps = steered.num_slots, steered.fps / steered.interval
        self.max_steps = steered.max_steps and -(-steered.max_steps // steered.interval)
        self.metrics = steered.metrics

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        return self._steered.reset(slots, episodes)

    def step(self, slots: Array, action: Array) -> Step:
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
            observation[rows], paid, terminated[rows], truncated[rows] = _outcome(step)
            reward[rows] += paid
            for name, values in info.items():
                values[rows] = _COMBINED[self.metrics[name]](values[rows], step.info[name])
            errors |= step.errors
            bystanders.update(step.bystanders)
        observation[:, -1] = 0
        return Step(observation, reward, terminated, truncated, info, errors, bystanders)

    def render(self, slot: int) -> Array:
        return self._steered.world.render(slot)

    def close(self) -> None:
        self._steered.world.close()


def by_scores(steered: Steered, subsets: int) -> Decisions:
    """Decisions in one box, which any library can learn: a score for each subset, then the goal.

    The subset with the highest score is taken. With only one, there are no scores.
    """
    scores = subsets if subsets > 1 else 0

    def decode(action: Array) -> Array:
        subset = action[:, :scores].argmax(axis=1) if scores else np.zeros(len(action))
        return np.column_stack([subset, action[:, scores:].clip(-1, 1)])

    size = scores + spaces.flatdim(steered.action_space) - 1
    return Decisions(steered, spaces.Box(-1, 1, (size,), np.float32), decode)


def _outcome(step: Step) -> tuple[Any, ...]:
    return step.observation, step.reward, step.terminated, step.truncated
