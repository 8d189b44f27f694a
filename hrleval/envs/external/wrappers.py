"""The wrappers around a user's environment that would change its score, and how each is undone.

A function written for training often limits time, rescales rewards and normalises observations.
An evaluation applies its own step limit, scores the task's own reward, and lets nothing learn.
Every change is entered in an `ExitStack`, because the environment may be one that the user keeps.
"""

import copy
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence

from hrleval.trees import tree_map

Env: TypeAlias = gymnasium.Env[Any, Any]
Wrapper: TypeAlias = gymnasium.Wrapper[Any, Any, Any, Any]

_BLIND_TO_ENDINGS = (
    gymnasium.ActionWrapper,
    gymnasium.ObservationWrapper,
    gymnasium.RewardWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
)
_TIME_LIMIT = "_max_episode_steps"
"""The one private name of Gymnasium's in use: `TimeLimit` has no public way to its limit."""

_TEST_REWARDS = (0.0, 1000.0, -1000.0, 0.5, 0.0, -0.5, 3.0, 0.0)
_STATISTIC = re.compile(r"mean|var|std|rms|avg|average|mu|m2|sum|min|max|norm|scale|stat", re.I)
_FEWEST_SAMPLES = 3
"""Statistics of fewer observations come from a reset in the user's function, not from training."""


@dataclass
class TrainingWrappers:
    """The wrappers that an evaluation must correct, each by its depth below the outermost."""

    rescaling: dict[int, str] = field(default_factory=dict)
    """The names of those that scale or clip the reward by a fixed rule."""
    normalising: dict[int, str] = field(default_factory=dict)
    """The names of those that rescale the reward by running statistics."""
    learning: dict[int, str] = field(default_factory=dict)
    """The names of those that update statistics of the observations, and can be frozen."""
    refusals: list[str] = field(default_factory=list)
    """Why an agent that looks at its observations cannot be scored under these wrappers."""

    def __bool__(self) -> bool:
        return bool(self.rescaling or self.normalising or self.learning or self.refusals)

    def correct(self, env: Env, undo: ExitStack) -> None:
        """Freeze the statistics of `env`, and let the task's rewards pass through unchanged."""
        stack: list[Any] = list(layers(env))
        for depth in self.learning:
            _freeze(stack[depth], undo)
        for depth in self.rescaling | self.normalising:
            _pass_rewards_through(stack[depth], undo)


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers from the outside in, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def is_users_wrapper(layer: Env) -> bool:
    """Whether this is a wrapper that comes neither with Gymnasium nor with hrleval."""
    is_known = type(layer).__module__.startswith(("gymnasium.", "hrleval."))
    return isinstance(layer, gymnasium.Wrapper) and not is_known


def lift_time_limits(env: Env, undo: ExitStack) -> int | None:
    """Disarm `TimeLimit`, so that a job may set a longer limit, and return the shortest found.

    One that lies under a wrapper which may repeat steps, or act on the ending, is left armed.
    """
    limits, exposed = [], True
    for layer in layers(env):
        if isinstance(layer, wrappers.TimeLimit):
            limits.append(getattr(layer, _TIME_LIMIT))
            if exposed:
                _replace(layer, _TIME_LIMIT, sys.maxsize, undo)
        elif not isinstance(layer, (*_BLIND_TO_ENDINGS, _RewardMeter)):
            exposed = False
    return min(limits, default=None)


def armed_time_limit(env: Env) -> int | None:
    """Return the shortest limit that `lift_time_limits` had to leave in force, if there is one."""
    timed = (layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit))
    limits = (getattr(layer, _TIME_LIMIT) for layer in timed)
    return min((limit for limit in limits if limit < sys.maxsize), default=None)


def find_training_wrappers(env: Env, seed: int) -> TrainingWrappers:
    """Sort the wrappers of `env`: Gymnasium's by their class, and all others by what they do."""
    found = TrainingWrappers()
    stack = list(layers(env))
    for depth, layer in enumerate(stack[:-1]):
        assert isinstance(layer, gymnasium.Wrapper)
        name = type(layer).__name__
        if isinstance(layer, wrappers.NormalizeReward):
            found.normalising[depth] = name
        elif isinstance(layer, wrappers.ClipReward):
            found.rescaling[depth] = name
        elif isinstance(layer, wrappers.NormalizeObservation):
            if layer.update_running_mean:
                found.learning[depth] = name
            if _is_untrained(layer.obs_rms):
                found.refusals.append(_untrained(name, "obs_rms"))
        elif is_users_wrapper(layer) or isinstance(layer, wrappers.TransformReward):
            # One that cannot be copied, or that fails on made-up rewards, stays as it is.
            with suppress(Exception, SystemExit), ExitStack() as undo:
                for inner in stack[depth + 1 : -1]:
                    _freeze(inner, undo)
                _examine(layer, depth, seed, found)
    return found


def _examine(layer: Wrapper, depth: int, seed: int, found: TrainingWrappers) -> None:
    """Enter a wrapper of the user's in `found`, by what a copy of it does to two like episodes."""
    name = type(layer).__name__
    spare = _SpareWrapper(layer)
    first, second = spare.play(seed), spare.play(seed)
    learns = not data_equivalence(first.statistics, second.statistics, exact=True)
    learns = learns or (not first.ends_like(second) and _follows_past_values(layer, seed, second))
    if learns and first.rewards != second.rewards:
        found.normalising[depth] = name
    elif first.is_rescaled():
        found.rescaling[depth] = name

    if not (learns and first.is_seen_otherwise(second)):
        return
    frozen = _SpareWrapper(layer)
    _freeze(frozen.wrapper, ExitStack())
    if frozen.play(seed).is_seen_otherwise(frozen.play(seed)):
        found.refusals.append(
            f"the wrapper {name} goes on learning statistics of the observations, so the agent "
            "would not see what it saw in training. In the function that makes the environment, "
            "give it the statistics that training ended with, and switch its updates off"
        )
        return
    found.learning[depth] = name
    holders = _running_statistics(layer)
    if _is_untrained(layer):
        holders["mean"] = layer
    found.refusals += [_untrained(name, key) for key in holders if _is_untrained(holders[key])][:1]


def _follows_past_values(layer: Wrapper, seed: int, usual: "_Passage") -> bool:
    """Whether a wrapper's second episode depends on the values that it met in its first.

    That shows statistics under any name. Noise, or a count of episodes, does not depend on them.
    """

    def second_episode(shift: float) -> _Passage:
        spare = _SpareWrapper(layer)
        spare.play(seed, shift)
        return spare.play(seed)

    return usual.ends_like(second_episode(0)) and not usual.ends_like(second_episode(1))


@dataclass
class _Passage:
    """What went into a wrapper, and what came out, over a few steps."""

    inner_observations: list[Any] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)
    inner_rewards: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    statistics: dict[str, Any] = field(default_factory=dict)
    """The wrapper's attributes that are named like statistics, after the last step."""

    def is_rescaled(self) -> bool:
        """Whether rewards changed in size alone. One that shifts or drops any is the task's."""
        given, passed = np.array(self.inner_rewards), np.array(self.rewards)
        return np.array_equal(np.sign(given), np.sign(passed)) and not np.allclose(given, passed)

    def ends_like(self, other: "_Passage") -> bool:
        """Whether the last step is the same. A short history or delay has run out by then."""
        sees_alike = data_equivalence(self.observations[-1], other.observations[-1], exact=True)
        return sees_alike and self.rewards[-1] == other.rewards[-1]

    def is_seen_otherwise(self, other: "_Passage") -> bool:
        """Whether the wrapper was given the same observations twice, but changed them unequally."""
        return data_equivalence(
            self.inner_observations, other.inner_observations, exact=True
        ) and not data_equivalence(self.observations, other.observations, exact=True)


class _RewardMeter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lies under a wrapper, and adds up the rewards that reach it, as it may repeat steps."""

    total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += np.asarray(result[1], float).item()
        return result


class _SpareWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Holds a copy of a wrapper, and lies under it to feed it made-up rewards."""

    def __init__(self, layer: Wrapper) -> None:
        super().__init__(layer.env)
        uncopied = {id(inner): inner for inner in layers(layer.env)}
        self.wrapper = copy.deepcopy(layer, uncopied)
        self.wrapper.env = self._meter = _RewardMeter(self)
        self._passage, self._reward, self._shift = _Passage(), 0.0, 0.0

    def play(self, seed: int, shift: float = 0.0) -> _Passage:
        """Play the start of an episode through the copy, with `shift` added to all that it gets."""
        passage = self._passage = _Passage()
        self._shift = shift
        actions = copy.deepcopy(self.wrapper.action_space)
        actions.seed(0)
        passage.observations.append(copy.deepcopy(self.wrapper.reset(seed=seed)[0]))
        for self._reward in _TEST_REWARDS:
            self._meter.total = 0.0
            observation, reward, terminated, truncated, _ = self.wrapper.step(actions.sample())
            passage.observations.append(copy.deepcopy(observation))
            passage.inner_rewards.append(self._meter.total)
            passage.rewards.append(float(reward))
            if terminated or truncated:
                self.wrapper.reset(seed=seed)
        passage.statistics = copy.deepcopy(dict(_numbers_named_like_statistics(self.wrapper)))
        return passage

    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        np.asarray(reward).item()  # A wrapper that turns several rewards into one is the task's.
        self._passage.inner_observations.append(copy.deepcopy(observation))
        return tree_map(self._shifted, observation), self._reward + self._shift, *rest

    def _shifted(self, values: Any) -> Any:
        is_real = isinstance(values, np.ndarray) and values.dtype.kind == "f"
        return values + self._shift if is_real else values


def _numbers_named_like_statistics(layer: Wrapper) -> Iterator[tuple[str, Any]]:
    """Yield such numbers and arrays of a wrapper, or of objects that it holds, by path."""
    waiting: list[tuple[str, Any, int]] = [(type(layer).__name__, vars(layer), 0)]
    while waiting:
        path, value, depth = waiting.pop()
        if isinstance(value, float | np.floating | np.ndarray):
            if _STATISTIC.search(path):
                yield path, value
        elif depth < 3 and not isinstance(value, gymnasium.Env | gymnasium.Space):
            parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            waiting += [(f"{path}.{key}", part, depth + 1) for key, part in parts.items()]


def _running_statistics(layer: Env) -> dict[str, Any]:
    """Return the attributes that are like Gymnasium's `RunningMeanStd`, by their names."""
    return {
        name: value
        for name, value in vars(layer).items()
        if hasattr(value, "mean") and callable(getattr(value, "update", None))
    }


def _is_untrained(statistics: Any) -> bool:
    mean, count = getattr(statistics, "mean", None), getattr(statistics, "count", 0)
    if mean is None or callable(mean):
        return False
    spread = getattr(statistics, "var", getattr(statistics, "std", 1))
    is_as_made = not np.any(mean) and np.all(np.isin(spread, (0, 1)))
    return bool(is_as_made or 1 <= np.max(count) < _FEWEST_SAMPLES)


def _untrained(wrapper: str, attribute: str) -> str:
    return (
        f"the wrapper {wrapper} holds no trained statistics, so the agent would not see what it "
        f"saw in training. Save the wrapper's {attribute} when training ends, and set it again in "
        f"the function that makes the environment (wrapper.{attribute} = saved); or leave the "
        "wrapper out if the agent normalises its own observations"
    )


def _freeze(layer: Env, undo: ExitStack) -> None:
    if hasattr(layer, "update_running_mean"):
        _replace(layer, "update_running_mean", False, undo)
        return
    for name, statistics in _running_statistics(layer).items():
        frozen = copy.copy(statistics)  # The original may be shared with a training run.
        frozen.update = lambda *arguments, **keywords: None
        _replace(layer, name, frozen, undo)


def _pass_rewards_through(layer: Wrapper, undo: ExitStack) -> None:
    """Make the wrapper pass on the rewards that reach it. All else that it does is kept."""
    meter, own_step = _RewardMeter(layer.env), layer.step

    def step(action: Any) -> tuple[Any, ...]:
        meter.total = 0.0
        observation, _, *rest = own_step(action)
        return observation, meter.total, *rest

    _replace(layer, "env", meter, undo)
    _replace(layer, "step", step, undo)


def _replace(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
