"""The training wrappers and the normaliser, in their order, between environment and policy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.sb3 import stages
from hrleval.agents.sb3.normalizer import Normalizer
from hrleval.agents.sb3.wrappers import Wrapper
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
    kind = "Image" if stages.is_image(space) else type(space).__name__
    return f"{kind}{space.shape}"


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
        self._stages: list[stages.Stage] = []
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
        for stage in self._stages:
            observation = stage(slots, observation)
        if isinstance(self._space, spaces.Dict):
            return {key: observation[key] for key in self._space}
        return observation

    def reset(self, slots: Array) -> None:
        for stage in self._stages:
            stage.reset(slots)

    def remember(self, slots: Array, action: Array) -> None:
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
                self._add(main, lambda space: stages.TimeFeature(space, slots, steps))
            case "HistoryWrapper" | "HistoryWrapperObsDict":
                size = math.prod(context.action_space.shape or ())
                last = self._last_action = np.zeros((slots, size), np.float32)
                self._require(wrapper, main, dimensions=1)
                self._add(main, lambda space: stages.History(space, last, given.get("horizon", 2)))
            case "VecFrameStack":
                count, order = given["n_stack"], given.get("channels_order")
                self._require(wrapper, list(parts))
                self._add(list(parts), lambda space: stages.FrameStack(space, slots, count, order))
            case "VecTransposeImage":
                self._add([k for k in parts if stages.is_image(parts[k])], stages.ChannelsFirst)
            case "FlattenObservation":
                self._require(wrapper, list(parts))
                self._append(stages.Flatten(self._space))  # type: ignore[arg-type]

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
            self._add_stages({key: stages.Normalize(m) for key, m in moments.items()})
            self._unplaced = {}

    def _transpose_images(self, wanted: Space[Any]) -> None:
        """SB3 adds `VecTransposeImage` by itself."""
        parts = entries(self._space)
        images = [k for k in entries(wanted) if k in parts and stages.is_image(parts[k])]
        keys = [key for key in images if parts[key].shape != entries(wanted)[key].shape]
        self._add(keys, stages.ChannelsFirst)

    def _add(self, keys: list[Any], make: Callable[[Any], stages.Stage]) -> None:
        self._add_stages({key: make(entries(self._space)[key]) for key in keys})

    def _add_stages(self, by_key: dict[Any, stages.Stage]) -> None:
        if by_key and isinstance(self._space, spaces.Dict):
            self._append(stages.ByKey(self._space, by_key))
        elif by_key:
            self._append(by_key[None])

    def _append(self, stage: stages.Stage) -> None:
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
