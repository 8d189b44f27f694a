"""Fully connected networks, and inference whose results do not depend on the batch size.

Matrix libraries choose kernels by the shapes of their inputs, and kernels round differently. In a
chaotic simulation one last bit changes an episode, so `infer` and `linear` pad their inputs to
shapes at which every row is computed alike.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.errors import UserError
from hrleval.settings import Count, Index, Layers, Settings, settings
from hrleval.trees import Array, Namespace, Tree, leaves, take, tree_map

M = TypeVar("M", bound=nn.Module)

ROW_MULTIPLE = 16
"""BLAS picks other kernels for leftover rows, so unpadded batches differ in their last bits."""

GPU_ROWS = 512
"""A GPU picks its kernels by the batch's size, so it is always given blocks of this one."""

WARP_ROWS = 4096
"""The size of those blocks for tensors that are on the GPU already, and come by the thousand."""

_WIDE = 128
"""From this many inputs and outputs, oneDNN with packed weights beats BLAS on a full batch."""

LOG_STD_RANGE = (-5.0, 2.0)
"""The bounds of a Gaussian policy's log standard deviation."""

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "elu": nn.functional.elu,
    "tanh": torch.tanh,
}


@settings
class Input(Settings):
    """One input of a network: `(raw[index] - shift) * scale`, through tanh if `squash`."""

    index: Index
    shift: float = 0.0
    scale: float = 1.0
    squash: bool = False


@settings
class Architecture(Settings):
    """A fully connected network, as plain data that a checkpoint can hold."""

    inputs: Count
    """Size of the raw input."""
    hidden: Layers
    """Width of each hidden layer."""
    outputs: Count
    """Size of the linear output."""
    activation: Literal["relu", "elu", "tanh"] = "relu"
    """The function that follows each hidden layer."""
    skip: bool = False
    """Whether later hidden layers also see the input, after the hidden part (D2RL)."""
    layer_norm: bool = False
    """Whether the first hidden layer is normalised."""
    selection: tuple[Input, ...] | None = None
    """The entries of the raw input that are used, and their scaling; by default all, unscaled."""

    def __post_init__(self) -> None:
        if any(entry.index >= self.inputs for entry in self.selection or ()):
            raise UserError(f"the selection reaches past the {self.inputs} inputs")

    @property
    def selected(self) -> int:
        """The number of inputs that the first layer reads."""
        return self.inputs if self.selection is None else len(self.selection)


class Selector(nn.Module):
    """Picks and scales the entries of a raw input."""

    index: Tensor
    shift: Tensor
    scale: Tensor
    squash: Tensor

    def __init__(self, selection: tuple[Input, ...]) -> None:
        super().__init__()
        for name in ("index", "shift", "scale", "squash"):
            values = torch.tensor([getattr(entry, name) for entry in selection], device="cpu")
            self.register_buffer(name, values, persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        """Map (..., raw inputs) to (..., selected inputs)."""
        scaled = (raw.index_select(-1, self.index) - self.shift) * self.scale
        return torch.where(self.squash, scaled.tanh(), scaled)


class Network(nn.Module):
    """The network that an `Architecture` describes: `select`, then `trunk`, then a linear head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = spec = architecture
        self.select = nn.Identity() if spec.selection is None else Selector(spec.selection)
        self.activation = _ACTIVATIONS[spec.activation]
        sizes = [spec.selected, *spec.hidden]
        self.layers = nn.ModuleList()
        for i, width in enumerate(spec.hidden):
            skipped_in = spec.selected if spec.skip and i > 0 else 0
            self.layers.append(nn.Linear(sizes[i] + skipped_in, width))
        self.norm = nn.LayerNorm(sizes[1]) if spec.layer_norm else None
        self.head = nn.Linear(sizes[-1], spec.outputs)

    def forward(self, raw: Tensor) -> Tensor:
        """Map (..., inputs) to (..., outputs)."""
        return self.output(self.select(raw))

    def output(self, selected: Tensor) -> Tensor:
        """Map inputs that have been through `select` to (..., outputs).

        The head stays in float32 under autocast, because bfloat16 cannot tell near values apart.
        """
        hidden = self.trunk(selected)
        if hidden.dtype != torch.bfloat16:
            return self.head(hidden)
        with torch.autocast(hidden.device.type, enabled=False):
            return self.head(hidden.float())

    def trunk(self, selected: Tensor, layers: Iterable[Any] | None = None) -> Tensor:
        """The last hidden layer, from selected inputs. `layers` stand in for the network's own."""
        hidden = selected
        for i, layer in enumerate(self.layers if layers is None else layers):
            if i and self.architecture.skip:
                hidden = torch.cat([hidden, selected], dim=-1)
            hidden = layer(hidden)
            if i == 0 and self.norm is not None:
                hidden = self.norm(hidden)
            hidden = self.activation(hidden)
        return hidden


def bounded_std(log_std: Array, xp: Namespace = np) -> Array:
    """A Gaussian policy's standard deviations, within the bounds that it was trained with."""
    return xp.exp(log_std.clip(*LOG_STD_RANGE))


def restore(architecture: Architecture, weights: Mapping[str, Tensor]) -> Network:
    """Build a network with exactly these weights."""
    return with_weights(partial(Network, architecture), weights)


def with_weights(build: Callable[[], M], weights: Mapping[str, Tensor]) -> M:
    """The module that `build` makes, with these weights in place of its own.

    Nothing is allocated until the shapes are known to match, so a damaged header cannot exhaust
    the memory. Weights that are not finite are refused: the argmax of their NaN outputs would be
    a valid action, and would be scored.
    """
    with torch.device("meta"):
        network = build()
    for name, expected in network.state_dict().items():
        found = tuple(weights[name].shape) if name in weights else "missing"
        if found != expected.shape:
            raise UserError(f"weight '{name}' should be {tuple(expected.shape)}, but is {found}")
    state = {name: weights[name].float() for name in network.state_dict()}
    for name, weight in state.items():
        if not weight.isfinite().all():
            raise UserError(f"weight '{name}' is not finite; training diverged")
    network.load_state_dict(state, assign=True)
    return network


def linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """A frozen linear layer, in which no row's last bits depend on its place in the batch.

    `weight` is (outputs, inputs). The layer takes (rows, inputs), as `infer` pads them. If they
    require gradients, those do not depend on the batch either.
    """
    forward = _product(weight, bias)
    backward = cache(lambda: _product(weight.detach().T.contiguous(), None))
    return lambda x: _FrozenLinear.apply(x, forward, backward) if x.requires_grad else forward(x)


class _FrozenLinear(torch.autograd.Function):
    """A linear layer whose backward pass is a padded product too, with the transposed weight."""

    @staticmethod
    def forward(context: Any, x: Tensor, forward: Any, backward: Any) -> Tensor:
        context.product = backward()
        return forward(x).clone()  # Autograd lets no activation work in place on a view.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.product(gradient.contiguous()), None, None


def _product(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    if min(weight.shape) >= _WIDE and weight.is_cpu and _has_fast_onednn():
        return _onednn_linear(weight, bias)
    # For few outputs BLAS picks kernels whose sums follow each row's alignment in memory.
    width, extra = len(weight), -len(weight) % ROW_MULTIPLE
    weight = nn.functional.pad(weight, (0, 0, 0, extra))
    bias = None if bias is None else nn.functional.pad(bias, (0, extra))
    padded = partial(nn.functional.linear, weight=weight, bias=bias)
    return (lambda x: padded(x)[:, :width]) if extra else padded


def _onednn_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous())
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


@cache
def _has_fast_onednn() -> bool:
    """Whether oneDNN's packed linear layer is fast on this processor, and works in this torch.

    Its two operators are private to torch, so they are tried once on small whole numbers, whose
    sums are exact. If a release removes or changes them, plain BLAS is used.
    """
    backends = torch.backends
    if not (backends.mkldnn.is_available() and backends.cpu.get_cpu_capability() == "AVX512"):
        return False
    weight = torch.arange(_WIDE * _WIDE, dtype=torch.float32).view(_WIDE, _WIDE) % 7
    bias, rows = weight[0], weight[:ROW_MULTIPLE] - 2
    try:
        found = _onednn_linear(weight, bias)(rows)
        return torch.equal(found, nn.functional.linear(rows, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


@torch.inference_mode(False)  # Or an attack could not take gradients through the copy.
def for_acting(network: Network, device: str, half: bool = False) -> Callable[[Tensor], Tensor]:
    """A frozen, faster copy of the network as a function, to be run by `infer`.

    With `half`, it leaves out the second half of its outputs: a Gaussian's log standard deviations,
    which a deterministic policy does not need.
    """
    acting: Any = copy.deepcopy(network).to(device).requires_grad_(False)
    layers = [linear(layer.weight, layer.bias) for layer in acting.layers]
    head = acting.head
    kept = head.out_features // 2 if half else head.out_features
    select, output = acting.select.forward, linear(head.weight[:kept], head.bias[:kept])
    return lambda raw: output(acting.trunk(select(raw), layers))


def infer(network: Callable[[Any], Any], inputs: Tree, device: str) -> Tree:
    """Run `network` on arrays, so that no row's result depends on the batch around it.

    `inputs` is an array or a dictionary of arrays, each (rows, ...), and so is the result. The
    network is given tensors on `device`, in float32 if they were floats, with rows of zeros added.
    One tensor may stand in for the arrays, and then the result stays on its device.
    """
    if isinstance(inputs, Tensor):
        size = ROW_MULTIPLE * math.ceil(len(inputs) / ROW_MULTIPLE) if inputs.is_cpu else WARP_ROWS
        return _in_blocks(network, inputs.float(), len(inputs), size)
    rows = 0

    def to_padded_tensor(array: Array) -> Tensor:
        nonlocal rows
        rows = len(array)
        padded = np.zeros((rows + -rows % ROW_MULTIPLE, *array.shape[1:]), _network_type(array))
        padded[:rows] = array
        return torch.from_numpy(padded)

    with torch.inference_mode():
        tensors = tree_map(to_padded_tensor, inputs)
        if device == "cpu":
            return tree_map(lambda tensor: tensor.numpy()[:rows], network(tensors))
        outputs = _in_blocks(network, _transferred(tensors, device), rows, GPU_ROWS)
        # Copied, or whoever keeps a result would keep pinned memory.
        return tree_map(lambda tensor: tensor.numpy().copy(), _transferred(outputs, "cpu"))


def on_device(inputs: Tree, device: str) -> Tree:
    """Turn arrays into tensors on `device`, unpadded, for a network that cannot use `infer`."""
    tensors = tree_map(lambda array: torch.from_numpy(array.astype(_network_type(array))), inputs)
    return tensors if device == "cpu" else _transferred(tensors, device)


def _network_type(array: Array) -> Any:
    return np.float32 if array.dtype.kind == "f" else array.dtype


def _in_blocks(network: Callable[[Any], Any], inputs: Tree, rows: int, size: int) -> Tree:
    """Run the network on `size` rows at a time, and return the first `rows` results."""

    def filled(tensor: Tensor) -> Tensor:
        return torch.cat([tensor, tensor.new_zeros(-len(tensor) % size, *tensor.shape[1:])])

    inputs, starts = tree_map(filled, inputs), range(0, max(rows, 1), size)
    blocks = [network(take(inputs, slice(start, start + size))) for start in starts]
    return tree_map(lambda *parts: torch.cat(parts)[:rows], *blocks)


def _transferred(tree: Tree, device: str) -> Tree:
    """A tree of tensors, moved to or from a GPU in one copy, through pinned memory."""
    tensors = [tensor for _, tensor in leaves(tree)]
    sizes = [tensor.nbytes + -tensor.nbytes % 8 for tensor in tensors]  # Aligned for any type.

    def buffer_on(place: str) -> Tensor:
        return torch.empty(sum(sizes), dtype=torch.uint8, device=place, pin_memory=place == "cpu")

    def views(buffer: Tensor) -> Iterator[Tensor]:
        for part, like in zip(buffer.split(sizes), tensors, strict=True):
            yield part[: like.nbytes].view(like.dtype).view(like.shape)

    here, there = buffer_on(str(tensors[0].device)), buffer_on(device)
    for view, tensor in zip(views(here), tensors, strict=True):
        view.copy_(tensor)
    # Towards the GPU, its stream keeps the order. The way back waits for the results.
    arrived = views(there.copy_(here, non_blocking=device != "cpu"))
    return tree_map(lambda _: next(arrived), tree)
