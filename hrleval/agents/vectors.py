"""Any `Box` or `Dict` of boxes as rows of numbers, with actions in [-1, 1]."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array, Namespace, Tree, leaves

WHOLE = "observation"
"""The key of an observation that is not a dictionary."""


def part_sizes(space: Space[Any], whole: str = WHOLE) -> dict[str, int]:
    """Return how many numbers each part of an observation has."""
    parts = {key or whole: part for key, part in leaves(space)}
    for key, part in parts.items():
        if not isinstance(part, spaces.Box):
            raise UserError(f"this agent observes boxes of numbers, but '{key}' is {part}")
    return {key: spaces.flatdim(part) for key, part in parts.items()}


def flat_parts(observation: Tree, whole: str = WHOLE) -> dict[str, Array]:
    """Return a batch of observations, with each part as (rows, numbers)."""
    return {key or whole: part.reshape(len(part), -1) for key, part in leaves(observation)}


def unbounded(size: int) -> spaces.Box:
    """Return the space of all vectors of `size` numbers."""
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Bounds:
    """Converts actions (rows, numbers) between a box's bounds and the [-1, 1] of networks."""

    def __init__(self, space: spaces.Box, xp: Namespace = np) -> None:
        low, high = xp.asarray(space.low.ravel()), xp.asarray(space.high.ravel())
        self.centre, self.reach = (high + low) / 2, (high - low) / 2

    def from_unit(self, rows: Array) -> Array:
        """Scale actions in [-1, 1] to the bounds."""
        return self.centre + self.reach * rows

    def to_unit(self, rows: Array) -> Array:
        """Scale actions between the bounds to [-1, 1]."""
        return (rows - self.centre) / self.reach


def action_scaler(space: Space[Any], xp: Namespace = np) -> Callable[[Array], Array]:
    """Return a function from rows in [-1, 1] to actions between the space's bounds."""
    if not (isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f"):
        raise UserError(f"this agent needs continuous actions with bounds, but they are {space}")
    bounds = Bounds(space)
    if len(space.shape) == 1 and (bounds.reach == 1).all() and not bounds.centre.any():
        return lambda action: action
    scale, low, high = Bounds(space, xp).from_unit, xp.asarray(space.low), xp.asarray(space.high)
    return lambda rows: scale(rows).reshape(-1, *space.shape).clip(low, high)


class Translated(EnvBatch):
    """Wraps an environment for a learner, whose actions are in [-1, 1].

    `see` converts each batch of observations, and `seen` is the space of the result.
    """

    def __init__(self, world: EnvBatch, see: Callable[[Tree], Tree], seen: Space[Any]) -> None:
        self._world, self._see, self._scale = world, see, action_scaler(world.action_space)
        self.observation_space = seen
        self.action_space = spaces.Box(-1, 1, (spaces.flatdim(world.action_space),), np.float32)
        self.num_slots, self.max_steps, self.fps = world.num_slots, world.max_steps, world.fps
        self.metrics = world.metrics

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        return self._see(self._world.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        step = self._world.step(slots, self._scale(action))
        return replace(step, observation=self._see(step.observation))

    def render(self, slot: int) -> Array:
        return self._world.render(slot)

    def close(self) -> None:
        self._world.close()


def require_step_limit(world: EnvBatch, name: str) -> None:
    """Refuse to train on an environment whose episodes might never end."""
    if world.max_steps is None:
        raise UserError(f"{name} has no step limit; register it with max_episode_steps to train")
