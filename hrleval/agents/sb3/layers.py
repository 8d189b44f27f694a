"""SB3's building blocks, as functions of saved weights."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import torch
from gymnasium import Space, spaces
from torch import Tensor
from torch.nn import functional

from hrleval.agents.sb3.stages import is_image
from hrleval.nn.networks import linear
from hrleval.nn.recurrent import SlotMemory

Layer: TypeAlias = Callable[[Any], Tensor]

ACTIVATIONS: dict[str, Layer] = {
    "ELU": functional.elu,
    "GELU": functional.gelu,
    "Identity": lambda x: x,
    "LeakyReLU": functional.leaky_relu,
    "Mish": functional.mish,
    "ReLU": torch.relu_,
    "ReLU6": functional.relu6,
    "SELU": functional.selu,
    "SiLU": functional.silu,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Tanh": torch.tanh_,
}
NATURE_CNN_STRIDES = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}


class Weights:
    """A state dictionary that knows which of its tensors have not been used."""

    def __init__(self, tensors: Mapping[str, Tensor], device: str) -> None:
        self.unused = dict(tensors)
        self.device = device

    def has(self, name: str) -> bool:
        """Whether there is a tensor with this name, or a module."""
        return any(key == name or key.startswith(f"{name}.") for key in self.unused)

    def take(self, name: str) -> Tensor:
        return self.unused.pop(name).to(self.device)

    def affine(self, module: str, suffix: str = "") -> tuple[Tensor, Tensor | None]:
        """A layer's weight, and its bias if it has one."""
        bias = f"{module}.bias{suffix}"
        return self.take(f"{module}.weight{suffix}"), self.take(bias) if self.has(bias) else None

    def linear(self, module: str, suffix: str = "") -> Layer:
        return linear(*self.affine(module, suffix))

    def numbered(self, module: str) -> list[str]:
        """The linear layers of a `Sequential` in which they alternate with activations."""
        return list(itertools.takewhile(self.has, (f"{module}.{i}" for i in itertools.count(0, 2))))


def chain(layers: Iterable[Layer]) -> Layer:
    steps = list(layers)

    def run(value: Any) -> Tensor:
        for step in steps:
            value = step(value)
        return value

    return run


def extractor(weights: Weights, module: str, space: Space[Any], normalize_images: bool) -> Layer:
    """`FlattenExtractor`, `NatureCNN` or `CombinedExtractor`, whichever the weights show."""
    if isinstance(space, spaces.Dict):
        parts = {
            key: extractor(weights, f"{module}.extractors.{key}", part, normalize_images)
            for key, part in space.items()
        }
        return lambda inputs: torch.cat([part(inputs[key]) for key, part in parts.items()], dim=1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec.flat
        return partial(_one_hot, [int(size) for size in sizes])
    scale: Layer = (lambda x: x / 255.0) if normalize_images and is_image(space) else Tensor.float
    body = _nature_cnn(weights, module) if weights.has(f"{module}.cnn") else [_flatten]
    return chain([scale, *body])


def _flatten(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1)


def _one_hot(sizes: list[int], values: Tensor) -> Tensor:
    columns = _flatten(values).long().unbind(dim=1)
    return torch.cat(list(map(functional.one_hot, columns, sizes)), dim=1).float()


def _nature_cnn(weights: Weights, module: str) -> list[Layer]:
    layers: list[Layer] = []
    for name, stride in NATURE_CNN_STRIDES.items():
        weight, bias = weights.affine(f"{module}.{name}")
        layers += [partial(functional.conv2d, weight=weight, bias=bias, stride=stride), torch.relu_]
    return [*layers, _flatten, weights.linear(f"{module}.linear.0"), torch.relu_]


class Lstm:
    """One step of `nn.LSTM`. A slot's memory is (layers, 2, width): hidden and cell states."""

    def __init__(self, weights: Weights, module: str, num_slots: int) -> None:
        recurrent = weights.unused[f"{module}.weight_hh_l0"]
        self._layers: list[tuple[Layer, Layer]] = []
        while weights.has(f"{module}.weight_ih_l{(i := len(self._layers))}"):
            pair = weights.linear(module, f"_ih_l{i}"), weights.linear(module, f"_hh_l{i}")
            self._layers.append(pair)
        blank = torch.zeros(len(self._layers), 2, recurrent.shape[1], device=weights.device)
        self.memory = SlotMemory(num_slots, blank)

    def __call__(self, value: Tensor, keys: Tensor) -> Tensor:
        before, states = self.memory[keys].unbind(1), []
        for (from_input, from_hidden), state in zip(self._layers, before, strict=True):
            hidden, cell = state.unbind(1)
            enter, keep, candidate, show = (from_input(value) + from_hidden(hidden)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
            value = show.sigmoid() * cell.tanh()
            states.append(torch.stack([value, cell], dim=1))
        self.memory[keys] = torch.stack(states, dim=1)
        return value
