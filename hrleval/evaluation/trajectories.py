"""`trajectories=true`: every step of every episode, a NumPy archive for each."""

import io
from pathlib import Path

import numpy as np

from hrleval.evaluation.observers import Observer
from hrleval.evaluation.rollout import Transition
from hrleval.io.files import write_whole
from hrleval.trees import Array, Tree, leaves, put, take, tree_map

_FIRST_CAPACITY = 64


class Trajectories(Observer):
    """Writes `episode-N.npz` before the episode's row, so that a resumed run misses none."""

    def __init__(self, folder: Path, num_slots: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._num_slots = folder, num_slots
        self._steps: Tree = None
        """Arrays of (slot, step, ...)."""

    def watch(self, transition: Transition) -> None:
        step = {
            "observations": transition.observation,
            "actions": transition.action,
            "rewards": transition.reward,
            "terminated": transition.terminated,
        }
        if self._steps is None:
            self._steps = tree_map(self._buffer_for, step)
        elif transition.length.max() > self._steps["rewards"].shape[1]:
            self._steps = tree_map(_doubled, self._steps)
        put(self._steps, (transition.slots, transition.length - 1), step)
        for row in np.flatnonzero(transition.done).tolist():
            if transition.slots[row] not in transition.errors:
                self._save(transition, row)

    def _save(self, transition: Transition, row: int) -> None:
        episode = take(self._steps, (transition.slots[row], slice(transition.length[row])))
        episode["next_observations"] = tree_map(
            lambda seen, last: np.concatenate([seen[1:], last[row, None]]),
            episode["observations"],
            transition.next_observation,
        )
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **dict(leaves(episode, "/")))
        name = f"episode-{transition.episodes[row].index}.npz"
        write_whole(self._folder / name, archive.getvalue())

    def _buffer_for(self, values: Array) -> Array:
        return np.zeros((self._num_slots, _FIRST_CAPACITY, *values.shape[1:]), values.dtype)


def _doubled(buffer: Array) -> Array:
    slots, capacity, *shape = buffer.shape
    larger = np.zeros((slots, 2 * capacity, *shape), buffer.dtype)
    larger[:, :capacity] = buffer
    return larger
