"""UNREAL's network: an image encoder, a recurrent core, and a head for each task."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from hrleval.agents.unreal.config import MAX_SIZE, Size, UnrealDesign
from hrleval.settings import settings

REWARD_FRAMES = 3
"""Reward prediction sees this many frames, the last being the one that the action is chosen on."""
_CONTROL_SHAPE = (32, 9, 9)
_FORGET_BIAS = 1.0
_LEAST_SPREAD = 8.0
"""The smallest standard deviation, out of 255, that images are divided by."""


@settings
class UnrealArchitecture(UnrealDesign):
    """A design, with the sizes that its environment gives it."""

    observed_size: tuple[Size, Size] = (84, 84)
    """The height and width of the environment's images, before they are resampled."""
    channels: Annotated[int, Field(ge=1, le=4)]
    actions: Size
    objective: Annotated[int, Field(ge=0, le=MAX_SIZE)]
    classes: Annotated[int, Field(ge=0, le=256)] = 0

    @property
    def context(self) -> int:
        """The size of the last action, the last reward and the objective together."""
        return self.actions + 1 + self.objective


class LstmCore(nn.Module):
    """One step of an LSTM. A state is (rows, 2 * hidden): the output, and then the cell."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 4 * hidden)
        self.from_state = nn.Linear(hidden, 4 * hidden, bias=False)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        """The next state. `projected` is the step's input after `from_input`."""
        output, cell = state.chunk(2, dim=1)
        gates = projected.float() + self.from_state(output)
        admit, forget, candidate, emit = gates.chunk(4, dim=1)
        cell = (forget + _FORGET_BIAS).sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return torch.cat([emit.sigmoid() * cell.tanh(), cell], dim=1)


class MemorylessCore(nn.Module):
    """Stands in for the LSTM, so that the last action, reward and objective still count."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, hidden)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        """The core's output (rows, hidden), which ignores `state`."""
        return projected.float().relu()


class UnrealNetwork(nn.Module):
    """The encoder, the core and the heads, as separate methods that a caller puts together.

    `features` are the encoder's output, as (rows, feature_size). `context` is (rows, size): the
    last action, the last reward and the objective. A `state` is (rows, state_size), and starts with
    the core's output.
    """

    image_shift: Tensor
    image_scale: Tensor

    def __init__(self, architecture: UnrealArchitecture) -> None:
        super().__init__()
        self.architecture = spec = architecture
        kind, hidden, side = _ENCODERS[spec.encoder], spec.hidden, spec.image_size
        self._shape = kind.shape(side)
        self.feature_size = math.prod(self._shape)
        self.state_size = 2 * hidden if spec.lstm else hidden

        self.register_buffer("image_shift", torch.zeros(side, side, spec.channels))
        self.register_buffer("image_scale", torch.tensor(1 / 255))
        self.encoder = kind.encoder(spec)
        self.embedding = nn.Linear(self.feature_size, hidden)
        self.core = (LstmCore if spec.lstm else MemorylessCore)(hidden + spec.context, hidden)
        self.policy, self.value = nn.Linear(hidden, spec.actions), nn.Linear(hidden, 1)
        if spec.pixel_control:
            self.control_map = nn.Linear(hidden, math.prod(_CONTROL_SHAPE))
            self.control = nn.ConvTranspose2d(_CONTROL_SHAPE[0], 1 + spec.actions, 4, stride=2)
        if spec.reward_prediction:
            self.reward = nn.Linear(REWARD_FRAMES * self.feature_size, 3)
        if spec.segmentation != "none":
            self.decoder = kind.decoder(spec)
        if spec.segmentation == "lstm":
            self.decoder_map = nn.Linear(hidden, self.feature_size)

    def encode(self, images: Tensor) -> Tensor:
        """The features of uint8 images (rows, side, side, channels)."""
        scaled = images.float().sub_(self.image_shift).mul_(self.image_scale)
        return self.encoder(scaled.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)

    def initialise_for_relu(self) -> None:
        """Redraw the weights up to the core, so that signals keep their size (He et al., 2015)."""
        for layer in (*self.encoder.modules(), self.embedding, self.core.from_input):
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)

    def standardise(self, images: Tensor) -> None:
        """From now on, subtract these images' mean and divide by their standard deviation.

        If the images are all the same, nothing changes.
        """
        mean = images.float().mean(dim=0)
        spread = (images - mean).std().item()
        if spread:
            self.image_shift.copy_(mean)
            self.image_scale.fill_(1 / max(spread, _LEAST_SPREAD))

    def project(self, features: Tensor, context: Tensor) -> Tensor:
        """The core's input. It needs no state, so all of a run's steps can go through at once."""
        embedded = self.embedding(features)
        if self.architecture.layer_norm:
            embedded = nn.functional.layer_norm(embedded.float(), embedded.shape[-1:])
        return self.core.from_input(torch.cat([embedded.relu(), context], dim=-1))

    def advance(self, features: Tensor, context: Tensor, state: Tensor) -> Tensor:
        """The state after one more step."""
        return self.core(self.project(features, context), state)

    def logits_and_value(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's logits (rows, actions), and the value (rows,).

        They are float32 even under autocast, because bfloat16 cannot tell near values apart.
        """
        with torch.autocast(state.device.type, enabled=False):
            output = self._output(state)
            return self.policy(output), self.value(output)[:, 0]

    def control_features(self, state: Tensor) -> Tensor:
        """The input of `control_q`, with a flat row for each state."""
        return self.control_map(self._output(state)).relu_()

    def control_q(self, control_features: Tensor) -> Tensor:
        """Duelling Q-values (rows, actions, 20, 20) for the change in each cell of the image."""
        both = self.control(_as_maps(control_features, _CONTROL_SHAPE)).float()
        # A ReLU that lets gradients through: where most cells never change, a true one soon dies.
        both = both - both.detach().clamp(max=0)
        value, advantage = both[:, :1], both[:, 1:]
        return value + advantage - advantage.mean(dim=1, keepdim=True)

    def reward_logits(self, features: Tensor) -> Tensor:
        """Logits (rows, 3) of a zero, a positive and a negative reward.

        `features` is (rows, 3, feature_size): the last three frames, oldest first.
        """
        return self.reward(features.flatten(1)).float()

    def decoder_features(self, features: Tensor, state: Tensor) -> Tensor:
        """The input of `class_logits`: the encoder's features, or a map of the core's output."""
        if self.architecture.segmentation == "encoder":
            return features
        return self.decoder_map(self._output(state)).relu_()

    def class_logits(self, decoder_features: Tensor) -> Tensor:
        """The logits of each pixel's class, as (rows, classes, side, side)."""
        return self.decoder(_as_maps(decoder_features, self._shape)).float()

    def _output(self, state: Tensor) -> Tensor:
        return state[:, : self.architecture.hidden]


def _as_maps(flat: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Channels come last in memory, where convolutions are fastest."""
    channels, height, width = shape
    return flat.unflatten(1, (height, width, channels)).permute(0, 3, 1, 2)


class _EncoderKind(NamedTuple):
    """An encoder, and the decoder that leads from its output back to a class for each pixel."""

    encoder: Callable[[UnrealArchitecture], nn.Module]
    shape: Callable[[int], tuple[int, int, int]]
    """The channels, height and width of the encoder's output, given the image's side."""
    decoder: Callable[[UnrealArchitecture], nn.Module]


def _upsampling(inputs: int, outputs: int, stride: int) -> nn.Module:
    """A transposed convolution whose kernel is two strides wide, in a form three times as fast."""
    convolution = nn.Conv2d(inputs, outputs * stride**2, 2, padding=1)
    return nn.Sequential(convolution, nn.PixelShuffle(stride))


def _plain_encoder(spec: UnrealArchitecture) -> nn.Module:
    first, second = nn.Conv2d(spec.channels, 16, 8, stride=4), nn.Conv2d(16, 32, 4, stride=2)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


def _plain_shape(side: int) -> tuple[int, int, int]:
    """Each cell of the output sees 20 pixels, and cells are 8 pixels apart."""
    cells = (side - 20) // 8 + 1
    return 32, cells, cells


def _plain_decoder(spec: UnrealArchitecture) -> nn.Module:
    layers = [_upsampling(32, 16, 2), nn.ReLU(inplace=True), _upsampling(16, spec.classes, 4)]
    # The last rows and columns, which no cell of the encoder saw, take their neighbours' classes.
    if unseen := (spec.image_size - 20) % 8:
        layers.append(nn.ReplicationPad2d((0, unseen, 0, unseen)))
    return nn.Sequential(*layers)


class _Down(nn.Module):
    """Halves the image, by a convolution and by pooling side by side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs - inputs, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        both = torch.cat([self.convolution(x), nn.functional.max_pool2d(x, 2)], dim=1)
        return self.norm(both).relu()


class _Block(nn.Module):
    """Two 3 by 3 convolutions, each as a column and then a row, added to their input."""

    def __init__(self, width: int, dilation: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        first, second = (
            nn.Sequential(
                nn.Conv2d(width, width, (3, 1), padding=(gap, 0), dilation=(gap, 1)),
                nn.ReLU(),
                nn.Conv2d(width, width, (1, 3), padding=(0, gap), dilation=(1, gap)),
                nn.BatchNorm2d(width),
            )
            for gap in (1, dilation)
        )
        self.residual = nn.Sequential(first, nn.ReLU(), second, nn.Dropout2d(dropout))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.residual(x)).relu()


def _erfnet_margin(side: int) -> int:
    """ERFNet halves the image three times, so this much on each edge makes it a multiple of 8."""
    return -side % 8 // 2


def _erfnet_encoder(spec: UnrealArchitecture) -> nn.Module:
    return nn.Sequential(
        nn.ZeroPad2d(_erfnet_margin(spec.image_size)),
        _Down(spec.channels, 16),
        _Down(16, 64),
        *(_Block(64, dropout=spec.dropout / 10) for _ in range(5)),
        _Down(64, 128),
        *(_Block(128, dilation, spec.dropout) for dilation in (2, 4, 8, 16) * 2),
    )


def _erfnet_shape(side: int) -> tuple[int, int, int]:
    cells = math.ceil(side / 8)
    return 128, cells, cells


def _erfnet_decoder(spec: UnrealArchitecture) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        up = nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)
        blocks = _Block(outputs), _Block(outputs)
        return nn.Sequential(up, nn.BatchNorm2d(outputs), nn.ReLU(), *blocks)

    cropped = 1 + _erfnet_margin(spec.image_size)
    last = nn.ConvTranspose2d(16, spec.classes, 4, stride=2, padding=cropped)
    return nn.Sequential(stage(128, 64), stage(64, 16), last)


_ENCODERS = {
    "plain": _EncoderKind(_plain_encoder, _plain_shape, _plain_decoder),
    "erfnet": _EncoderKind(_erfnet_encoder, _erfnet_shape, _erfnet_decoder),
}
