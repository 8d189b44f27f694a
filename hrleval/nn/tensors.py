"""Lets code that is written for NumPy run on a torch device, without ever waiting for that device.

Such code takes an array namespace, `xp`, which is either `numpy` itself or a `Tensors`. Whatever
steers it, such as slot indices and step counts, stays in NumPy arrays on the host. Only the data
are tensors, so the host can queue a whole step's work before any of it has been done.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from array_api_compat import torch as standard
from torch import Tensor

T = TypeVar("T")


class Tensors:
    """The array namespace of one torch device.

    It is the Array API's namespace for torch, with new arrays made on that device and in NumPy's
    default types. The functions that are defined here also take the host's arrays and numbers.
    """

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)

    def __getattr__(self, name: str) -> Any:
        return getattr(standard, name)

    def asarray(self, values: Any, dtype: Any = None) -> Tensor:
        """Return a tensor as it is, or a copy of the host's values. `dtype` may be NumPy's."""
        tensor = values if isinstance(values, Tensor) else self._uploaded(np.array(values))
        return tensor if dtype is None else tensor.to(_torch_type(dtype))

    def array(self, values: Any, dtype: Any = None) -> Tensor:
        """Return what `asarray` does, but always as a copy."""
        return self.asarray(values, dtype).clone()

    def take(self, values: Tensor, indices: Any, axis: int) -> Tensor:
        """Return the entries at `indices` (n,) along an axis."""
        return values.index_select(axis, self.asarray(indices))

    def zeros(self, shape: int | Sequence[int], dtype: Any = float) -> Tensor:
        """Return a tensor of zeros."""
        return self.full(shape, 0, dtype)

    def ones(self, shape: int | Sequence[int], dtype: Any = float) -> Tensor:
        """Return a tensor of ones."""
        return self.full(shape, 1, dtype)

    def full(self, shape: int | Sequence[int], value: float, dtype: Any = float) -> Tensor:
        """Return a tensor that has `value` everywhere."""
        size = (shape,) if isinstance(shape, int) else tuple(shape)
        return torch.full(size, value, dtype=_torch_type(dtype), device=self.device)

    def arange(self, *limits: int, dtype: Any = int) -> Tensor:
        """Return the numbers of `range(*limits)`."""
        return torch.arange(*limits, dtype=_torch_type(dtype), device=self.device)

    def concatenate(self, parts: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
        """Join arrays along an axis, each cast to `dtype` if that is given."""
        return torch.cat([self.asarray(part, dtype) for part in parts], axis)

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Tensor:
        """Return `chosen` where `condition` holds, and `otherwise` elsewhere."""
        return torch.where(self.asarray(condition), self._operand(chosen), self._operand(otherwise))

    def minimum(self, values: Tensor, limit: Any) -> Tensor:
        """Return the smaller of each pair."""
        return values.clamp(max=self._operand(limit))

    def maximum(self, values: Tensor, limit: Any) -> Tensor:
        """Return the larger of each pair."""
        return values.clamp(min=self._operand(limit))

    def _operand(self, values: Any) -> Any:
        return values if type(values) in (bool, int, float) else self.asarray(values)

    def _uploaded(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cpu":
            return tensor
        # A copy from ordinary memory would wait for all the work that the device has queued.
        return tensor.pin_memory().to(self.device, non_blocking=True)


class _WithConstants(Tensors):
    """The namespace inside a graph. It copies each of the host's arrays once, and keeps it."""

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._constants: dict[tuple[Any, ...], Tensor] = {}

    def _uploaded(self, array: np.ndarray) -> Tensor:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = super()._uploaded(array)
        return self._constants[key]


class Graphed(Generic[T]):
    """A function of a namespace, which on a GPU is recorded once and then launched as one graph.

    The function must do the same in every call: it reads and writes tensors that stay in place,
    and never branches on their values. Each call overwrites the tensors that the last returned.
    """

    def __init__(self, function: Callable[[Tensors], T], device: str) -> None:
        self._function, self._xp = function, _WithConstants(device)
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._result: T

    def __call__(self) -> T:
        if self._xp.device.type == "cpu" or not self._is_warm:
            self._is_warm = True  # This call uploads the constants, which a graph cannot do.
            return self._function(self._xp)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # Other threads, such as a logger's, may use CUDA meanwhile.
            recording = torch.cuda.graph(
                self._graph,
                stream=torch.cuda.Stream(self._xp.device),
                capture_error_mode="thread_local",
            )
            with collector_paused(), recording:
                self._result = self._function(self._xp)
        self._graph.replay()
        return self._result


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep Python's garbage collector from running while a CUDA graph is recorded.

    It might destroy a graph that is no longer used, and CUDA then rejects the whole recording.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _torch_type(dtype: Any) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)
