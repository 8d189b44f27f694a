"""The maze as a batch: a slot's state is its cell, and all else is looked up."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from hrleval.envs.physics.stock import check_options
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.streams import Streams
from hrleval.trees import Array

PLAN = (
    "..#...G",
    "..#.###",
    "S.#...#",
    "..###..",
    "..#.#..",
    "..#....",
    ".....##",
)
CELL_PIXELS = 12
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}

_CELLS = np.array([list(line) for line in PLAN])
_GOAL = "".join(PLAN).index("G")
_SEEN_COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)
_DRAWN_COLOURS = np.array([(24, 26, 32), (104, 112, 130), (86, 204, 242), (242, 201, 76)], np.uint8)
_DRAWN_CELL_PIXELS = 48


class MazeBatch(EnvBatch):
    """The goal pays 1 and ends the episode. Walking into a wall or the border costs 1."""

    fps = 15.0
    metrics = {"success": "last"}  # noqa: RUF012
    action_names = tuple(MOVES)
    classes = ("floor", "wall", "agent")
    endings = ("goal",)

    def __init__(self, num_slots: int, max_steps: int, random_start: bool) -> None:
        self.num_slots, self.max_steps = num_slots, max_steps
        self._starts = np.flatnonzero(np.isin(_CELLS, ["S", "."] if random_start else ["S"]))
        self._streams = Streams("maze", num_slots)
        self._start, self._cell = np.zeros((2, num_slots), np.int64)
        self._leads_to = _destinations()
        self._distance = _distances(self._leads_to)
        self._masks = np.stack([_enlarged(_plan_with(c), CELL_PIXELS) for c in range(_CELLS.size)])
        self._frames = _SEEN_COLOURS[self._masks]
        self.observation_space = spaces.Box(0, 255, self._frames.shape[1:], np.uint8)
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        check_options(episodes)
        self._streams.reset(slots, episodes)
        drawn = (len(self._starts) * self._streams.uniform(slots)).astype(np.int64)
        self._start[slots] = self._cell[slots] = self._starts[drawn]
        return self._frames[self._cell[slots]]

    def step(self, slots: Array, action: Array) -> Step:
        chosen = action.reshape(-1, 1) == np.arange(len(MOVES))
        refused = slots[~chosen.any(axis=1)].tolist()
        before = self._cell[slots]
        self._cell[slots] = after = self._leads_to[before, chosen.argmax(axis=1)]
        arrived = after == _GOAL
        info = {
            "success": arrived,
            "position": _position(after),
            "start": _position(self._start[slots]),
            "shortest_path": self._distance[self._start[slots]],
            "mask": self._masks[before],
        }
        reward = arrived.astype(float) - (after == before)
        errors = dict.fromkeys(refused, f"the action is not one of 0 to {len(MOVES) - 1}")
        return Step(self._frames[after], reward, arrived, info=info, errors=errors)

    def save_state(self, slots: Array) -> Array:
        return self._cell[slots]

    def load_state(self, slots: Array, state: Array) -> None:
        self._cell[slots] = state

    def render(self, slot: int) -> Array:
        """Unlike the observation, this shows the goal."""
        plan = _plan_with(self._cell[slot])
        plan.flat[_GOAL] = plan.flat[_GOAL] or len(self.classes)
        return _DRAWN_COLOURS[_enlarged(plan, _DRAWN_CELL_PIXELS)]


def _destinations() -> Array:
    """The cell that each move from each cell leads to."""
    blocked = np.pad(_CELLS == "#", 1, constant_values=True)
    here = np.stack(np.divmod(np.arange(_CELLS.size), _CELLS.shape[1]))[..., None]
    there = here + np.array(list(MOVES.values())).T[:, None]
    row, column = np.where(blocked[*(there + 1)], here, there)
    return row * _CELLS.shape[1] + column


def _distances(leads_to: Array) -> Array:
    """The fewest steps from each cell to the goal."""
    distance = np.where(np.arange(len(leads_to)) == _GOAL, 0, np.inf)
    for _ in range(len(leads_to)):
        distance = np.minimum(distance, 1 + distance[leads_to].min(axis=1))
    return distance


def _plan_with(agent: int) -> Array:
    """The class of each cell."""
    plan = (_CELLS == "#").astype(np.uint8)
    plan.flat[agent] = MazeBatch.classes.index("agent")
    return plan


def _enlarged(plan: Array, times: int) -> Array:
    return plan.repeat(times, axis=0).repeat(times, axis=1)


def _position(cells: Array) -> Array:
    """In cells, to the right and up from the bottom left one, as on a map."""
    row, column = np.divmod(cells, _CELLS.shape[1])
    return np.stack([column, len(PLAN) - 1 - row], axis=1).astype(float)
