"""The interfaces of environments that are already batches, each put into one form.

Gymnasium's `VectorEnv` and Isaac Lab share one interface, and EnvPool and rsl_rl have theirs. None
of those packages is imported here. Whatever their autoreset does, only the first episode after a
reset of the whole batch is scored, so the three modes need no telling apart.
"""

import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space, spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from hrleval.envs import views
from hrleval.envs.external.wrappers import TrainingWrappers, find_training_wrappers
from hrleval.errors import UserError
from hrleval.io.console import note
from hrleval.trees import Array, Tree

_ATARI_TRAINING_AIDS = ("episodic_life", "reward_clip")
"""Options of EnvPool under which an episode is not a whole game with the game's score."""
_REWARD_NORMALISERS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
_OBSERVATION_NORMALISERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)


class VectorStep(NamedTuple):
    """A step of all sub-environments, in NumPy arrays (size, ...). `info` is as it was given."""

    observation: Tree
    reward: Array
    terminated: Array
    truncated: Array
    info: Mapping[str, Any]


def is_batch(env: Any) -> bool:
    """Whether this is a batch of environments. Isaac Lab's is one, though a `gymnasium.Env`."""
    base = getattr(env, "unwrapped", env)
    if _is_pool(base) or not isinstance(env, gymnasium.Env):
        return _is_pool(base) or hasattr(env, "num_envs")
    single = getattr(base, "single_action_space", None) if hasattr(base, "num_envs") else None
    return single is not None and single.shape != env.action_space.shape


def vector_of(env: Any, keywords: Mapping[str, Any]) -> "Vector":
    """Return the adapter for a batch, which was made with these keywords."""
    if _is_pool(env) and isinstance(env, gymnasium.Env):
        return _Pool(env, keywords.get("task_id"))
    if hasattr(env, "num_actions") and not isinstance(env, gymnasium.vector.VectorEnv):
        return _RslRl(env)
    if hasattr(getattr(env, "unwrapped", env), "single_action_space") and not _is_pool(env):
        return Vector(env)
    raise UserError(
        f"a {type(env).__name__} is a batch of a kind that is not supported. Return a single "
        "environment, a Gymnasium VectorEnv, envpool.make_gymnasium(...) or an rsl_rl VecEnv"
    )


class Vector:
    """A batch with Gymnasium's vector interface, whose arrays may be NumPy's or torch's."""

    def __init__(self, env: Any) -> None:
        self.env, self._base = env, getattr(env, "unwrapped", env)
        self.size = int(self._attribute("num_envs"))
        self._device: Any = None
        """Where its tensors are, if it uses torch."""
        self._takes_seeds = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv | views.VectorEnv)
        self.first_observation = self.reset(range(self.size))

    @property
    def name(self) -> str:
        """The id under which it, or its first sub-environment, is registered; else its class."""
        specs: list[Any] = [getattr(self._base, "spec", None)]
        if isinstance(self._base, SyncVectorEnv | AsyncVectorEnv):
            specs += self._base.get_attr("spec")[:1]
        return next((spec.id for spec in specs if hasattr(spec, "id")), type(self._base).__name__)

    @property
    def observation_space(self) -> Space[Any]:
        """That of one sub-environment."""
        return self._attribute("single_observation_space") or _unbounded(self.first_observation)

    @property
    def action_space(self) -> Space[Any]:
        """That of one sub-environment."""
        return self._attribute("single_action_space")

    @property
    def fps(self) -> float | None:
        """Steps per second of simulated time, if it says."""
        return (self._attribute("metadata") or {}).get("render_fps")

    @property
    def ignores_seeds(self) -> bool:
        """Whether it has no way to take a seed, so that each new instance may start alike."""
        return _is_pool(self._base)

    def seeds_episodes(self) -> bool:
        """Whether each sub-environment takes a seed of its own, and starts alike with it."""
        if not self._takes_seeds:
            return False
        return data_equivalence(self.first_observation, self.reset(range(self.size)), exact=True)

    def reset(self, seeds: Sequence[int]) -> Tree:
        """Start an episode in every sub-environment. Some batches take only the first seed."""
        seed = list(seeds) if self._takes_seeds else seeds[0] % 2**31
        observation, _ = self.env.reset() if self.ignores_seeds else self.env.reset(seed=seed)
        return self._observed(observation)

    def step(self, action: Array) -> VectorStep:
        """Step every sub-environment with the actions (size, ...)."""
        observation, reward, terminated, truncated, info = self.env.step(self._native(action))
        step = self._vector_step(observation, reward, terminated, truncated, info)
        ended = step.terminated | step.truncated
        if ended.any() and self._autoreset_mode == AutoresetMode.DISABLED:
            self.env.reset(options={"reset_mask": ended})  # It would refuse another step.
        return step

    def training_wrappers(self) -> TrainingWrappers:
        """Find the wrappers that would change the score, around the batch or inside it.

        Those around it have negative depths.
        """
        found = TrainingWrappers()
        if isinstance(self._base, SyncVectorEnv):
            found = find_training_wrappers(self._base.envs[0], seed=0)
        elif isinstance(self._base, AsyncVectorEnv):
            with closing(self._base.env_fns[0]()) as spare:
                found = find_training_wrappers(spare, seed=0)
        elif _is_pool(self._base):
            aids = [name for name in _ATARI_TRAINING_AIDS if self._base.config.get(name)]
            found.normalising = dict(enumerate(aids))
        layer, depth = self.env, -1
        while layer is not self._base and hasattr(layer, "env"):
            if isinstance(layer, _REWARD_NORMALISERS):
                found.normalising[depth] = type(layer).__name__
            elif isinstance(layer, gymnasium.vector.VectorRewardWrapper | gymnasium.RewardWrapper):
                found.rescaling[depth] = type(layer).__name__
            elif isinstance(layer, _OBSERVATION_NORMALISERS) and layer.update_running_mean:
                found.learning[depth] = type(layer).__name__
            layer, depth = layer.env, depth - 1
        return found

    @property
    def _autoreset_mode(self) -> Any:
        # Gymnasium's own vectors write their mode into a `metadata` that several may share.
        declared = (self._attribute("metadata") or {}).get("autoreset_mode")
        return getattr(self._base, "autoreset_mode", declared)

    def _attribute(self, name: str) -> Any:
        return getattr(self.env if hasattr(self.env, name) else self._base, name, None)

    def _observed(self, observation: Any) -> Tree:
        """Return a copy in NumPy arrays, and note the device that actions must go to."""
        first = observation
        while _has_entries(first):
            first = next(iter(first.values()))
        self._device = first.device if _is_tensor(first) else None
        return as_arrays(observation)

    def _native(self, action: Array) -> Any:
        if self._device is None:
            return action
        return sys.modules["torch"].as_tensor(action, device=self._device)

    def _vector_step(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> VectorStep:
        columns = (reward, terminated, truncated)
        rewards, ended, cut = (as_arrays(column).reshape(self.size) for column in columns)
        return VectorStep(
            self._observed(observation), rewards.astype(float), ended != 0, cut != 0, info
        )


class _Pool(Vector):
    """An EnvPool. Its seeds are fixed when it is made, so each reset makes it anew."""

    def __init__(self, env: Any, task_id: str | None) -> None:
        kind = type(env).__name__.removesuffix("GymnasiumEnvPool")
        self._name = task_id or env.config.get("task") or kind
        aids = [name for name in _ATARI_TRAINING_AIDS if env.config.get(name)]
        if aids:
            note(f"scoring whole games by the game's own score, without {' and '.join(aids)}")
        # With a smaller `batch_size`, a step would return only the first to finish.
        self._config = env.config | dict.fromkeys(aids, False) | {"batch_size": env.num_envs}
        super().__init__(env)

    @property
    def name(self) -> str:
        return self._name

    @property
    def ignores_seeds(self) -> bool:
        return False

    def seeds_episodes(self) -> bool:
        return True

    def reset(self, seeds: Sequence[int]) -> Tree:
        config = self._config | {"env_seed": [seed % 2**31 for seed in seeds]}
        spec = type(self.env.spec)
        self.env = self._base = type(self.env)(spec(spec.gen_config(**config)))
        return self._observed(self.env.reset()[0])


class _RslRl(Vector):
    """A `VecEnv` of rsl_rl, as Isaac Lab's and mjlab's wrappers and legged_gym provide it."""

    @property
    def observation_space(self) -> Space[Any]:
        return _unbounded(self.first_observation)

    @property
    def action_space(self) -> Space[Any]:
        declared = self._attribute("single_action_space")
        if isinstance(declared, Space):
            return declared
        return spaces.Box(-np.inf, np.inf, (int(self.env.num_actions),), np.float32)

    @property
    def ignores_seeds(self) -> bool:
        return not inspect.ismethod(getattr(self.env, "seed", None))

    def reset(self, seeds: Sequence[int]) -> Tree:
        if not self.ignores_seeds:
            self.env.seed(seeds[0] % 2**31)
        if hasattr(self.env, "reset"):
            self.env.reset()
        else:
            self._time_out_all()
        return self._current_observation()

    def step(self, action: Array) -> VectorStep:
        # legged_gym puts its privileged observations second.
        observation, *_, reward, dones, extras = self.env.step(self._native(action))
        ended = as_arrays(dones).reshape(self.size) != 0
        timed_out = ended & (as_arrays(extras.get("time_outs", False)).reshape(-1) != 0)
        return self._vector_step(observation, reward, ended & ~timed_out, timed_out, extras)

    def _current_observation(self) -> Tree:
        given = self.env.get_observations()
        return self._observed(given[0] if isinstance(given, tuple) else given)  # Before rsl_rl 3.

    def _time_out_all(self) -> None:
        """End every episode through its step counter, since the interface asks for no `reset`."""
        self._current_observation()
        lengths = self.env.episode_length_buf
        self.env.episode_length_buf = lengths * 0 + self.env.max_episode_length
        step = self.step(np.zeros((self.size, self.env.num_actions), np.float32))
        if not (step.terminated | step.truncated).all():
            raise UserError(f"{self.name} cannot start all of its episodes anew; give it a reset()")


def refuse_training_wrappers(
    found: TrainingWrappers, scores_wrapped: bool, reads_observations: bool
) -> None:
    """Refuse a batch whose wrappers would change the score, as they cannot be corrected there.

    With `scores_wrapped`, fixed rules for the reward count as part of the task.
    """
    way_out = "Leave that out, or return a single environment, whose wrappers hrleval corrects"
    for name in found.normalising.values():
        raise UserError(f"the batch has {name}, which changes its returns. {way_out}")
    for name in () if scores_wrapped else found.rescaling.values():
        raise UserError(
            f"the batch has {name}, which changes its rewards. {way_out}; "
            "if it is part of the task, set env.reward=wrapped"
        )
    if reads_observations and found.refusals:
        raise UserError(found.refusals[0])
    for name in found.learning.values() if reads_observations else ():
        raise UserError(
            f"the batch has {name}, which goes on learning statistics of the observations. Give "
            "it those that training ended with, and set its update_running_mean to False"
        )


def as_arrays(value: Any) -> Tree:
    """Return a copy of an array or a tensor, or of a dictionary of those, in NumPy arrays."""
    if _has_entries(value):
        return {key: as_arrays(part) for key, part in value.items()}
    return np.array(value.numpy(force=True) if _is_tensor(value) else value)


def _has_entries(value: Any) -> bool:
    return hasattr(value, "items")  # A `TensorDict` need not be a `Mapping`.


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_pool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__)


def _unbounded(observations: Tree) -> Space[Any]:
    """Return a space for one row of these observations (size, ...)."""
    if isinstance(observations, dict):
        return spaces.Dict({key: _unbounded(part) for key, part in observations.items()})
    if observations.dtype == np.uint8:
        return spaces.Box(0, 255, observations.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, observations.shape[1:], np.float32)
