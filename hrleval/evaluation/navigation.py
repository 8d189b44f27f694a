"""Observers for navigation: the path that an agent took, its actions and its predicted masks."""

import numpy as np
from gymnasium import spaces

from hrleval.evaluation.action_traces import LETTERS, ActionTrace
from hrleval.evaluation.observers import Metrics
from hrleval.evaluation.segmentation import Confusion
from hrleval.protocols import Agent, Columns, EnvBatch, Observer, Transition
from hrleval.trees import Array


def observers(env: EnvBatch, agent: Agent) -> list[Observer]:
    """Return those that this environment has signals for. Only a step shows if it has positions."""
    found: list[Observer] = [PathLength(env)]
    if isinstance(env.action_space, spaces.Discrete) and 0 < len(env.action_names) <= len(LETTERS):
        found.append(ActionTrace(env.action_names, int(env.action_space.start), env.num_slots))
    if env.classes:
        found.append(Confusion(agent, env.classes, env.num_slots))
    return found


class PathLength(Observer):
    """The distance travelled and, where the shortest path is known, success weighted by it."""

    def __init__(self, env: EnvBatch) -> None:
        self._position = np.full((env.num_slots, 2), np.nan)
        self._travelled = np.zeros(env.num_slots)
        success = env.metrics.get("success", "last")
        self._task = Metrics({"shortest_path": "max", "success": success}, env.num_slots)
        self._has_positions = False

    def watch(self, transition: Transition) -> None:
        if not (self._has_positions or "position" in transition.info):
            return
        transition = transition.on_host()
        position = transition.info.get("position")
        if position is not None and position.shape[1:] == (2,):
            self._has_positions = True
            self._move(transition.slots, position, transition.info.get("start", position))
        if self._has_positions:  # Success may come in a step that has no position.
            self._task.watch(transition)

    def _move(self, slots: Array, position: Array, start: Array) -> None:
        before = self._position[slots]
        before = np.where(np.isnan(before), start, before)
        distance = np.hypot(*(position - before).T)
        reported = np.isfinite(distance)
        self._travelled[slots] += np.where(reported, distance, 0)
        self._position[slots] = np.where(reported[:, None], position, before)

    def finish(self, slots: Array) -> Columns:
        if not self._has_positions:
            return {}
        travelled, task = self._travelled[slots], self._task.finish(slots)
        is_placed = np.isfinite(self._position[slots, 0])
        self._travelled[slots], self._position[slots] = 0, np.nan
        shortest = task["shortest_path"].astype(float)
        longer = np.maximum(travelled, shortest)
        efficiency = np.divide(shortest, longer, out=np.ones_like(longer), where=longer > 0)
        spl = task["success"].astype(bool) * efficiency
        has_shortest = is_placed & np.isfinite(shortest)
        return {
            "path_length": _where(is_placed, travelled),
            "shortest_path": _where(has_shortest, shortest),
            "spl": _where(has_shortest, spl),
        }


def _where(is_known: Array, values: Array) -> Array:
    """Return the values that are known, and elsewhere `None`, which leaves a cell empty."""
    cells = values.astype(object)
    cells[~is_known] = None
    return cells
