"""What each observation wrapper does, for a batch of slots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.sb3.normalizer import Moments
from hrleval.trees import Array, Tree


def is_image(space: Space[Any]) -> bool:
    """By SB3's rule, which decides how it is stacked, transposed and scaled."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool(np.all(space.low == 0) and np.all(space.high == 255))
    )


def _reshaped(space: Space[Any], shape: tuple[int, ...]) -> spaces.Box:
    """Bounds matter only in that they mark an image."""
    return spaces.Box(0, 255, shape, np.uint8) if is_image(space) else _unbounded(shape)


def _unbounded(shape: tuple[int, ...]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape)


class Stage:
    """One step from the environment's observation towards the policy's."""

    space: Space[Any]
    """Of its output."""

    def __call__(self, slots: Array, observation: Tree) -> Tree:
        raise NotImplementedError

    def reset(self, slots: Array) -> None:
        """Forget these slots' past."""

    def scale_before(self, scale: Tree) -> Tree:
        """What each input entry ends up divided by, given the same for each output entry."""
        raise NotImplementedError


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

    def scale_before(self, scale: Tree) -> Tree:
        return scale | {k: stage.scale_before(scale[k]) for k, stage in self._stages.items()}


class Normalize(Stage):
    """`VecNormalize`, frozen."""

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self.space = _unbounded(moments.mean.shape)

    def __call__(self, slots: Array, observation: Array) -> Array:
        moments = self._moments
        standard = (observation - moments.mean) / moments.scale
        return standard.clip(-moments.clip, moments.clip, out=standard)

    def scale_before(self, scale: Array) -> Array:
        return scale * self._moments.scale


class TimeFeature(Stage):
    """Appends the share of the episode that is left; `limit=inf` holds it at 1."""

    def __init__(self, space: spaces.Box, num_slots: int, limit: float) -> None:
        self._limit = limit
        self._steps = np.zeros(num_slots, np.int64)
        self._dtype = space.dtype
        self.space = _unbounded((space.shape[0] + 1,))

    def __call__(self, slots: Array, observation: Array) -> Array:
        left = 1 - self._steps[slots, None] / self._limit
        self._steps[slots] += 1
        return np.concatenate([observation, left.astype(self._dtype)], axis=1)

    def reset(self, slots: Array) -> None:
        self._steps[slots] = 0

    def scale_before(self, scale: Array) -> Array:
        return scale[:-1]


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

    def scale_before(self, scale: Array) -> Array:
        return scale[self._newest]


class History(Stage):
    """RL Zoo's `HistoryWrapper`: the last observations, then the actions that led to them."""

    def __init__(self, space: spaces.Box, last_action: Array, horizon: int) -> None:
        num_slots, size = last_action.shape
        self._last_action = last_action
        self._observations = FrameStack(space, num_slots, horizon)
        self._actions = FrameStack(_unbounded((size,)), num_slots, horizon)
        self._split = horizon * space.shape[0]
        self.space = _unbounded((self._split + horizon * size,))

    def __call__(self, slots: Array, observation: Array) -> Array:
        actions = self._actions(slots, self._last_action[slots])
        return np.concatenate([self._observations(slots, observation), actions], axis=1)

    def reset(self, slots: Array) -> None:
        self._observations.reset(slots)
        self._actions.reset(slots)
        self._last_action[slots] = 0

    def scale_before(self, scale: Array) -> Array:
        return self._observations.scale_before(scale[: self._split])


class ChannelsFirst(Stage):
    """`VecTransposeImage`."""

    def __init__(self, space: spaces.Box) -> None:
        height, width, channels = space.shape
        self.space = _reshaped(space, (channels, height, width))

    def __call__(self, slots: Array, observation: Array) -> Array:
        return np.moveaxis(observation, -1, 1)

    def scale_before(self, scale: Array) -> Array:
        return np.moveaxis(scale, 0, -1)


class Flatten(Stage):
    """Gymnasium's `FlattenObservation`, of a Box or a dict of them."""

    def __init__(self, space: spaces.Box | spaces.Dict) -> None:
        self._source = space
        self.space = spaces.flatten_space(space)

    def __call__(self, slots: Array, observation: Tree) -> Array:
        source = self._source
        parts = [observation[k] for k in source] if isinstance(source, Mapping) else [observation]
        return np.concatenate([part.reshape(len(slots), -1) for part in parts], axis=1)

    def scale_before(self, scale: Array) -> Tree:
        source = self._source
        if isinstance(source, spaces.Box):
            return scale.reshape(source.shape)
        parts = np.split(scale, np.cumsum([spaces.flatdim(part) for part in source.values()]))
        return {
            k: part.reshape(source[k].shape or ()) for k, part in zip(source, parts, strict=False)
        }
