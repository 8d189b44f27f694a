"""The stand-in for a GPU, which also notes every wait for the device, and replays CUDA graphs."""

import gc
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests import gpu

_READS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__", "equal"}


@contextmanager
def strict_gpu():
    """If Warp is in use, its kernels stay on the CPU, and its arrays count as the GPU's."""
    device = StrictGpu()
    patches = {
        "torch.cuda.device_count": lambda: 1,
        "torch.cuda.Stream": lambda device: None,
        "torch.cuda.CUDAGraph": _Graph,
        "torch.cuda.graph": device.recording,
    }
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        yield stack.enter_context(device)


@contextmanager
def with_warp():
    """As `strict_gpu`, for jobs on `physics=warp`."""
    import warp as wp

    if wp.is_cuda_available():
        pytest.skip("there is a real GPU, on which the other tests run")

    def to_torch(array, share=wp.to_torch):
        return gpu._marked(share(array), "on_gpu")

    with (
        mock.patch("warp.to_torch", to_torch),
        mock.patch("warp.device_from_torch", return_value=wp.get_device("cpu")),
        mock.patch("hrleval.envs.physics.warp_batch.choose_device", return_value="cuda"),
        strict_gpu() as device,
    ):
        yield device


class StrictGpu(gpu.StandIn):
    def __init__(self):
        super().__init__()
        self.waits = []
        """The name of each call that would have waited for the device."""
        self.replays = 0
        self._graph = None

    @contextmanager
    def recording(self, graph, stream, capture_error_mode):
        assert not gc.isenabled(), "the collector could destroy another graph, which spoils this"
        self._graph, graph.device = graph, self
        try:
            yield
        finally:
            self._graph = None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "pin_memory":
            return gpu._marked(args[0].clone(), "pinned")
        given = tree_leaves((args, kwargs))
        on_gpu = any(_is_on_gpu(each) for each in given)
        if on_gpu and _waits(name, args, given):
            self._wait(name)
        copies = self.copies.copy()
        result = super().__torch_function__(func, types, args, kwargs)
        for place, pinned in self.copies - copies:
            assert self._graph is None, "a graph cannot copy between the host and the device"
            if place == "cpu" or not (pinned and kwargs.get("non_blocking")):
                self._wait(f"copy to {place}")
        if self._graph is not None and (name != "__get__" or _is_on_gpu(result)):
            self._graph.calls.append((func, args, kwargs, result))
        return result

    def _wait(self, name):
        assert self._graph is None, f"a graph cannot wait for the device, as {name} does"
        self.waits.append(name)


class _Graph:
    """Repeats the recorded calls on the same tensors, so any value of Python's stays frozen."""

    def __init__(self):
        self.calls, self._is_done = [], True  # Unlike CUDA's, these calls ran when recorded.

    def replay(self):
        self.device.replays += 1
        for func, args, kwargs, result in () if self._is_done else self.calls:
            again = func(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        self._is_done = False


def _is_on_gpu(value):
    return isinstance(value, torch.Tensor) and gpu._is_on_gpu(value)


def _waits(name, args, given):
    """Whether this call on a GPU's tensors waits for it. NumPy's arrays are refused, as by CUDA."""
    if name not in ("__getitem__", "__setitem__"):
        assert not any(isinstance(each, np.ndarray) for each in given), f"{name} mixes in NumPy"
        return name in _READS
    parts = args[1] if isinstance(args[1], tuple) else (args[1],)
    arrays = [part for part in parts if isinstance(part, list | np.ndarray | torch.Tensor)]
    if any(not _is_on_gpu(part) or part.dtype == torch.bool or not part.ndim for part in arrays):
        return True
    assert not any(isinstance(each, np.ndarray) for each in args[2:]), "a NumPy array is assigned"
    return bool(arrays) and name == "__setitem__" and not _is_on_gpu(args[2])
