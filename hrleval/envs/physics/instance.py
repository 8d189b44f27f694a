"""Gives an environment other nominal physical parameters, as `env.dynamics` does."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from hrleval.protocols import Columns, EnvBatch, Episode
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.trees import Array, Tree


def instance_of(batch: EnvBatch, parameters: Mapping[str, float]) -> EnvBatch:
    """Return `batch` with these values in every episode. Perturbations apply on top of them."""
    kind = _AsyncInstance if isinstance(batch, AsyncEnvBatch) else _Instance
    try:
        return cast(EnvBatch, kind(batch, parameters))
    except BaseException:
        batch.close()
        raise


class _Instance:
    """Wraps a batch, and sets the parameters before each reset."""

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
            name: math.prod(_changes_of(name, scale), start=np.full(len(slots), value))
            for name, value in self._parameters.items()
            if not _changes_of(name, values)
        }
        others = {name: factors for name, factors in scale.items() if name not in own}
        self._batch.set_dynamics(slots, others, own | dict(values))
        self._is_set[slots] = True

    def _prepare(self, slots: Array) -> None:
        """Set the parameters of those slots for which no perturbation has just done so."""
        if len(unset := slots[~self._is_set[slots]]):
            self.set_dynamics(unset, {}, {})
        self._is_set[slots] = False


@AsyncEnvBatch.register
class _AsyncInstance(_Instance):
    def begin_reset(self, slots: Array, episodes: Sequence[Episode]) -> Callable[[], Tree]:
        self._prepare(slots)
        return cast(AsyncEnvBatch, self._batch).begin_reset(slots, episodes)


def _changes_of(name: str, changes: Columns) -> list[Array]:
    """Return the changes that reach this parameter: one of `mass` also reaches `mass.torso`."""
    return [amounts for key, amounts in changes.items() if f"{name}.".startswith(f"{key}.")]
