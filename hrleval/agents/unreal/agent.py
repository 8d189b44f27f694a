"""UNREAL as it is evaluated and watched."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.unreal.network import REWARD_FRAMES, UnrealNetwork
from hrleval.agents.unreal.senses import Senses
from hrleval.nn.networks import infer, linear
from hrleval.nn.recurrent import SlotMemory
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree

_IMAGES_AT_ONCE = 8
"""Convolutions pick their kernels by the batch's size, so on a CPU it is always this."""


class UnrealAgent(Agent):
    """Each slot has its own memory, which starts empty in every episode."""

    def __init__(self, network: UnrealNetwork, context: AgentContext, deterministic: bool) -> None:
        self._network, self._spec = _for_acting(network, context.device), network.architecture
        self._device, self._deterministic = context.device, deterministic
        slots = context.num_slots
        self._senses, self._streams = Senses(self._spec, slots), Streams("policy", slots)
        self._steps, self._action = np.zeros((2, slots), np.int64)
        self._state = SlotMemory(slots, torch.zeros(network.state_size, device=context.device))
        self._logits = np.zeros((slots, self._spec.actions), np.float32)
        self._value = np.zeros(slots, np.float32)
        self._features = np.zeros((slots, REWARD_FRAMES, network.feature_size), np.float32)
        """Of the last frames, in a ring."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._senses.reset(slots)
        self._streams.reset(slots, episodes)
        self._state.clear(slots)
        self._steps[slots] = 0

    def act(self, slots: Array, observation: Tree) -> Array:
        images, context = self._senses.read(slots, observation)
        features = self._convolve(self._network.encode, images)
        inputs = {"features": features, "context": context, "keys": self._state.keys(slots)}
        logits, value = infer(self._think, inputs, self._device).values()
        action = (
            logits.argmax(1) if self._deterministic else self._streams.categorical(slots, logits)
        )

        self._steps[slots] += 1
        self._features[slots, self._steps[slots] % REWARD_FRAMES] = features
        self._logits[slots], self._value[slots] = logits, value
        self._action[slots] = action
        return action

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        self._senses.observe(slots, action, reward)

    def diagnostics(self, slots: Array) -> Columns:
        """Each is worked out when it is read, which must be before these slots act again."""
        makers: dict[str, Callable[[Array], Array]] = {
            "value": lambda slots: self._value[slots],
            "policy": lambda slots: torch.from_numpy(self._logits[slots]).softmax(1).numpy(),
        }
        if self._spec.pixel_control:
            makers["pixel_control"] = self._pixel_control
        if self._spec.reward_prediction:
            makers["reward_prediction"] = self._reward_prediction
        if self._spec.segmentation != "none":
            makers["segmentation"] = self._segmentation
        return _OnDemand({name: partial(make, slots) for name, make in makers.items()})

    def _think(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        features, context, keys = inputs.values()
        self._state[keys] = state = self._network.advance(features, context, self._state[keys])
        logits, value = self._network.logits_and_value(state)
        return {"logits": logits, "value": value}

    def _pixel_control(self, slots: Array) -> Array:
        """Q of the chosen action."""
        network, keys = self._network, self._state.keys(slots)
        features = infer(lambda x: network.control_features(self._state[x]), keys, self._device)
        q = self._convolve(network.control_q, features)
        return q[np.arange(len(slots)), self._action[slots]]

    def _reward_prediction(self, slots: Array) -> Array:
        """Of the chosen action's reward; NaN until the episode has three frames."""
        steps = self._steps[slots, None]
        oldest_first = (steps + 1 + np.arange(REWARD_FRAMES)) % REWARD_FRAMES
        frames = self._features[slots[:, None], oldest_first]
        logits = torch.from_numpy(infer(self._network.reward_logits, frames, self._device))
        return np.where(steps >= REWARD_FRAMES, logits.softmax(1).numpy(), np.nan)

    def _segmentation(self, slots: Array) -> Array:
        """Of the frame that the action was chosen on."""
        network, latest = self._network, self._steps[slots] % REWARD_FRAMES
        features = infer(
            lambda x: network.decoder_features(x["features"], self._state[x["keys"]]),
            {"features": self._features[slots, latest], "keys": self._state.keys(slots)},
            self._device,
        )
        return self._convolve(lambda x: _likeliest(network.class_logits(x)), features)

    @torch.inference_mode()
    def _convolve(self, function: Callable[[Tensor], Tensor], rows: Array) -> Array:
        """As `infer`, for convolutions: no row's result depends on the batch around it."""
        if self._device != "cpu":
            return infer(function, rows, self._device)
        padded = np.zeros((len(rows) + -len(rows) % _IMAGES_AT_ONCE, *rows.shape[1:]), rows.dtype)
        padded[: len(rows)] = rows
        chunks = torch.from_numpy(padded).split(_IMAGES_AT_ONCE)
        return torch.cat([function(chunk) for chunk in chunks]).numpy()[: len(rows)]


class _OnDemand(Mapping[str, Array]):
    """Columns that cost nothing until they are read."""

    def __init__(self, makers: Mapping[str, Callable[[], Array]]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> Array:
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def _for_acting(network: UnrealNetwork, device: str) -> UnrealNetwork:
    """The network itself, frozen, and with `linear`'s layers."""
    network.to(device, memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]
    layers: list[Any] = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    for layer in layers:
        layer.forward = linear(layer.weight, layer.bias)
    return network


def _likeliest(logits: Tensor) -> Tensor:
    """`argmax(1)` as bytes. A pass for each class is several times as fast when they are few."""
    best, *others = logits.contiguous().unbind(1)
    chosen = torch.zeros_like(best, dtype=torch.uint8)
    for index, plane in enumerate(others, start=1):
        chosen = torch.maximum(chosen, (plane > best).view(torch.uint8) * index)
        best = torch.maximum(best, plane)
    return chosen
