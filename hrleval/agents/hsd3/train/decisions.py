"""The task as the high level meets it: one step is a decision, carried out by the frozen skill."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from hrleval.agents.hsd3.agent import Skill
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.hsd3.recipe import HighLevelRecipe
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.trees import Array, Tree, put, take, zeros_for


class Decisions(EnvBatch):
    """An action is the subset's index, then the goal before its tanh. Rewards are shaped."""

    def __init__(
        self, world: EnvBatch, hierarchy: Hierarchy, recipe: HighLevelRecipe, device: str
    ) -> None:
        wiring = hierarchy.wiring
        self._world, self._recipe = world, recipe
        self._interface, self._interval = wiring.interface, wiring.interval
        self._skill = Skill(hierarchy, world.num_slots, device)
        self._observation = zeros_for(world.observation_space, world.num_slots)
        self.counts = {"world_steps": 0}
        self._forward = [i for i, f in enumerate(wiring.goal_space.features) if f.delta][:1]

        self.num_slots, self.fps = world.num_slots, world.fps / self._interval
        self.max_steps = world.max_steps and -(-world.max_steps // self._interval)
        self.metrics = {"task_return": "sum", "fell_over": "last"}
        size = self._interface.high_level_input(self._observation).shape[1]
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = spaces.Box(-np.inf, np.inf, (1 + self._interface.goal_size,))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        observation = self._world.reset(slots, episodes)
        put(self._observation, slots, observation)
        return self._interface.high_level_input(observation)

    def step(self, slots: Array, action: Array) -> Step:
        before = take(self._observation, slots)
        self._skill.command(slots, action[:, 0].astype(np.int64), np.tanh(action[:, 1:]), before)
        reward, terminated, fell, errors = self._carry_out(slots)
        after, key = take(self._observation, slots), self._interface.space.key
        gained = (after[key] - before[key])[:, self._forward].sum(axis=1)
        shaping = self._recipe.progress_reward * gained - self._recipe.fall_penalty * fell
        return Step(
            self._interface.high_level_input(after),
            self._recipe.reward_scale * (reward + shaping),
            terminated,
            info={"task_return": reward, "fell_over": fell},
            errors=errors,
        )

    def _carry_out(self, slots: Array) -> tuple[Array, Array, Array, dict[int, str]]:
        """Let the skill act until the next decision, or the episode's end."""
        reward, (terminated, fell) = np.zeros(len(slots)), np.zeros((2, len(slots)), bool)
        errors: dict[int, str] = {}
        for _ in range(self._interval):
            rows = np.flatnonzero(~terminated)
            if not len(rows):
                break
            live = slots[rows]
            self.counts["world_steps"] += len(live)
            step = self._world.step(live, self._skill.act(live, take(self._observation, live)))
            put(self._observation, live, step.observation)
            reward[rows] += step.reward
            terminated[rows] = step.terminated
            fell[rows] = step.info.get("fell_over", step.terminated)
            errors |= step.errors
        return reward, terminated, fell, errors
