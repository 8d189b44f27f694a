"""A short trial of an environment: its spaces, its cost, and whether seeds decide its episodes."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil
from gymnasium import Space, spaces

from hrleval.envs.external.atari import frames_per_step
from hrleval.envs.external.recipe import Env, Recipe
from hrleval.envs.external.simulator import (
    TRIAL_SEEDS,
    TRIAL_STEPS,
    Simulator,
    Start,
    refusing,
    simulator_of,
)
from hrleval.envs.external.watch import Marker
from hrleval.envs.external.workers import Local, Worker, WorkerDied, call
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, available_cores
from hrleval.trees import Tree

T = TypeVar("T")

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_ARRAY_NAMES = "Box, Discrete, MultiDiscrete or MultiBinary"
_FIRST_TRIAL_SECONDS = 0.2
_TRIAL_PATIENCE_SECONDS, _TRIAL_PATIENCE_MAKES = 20.0, 10

_MEMORY_BUDGET = 2 * 2**30
_BYTES_PER_ENTRY = 32
"""Of an observation: the copies that workers, the loop and the agent hold at once."""
_MOST_SLOTS = 8192
_SLOW_STEP_SECONDS, _SLOW_MAKE_SECONDS, _QUICK_MAKE_SECONDS = 2e-3, 20e-3, 5e-3
_SLOW_WAIT_SECONDS = 0.2
_CHEAP_STEP_SECONDS, _CHEAP_MAKE_SECONDS = 15e-6, 300e-6
_CHEAP_MAKE_STEPS = 20
_WORKER_START_SECONDS = 0.7
_LEAST_SHARE_SECONDS = 300e-6
_AMPLE_SHARE_SECONDS = 5e-3
"""Times the number of workers: work between two messages that makes the loop's own cost small."""

_DEFAULT_FPS = 30.0
_ATARI_FPS = 60.0


@dataclass(frozen=True)
class Profile:
    """What the trial showed."""

    name: str
    observation_space: Space[Any]
    action_space: Space[Any]
    max_steps: int | None
    fps: float
    make_seconds: float = 0.0
    """What a new instance costs beyond the reset of a used one."""
    step_seconds: float = 0.0
    episode_steps: int = 0
    """The length of a trial episode, which a real one may well exceed."""
    memory: int = 0
    """Bytes for each instance."""
    repeats: bool = True
    """Whether two new instances play one seed alike."""
    varies: bool = True
    """Whether seeds differ in what they give."""
    remembers: bool = False
    """Whether an episode may depend on those that the instance played before."""

    @property
    def preferred_slots(self) -> int:
        """Enough to hide the cost of the policy and of messages, if that many are affordable."""
        per_slot = self.memory + _BYTES_PER_ENTRY * spaces.flatdim(self.observation_space)
        # A power of two, so that noise in the measurement seldom changes the batch size.
        affordable = 2 ** int(np.log2(max(_MEMORY_BUDGET / max(per_slot, 1), 1)))
        return min(self._slots_per_core * available_cores(), affordable, _MOST_SLOTS)

    @property
    def _slots_per_core(self) -> int:
        if self.step_seconds > _SLOW_STEP_SECONDS or self.make_seconds > _SLOW_MAKE_SECONDS:
            return 4
        is_timed = self.step_seconds > 0
        return 512 if is_timed and self.make_seconds <= _QUICK_MAKE_SECONDS else 128

    @property
    def most_discarded(self) -> int:
        """How many closed instances may wait for the garbage collector."""
        return min(_MEMORY_BUDGET // 8 // max(self.memory, 1), 1024)

    @property
    def wants_fresh(self) -> bool:
        """A trial can miss what an instance remembers, so it is reused only if that saves time."""
        cheap = max(_CHEAP_MAKE_SECONDS, _CHEAP_MAKE_STEPS * self.step_seconds)
        return self.remembers or self.make_seconds < cheap

    def workers_for(self, context: EnvContext) -> int:
        """As many as have enough to do between two messages; 0 if one would only be slower."""
        work = context.episodes * self.episode_steps * self.step_seconds
        if self.step_seconds < _CHEAP_STEP_SECONDS and work < _WORKER_START_SECONDS:
            return 0
        busy = int(context.num_slots * self.step_seconds / _LEAST_SHARE_SECONDS)
        workers = min(busy, context.threads, context.num_slots)
        return workers if workers > 1 or self.step_seconds >= _SLOW_STEP_SECONDS else 0

    def most_slots(self, workers: int) -> float:
        """More would only leave a worker with several episodes to finish when others are done."""
        if not self.step_seconds:
            return math.inf
        return workers * math.ceil(workers * _AMPLE_SHARE_SECONDS / self.step_seconds)

    @property
    def seed_fault(self) -> str | None:
        if not self.repeats:
            return (
                "ignores its seed: one seed gave two different episodes, so results cannot be "
                "repeated or paired. Call super().reset(seed=seed) and draw from self.np_random"
            )
        if not self.varies:
            return (
                f"began alike for {len(TRIAL_SEEDS)} different seeds. If it has no randomness, a "
                "deterministic agent plays one episode over and over, and intervals mean nothing"
            )
        return None


class _Trace(NamedTuple):
    """The start of an episode."""

    signals: list[bytes]
    reset_seconds: float
    step_seconds: float
    steps: int


def take_profile(recipe: Recipe, in_worker: bool, trial: bool = True) -> Profile:
    with closing((Worker if in_worker else Local)(partial(_Probe, recipe), recipe.timeout)) as host:
        try:
            profile: Profile
            profile, making = _timed(lambda: call(host, "describe"))
        except WorkerDied as death:
            raise UserError(f"cannot make the environment: {death}") from None
        if not trial:
            return profile
        host.watch.timeout = _TRIAL_PATIENCE_SECONDS + _TRIAL_PATIENCE_MAKES * making
        try:
            return dataclasses.replace(profile, **call(host, "try_out"))
        except (WorkerDied, _Inconclusive):
            # Failing episodes are for the run to report. Until then, assume the worst.
            return dataclasses.replace(profile, remembers=True)


class _Inconclusive(UserError):
    """An episode of the trial failed."""


class _Probe:
    """The part of the trial that runs beside the environment."""

    def __init__(self, recipe: Recipe, marker: Marker) -> None:
        self._recipe, self._marker = recipe, marker
        self._open = ExitStack()

    def describe(self) -> Profile:
        self._move_on()
        with refusing("cannot make the environment"):
            env, limit = self._recipe.make()
        self._first = self._open.enter_context(closing(simulator_of(env)))
        self._steps = min(limit or TRIAL_STEPS, TRIAL_STEPS)
        _check_spaces(env)
        name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
        return Profile(name, env.observation_space, env.action_space, limit, _fps(env))

    def try_out(self) -> dict[str, Any]:
        with refusing("the trial failed", _Inconclusive):
            return self._behaviour(self._first)

    def close(self) -> None:
        self._open.close()

    def _move_on(self) -> None:
        """Each call of the environment has the whole time limit."""
        self._marker[0] += 1

    def _behaviour(self, first: Simulator) -> dict[str, Any]:
        seed, *others = TRIAL_SEEDS
        original = self._play(first, seed, _FIRST_TRIAL_SECONDS)
        varies = any(self._play(first, other).signals != original.signals for other in others)
        reused = self._play(first, seed)

        # The first instance also paid for imports and caches, so it is the second that is measured.
        memory = psutil.Process().memory_info().rss
        self._move_on()
        env, making = _timed(lambda: self._recipe.make()[0])
        second = self._open.enter_context(closing(simulator_of(env)))
        if env.unwrapped is first.env.unwrapped:
            raise UserError("the function gave the same environment twice; it must make a new one")
        anew = self._play(second, seed)
        repeats = anew.signals == original.signals
        return {
            "make_seconds": making + max(anew.reset_seconds - reused.reset_seconds, 0),
            "step_seconds": min(trace.step_seconds for trace in (original, reused, anew)),
            "episode_steps": anew.steps,
            "memory": psutil.Process().memory_info().rss - memory,
            "repeats": repeats,
            "varies": varies,
            "remembers": (repeats and reused.signals != original.signals)
            or _keeps_box2d_world(env),
        }

    def _play(self, simulator: Simulator, seed: int, seconds: float = np.inf) -> _Trace:
        """Play fixed random actions. Running out of `seconds` shortens all later trials too."""
        space, actions = simulator.env.observation_space, copy.deepcopy(simulator.env.action_space)
        actions.seed(0)
        self._move_on()
        observation, reset_seconds = _timed(lambda: simulator.reset(Start(seed)))
        signals = [_signal(space, observation)]
        times: list[float] = []
        while len(times) < self._steps:
            self._move_on()
            action, start = actions.sample(), time.perf_counter()
            observation, reward, terminated, truncated, _ = simulator.step(action)
            times.append(time.perf_counter() - start)
            signals += [_signal(space, observation), np.asarray(reward, float).tobytes()]
            if sum(times) > seconds:
                self._steps = len(times)
            if terminated or truncated:
                break
        return _Trace(signals, reset_seconds, float(np.median(times)), len(times))


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result and its cost. Short waits are left out, as they come from a busy machine."""
    wall, cpu = time.perf_counter(), time.thread_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
    return result, wall if wall > _SLOW_WAIT_SECONDS else cpu


def _keeps_box2d_world(env: Env) -> bool:
    """Such a world's history orders its contacts, which a trial is too short to show."""
    return type(getattr(env.unwrapped, "world", None)).__name__ == "b2World"


def _signal(space: Space[Any], observation: Tree) -> bytes:
    """An observation in a form that can be kept and compared."""
    if isinstance(space, spaces.Dict):
        return b"".join(_signal(part, observation[key]) for key, part in space.items())
    array = np.asarray(observation)
    if array.size != np.prod(space.shape or ()):
        raise UserError(f"the environment gave an observation of shape {array.shape} for {space}")
    return array.tobytes()


def _check_spaces(env: Env) -> None:
    if not isinstance(env.action_space, _ARRAY_SPACES):
        raise UserError(
            f"the action space {env.action_space} is not supported: wrap it into one {_ARRAY_NAMES}"
        )
    _check_observed(env.observation_space)


def _check_observed(space: Space[Any]) -> None:
    if isinstance(space, spaces.Dict):
        for part in space.values():
            _check_observed(part)
    elif not isinstance(space, _ARRAY_SPACES):
        raise UserError(
            f"the observation space {space} is not supported: wrap it into a {_ARRAY_NAMES}, or a "
            "Dict of those, as gymnasium.wrappers.FlattenObservation does"
        )


def _fps(env: Env) -> float:
    if hasattr(env.unwrapped, "ale"):
        return _ATARI_FPS / frames_per_step(env)
    return float(env.metadata.get("render_fps") or _DEFAULT_FPS)
