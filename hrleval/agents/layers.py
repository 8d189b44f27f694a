"""Builds the layers of a foreign policy from its saved weights, without the library that saved it.

A layer is a plain function of a batch. No row of its output depends on the size of the batch.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from hrleval.nn.networks import linear
from hrleval.nn.recurrent import SlotMemory

Layer: TypeAlias = Callable[[Any], Tensor]

ACTIVATIONS: dict[str, Layer] = {
    "CELU": functional.celu,
    "ELU": functional.elu,
    "GELU": functional.gelu,
    "GELUTanh": partial(functional.gelu, approximate="tanh"),
    "Identity": lambda x: x,
    "LeakyReLU": functional.leaky_relu,
    "Mish": functional.mish,
    "ReLU": torch.relu_,
    "ReLU6": functional.relu6,
    "SELU": functional.selu,
    "SiLU": functional.silu,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Tanh": torch.tanh_,
}
"""By their class names in `torch.nn`. `GELUTanh` is the approximation that JAX calls GELU."""

_NATURE_CNN_STRIDES = (4, 2, 1)


class Weights:
    """A state dictionary that tracks its unused tensors, so that unknown ones can be refused."""

    def __init__(self, tensors: Mapping[str, Tensor], device: str) -> None:
        self.unused = dict(tensors)
        self.device = device

    def has(self, name: str) -> bool:
        """Whether there is a tensor with this name, or a module."""
        return any(key == name or key.startswith(f"{name}.") for key in self.unused)

    def take(self, name: str) -> Tensor:
        """The tensor with this name, on the device. It now counts as used."""
        return self.unused.pop(name).to(self.device)

    def affine(self, module: str, suffix: str = "") -> tuple[Tensor, Tensor | None]:
        """A layer's weight (outputs, inputs), and its bias (outputs,) if it has one."""
        bias = f"{module}.bias{suffix}"
        return self.take(f"{module}.weight{suffix}"), self.take(bias) if self.has(bias) else None

    def linear(self, module: str, suffix: str = "") -> Layer:
        """The linear layer of that name, from (n, inputs) to (n, outputs)."""
        return linear(*self.affine(module, suffix))

    def numbered(self, module: str) -> list[str]:
        """The linear layers of a `Sequential` in which they alternate with activations."""
        names = (f"{module}.{position}" for position in itertools.count(0, 2))
        return list(itertools.takewhile(self.has, names))

    def hidden_layers(self, modules: Iterable[str], activation: Layer) -> Layer:
        """These linear layers in order, each followed by the activation."""
        return chain(step for name in modules for step in (self.linear(name), activation))

    def nature_cnn(self, modules: Iterable[str], activation: Layer) -> Layer:
        """The three convolutions of DQN, from images (n, channels, height, width) to (n, size)."""
        layers: list[Layer] = []
        for name, stride in zip(modules, _NATURE_CNN_STRIDES, strict=True):
            weight, bias = self.affine(name)
            convolve = partial(functional.conv2d, weight=weight, bias=bias, stride=stride)
            layers += [convolve, activation]
        return chain([*layers, flatten])

    def layer_norm(self, module: str, epsilon: float) -> Layer:
        """The layer normalisation of that name, over (n, width)."""
        weight, bias = self.affine(module)
        return lambda value: functional.layer_norm(value, weight.shape, weight, bias, epsilon)


def chain(layers: Iterable[Layer]) -> Layer:
    """One layer that applies these in order."""
    steps = list(layers)

    def run(value: Any) -> Tensor:
        for step in steps:
            value = step(value)
        return value

    return run


def flatten(values: Tensor) -> Tensor:
    """Turn (n, *shape) into (n, size)."""
    return values.reshape(len(values), -1)


class Recurrent:
    """One step of a stack of torch's recurrent cells. A slot's memory is (layers, parts, width)."""

    parts: ClassVar[int]
    """The number of state vectors in each layer, of which the first is its output."""

    def __init__(self, weights: Weights, module: str, num_slots: int) -> None:
        width = weights.unused[f"{module}.weight_hh_l0"].shape[1]
        self._layers: list[tuple[Layer, Layer]] = []
        while weights.has(f"{module}.weight_ih_l{(i := len(self._layers))}"):
            pair = weights.linear(module, f"_ih_l{i}"), weights.linear(module, f"_hh_l{i}")
            self._layers.append(pair)
        blank = torch.zeros(len(self._layers), self.parts, width, device=weights.device)
        self.memory = SlotMemory(num_slots, blank)

    def __call__(self, value: Tensor, keys: Tensor, remember: bool = True) -> Tensor:
        """The output (n, width) for inputs (n, features); `keys` are from `memory.keys(slots)`."""
        before, states = self.memory[keys].unbind(1), []
        for (from_input, from_hidden), state in zip(self._layers, before, strict=True):
            parts = self._cell(from_input(value), from_hidden(state[:, 0]), state)
            value = parts[0]
            states.append(torch.stack(parts, dim=1))
        if remember:
            self.memory[keys] = torch.stack(states, dim=1)
        return value

    def _cell(self, from_input: Tensor, from_hidden: Tensor, state: Tensor) -> list[Tensor]:
        """A layer's next state vectors, from its two linear maps and its last state."""
        raise NotImplementedError


class Lstm(Recurrent):
    """`nn.LSTM`, with a hidden state and a cell state."""

    parts = 2

    def _cell(self, from_input: Tensor, from_hidden: Tensor, state: Tensor) -> list[Tensor]:
        input_gate, forget_gate, candidate, output_gate = (from_input + from_hidden).chunk(4, dim=1)
        cell = forget_gate.sigmoid() * state[:, 1] + input_gate.sigmoid() * candidate.tanh()
        return [output_gate.sigmoid() * cell.tanh(), cell]


class Gru(Recurrent):
    """`nn.GRU`, with a hidden state alone."""

    parts = 1

    def _cell(self, from_input: Tensor, from_hidden: Tensor, state: Tensor) -> list[Tensor]:
        input_reset, input_update, input_new = from_input.chunk(3, dim=1)
        hidden_reset, hidden_update, hidden_new = from_hidden.chunk(3, dim=1)
        reset = (input_reset + hidden_reset).sigmoid()
        update = (input_update + hidden_update).sigmoid()
        candidate = (input_new + reset * hidden_new).tanh()
        return [candidate + update * (state[:, 0] - candidate)]
