"""The training wrappers and the normaliser, in their order, between environment and policy.

`Preprocessing` lines up one `Stage` for each wrapper, and each stage serves a batch of slots.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.normalization import Moments
from hrleval.agents.sb3.training_inputs import CONTACT_ENTRIES, Normalizer
from hrleval.agents.sb3.zoo import Wrapper
from hrleval.errors import UserError
from hrleval.protocols import AgentContext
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

    def scale_before(self, scale: Tree) -> Tree:
        """What each input entry ends up divided by, given the same for each output entry."""
        raise NotImplementedError


class Preprocessing:
    """Turns the environment's observations into the policy's, or refuses the pairing."""

    def __init__(
        self,
        wanted: Space[Any],
        wrappers: Sequence[Wrapper],
        normalizer: Normalizer | None,
        context: AgentContext,
    ) -> None:
        self._context = context
        self._stages: list[Stage] = []
        self._space = _used_part(context.observation_space, wanted)
        self._last_action: Array | None = None
        self._unplaced = moments = normalizer.moments if normalizer else {}

        for wrapper in wrappers:
            self._normalise_if_it_fits()
            self._wrap(wrapper)
        self._normalise_if_it_fits()
        self._transpose_images(wanted)
        self._normalise_if_it_fits()

        if describe(self._space) != describe(wanted):
            raise self._mismatch(wanted)
        if normalizer and self._unplaced:
            shapes = ", ".join(str(part.mean.shape) for part in moments.values())
            raise UserError(
                f"normalizer '{normalizer.path}' has statistics of shape {shapes}, but the policy "
                f"takes {describe(wanted)}; set agent.normalizer to its own"
            )
        self.scale = self._scale() if moments else None

    def __call__(self, slots: Array, observation: Tree) -> Tree:
        """The policy's input for the observations (n, *shape) of these slots."""
        for stage in self._stages:
            observation = stage(slots, observation)
        if isinstance(self._space, spaces.Dict):
            return {key: observation[key] for key in self._space}
        return observation

    def reset(self, slots: Array) -> None:
        """Forget these slots' past."""
        for stage in self._stages:
            stage.reset(slots)

    def remember(self, slots: Array, action: Array) -> None:
        """Keep the actions just chosen, if a history wrapper shows them to the policy."""
        if self._last_action is not None:
            self._last_action[slots] = action.reshape(len(slots), -1)

    def _wrap(self, wrapper: Wrapper) -> None:
        context, given = self._context, wrapper.arguments
        slots, parts = context.num_slots, entries(self._space)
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
                self._add(main, lambda space: History(space, last, given.get("horizon", 2)))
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
                self._append(Flatten(self._space))  # type: ignore[arg-type]

    def _require(self, wrapper: Wrapper, keys: list[Any], dimensions: int | None = None) -> None:
        for part in map(entries(self._space).get, keys):
            if not isinstance(part, spaces.Box) or dimensions not in (None, len(part.shape)):
                raise UserError(
                    f"the agent's {wrapper.name} cannot be applied to the observations of "
                    f"{self._context.env_name}: {describe(self._space)}"
                )

    def _normalise_if_it_fits(self) -> None:
        """Every wrapper changes the shape, so the statistics' shape says where they were taken."""
        moments, parts = self._unplaced, entries(self._space)
        if all(key in parts and parts[key].shape == m.mean.shape for key, m in moments.items()):
            self._add_stages({key: Normalize(m) for key, m in moments.items()})
            self._unplaced = {}

    def _transpose_images(self, wanted: Space[Any]) -> None:
        """SB3 adds `VecTransposeImage` by itself."""
        parts = entries(self._space)
        images = [k for k in entries(wanted) if k in parts and is_image(parts[k])]
        keys = [key for key in images if parts[key].shape != entries(wanted)[key].shape]
        self._add(keys, ChannelsFirst)

    def _add(self, keys: list[Any], make: Callable[[Any], Stage]) -> None:
        self._add_stages({key: make(entries(self._space)[key]) for key in keys})

    def _add_stages(self, by_key: dict[Any, Stage]) -> None:
        if by_key and isinstance(self._space, spaces.Dict):
            self._append(ByKey(self._space, by_key))
        elif by_key:
            self._append(by_key[None])

    def _append(self, stage: Stage) -> None:
        self._stages.append(stage)
        self._space = stage.space

    def _scale(self) -> Tree:
        scale = _ones(self._space)
        for stage in reversed(self._stages):
            scale = stage.scale_before(scale)
        return _ones(self._context.observation_space) | scale if isinstance(scale, dict) else scale

    def _mismatch(self, wanted: Space[Any]) -> UserError:
        raw, wrapped = describe(self._context.observation_space), describe(self._space)
        through = f" ({wrapped} after its wrappers)" if self._stages and wrapped != raw else ""
        hint = "check the environment, agent.frame_stack and agent.wrappers"
        frames, rest = divmod(spaces.flatdim(wanted), max(spaces.flatdim(self._space), 1))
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


def _ones(space: Space[Any]) -> Tree:
    return tree_map(lambda blank: np.ones(blank.shape), take(zeros_for(space, 1), 0))


def _reshaped(space: Space[Any], shape: tuple[int, ...]) -> spaces.Box:
    """Bounds matter only in that they mark an image."""
    return spaces.Box(0, 255, shape, np.uint8) if is_image(space) else _unbounded(shape)


def _unbounded(shape: tuple[int, ...]) -> spaces.Box:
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

    def scale_before(self, scale: Tree) -> Tree:
        return scale | {k: stage.scale_before(scale[k]) for k, stage in self._stages.items()}


class Normalize(Stage):
    """`VecNormalize`, frozen."""

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self.space = _unbounded(moments.mean.shape)

    def __call__(self, slots: Array, observation: Array) -> Array:
        return self._moments.normalize(observation)

    def scale_before(self, scale: Array) -> Array:
        return scale * self._moments.scale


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

    def scale_before(self, scale: Array) -> Array:
        return scale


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
