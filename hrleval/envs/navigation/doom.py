"""A ViZDoom task as a Gymnasium environment, and as a batch of those in worker processes."""

from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrleval.envs.external.own import batch_of
from hrleval.envs.navigation.engine import SIDE, Engine
from hrleval.envs.navigation.floor_plan import UNITS_PER_METRE
from hrleval.envs.navigation.scenarios import SCENARIOS, STEPS_PER_SECOND, TaskName
from hrleval.envs.navigation.tasks import TASKS, Task
from hrleval.errors import unknown
from hrleval.protocols import EnvBatch, EnvContext
from hrleval.trees import Tree

_DRAWN_SCALE = 3


def doom_batch(task: TaskName, context: EnvContext) -> EnvBatch:
    """Always in workers: an engine ends with its worker, however this process does."""
    scenario, nowhere = SCENARIOS[task], np.full(2, np.nan)
    blanks: dict[str, Any] = {"success": False, "position": nowhere, "start": nowhere}
    blanks["mask"] = np.zeros((SIDE, SIDE), np.uint8)
    if TASKS[task].has_destination:
        blanks["shortest_path"] = np.nan
    return batch_of(
        partial(_limited, task),
        context,
        metrics={"success": "last"},
        blanks=blanks,
        classes=scenario.classes,
        action_names=scenario.actions,
        safe_to_make=True,
    )


def _limited(task: TaskName) -> gymnasium.Env[Any, Any]:
    return gymnasium.wrappers.TimeLimit(DoomEnv(task), SCENARIOS[task].steps)


class DoomEnv(gymnasium.Env[Any, Any]):
    """Distances in `info` are in metres."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": STEPS_PER_SECOND}  # noqa: RUF012

    def __init__(self, task: TaskName) -> None:
        self._kind, self._scenario = TASKS[task], SCENARIOS[task]
        image, objective = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), self._kind.objective_space
        self.observation_space = (
            image if objective is None else spaces.Dict(image=image, objective=objective)
        )
        self.action_space = spaces.Discrete(len(self._scenario.actions))

    @cached_property
    def task(self) -> Task:
        """The engine starts only once it is needed, which asking for the spaces is not."""
        return self._kind(Engine(self._scenario, cheats=bool(self._kind.options)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        assert seed is not None
        options = options or {}
        for name in options.keys() - self._kind.options:
            raise unknown("reset option", name, self._kind.options)
        self.task.reset(seed, options)
        view = self.task.engine.view()
        assert view is not None
        self._view, self._start = view, self.task.position
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        if action not in range(len(self._scenario.actions)):
            raise ValueError(f"action {action} is not in {self.action_space}")
        task, acted_on = self.task, self._view
        reward, terminated = task.step(int(action))
        # The engine draws nothing once its episode is over, so the last frame stays.
        self._view = task.engine.view() or acted_on
        info = {
            "success": task.succeeded(),
            "mask": acted_on.mask,
            "position": task.position / UNITS_PER_METRE,
            "start": self._start / UNITS_PER_METRE,
            "shortest_path": task.shortest_path / UNITS_PER_METRE,
        }
        return self._observation(), reward, terminated, False, info

    def render(self) -> Any:
        return self._view.screen.repeat(_DRAWN_SCALE, axis=0).repeat(_DRAWN_SCALE, axis=1)

    def close(self) -> None:
        if "task" in vars(self):
            self.task.engine.game.close()

    def _observation(self) -> Tree:
        if self._kind.objective_space is None:
            return self._view.image
        return {"image": self._view.image, "objective": self.task.objective()}
