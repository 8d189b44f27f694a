"""One step of one episode, as panels know it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from hrleval.evaluation.rollout import Transition
from hrleval.protocols import Columns
from hrleval.trees import Array, Tree, leaves

_FROM_INFO = ("mask", "position", "start", "success")
_SMALLEST_IMAGE = 16


class Moment:
    """The first live slot's signals, by name. Each is worked out only if a panel reads it.

    Besides the agent's diagnostics and the conventional entries of `info`, there are `action`,
    `reward`, `image` (what the action was chosen on), `next_image` and `scene`.
    """

    def __init__(
        self, transition: Transition, diagnostics: Columns, scene: Callable[[], Array] | None
    ) -> None:
        self.episode, self.step = transition.episodes[0], int(transition.length[0])
        self.diagnosed = set(diagnostics)
        """The names that come from the agent."""
        info = {name: transition.info[name] for name in _FROM_INFO if name in transition.info}
        played = info | {"action": transition.action, "reward": transition.reward}
        self._sources: dict[str, Callable[[], Any]] = {
            name: partial(_first, columns, name)
            for columns in (diagnostics, played)
            for name in columns
        }
        if scene:
            self._sources["scene"] = cache(scene)
        if (key := _image_key(transition.observation)) is not None:
            self._sources["image"] = partial(_image, transition.observation, key)
            self._sources["next_image"] = partial(_image, transition.next_observation, key)
        self.ending = self._ending(transition) if transition.done[0] else None
        """How the episode ended, at its last step."""

    def __contains__(self, name: str) -> bool:
        return name in self._sources

    def __getitem__(self, name: str) -> Any:
        return self._sources[name]()

    def _ending(self, transition: Transition) -> str:
        if transition.errors:
            return "error"
        if "success" in self and self["success"] > 0:
            return "success"
        return "terminated" if transition.terminated[0] else "truncated"


def _first(columns: Columns, name: str) -> Any:
    return np.array(columns[name][0])  # A copy, as panels keep histories.


def _image_key(observation: Tree) -> str | None:
    """Of the parts (height, width, channels), the first in colour, or else the first grey one."""
    shapes = {key: part.shape[1:] for key, part in leaves(observation) if part.ndim == 4}
    large = {key: shape[2] for key, shape in shapes.items() if min(shape[:2]) >= _SMALLEST_IMAGE}
    return next((key for wanted in (3, 1) for key in large if large[key] == wanted), None)


def _image(observation: Tree, key: str) -> Array:
    """RGB in [0, 1]."""
    image = dict(leaves(observation))[key][0]
    scaled = image / 255 if np.issubdtype(image.dtype, np.integer) else np.nan_to_num(image)
    return np.broadcast_to(scaled.clip(0, 1), (*image.shape[:2], 3))
