"""The training wrappers and the normaliser, in their order, between environment and policy.

`Preprocessing` lines up one `Stage` for each wrapper, and each stage serves a batch of slots.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor
from torch.nn import functional

from hrleval.agents.sb3.training_inputs import CONTACT_ENTRIES, Normalizer
from hrleval.agents.sb3.zoo import Wrapper
from hrleval.agents.stages import (
    ChannelsFirst,
    Flatten,
    FrameStack,
    Normalize,
    Pipeline,
    Stage,
    describe,
    entries,
    is_image,
    like,
)
from hrleval.agents.vectors import unbounded
from hrleval.errors import UserError
from hrleval.protocols import AgentContext
from hrleval.trees import Array


class Preprocessing(Pipeline):
    """Turns the environment's observations into the policy's, or refuses the pairing."""

    def __init__(
        self,
        wanted: Space[Any],
        wrappers: Sequence[Wrapper],
        normalizer: Normalizer | None,
        context: AgentContext,
    ) -> None:
        super().__init__(_used_part(context.observation_space, wanted))
        self._context = context
        self._last_action: Array | None = None
        self._unplaced = moments = normalizer.moments if normalizer else {}

        for wrapper in wrappers:
            self._normalise_if_it_fits()
            self._wrap(wrapper)
        self._normalise_if_it_fits()
        self._transpose_images(wanted)
        self._normalise_if_it_fits()

        if describe(self.space) != describe(wanted):
            raise self._mismatch(wanted)
        if normalizer and self._unplaced:
            shapes = ", ".join(str(part.mean.shape) for part in moments.values())
            raise UserError(
                f"normalizer '{normalizer.path}' has statistics of shape {shapes}, but the policy "
                f"takes {describe(wanted)}; set agent.normalizer to its own"
            )

    def remember(self, slots: Array, action: Array) -> None:
        """Keep the actions just chosen, if a history wrapper shows them to the policy."""
        if self._last_action is not None:
            self._last_action[slots] = action.reshape(len(slots), -1)

    def _wrap(self, wrapper: Wrapper) -> None:
        context, given = self._context, wrapper.arguments
        slots, parts = context.num_slots, entries(self.space)
        main = [None if None in parts else "observation"]
        match wrapper.name:
            case "TimeFeatureWrapper":
                limit = context.max_steps or given.get("max_steps", 1000)
                steps = math.inf if given.get("test_mode") else limit
                self._require(wrapper, main, dimensions=1)
                self._add(main, lambda space: TimeFeature(space, slots, steps))
            case "HistoryWrapper" | "HistoryWrapperObsDict":
                size = math.prod(context.action_space.shape or ())
                last = self._last_action = np.zeros((slots, size), np.float32)
                self._require(wrapper, main, dimensions=1)
                self._add(main, lambda space: HistoryStack(space, last, given.get("horizon", 2)))
            case "VecFrameStack":
                count, order = given["n_stack"], given.get("channels_order")
                self._require(wrapper, list(parts))
                self._add(list(parts), lambda space: FrameStack(space, slots, count, order))
            case "ZeroContactForces":
                self._require(wrapper, [None], dimensions=1)
                self._add([None], ZeroContactForces)
            case "VecTransposeImage":
                self._add([k for k in parts if is_image(parts[k])], ChannelsFirst)
            case "FlattenObservation":
                self._require(wrapper, list(parts))
                self.append(Flatten(self.space))  # type: ignore[arg-type]

    def _require(self, wrapper: Wrapper, keys: list[Any], dimensions: int | None = None) -> None:
        for part in map(entries(self.space).get, keys):
            if not isinstance(part, spaces.Box) or dimensions not in (None, len(part.shape)):
                raise UserError(
                    f"the agent's {wrapper.name} cannot be applied to the observations of "
                    f"{self._context.env_name}: {describe(self.space)}"
                )

    def _normalise_if_it_fits(self) -> None:
        """Every wrapper changes the shape, so the statistics' shape says where they were taken."""
        moments, parts = self._unplaced, entries(self.space)
        if all(key in parts and parts[key].shape == m.mean.shape for key, m in moments.items()):
            self.append_by_key({key: Normalize(m) for key, m in moments.items()})
            self._unplaced = {}

    def _transpose_images(self, wanted: Space[Any]) -> None:
        """SB3 adds `VecTransposeImage` by itself."""
        parts = entries(self.space)
        images = [k for k in entries(wanted) if k in parts and is_image(parts[k])]
        keys = [key for key in images if parts[key].shape != entries(wanted)[key].shape]
        self._add(keys, ChannelsFirst)

    def _add(self, keys: list[Any], make: Callable[[Any], Stage]) -> None:
        self.append_by_key({key: make(entries(self.space)[key]) for key in keys})

    def _mismatch(self, wanted: Space[Any]) -> UserError:
        raw, wrapped = describe(self._context.observation_space), describe(self.space)
        through = f" ({wrapped} after its wrappers)" if self._stages and wrapped != raw else ""
        hint = "check the environment, agent.frame_stack and agent.wrappers"
        frames, rest = divmod(spaces.flatdim(wanted), max(spaces.flatdim(self.space), 1))
        if frames > 1 and not rest:
            hint = f"if it was trained under VecFrameStack, set agent.frame_stack={frames}"
        return UserError(
            f"the agent takes observations {describe(wanted)}, but {self._context.env_name} gives "
            f"{raw}{through}; {hint}"
        )


def _used_part(space: Space[Any], wanted: Space[Any]) -> Space[Any]:
    """Of a dict observation, the entries that the policy takes, in its order."""
    if isinstance(space, spaces.Dict) and isinstance(wanted, spaces.Dict):
        return spaces.Dict([(key, space[key]) for key in wanted if key in space.spaces])
    return space


class ZeroContactForces(Stage):
    """Zeroes the last 84 entries of an Ant's or a Humanoid's observation, as MuJoCo 2.0 did."""

    def __init__(self, space: spaces.Box) -> None:
        if space.shape[0] <= CONTACT_ENTRIES:
            raise UserError(
                "agent.contact_forces=false is for an Ant or a Humanoid that observes contact "
                f"forces, but the observation has only {space.shape[0]} entries"
            )
        self.space = space

    def __call__(self, slots: Array, observation: Array) -> Array:
        zeroed = observation.copy()
        zeroed[:, -CONTACT_ENTRIES:] = 0
        return zeroed

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        return functional.pad(observation[:, :-CONTACT_ENTRIES], (0, CONTACT_ENTRIES))

    def scale_before(self, scale: Array) -> Array:
        return scale


class TimeFeature(Stage):
    """Appends the share of the episode that is left; `limit=inf` holds it at 1."""

    def __init__(self, space: spaces.Box, num_slots: int, limit: float) -> None:
        self._limit = limit
        self._steps = np.zeros(num_slots, np.int64)
        self._dtype = space.dtype
        self.space = unbounded(space.shape[0] + 1)

    def __call__(self, slots: Array, observation: Array) -> Array:
        left = 1 - self._steps[slots, None] / self._limit
        self._steps[slots] += 1
        return np.concatenate([observation, left.astype(self._dtype)], axis=1)

    def reset(self, slots: Array) -> None:
        self._steps[slots] = 0

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        left = 1 - self._steps[slots, None] / self._limit
        return torch.cat([observation, like(observation, left)], dim=1)

    def scale_before(self, scale: Array) -> Array:
        return scale[:-1]


class HistoryStack(Stage):
    """RL Zoo's `HistoryWrapper`: the last observations, then the actions that led to them."""

    def __init__(self, space: spaces.Box, last_action: Array, horizon: int) -> None:
        num_slots, size = last_action.shape
        self._last_action = last_action
        self._observations = FrameStack(space, num_slots, horizon)
        self._actions = FrameStack(unbounded(size), num_slots, horizon)
        self._split = horizon * space.shape[0]
        self.space = unbounded(self._split + horizon * size)

    def __call__(self, slots: Array, observation: Array) -> Array:
        actions = self._actions(slots, self._last_action[slots])
        return np.concatenate([self._observations(slots, observation), actions], axis=1)

    def reset(self, slots: Array) -> None:
        self._observations.reset(slots)
        self._actions.reset(slots)
        self._last_action[slots] = 0

    def peek(self, slots: Array, observation: Tensor) -> Tensor:
        actions = self._actions.peek(slots, like(observation, self._last_action[slots]))
        return torch.cat([self._observations.peek(slots, observation), actions], dim=1)

    def scale_before(self, scale: Array) -> Array:
        return self._observations.scale_before(scale[: self._split])
