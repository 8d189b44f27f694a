"""A stand-in for a GPU: tensors that stay on the CPU, say they are on CUDA, and obey its rules.

torch's fake tensors have the rules but no values, so no agent could play or learn on them.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_UNCHECKED = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__", "device"}


@contextmanager
def stand_in():
    """In this thread, and in those that it starts."""

    def run(thread, run=threading.Thread.run):
        with StandIn():
            run(thread)

    with (
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch("threading.Thread.run", run),
        StandIn() as gpu,
    ):
        yield gpu


class StandIn(TorchFunctionMode):
    """A mark on its storage puts a tensor on the GPU, with all of its views."""

    def __init__(self):
        super().__init__()
        self.copies = Counter()
        """Between devices, by where they went and whether the host's side was pinned."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        on_gpu = any(map(_is_on_gpu, given))
        if name == "__get__" and on_gpu:
            told = {"device": CUDA, "is_cpu": False, "is_cuda": True}
            if func.__self__.__name__ in told:
                return told[func.__self__.__name__]
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(*args, **kwargs) if name == "to" else self._moved(args[0], CPU)
        if name == "copy_":
            self._count(args[1], args[0])
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            return _made(func, args, kwargs)
        if on_gpu:
            _check(name, args, kwargs, given)
        result = func(*args, **kwargs)
        return _marked(result, "on_gpu") if on_gpu else result

    def _moved(self, tensor, *args, **kwargs):
        copy = kwargs.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        like = args[0] if args and isinstance(args[0], torch.Tensor) else tensor
        arrives = device.type == "cuda" if device and like is tensor else _is_on_gpu(like)
        layout, copy = layout or torch.preserve_format, copy or arrives != _is_on_gpu(tensor)
        result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout)
        self._count(tensor, _marked(result, "on_gpu") if arrives else result)
        return result

    def _count(self, source, target):
        if _is_on_gpu(source) != _is_on_gpu(target):
            pinned = _has(source, "pinned") or _has(target, "pinned")
            self.copies["cuda" if _is_on_gpu(target) else "cpu", pinned] += 1


def _made(func, args, kwargs):
    if torch.device(kwargs["device"]).type != "cuda":
        pinned = kwargs.pop("pin_memory", False)
        return _marked(func(*args, **kwargs), "pinned") if pinned else func(*args, **kwargs)
    _check(func.__name__, args, kwargs, [])
    result = func(*args, **kwargs | {"device": CPU})
    return _marked(result.clone() if func is torch.as_tensor else result, "on_gpu")


def _check(name, args, kwargs, given):
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        raise TypeError("can't convert a cuda tensor to numpy")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} on cuda was given a generator of the cpu")
    if name in ("__getitem__", "__setitem__") and _is_on_gpu(args[0]):
        given = [each for each in args[2:] if isinstance(each, torch.Tensor)]  # Any index will do.
    if any(tensor.dim() and not _is_on_gpu(tensor) for tensor in given):
        raise RuntimeError(f"{name} found two devices, cuda and cpu")


def _marked(result, mark):
    for each in tree_leaves(result):
        if isinstance(each, torch.Tensor):
            setattr(each.untyped_storage(), mark, True)
    return result


def _has(tensor, mark):
    return not tensor.is_mkldnn and hasattr(tensor.untyped_storage(), mark)


def _is_on_gpu(tensor):
    return _has(tensor, "on_gpu")
