"""The steps between an environment's observation and a rebuilt policy's input.

Each stage serves a batch of slots, in NumPy for acting and in torch for following gradients.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from hrleval.agents.normalization import Moments
from hrleval.trees import Array, Tree, take, tree_map, zeros_for


def entries(space: Space[Any]) -> dict[Any, Space[Any]]:
    """The parts of a dict space by key, or any other space under `None`."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def describe(space: Space[Any]) -> str:
    """Everything about a space that a policy's input depends on."""
    match space:
        case spaces.Dict():
            return "{" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + "}"
        case spaces.Discrete():
            return f"Discrete({space.n})"
        case spaces.MultiDiscrete():
            return f"MultiDiscrete({space.nvec.tolist()})"
    kind = "Image" if is_image(space) else type(space).__name__
    return f"{kind}{space.shape}"


def named_terms(space: Space[Any]) -> str:
    """For a message, the size of each term of an observation whose environment names them."""
    terms = " + ".join(f"{name} {size}" for name, size in getattr(space, "terms", {}).items())
    return f" ({terms})" if terms else ""


def is_image(space: Space[Any]) -> bool:
    """Whether SB3 takes this for an image, and so stacks, transposes and scales it as one."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool(np.all(space.low == 0) and np.all(space.high == 255))
    )


class Stage:
    """One step from the environment's observation towards the policy's."""

    space: Space[Any]
    """Of its output."""

    def __call__(self, slots: Array, observation: Tree) -> Tree:
        """This stage's output for the observations (n, *shape) of these slots."""
        raise NotImplementedError

    def reset(self, slots: Array) -> None:
        """Forget these slots' past."""

    def peek(self, slots: Array, observation: Tree) -> Tree:
        """The output that a call would give, as a differentiable function that changes nothing."""
        raise NotImplementedError

    def scale_before(self, scale: Tree) -> Tree:
        """Given the divisor that later stages apply to each output entry, return each input's."""
        raise NotImplementedError


class Pipeline:
    """Stages in their order. `space` starts as the part of the observation that is used."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        """Of the last stage's output."""
        self._stages: list[Stage] = []

    def append(self, stage: Stage) -> None:
        """Add a stage after the others."""
        self._stages.append(stage)
        self.space = stage.space

    def append_by_key(self, by_key: Mapping[Any, Stage]) -> None:
        """Add a stage for each of some `entries` of the observation."""
        if by_key and isinstance(self.space, spaces.Dict):
            self.append(ByKey(self.space, by_key))
        elif by_key:
            self.append(by_key[None])

    def __call__(self, slots: Array, observation: Tree) -> Tree:
        """The policy's input for the observations (n, *shape) of these slots."""
        for stage in self._stages:
            observation = stage(slots, observation)
        if isinstance(self.space, spaces.Dict):
            return {key: observation[key] for key in self.space}
        return observation

    def peek(self, slots: Array, observation: Tree) -> Tree:
        """Pass tensors through all stages, with gradients, and without changing their state."""
        for stage in self._stages:
            observation = stage.peek(slots, observation)
        return observation

    def reset(self, slots: Array) -> None:
        """Forget these slots' past."""
        for stage in self._stages:
            stage.reset(slots)

    def remember(self, slots: Array, action: Array) -> None:
        """Keep the actions just chosen, if a stage shows them to the policy."""

    def scale(self, observation_space: Space[Any]) -> Tree:
        """What each entry of the environment's observation ends up divided by."""
        scale = _ones(self.space)
        for stage in reversed(self._stages):
            scale = stage.scale_before(scale)
        return _ones(observation_space) | scale if isinstance(scale, dict) else scale


def like(tensor: Tensor, values: Array) -> Tensor:
    """A float32 copy of `values` on the device of `tensor`."""
    return torch.tensor(values, dtype=torch.float32, device=tensor.device)


def _ones(space: Space[Any]) -> Tree:
    return tree_map(lambda blank: np.ones(blank.shape), take(zeros_for(space, 1), 0))


def _reshaped(space: Space[Any], shape: tuple[int, ...]) -> spaces.Box:
    """Bounds matter only in that they mark an image."""
    if is_image(space):
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape)


class ByKey(Stage):
    """Stages for some entries of a dict observation; the others pass through."""

    def __init__(self, space: spaces.Dict, stages: Mapping[str, Stage]) -> None:
        self._stages = stages
        self.space = spaces.Dict([(k, stages[k].space if k in stages else space[k]) for k in space])

    def __call__(self, slots: Array, observation: Tree) -> Tree:
        return observation | {k: stage(slots, observation[k]) for k, stage in self._stages.items()}

    def reset(self, slots: Array) -> None:
        for stage in self._stages.values():
            stage.reset(slots)

    def peek(self, slots: Array, observation: Tree) -> Tree:
        changed = {k: stage.peek(slots, observation[k]) for k, stage in self._stages.items()}
        return observation | changed

    def scale_before(self, scale: Tree) -> Tree:
        return scale | {k: stage.scale_before(scale[k]) for k, stage in self._stages.items()}


class Normalize(Stage):
    """Standardises with frozen statistics."""

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self.space = spaces.Box(-np.inf, np.inf, moments.mean.shape)

    def __call__(self, slots: Array, observation: Array) -> Array:
        return self._moments.normalize(observation)

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        moments = self._moments
        mean, scale = (like(observation, part) for part in (moments.mean, moments.scale))
        return ((observation - mean) / scale).clamp(-moments.clip, moments.clip)

    def scale_before(self, scale: Array) -> Array:
        return scale * self._moments.scale


class FrameStack(Stage):
    """The last `count` observations along the channel axis, oldest first, after zeros."""

    def __init__(
        self, space: spaces.Box, num_slots: int, count: int, order: str | None = None
    ) -> None:
        first = order == "first" if order else is_image(space) and np.argmin(space.shape) == 0
        self._axis = -len(space.shape) if first else -1
        shape = list(space.shape)
        width = shape[self._axis]
        shape[self._axis] *= count
        rest = (slice(None),) * (-self._axis - 1)
        self._kept: Any = (..., slice(width, None), *rest)
        self._newest: Any = (..., slice(-width, None), *rest)
        # Floats even for pixels, which a perturbation may have taken out of their range.
        self._frames = np.zeros((num_slots, *shape), np.result_type(space.dtype, np.float32))
        self.space = _reshaped(space, tuple(shape))

    def __call__(self, slots: Array, observation: Array) -> Array:
        frames = np.concatenate([self._frames[slots][self._kept], observation], self._axis)
        self._frames[slots] = frames
        return frames

    def reset(self, slots: Array) -> None:
        self._frames[slots] = 0

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        kept = like(observation, self._frames[slots][self._kept])
        return torch.cat([kept, observation], self._axis)

    def scale_before(self, scale: Array) -> Array:
        return scale[self._newest]


class RepeatedFrameStack(FrameStack):
    """Gymnasium's stack, which fills an episode's empty places with its first observation."""

    def __init__(self, space: spaces.Box, num_slots: int, count: int, order: str) -> None:
        super().__init__(space, num_slots, count, order)
        self._count, self._is_first = count, np.ones(num_slots, bool)

    def __call__(self, slots: Array, observation: Array) -> Array:
        if (first := self._is_first[slots]).any():
            copies = [observation[first]] * self._count
            self._frames[slots[first]] = np.concatenate(copies, self._axis)
            self._is_first[slots] = False
        return super().__call__(slots, observation)

    def reset(self, slots: Array) -> None:
        self._is_first[slots] = True

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        first = like(observation, self._is_first[slots]).view(-1, *[1] * (observation.ndim - 1))
        copies = torch.cat([observation] * self._count, self._axis)
        return torch.where(first.bool(), copies, super().peek(slots, observation))


class ChannelsFirst(Stage):
    """Turns images (height, width, channels) into (channels, height, width)."""

    def __init__(self, space: spaces.Box) -> None:
        height, width, channels = space.shape
        self.space = _reshaped(space, (channels, height, width))

    def __call__(self, slots: Array, observation: Array) -> Array:
        return np.moveaxis(observation, -1, 1)

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        return observation.movedim(-1, 1)

    def scale_before(self, scale: Array) -> Array:
        return np.moveaxis(scale, 0, -1)


class Flatten(Stage):
    """Gymnasium's `FlattenObservation`, of a Box or a dict of them."""

    def __init__(self, space: spaces.Box | spaces.Dict) -> None:
        self._source = space
        self.space = spaces.flatten_space(space)

    def __call__(self, slots: Array, observation: Tree) -> Array:
        return np.concatenate(self._flat_parts(observation), axis=1)

    def peek(self, slots: Array, observation: Tree) -> Tensor:
        return torch.cat(self._flat_parts(observation), dim=1)

    def scale_before(self, scale: Array) -> Tree:
        source = self._source
        if isinstance(source, spaces.Box):
            return scale.reshape(source.shape)
        parts = np.split(scale, np.cumsum([spaces.flatdim(part) for part in source.values()]))
        return {
            k: part.reshape(source[k].shape or ()) for k, part in zip(source, parts, strict=False)
        }

    def _flat_parts(self, observation: Tree) -> list[Any]:
        source = self._source
        parts = [observation[k] for k in source] if isinstance(source, Mapping) else [observation]
        return [part.reshape(len(part), -1) for part in parts]
