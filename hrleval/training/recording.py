"""What a CUDA graph does, for the CPU: note the kernels of one call, and then rerun only those.

With small networks, much of an update goes on Python, autograd, views and allocations. All of
that comes out the same each time.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

Method = TypeVar("Method", bound=Callable[..., Any])

MAX_BYTES = 20 * 2**20
"""A recording keeps every intermediate tensor. Past this, it is slower than a plain call."""

_IN_TORCH = {"add", "sub", "mul", "div", "neg", "exp", "tanh", "cat", "mm", "addmm"}
"""Common operators that are quicker to call as `torch.name` than through `torch.ops`."""


def recorded(method: Method) -> Method:
    """Speeds up a method of tensors, which may draw numbers, go backward and step optimisers.

    Its first call sets up lazy state, its second is recorded, and later ones run no Python of its
    own. So whatever else it reads must change only in place, and each call overwrites the last
    one's results. It runs as it is on a GPU, on inputs unlike its first, if it branches on a
    tensor's value, and if it is large.
    """
    recordings: WeakKeyDictionary[object, _Recording] = WeakKeyDictionary()

    @wraps(method)
    def call(owner: object, *inputs: Tensor) -> Any:
        recording = recordings.get(owner)
        if recording is not None and recording.fits(inputs):
            return recording.run(partial(method, owner), inputs)
        if recording is None and inputs[0].is_cpu:
            recordings[owner] = _Recording(inputs)
        return method(owner, *inputs)

    return cast(Method, call)


class _Recording(TorchDispatchMode):
    """Kernels, each bound to the memory that it read and wrote when it was recorded."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._inputs = [tensor.clone() for tensor in inputs]
        self._layout = _layout(inputs)
        self._kernels: list[Callable[[], object]] = []
        self._results: Any = None
        self._bytes, self._is_repeatable, self._is_complete = 0, True, False

    def fits(self, inputs: Sequence[Tensor]) -> bool:
        return self._is_repeatable and _layout(inputs) == self._layout

    def run(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        torch._foreach_copy_(self._inputs, [*inputs])
        if self._is_complete:
            with torch.inference_mode():
                for kernel in self._kernels:
                    kernel()
        else:
            self._kernels = []
            with self:
                self._results = function(*self._inputs)
            self._is_complete = True
        return self._results

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.lift_fresh.default:  # A literal, which the method may then change.
            op = torch.ops.aten.lift_fresh_copy.default
        result = op(*args, **(kwargs or {}))
        if _steers_by_value(op, args) or self._bytes > MAX_BYTES:
            self._is_repeatable, self._kernels = False, []
        if self._is_repeatable and torch.Tag.inplace_view not in op.tags:
            # Aliases, or autograd would see that its gradients are shared, and copy them.
            self._note(op, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result)))
        return result

    def _note(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A view needs no kernel, as it goes on looking at the same memory."""
        call, made = partial(op._op, *args, **kwargs), _tensors(result)
        read = [tensor.untyped_storage() for tensor in _tensors(args)]
        if op._schema.is_mutable:
            self._kernels.append(call)
        elif made and made[0].untyped_storage() not in read:
            self._bytes += sum(tensor.nbytes for tensor in made)
            direct = None if isinstance(result, list) else _writing_into(made, op)
            self._kernels.append(
                partial(direct, *args, **kwargs)
                if direct
                else lambda: torch._foreach_copy_(made, _tensors(call()))
            )


def _writing_into(results: list[Tensor], op: Any) -> Callable[..., object] | None:
    """The form of an operator that fills in these tensors, if it has one."""
    family = op.overloadpacket
    if family.__name__ in _IN_TORCH:
        return partial(getattr(torch, family.__name__), out=results[0])
    wanted = [(each.name, each.type) for each in op._schema.arguments]
    for form in (getattr(family, name) for name in family.overloads()):
        taken = [(each.name, each.type) for each in form._schema.arguments if not each.is_out]
        outs = [each.name for each in form._schema.arguments if each.is_out]
        if taken == wanted and len(outs) == len(results):
            return partial(form._op, **dict(zip(outs, results, strict=True)))
    return None


def _steers_by_value(op: Any, args: Any) -> bool:
    """Whether a tensor's values reach Python, or decide a shape."""
    if op is torch.ops.aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags


def _tensors(values: Any) -> list[Tensor]:
    several = values if isinstance(values, list | tuple) else [values]
    return [each for each in several if isinstance(each, Tensor)]


def _layout(tensors: Sequence[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]
