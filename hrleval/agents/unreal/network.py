"""UNREAL's network: an encoder, a recurrent core, and a head for each task."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from hrleval.agents.unreal.encoders import FAMILIES, SIDE
from hrleval.agents.unreal.recipe import MAX_SIZE, Design, Size
from hrleval.settings import settings

REWARD_FRAMES = 3
"""Reward prediction sees this many frames, the last being the one that the action is chosen on."""
_CONTROL_SHAPE = (32, 9, 9)
_FORGET_BIAS = 1.0
_LEAST_SPREAD = 8.0
"""Out of 255."""


@settings
class Architecture(Design):
    """A design, with the sizes that its environment gives it."""

    channels: Annotated[int, Field(ge=1, le=4)]
    actions: Size
    objective: Annotated[int, Field(ge=0, le=MAX_SIZE)]
    classes: Annotated[int, Field(ge=0, le=256)] = 0

    @property
    def context(self) -> int:
        """The size of the last action, last reward and objective together."""
        return self.actions + 1 + self.objective


class Lstm(nn.Module):
    """One step. A state is the output and the cell, side by side."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 4 * hidden)
        self.from_state = nn.Linear(hidden, 4 * hidden, bias=False)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        """`projected` has been through `from_input`, which needs no loop over time."""
        output, cell = state.chunk(2, dim=1)
        gates = projected.float() + self.from_state(output)
        admit, forget, candidate, emit = gates.chunk(4, dim=1)
        cell = (forget + _FORGET_BIAS).sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return torch.cat([emit.sigmoid() * cell.tanh(), cell], dim=1)


class Memoryless(nn.Module):
    """Stands in for the LSTM, so that the last action, reward and objective still count."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, hidden)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        return projected.float().relu()


class UnrealNetwork(nn.Module):
    """`features` are the encoder's output, flat; a `state` starts with the core's output."""

    image_shift: Tensor
    image_scale: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = spec = architecture
        family, hidden = FAMILIES[spec.encoder], spec.hidden
        self._shape, self.feature_size = family.shape, math.prod(family.shape)
        self.state_size = 2 * hidden if spec.lstm else hidden

        self.register_buffer("image_shift", torch.zeros(SIDE, SIDE, spec.channels))
        self.register_buffer("image_scale", torch.tensor(1 / 255))
        self.encoder = family.encoder(spec.channels)
        self.embedding = nn.Linear(self.feature_size, hidden)
        self.core = (Lstm if spec.lstm else Memoryless)(hidden + spec.context, hidden)
        self.policy, self.value = nn.Linear(hidden, spec.actions), nn.Linear(hidden, 1)
        if spec.pixel_control:
            self.control_map = nn.Linear(hidden, math.prod(_CONTROL_SHAPE))
            self.control = nn.ConvTranspose2d(_CONTROL_SHAPE[0], 1 + spec.actions, 4, stride=2)
        if spec.reward_prediction:
            self.reward = nn.Linear(REWARD_FRAMES * self.feature_size, 3)
        if spec.segmentation != "none":
            self.decoder = family.decoder(spec.classes)
        if spec.segmentation == "lstm":
            self.decoder_map = nn.Linear(hidden, self.feature_size)

    def encode(self, images: Tensor) -> Tensor:
        """Features from bytes (n, 84, 84, channels)."""
        scaled = images.float().sub_(self.image_shift).mul_(self.image_scale)
        return self.encoder(scaled.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)

    def initialise_for_relu(self) -> None:
        """Keep the image's signal at its size up to the core (He et al., 2015)."""
        for layer in (*self.encoder.modules(), self.embedding, self.core.from_input):
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)

    def standardise(self, images: Tensor) -> None:
        """From now on, take away these images' mean and divide by their spread, if they differ."""
        if spread := (images - (mean := images.float().mean(dim=0))).std().item():
            self.image_shift.copy_(mean)
            self.image_scale.fill_(1 / max(spread, _LEAST_SPREAD))

    def project(self, features: Tensor, context: Tensor) -> Tensor:
        """What the core takes, besides its state."""
        embedded = self.embedding(features)
        if self.architecture.layer_norm:
            embedded = nn.functional.layer_norm(embedded.float(), embedded.shape[-1:])
        return self.core.from_input(torch.cat([embedded.relu(), context], dim=-1))

    def advance(self, features: Tensor, context: Tensor, state: Tensor) -> Tensor:
        return self.core(self.project(features, context), state)

    def logits_and_value(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """In float32 even under autocast: bfloat16 cannot tell near values apart."""
        with torch.autocast(state.device.type, enabled=False):
            output = self._output(state)
            return self.policy(output), self.value(output)[:, 0]

    def control_features(self, state: Tensor) -> Tensor:
        return self.control_map(self._output(state)).relu_()

    def control_q(self, control_features: Tensor) -> Tensor:
        """Duelling Q-values (n, action, 20, 20) for the change of each cell of the image."""
        both = self.control(_as_maps(control_features, _CONTROL_SHAPE)).float()
        # A ReLU that lets gradients through: where most cells never change, a true one soon dies.
        both = both - both.detach().clamp(max=0)
        value, advantage = both[:, :1], both[:, 1:]
        return value + advantage - advantage.mean(dim=1, keepdim=True)

    def reward_logits(self, features: Tensor) -> Tensor:
        """Of a zero, a positive and a negative reward, from (n, 3, features), oldest first."""
        return self.reward(features.flatten(1)).float()

    def decoder_features(self, features: Tensor, state: Tensor) -> Tensor:
        if self.architecture.segmentation == "encoder":
            return features
        return self.decoder_map(self._output(state)).relu_()

    def class_logits(self, decoder_features: Tensor) -> Tensor:
        """(n, class, 84, 84)."""
        return self.decoder(_as_maps(decoder_features, self._shape)).float()

    def _output(self, state: Tensor) -> Tensor:
        return state[:, : self.architecture.hidden]


def _as_maps(flat: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Channels come last in memory, where convolutions are fastest."""
    channels, height, width = shape
    return flat.unflatten(1, (height, width, channels)).permute(0, 3, 1, 2)
