"""The task as MULTIPOLAR's learner meets it: the frozen sources are part of the environment."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces

from hrleval.agents.multipolar.actions import Actions
from hrleval.agents.multipolar.actor import flattened, normalised
from hrleval.agents.multipolar.design import Design
from hrleval.agents.multipolar.sources import Sources
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array, Tree


class Moments:
    """The running mean and standard deviation of rows of numbers."""

    def __init__(self, size: int) -> None:
        self.sums = torch.zeros(3, size, dtype=torch.float64)
        """The count, the mean, and the sum of squared differences from it."""
        self._count, self.mean, self._squares = self.sums.numpy()

    @property
    def std(self) -> Array:
        return np.sqrt(self._squares / self._count + 1e-8)

    def add(self, rows: Array) -> None:
        before = rows - self.mean
        self._count += len(rows)
        self.mean += before.sum(axis=0) / self._count
        self._squares += (before * (rows - self.mean)).sum(axis=0)


class Advised(EnvBatch):
    """An observation is the actor's input. `task_return` is the environment's own return."""

    def __init__(self, world: EnvBatch, sources: Sources, design: Design, discount: float) -> None:
        self._world, self._sources, self._actions = world, sources, Actions(world.action_space)
        self._normalised, self._discount = design.normalised, discount
        self.observations, self.returns = Moments(design.observations), Moments(1)
        self._discounted = np.zeros(world.num_slots)

        self.num_slots, self.max_steps, self.fps = world.num_slots, world.max_steps, world.fps
        self.metrics = {"task_return": "sum"}
        size = design.observations + len(design.sources) * design.actions
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = world.action_space

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        self._discounted[slots] = 0
        self._sources.reset(slots, episodes)
        return self._inputs(slots, self._world.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        executed = self._actions.decode(action)
        step = self._world.step(slots, executed)
        self._sources.observe(slots, executed, step.reward)
        return Step(
            self._inputs(slots, step.observation),
            self._scaled(slots, step.reward) if self._normalised else step.reward,
            step.terminated,
            step.truncated,
            info={"task_return": step.reward},
            errors=step.errors,
        )

    def _inputs(self, slots: Array, observation: Tree) -> Array:
        own, moments = flattened(observation), self.observations
        if self._normalised:
            moments.add(own[np.isfinite(own).all(axis=1)])
            own = normalised(own, moments.mean, moments.std)
        return np.concatenate([own, self._sources.advice(slots, observation)], axis=1)

    def _scaled(self, slots: Array, reward: Array) -> Array:
        """Divided by the spread of the discounted return so far."""
        self._discounted[slots] = so_far = self._discount * self._discounted[slots] + reward
        self.returns.add(so_far[np.isfinite(so_far), None])
        return normalised(reward, 0.0, self.returns.std)
