"""`trajectories=true`: saves every step of every episode, in a NumPy archive for each."""

from pathlib import Path

import numpy as np

from hrleval.io.files import replacing
from hrleval.protocols import Observer, Transition
from hrleval.trees import Array, Tree, leaves, put, take, tree_map

_MOST_BLOCK_STEPS = 64
_MOST_BLOCK_BYTES = 2**18


class Trajectories(Observer):
    """Writes `episode-N.npz` before the episode's row, so that a resumed run misses none.

    Each slot writes its steps into a short block, which is set aside when it is full. A whole
    batch is then stored by one call, and a long episode costs the other slots no memory.
    """

    def __init__(self, folder: Path, num_slots: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._num_slots = folder, num_slots
        self._block_steps = 0
        self._current: Tree = None
        """The blocks that are being filled: arrays of (slot, step in the block, ...)."""
        self._full: dict[int, list[Tree]] = {}
        """The earlier blocks of each slot's episode."""

    def watch(self, transition: Transition) -> None:
        step = {
            "observations": transition.observation,
            "actions": transition.action,
            "rewards": transition.reward,
            "terminated": transition.terminated,
        }
        if self._current is None:
            self._allocate(step)
        places = (transition.length - 1) % self._block_steps
        put(self._current, (transition.slots, places), step)
        for row in np.flatnonzero(transition.done | (places == self._block_steps - 1)).tolist():
            slot = int(transition.slots[row])
            block = tree_map(np.array, take(self._current, (slot, slice(places[row] + 1))))
            self._full.setdefault(slot, []).append(block)
            if slot in transition.errors:
                del self._full[slot]
            elif transition.done[row]:
                episode = tree_map(lambda *blocks: np.concatenate(blocks), *self._full.pop(slot))
                last_observation = take(transition.next_observation, [row])
                self._save(transition.episodes[row].index, episode, last_observation)

    def _allocate(self, step: Tree) -> None:
        step_bytes = sum(values[0].nbytes for _, values in leaves(step))
        self._block_steps = min(max(_MOST_BLOCK_BYTES // step_bytes, 1), _MOST_BLOCK_STEPS)

        def blocks_for(values: Array) -> Array:
            return np.zeros((self._num_slots, self._block_steps, *values.shape[1:]), values.dtype)

        self._current = tree_map(blocks_for, step)

    def _save(self, index: int, episode: Tree, last_observation: Tree) -> None:
        episode["next_observations"] = tree_map(
            lambda seen, last: np.concatenate([seen[1:], last]),
            episode["observations"],
            last_observation,
        )
        with replacing(self._folder / f"episode-{index}.npz") as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, **dict(leaves(episode, "/")))
