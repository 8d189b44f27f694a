"""HSD-Bandit's choice of subset: one for a whole episode. SD is the case of a single arm."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from hrleval.agents.hsd3.recipe import BanditRecipe
from hrleval.agents.vectors import unbounded
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.streams import Streams
from hrleval.trees import Array, Tree


class Bandit:
    """Upper confidence bounds over the latest episodes' returns, mixed with uniform draws."""

    def __init__(self, arms: int, recipe: BanditRecipe) -> None:
        self._arms, self._recipe = arms, recipe
        self.state: dict[str, Any] = {"drawn": 0, "best_return": 0.0, "arms": [], "returns": []}

    def credit(self, arms: Array, returns: Array) -> None:
        state, window = self.state, self._recipe.window
        state["best_return"] = float(returns.max(initial=state["best_return"]))
        state["arms"] = (state["arms"] + arms.tolist())[-window:]
        state["returns"] = (state["returns"] + returns.tolist())[-window:]

    def draw(self, explore: Array, pick: Array) -> Array:
        """An arm for each pair of uniform numbers. The very first draws take each arm once."""
        sums, counts = self._totals()
        played = np.maximum(counts, 1)
        bounds = sums / played + self.state["best_return"] / np.sqrt(played)
        bounds[counts == 0] = np.inf
        best = np.flatnonzero(bounds == bounds.max())
        greedy, uniform = best[(pick * len(best)).astype(int)], (pick * self._arms).astype(int)
        arms = np.where(explore < self._recipe.explore, uniform, greedy)
        turn = self.state["drawn"] + np.arange(len(arms))
        self.state["drawn"] += len(arms)
        return np.where(turn < self._arms, turn, arms)

    def merits(self) -> Array:
        """Evaluation plays the arm that is highest here. Few episodes count for less."""
        sums, counts = self._totals()
        return sums / (counts + 1)

    def _totals(self) -> tuple[Array, Array]:
        arms = np.array(self.state["arms"], np.int64)
        sums = np.bincount(arms, self.state["returns"], self._arms)
        return sums, np.bincount(arms, minlength=self._arms)


class WithArms(EnvBatch):
    """Draws an arm for each episode, adds it to the observation, and credits it with the return."""

    def __init__(self, env: EnvBatch, bandit: Bandit) -> None:
        self._env, self._bandit = env, bandit
        self.num_slots, self.max_steps, self.metrics = env.num_slots, env.max_steps, env.metrics
        self.observation_space = unbounded(flatdim(env.observation_space) + 1)
        self.action_space, self.fps = env.action_space, env.fps
        self._streams = Streams("bandit", env.num_slots)
        self._arm, self._return = np.full(env.num_slots, -1), np.zeros(env.num_slots)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        ended = slots[(self._arm[slots] >= 0) & np.isfinite(self._return[slots])]
        self._bandit.credit(self._arm[ended], self._return[ended])
        self._streams.reset(slots, episodes)
        self._arm[slots] = self._bandit.draw(*self._streams.uniform(slots, (2,)).T)
        self._return[slots] = 0
        return self._with_arm(slots, self._env.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        step = self._env.step(slots, action)
        self._return[slots] += step.info["task_return"]
        self._return[list(step.errors)] = np.nan  # An episode that fails says nothing of its arm.
        return replace(step, observation=self._with_arm(slots, step.observation))

    def _with_arm(self, slots: Array, observation: Array) -> Array:
        return np.concatenate([observation, self._arm[slots, None]], axis=1, dtype=np.float32)
