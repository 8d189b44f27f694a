"""One instance of an environment: the same task, with other nominal physics."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from hrleval.protocols import Columns, EnvBatch, Episode
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.trees import Array, Tree


def instance_of(batch: EnvBatch, parameters: Mapping[str, float]) -> EnvBatch:
    """`batch` with these values in every episode. A perturbation scales them, or replaces them."""
    kind = _AsyncInstance if isinstance(batch, AsyncEnvBatch) else _Instance
    try:
        return cast(EnvBatch, kind(batch, parameters))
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
        self._prepare(slots)
        return self._batch.reset(slots, episodes)

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        own = {
            name: math.prod(_bearing_on(name, scale), start=np.full(len(slots), value))
            for name, value in self._parameters.items()
            if not _bearing_on(name, values)
        }
        others = {name: factors for name, factors in scale.items() if name not in own}
        self._batch.set_dynamics(slots, others, own | dict(values))
        self._is_set[slots] = True

    def _prepare(self, slots: Array) -> None:
        """Give the parameters to the episodes that no perturbation has seen to."""
        if len(unset := slots[~self._is_set[slots]]):
            self.set_dynamics(unset, {}, {})
        self._is_set[slots] = False


@AsyncEnvBatch.register
class _AsyncInstance(_Instance):
    def begin_reset(self, slots: Array, episodes: Sequence[Episode]) -> Callable[[], Tree]:
        self._prepare(slots)
        return cast(AsyncEnvBatch, self._batch).begin_reset(slots, episodes)


def _bearing_on(name: str, changes: Columns) -> list[Array]:
    """A change of `mass` is also one of `mass.torso`."""
    return [amounts for key, amounts in changes.items() if f"{name}.".startswith(f"{key}.")]
