"""Builds the layers of a foreign policy from its saved weights, without the library that saved it.

A layer is a plain function of a batch. No row of its output depends on the size of the batch.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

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
"""By their class names in `torch.nn`."""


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


def chain(layers: Iterable[Layer]) -> Layer:
    """One layer that applies these in order."""
    steps = list(layers)

    def run(value: Any) -> Tensor:
        for step in steps:
            value = step(value)
        return value

    return run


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
        """The output (n, width) for inputs (n, features); `keys` are from `memory.keys(slots)`."""
        before, states = self.memory[keys].unbind(1), []
        for (from_input, from_hidden), state in zip(self._layers, before, strict=True):
            hidden, cell = state.unbind(1)
            gates = from_input(value) + from_hidden(hidden)
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            value = output_gate.sigmoid() * cell.tanh()
            states.append(torch.stack([value, cell], dim=1))
        self.memory[keys] = torch.stack(states, dim=1)
        return value
