"""ViZDoom as a batch: one Gymnasium environment to a slot, in worker processes."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrleval.envs.external.batch import GymBatch
from hrleval.envs.external.probe import Profile
from hrleval.envs.external.recipe import Recipe
from hrleval.envs.navigation import Vizdoom
from hrleval.envs.navigation.engine import SIDE, Engine, View
from hrleval.envs.navigation.floor_plan import UNITS_PER_METRE
from hrleval.envs.navigation.scenarios import SCENARIOS, STEPS_PER_SECOND, TaskName
from hrleval.envs.navigation.tasks import TASKS
from hrleval.envs.physics.stock import check_options
from hrleval.protocols import EnvBatch, EnvContext, Episode, Step
from hrleval.trees import Array, Tree

_DRAWN_SCALE = 3


class DoomEnv(gymnasium.Env[Any, Any]):
    """Only numbers travel in a worker's `info`, so its observation also carries the `truth`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, task: TaskName) -> None:
        self.observation_space, self.action_space = _spaces(task)
        kind = TASKS[task]
        self.task = kind(Engine(SCENARIOS[task], cheats=bool(kind.options)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        assert seed is not None
        self.task.reset(seed, options or {})
        view = self.task.engine.view()
        assert view is not None
        self._view, self._start = view, self.task.position
        return self._observation(view), {}

    def step(self, action: Any) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"action {action} is not in {self.action_space}")
        acted_on = self._view
        reward, terminated = self.task.step(int(action))
        # The engine draws nothing once its episode is over, so the last frame stays.
        self._view = self.task.engine.view() or acted_on
        info = {"success": self.task.succeeded()}
        return self._observation(acted_on), reward, terminated, False, info

    def render(self) -> Any:
        return self._view.screen

    def close(self) -> None:
        self.task.engine.game.close()

    def _observation(self, acted_on: View) -> Tree:
        task, image = self.task, self._view.image
        truth = {
            "mask": acted_on.mask,
            "position": task.position / UNITS_PER_METRE,
            "start": self._start / UNITS_PER_METRE,
            "shortest_path": task.shortest_path / UNITS_PER_METRE,
        }
        has_objective = task.objective_space is not None
        seen = {"image": image, "objective": task.objective()} if has_objective else image
        return {"seen": seen, "truth": truth}


class DoomBatch(EnvBatch):
    """Always in workers: an engine ends with its worker, however this process does."""

    fps = STEPS_PER_SECOND
    metrics = {"success": "last"}  # noqa: RUF012

    def __init__(self, settings: Vizdoom, context: EnvContext) -> None:
        scenario, self._options = settings.scenario, TASKS[settings.task].options
        whole, self.action_space = _spaces(settings.task)
        self.observation_space = whole["seen"]
        self.num_slots, self.max_steps = context.num_slots, scenario.steps
        self.action_names, self.classes = scenario.actions, scenario.classes
        make = partial(DoomEnv, settings.task)
        recipe = Recipe(make, render=context.render, info={"success": ("success",)})
        profile = Profile(settings.name, whole, self.action_space, self.max_steps, self.fps)
        workers = min(context.threads, context.num_slots)
        self._batch = GymBatch(recipe, profile, context.num_slots, workers, self.metrics)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        check_options(episodes, self._options)
        return self._batch.reset(slots, episodes)["seen"]

    def step(self, slots: Array, action: Array) -> Step:
        step = self._batch.step(slots, action)
        info = step.observation["truth"] | {"success": step.info["success"] > 0}
        return dataclasses.replace(step, observation=step.observation["seen"], info=info)

    def render(self, slot: int) -> Array:
        return self._batch.render(slot).repeat(_DRAWN_SCALE, axis=0).repeat(_DRAWN_SCALE, axis=1)

    def close(self) -> None:
        self._batch.close()


def _spaces(task: TaskName) -> tuple[spaces.Dict, spaces.Discrete[Any]]:
    """Of `DoomEnv`'s observations and actions."""
    scenario, kind = SCENARIOS[task], TASKS[task]
    image, objective = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), kind.objective_space
    seen = image if objective is None else spaces.Dict(image=image, objective=objective)
    point = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    mask = spaces.Box(0, len(scenario.classes) - 1, (SIDE, SIDE), np.uint8)
    truth = spaces.Dict(mask=mask, position=point, start=point)
    if scenario.file == "my_way_home":  # The others have nowhere to go.
        truth["shortest_path"] = spaces.Box(0, np.inf, (), np.float64)
    return spaces.Dict(seen=seen, truth=truth), spaces.Discrete(len(scenario.actions))
