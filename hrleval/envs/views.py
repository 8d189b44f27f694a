"""Presents any of hrleval's batches as a Gymnasium environment, or as a vector of them."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from hrleval.protocols import EnvBatch, EnvContext, EnvSettings, Episode, Step
from hrleval.protocols.envs import ENDING
from hrleval.settings import from_config, to_config
from hrleval.trees import Array, Tree, put, take, tree_map, zeros_for

_ONLY_SLOT = np.zeros(1, np.int64)


def register_batch(chosen: EnvSettings, max_steps: int) -> None:
    """Register the environment of these settings with Gymnasium, as `hrleval/NAME-v0`."""
    gymnasium.register(
        f"hrleval/{chosen.name}-v0",
        entry_point=f"{__name__}:SingleEnv",
        vector_entry_point=f"{__name__}:VectorEnv",
        max_episode_steps=max_steps,
        kwargs=to_config(chosen),
    )


class SingleEnv(gymnasium.Env[Any, Any]):
    """What `gymnasium.make` returns: a batch of one slot.

    The keywords are the batch's settings, with their `_target_`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **config: Any) -> None:
        context = EnvContext(1, threads=1, render=render_mode is not None)
        self.batch: EnvBatch = from_config(config).build(context)
        self.observation_space = self.batch.observation_space
        self.action_space = self.batch.action_space
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self.batch.fps}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        super().reset(seed=seed)
        episode = _episode(seed, options, self.np_random)
        return take(self.batch.reset(_ONLY_SLOT, [episode]), 0), {}

    def step(self, action: Any) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        step = _checked(self.batch.step(_ONLY_SLOT, np.asarray(action)[None]))
        truncated = step.truncated is not None and bool(step.truncated[0])
        info = {name: rows[0] if rows.ndim > 1 else rows.item() for name, rows in step.info.items()}
        reward, terminated = float(step.reward[0]), bool(step.terminated[0])
        if (terminated or truncated) and self.batch.endings:
            codes = self.batch.ending(_ONLY_SLOT)
            if (code := (0 if terminated else -1) if codes is None else int(codes[0])) >= 0:
                info[ENDING] = self.batch.endings[code]
        return take(step.observation, 0), reward, terminated, truncated, info

    def render(self) -> Any:
        return self.batch.render(0) if self.render_mode else None

    def close(self) -> None:
        self.batch.close()


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """What `gymnasium.make_vec` returns: one batch, whose next `step` resets finished slots."""

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: float = np.inf,
        render_mode: str | None = None,
        **config: Any,
    ) -> None:
        context = EnvContext(num_envs, render=render_mode is not None)
        self.batch: EnvBatch = from_config(config).build(context)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": self.batch.fps}
        self.single_observation_space = self.batch.observation_space
        self.single_action_space = self.batch.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._limit = max_episode_steps
        self._observation = zeros_for(self.single_observation_space, num_envs)
        self._length = np.zeros(num_envs, np.int64)
        self._finished = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        """Reset every slot. One seed s gives them s, s + 1, ..., as Gymnasium's vectors do."""
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed
        super().reset(seed=None if seeds is None else int(seeds[0]))
        self._start(np.arange(self.num_envs), seeds, options)
        return tree_map(np.copy, self._observation), {}

    def step(self, actions: Array) -> tuple[Tree, Array, Array, Array, dict[str, Any]]:
        live = ~self._finished
        slots = np.flatnonzero(live)
        self._start(np.flatnonzero(~live))

        if not len(slots):
            observation = tree_map(np.copy, self._observation)
            terminated, truncated = np.zeros((2, self.num_envs), bool)
            return observation, np.zeros(self.num_envs), terminated, truncated, {}

        def spread(values: Array) -> Array:
            whole = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
            whole[slots] = values
            return whole

        step = _checked(self.batch.step(slots, np.asarray(actions)[slots]))
        put(self._observation, slots, step.observation)
        self._length[slots] += 1
        terminated, truncated = spread(step.terminated), self._length >= self._limit
        if step.truncated is not None:
            truncated |= spread(step.truncated)
        self._finished = terminated | truncated
        info = {name: spread(values) for name, values in step.info.items()}
        info |= {f"_{name}": live for name in step.info}
        observation = tree_map(np.copy, self._observation)
        return observation, spread(step.reward), terminated, truncated, info

    def render(self) -> Any:
        return tuple(map(self.batch.render, range(self.num_envs))) if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        """Close the batch. Gymnasium's `close` calls this."""
        self.batch.close()

    def _start(
        self,
        slots: Array,
        seeds: Sequence[int] | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        if len(slots):
            chosen = [None] * len(slots) if seeds is None else seeds
            episodes = [_episode(seed, options, self.np_random) for seed in chosen]
            put(self._observation, slots, self.batch.reset(slots, episodes))
            self._length[slots], self._finished[slots] = 0, False


def _episode(
    seed: int | None, options: dict[str, Any] | None, random: np.random.Generator
) -> Episode:
    return Episode(0, int(random.integers(2**63) if seed is None else seed), options or {})


def _checked(step: Step) -> Step:
    """Raise if a simulation failed, since Gymnasium has no other way to report that."""
    if step.errors:
        raise RuntimeError(next(iter(step.errors.values())))
    return step
