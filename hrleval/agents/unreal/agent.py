"""UNREAL as it acts, and the inputs that its network gets alike in training and in evaluation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from hrleval.agents.unreal.config import MAX_SIZE
from hrleval.agents.unreal.networks import REWARD_FRAMES, UnrealArchitecture, UnrealNetwork
from hrleval.errors import UserError
from hrleval.nn.networks import infer, linear
from hrleval.nn.recurrent import SlotMemory
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree

_IMAGES_AT_ONCE = 8
"""Convolutions pick their kernels by the batch's size, so on a CPU it is always this."""


class UnrealAgent(Agent):
    """Plays a frozen network. Each slot has its own memory, which starts empty in every episode."""

    def __init__(self, network: UnrealNetwork, context: AgentContext, deterministic: bool) -> None:
        self._network, self._spec = _for_acting(network, context.device), network.architecture
        self._device, self._deterministic = context.device, deterministic
        slots = context.num_slots
        self._inputs, self._streams = InputBuilder(self._spec, slots), Streams("policy", slots)
        self._steps, self._action = np.zeros((2, slots), np.int64)
        self._state = SlotMemory(slots, torch.zeros(network.state_size, device=context.device))
        self._logits = np.zeros((slots, self._spec.actions), np.float32)
        self._value = np.zeros(slots, np.float32)
        self._features = np.zeros((slots, REWARD_FRAMES, network.feature_size), np.float32)
        """The features of each slot's last frames, in a ring indexed by the step."""

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Empty these slots' memories, and seed their sampling from their episodes."""
        self._inputs.reset(slots)
        self._streams.reset(slots, episodes)
        self._state.clear(slots)
        self._steps[slots] = 0

    def act(self, slots: Array, observation: Tree) -> Array:
        """Choose an action's index for each slot, and keep what the diagnostics need."""
        images, context = self._inputs.read(slots, observation)
        features = self._convolve(self._network.encode, images)
        inputs = {"features": features, "context": context, "keys": self._state.keys(slots)}
        logits, value = infer(self._advance, inputs, self._device).values()
        if self._deterministic:
            action = logits.argmax(1)
        else:
            action = self._streams.categorical(slots, logits)

        self._steps[slots] += 1
        self._features[slots, self._steps[slots] % REWARD_FRAMES] = features
        self._logits[slots], self._value[slots] = logits, value
        self._action[slots] = action
        return action

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        """Remember the executed action and its reward, which are inputs of the next step."""
        self._inputs.observe(slots, action, reward)

    def diagnostics(self, slots: Array) -> Columns:
        """The value, the policy, and the output of each auxiliary head that the network has.

        Each is worked out only when it is read, which must be before these slots act again.
        """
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

    def _advance(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        features, context, keys = inputs.values()
        self._state[keys] = state = self._network.advance(features, context, self._state[keys])
        logits, value = self._network.logits_and_value(state)
        return {"logits": logits, "value": value}

    def _pixel_control(self, slots: Array) -> Array:
        """The chosen action's Q-value in each cell, as (slots, 20, 20)."""
        network, keys = self._network, self._state.keys(slots)
        features = infer(lambda x: network.control_features(self._state[x]), keys, self._device)
        q = self._convolve(network.control_q, features)
        return q[np.arange(len(slots)), self._action[slots]]

    def _reward_prediction(self, slots: Array) -> Array:
        """The chances (slots, 3) of a zero, positive and negative reward; NaN before frame 3."""
        steps = self._steps[slots, None]
        oldest_first = (steps + 1 + np.arange(REWARD_FRAMES)) % REWARD_FRAMES
        frames = self._features[slots[:, None], oldest_first]
        logits = torch.from_numpy(infer(self._network.reward_logits, frames, self._device))
        return np.where(steps >= REWARD_FRAMES, logits.softmax(1).numpy(), np.nan)

    def _segmentation(self, slots: Array) -> Array:
        """The likeliest class of each pixel in the frame that the action was chosen on."""
        network, latest = self._network, self._steps[slots] % REWARD_FRAMES
        features = infer(
            lambda x: network.decoder_features(x["features"], self._state[x["keys"]]),
            {"features": self._features[slots, latest], "keys": self._state.keys(slots)},
            self._device,
        )
        classes = self._convolve(lambda x: _likeliest(network.class_logits(x)), features)
        return resampled(classes, *self._spec.observed_size)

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
    """Freeze the network in place, with linear layers whose rows do not depend on the batch."""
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


def sizes_of(observation_space: Space[Any], action_space: Space[Any]) -> dict[str, Any]:
    """The fields of the architecture that these spaces decide. Other spaces are refused."""
    parts: dict[str, Any] = {"image": observation_space}
    if isinstance(observation_space, spaces.Dict):
        parts = dict(observation_space)
    image, objective = parts.pop("image", None), parts.pop("objective", spaces.Box(0, 1, (0,)))
    if (
        parts
        or not (isinstance(image, spaces.Box) and isinstance(objective, spaces.Box))
        or image.dtype != np.uint8
        or len(image.shape) != 3
        or not 1 <= image.shape[2] <= 4
        or not 0 < min(image.shape[:2]) <= max(image.shape[:2]) <= MAX_SIZE
        or len(objective.shape) != 1
    ):
        raise UserError(
            "UNREAL needs a uint8 image (height, width, 1 to 4), or a Dict of such an 'image' "
            f"and a vector 'objective', as env=maze has; this one gives {_brief(observation_space)}"
        )
    if not isinstance(action_space, spaces.Discrete) or action_space.start:
        raise UserError(f"UNREAL needs Discrete actions from 0; this one takes {action_space}")
    return {
        "observed_size": image.shape[:2],
        "channels": image.shape[2],
        "objective": objective.shape[0],
        "actions": int(action_space.n),
    }


def resampled(images: Array, height: int, width: int) -> Array:
    """Images or class masks (rows, height, width, ...) at another size, by their nearest pixels."""
    if images.shape[1:3] == (height, width):
        return images
    rows = (2 * np.arange(height) + 1) * images.shape[1] // (2 * height)
    columns = (2 * np.arange(width) + 1) * images.shape[2] // (2 * width)
    return images.take(rows, axis=1).take(columns, axis=2)


def _brief(space: Space[Any]) -> str:
    if isinstance(space, spaces.Dict):
        return ", ".join(f"'{key}' {_brief(part)}" for key, part in space.items())
    return f"{space.dtype} {space.shape}"


class InputBuilder:
    """Builds the network's inputs, for which it remembers each slot's last action and reward."""

    def __init__(self, architecture: UnrealArchitecture, num_slots: int) -> None:
        self._spec = architecture
        self._last = np.zeros((num_slots, architecture.actions + 1), np.float32)

    def reset(self, slots: Array) -> None:
        """Set these slots' last action and reward to zeros, for new episodes."""
        self._last[slots] = 0

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        """Remember each slot's action, one-hot, and its scaled reward."""
        self._last[slots, :-1] = action.reshape(-1, 1) == np.arange(self._spec.actions)
        self._last[slots, -1] = self.scaled_reward(reward)

    def scaled_reward(self, reward: Array) -> Array:
        """The reward as the network and its losses get it: scaled, and then clipped."""
        low, high = self._spec.reward_clip or (-np.inf, np.inf)
        return np.clip(reward * self._spec.reward_scale, low, high).astype(np.float32)

    def read(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """The images at the network's size, and the context: last action, reward and objective."""
        parts = observation if isinstance(observation, dict) else {"image": observation}
        objective = [parts["objective"]] if "objective" in parts else []
        images = resampled(parts["image"], self._spec.image_size, self._spec.image_size)
        return images, np.hstack([self._last[slots], *objective], dtype=np.float32)
