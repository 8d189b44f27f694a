"""One instance of an environment: the same task, with other nominal physics."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from hrleval.protocols import Columns, EnvBatch, Episode
from hrleval.trees import Array, Tree


def instance_of(batch: EnvBatch, parameters: Mapping[str, float]) -> EnvBatch:
    """`batch` with these values in every episode. A perturbation scales them, or replaces them."""
    try:
        return cast(EnvBatch, _Instance(batch, parameters))
    except BaseException:
        batch.close()
        raise


class _Instance:
    """Passes all else on to the batch."""

    def __init__(self, batch: EnvBatch, parameters: Mapping[str, float]) -> None:
        self._batch, self._parameters = batch, parameters
        self._is_set = np.zeros(batch.num_slots, bool)
        self.set_dynamics(np.zeros(0, np.int64), {}, {})  # Refuses a wrong name now.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        if len(unset := slots[~self._is_set[slots]]):
            self.set_dynamics(unset, {}, {})
        self._is_set[slots] = False
        return self._batch.reset(slots, episodes)

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        ones = np.ones(len(slots))
        own = {name: value * scale.get(name, ones) for name, value in self._parameters.items()}
        others = {name: factors for name, factors in scale.items() if name not in own}
        self._batch.set_dynamics(slots, others, own | dict(values))
        self._is_set[slots] = True
