"""Encoders of 84 by 84 images, each with the decoder that leads back to a class for each pixel."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

SIDE = 84
_ERFNET_MARGIN = 2
"""ERFNet halves the image three times, so it is padded to 88."""


class Family(NamedTuple):
    """An encoder for so many channels, its output's shape, and a decoder for so many classes."""

    encoder: Callable[[int], nn.Module]
    shape: tuple[int, int, int]
    decoder: Callable[[int], nn.Module]


def upsampling(inputs: int, outputs: int, stride: int) -> nn.Module:
    """A transposed convolution whose kernel is two strides wide, in a form three times as fast."""
    convolution = nn.Conv2d(inputs, outputs * stride**2, 2, padding=1)
    return nn.Sequential(convolution, nn.PixelShuffle(stride))


def _plain_encoder(channels: int) -> nn.Module:
    first, second = nn.Conv2d(channels, 16, 8, stride=4), nn.Conv2d(16, 32, 4, stride=2)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


def _plain_decoder(classes: int) -> nn.Module:
    return nn.Sequential(upsampling(32, 16, 2), nn.ReLU(inplace=True), upsampling(16, classes, 4))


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

    def __init__(self, width: int, dilation: int = 1) -> None:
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
        self.residual = nn.Sequential(first, nn.ReLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.residual(x)).relu()


def _erfnet_encoder(channels: int) -> nn.Module:
    return nn.Sequential(
        nn.ZeroPad2d(_ERFNET_MARGIN),
        _Down(channels, 16),
        _Down(16, 64),
        *(_Block(64) for _ in range(5)),
        _Down(64, 128),
        *(_Block(128, dilation) for dilation in (2, 4, 8, 16) * 2),
    )


def _erfnet_decoder(classes: int) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        up = nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)
        blocks = _Block(outputs), _Block(outputs)
        return nn.Sequential(up, nn.BatchNorm2d(outputs), nn.ReLU(), *blocks)

    last = nn.ConvTranspose2d(16, classes, 4, stride=2, padding=1 + _ERFNET_MARGIN)
    return nn.Sequential(stage(128, 64), stage(64, 16), last)


FAMILIES = {
    "plain": Family(_plain_encoder, (32, 9, 9), _plain_decoder),
    "erfnet": Family(_erfnet_encoder, (128, 11, 11), _erfnet_decoder),
}
