"""A short trial of an environment: its spaces, its cost, and what its instances share."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import psutil
from gymnasium import Space, spaces

from hrleval.envs.external import sharing
from hrleval.envs.external.atari import frames_per_step
from hrleval.envs.external.factory import EnvFactory, FoundBatch, check_spaces
from hrleval.envs.external.instance import (
    FAILURES,
    TRIAL_SEEDS,
    TRIAL_STEPS,
    EnvInstance,
    Start,
    new_instance,
    refusing,
)
from hrleval.envs.external.mujoco_envs import steps_per_second
from hrleval.envs.external.observations import Selection
from hrleval.envs.external.sharing import Isolation
from hrleval.envs.external.vectors import Vector, vector_of
from hrleval.envs.external.workers import ActiveSlot, Local, Worker, WorkerDied, call
from hrleval.envs.external.wrappers import (
    Env,
    TrainingWrappers,
    armed_time_limit,
    find_training_wrappers,
    is_users_wrapper,
    layers,
)
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, available_cores
from hrleval.trees import Tree

T = TypeVar("T")

_DEFAULT_FPS, _ATARI_FPS = 30.0, 60.0

_SEED, *_OTHER_SEEDS = TRIAL_SEEDS
_EPISODE_SECONDS = 0.2
"""An episode of the trial is cut short after this long."""
_QUICK_EPISODE_SECONDS, _ROUNDS_IF_QUICK = 0.005, 3
_PATIENCE_SECONDS, _PATIENCE_MAKES = 20.0, 10
_SLOW_WAIT_SECONDS = 0.2

_MEMORY_BUDGET = 2 * 2**30
_BYTES_PER_ENTRY = 32
"""For each entry of an observation: the copies that workers, the loop and the agent hold."""
_MOST_SLOTS = 8192
_SLOW_STEP_SECONDS, _SLOW_MAKE_SECONDS, _QUICK_MAKE_SECONDS = 2e-3, 20e-3, 5e-3
_CHEAP_STEP_SECONDS, _CHEAP_MAKE_SECONDS, _CHEAP_MAKE_STEPS = 15e-6, 300e-6, 20
_WORKER_START_SECONDS = 0.7
_MESSAGE_SECONDS = 300e-6
"""A worker pays only if it has at least this much to do between two messages."""
_AMPLE_WORK_SECONDS = 5e-3
"""The loop's own cost is hidden once a step of one worker takes this long times their number."""


@dataclass
class Profile:
    """What the trial showed, and the batch sizes that follow from it."""

    name: str
    observation_space: Space[Any]
    action_space: Space[Any]
    max_steps: int | None
    fps: float
    make_seconds: float = 0.0
    """What a new instance costs beyond the reset of a used one."""
    step_seconds: float = 0.0
    """What a step costs; 0 if the trial did not get that far."""
    episode_steps: int = 0
    """The length of a trial episode, which a real one may well exceed."""
    memory: int = 0
    """The bytes that each instance takes."""
    repeats: bool = True
    """False if two new instances played one seed differently, for no reason that was found."""
    varies: bool = True
    """Whether seeds differ in what they give."""
    remembers: bool = False
    """Whether an episode may depend on what happened to its instance before the reset."""
    reseeds: bool = False
    """Whether the generators that an instance holds must be seeded for it."""
    borrowed: bool = False
    """Whether the function returns the same object each time."""
    isolation: Isolation = Isolation.NONE
    shares: str = ""
    """Why it needs that isolation, as the end of a sentence that starts with its name."""
    wrappers: TrainingWrappers = field(default_factory=TrainingWrappers)
    fixed_limit: int | None = None
    """A `TimeLimit` that `max_steps` cannot lift, because a wrapper above it may depend on it."""
    vector: Vector | None = None
    """The environment itself, if it is a batch. That is made only once, and gets no trial."""

    @property
    def preferred_slots(self) -> int:
        """Enough slots to hide the cost of the policy and of messages, if they fit in memory."""
        if self.step_seconds > _SLOW_STEP_SECONDS or self.make_seconds > _SLOW_MAKE_SECONDS:
            per_core = 4
        elif self.make_seconds > _QUICK_MAKE_SECONDS or not self.step_seconds:
            per_core = 128
        else:
            per_core = 512
        per_slot = self.memory + _BYTES_PER_ENTRY * spaces.flatdim(self.observation_space)
        # A power of two, so that noise in the measurement seldom changes the batch size.
        affordable = 2 ** int(np.log2(max(_MEMORY_BUDGET / max(per_slot, 1), 1)))
        return min(per_core * available_cores(), affordable, _MOST_SLOTS)

    @property
    def most_discarded(self) -> int:
        """How many closed instances may wait for the garbage collector."""
        return min(_MEMORY_BUDGET // 8 // max(self.memory, 1), 1024)

    @property
    def wants_fresh(self) -> bool:
        """Whether to make an instance for each episode. Reuse is a risk, so it must save time."""
        cheap = max(_CHEAP_MAKE_SECONDS, _CHEAP_MAKE_STEPS * self.step_seconds)
        return self.remembers or self.make_seconds < cheap

    def workers_for(self, context: EnvContext) -> int:
        """Return how many workers have enough to do; 0 if they would only slow the job down."""
        work = context.episodes * self.episode_steps * self.step_seconds
        if self.step_seconds < _CHEAP_STEP_SECONDS and work < _WORKER_START_SECONDS:
            return 0
        busy = int(context.num_slots * self.step_seconds / _MESSAGE_SECONDS)
        workers = min(busy, context.threads, context.num_slots)
        return workers if workers > 1 or self.step_seconds >= _SLOW_STEP_SECONDS else 0

    def most_slots(self, workers: int) -> float:
        """Return how many slots pay. More leave a worker busy at the end while others are idle."""
        if not self.step_seconds:
            return math.inf
        return workers * math.ceil(workers * _AMPLE_WORK_SECONDS / self.step_seconds)


def take_profile(factory: EnvFactory, in_worker: bool, trial: bool = True) -> Profile:
    """Make an instance to read its spaces and, with `trial`, play a few unscored episodes."""
    start = Worker if in_worker else partial(Local, private_generators=True)
    with closing(start(partial(_Trial, factory), factory.timeout)) as host:
        try:
            profile: Profile
            profile, making = _timed(lambda: call(host, "describe"))
        except WorkerDied as death:
            raise UserError(f"cannot make the environment: {death}") from None
        except FoundBatch as found:
            return _profile_of_batch(found.env, factory)
        if not trial:
            return profile
        host.watchdog.timeout = _PATIENCE_SECONDS + _PATIENCE_MAKES * making
        # Failing episodes are for the run to report. Until then, instances are not reused.
        with suppress(WorkerDied):
            profile = call(host, "examine_wrappers")
            return call(host, "play")
        return dataclasses.replace(profile, remembers=True)


def _profile_of_batch(env: Any, factory: EnvFactory) -> Profile:
    with refusing("cannot use the batch"):
        vector = vector_of(env, factory.kwargs)
        check_spaces(vector)
        space = vector.observation_space
        return Profile(
            vector.name,
            Selection(space, factory.observe).space if factory.observe else space,
            vector.action_space,
            max_steps=None,
            fps=vector.fps or _DEFAULT_FPS,
            repeats=vector.seeds_episodes(),
            wrappers=vector.training_wrappers(),
            vector=vector,
        )


@dataclass
class _Trace:
    """The start of an episode. Two are equal if the same was seen in them."""

    signals: list[bytes] = field(default_factory=list)
    reset_seconds: float = field(default=0.0, compare=False)
    step_seconds: list[float] = field(default_factory=list, compare=False)


class _Misfit(Exception):
    """An observation does not have the size of its space."""


class _CannotGoOn(Exception):
    """The trial cannot get a new instance."""


class _Trial:
    """The part of the trial that runs beside the environment, and fills in its `Profile`."""

    def __init__(self, factory: EnvFactory, active: ActiveSlot) -> None:
        self._factory, self._active = factory, active
        self._open: list[EnvInstance] = []
        self._has_made_two = self._has_fitted = False

    def describe(self) -> Profile:
        """Make the first instance, and refuse spaces that are not supported."""
        self._restart_clock()
        sharing.seed_global_generators(0)  # As for every later instance.
        with refusing("cannot make the environment"):
            self._open.append(first := new_instance(self._factory))
        env, limit = first.env, first.max_steps
        check_spaces(env)
        self._steps = min(limit or TRIAL_STEPS, TRIAL_STEPS)
        name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
        self._profile = Profile(name, env.observation_space, env.action_space, limit, _fps(env))
        self._profile.fixed_limit = armed_time_limit(env)
        return self._profile

    def examine_wrappers(self) -> Profile:
        """Find the wrappers to correct. The rest of the trial is played with them corrected."""
        self._restart_clock()
        self._profile.wrappers = find_training_wrappers(self._open[0].env, _SEED)
        self._factory = dataclasses.replace(self._factory, wrappers=self._profile.wrappers)
        return self._profile

    def play(self) -> Profile:
        """Find out what an episode costs, and what it depends on besides its seed."""
        profile, first = self._profile, self._open[0]
        actions = copy.deepcopy(first.env.action_space)
        actions.seed(0)
        self._actions = [actions.sample() for _ in range(self._steps)]
        profile.remembers = _keeps_box2d_world(first.env)
        try:
            if profile.wrappers or any(map(is_users_wrapper, layers(first.env))):
                self._start_over()  # This instance is uncorrected, or was used in examining it.
            if not self._seeds_decide_episodes():
                profile.reseeds = True
                self._factory = dataclasses.replace(self._factory, reseeds=True)
                self._start_over()
                if not self._seeds_decide_episodes():
                    profile.repeats = profile.isolation == Isolation.EPISODE
                    self._isolate(Isolation.EPISODE, "played one seed in two ways")
        except UserError:
            raise
        except FAILURES as error:
            if isinstance(error, _Misfit) and not self._has_fitted:
                raise UserError(str(error)) from None
            profile.remembers = True
            if not self._has_made_two:
                with suppress(_CannotGoOn):
                    self._make()
        return profile

    def close(self) -> None:
        """Close the instances, the last first."""
        while self._open:
            self._restart_clock()
            self._open.pop().close()

    def _seeds_decide_episodes(self) -> bool:
        """Play one instance alone, and then a second beside it. False if seeding falls short."""
        profile, first = self._profile, self._open[0]
        original, reused = self._play_alone(first)
        if reused != original:
            profile.remembers = True
            if self._play(first := self._start_over(), _SEED) != original:
                return False
            other = _OTHER_SEEDS[0]
            # A generator that only the constructor seeds gives all new instances one episode.
            if not profile.reseeds and self._play(first := self._start_over(), other) == original:
                return False
        if not profile.isolation and self._plays_beside(first, original, reused):
            return True
        if self._play(self._start_over(), _SEED) != original:
            return False
        self._isolate(Isolation.SLOT, "plays differently while another instance is in its process")
        return True

    def _play_alone(self, instance: EnvInstance) -> tuple[_Trace, _Trace]:
        """Return one seed's episode on the new instance, and again after other episodes."""
        profile, state = self._profile, sharing.ProcessState(instance.env)
        original = self._play(instance, _SEED, _EPISODE_SECONDS)
        profile.varies = any(self._play(instance, seed) != original for seed in _OTHER_SEEDS)
        # By now its caches are filled, so what still changes is written by every episode.
        before = state.snapshot()
        reused = self._play(instance, _SEED)
        profile.episode_steps = len(original.step_seconds)
        profile.step_seconds = min(float(np.median(t.step_seconds)) for t in (original, reused))
        after = state.snapshot()
        if written := _changed(before, after):
            self._isolate(Isolation.SLOT, f"writes to {written}, which its instances share")
            self._play(instance, _SEED)
            if carried := _changed(after, state.snapshot()):
                self._isolate(Isolation.EPISODE, f"carries {carried} from episode to episode")
        return original, reused

    def _plays_beside(self, first: EnvInstance, original: _Trace, reused: _Trace) -> bool:
        """Whether a second instance plays `original` while the first plays on, and is closed."""
        # The first instance also paid for imports and caches, so it is the second that is measured.
        profile, memory = self._profile, psutil.Process().memory_info().rss
        second = self._make()
        is_quick = reused.reset_seconds + sum(reused.step_seconds) < _QUICK_EPISODE_SECONDS
        seeds = _OTHER_SEEDS[: _ROUNDS_IF_QUICK if is_quick and reused == original else 1]
        try:
            for seed in seeds:
                trace = _Trace()
                steps = self._steps_of(second, _SEED, trace)
                firsts_steps = self._steps_of(first, seed, _Trace())
                for _ in range(profile.episode_steps // 2 + 1):
                    next(steps, None)
                    next(firsts_steps, None)
                if seed == seeds[0]:
                    profile.memory = psutil.Process().memory_info().rss - memory
                    profile.make_seconds += max(trace.reset_seconds - reused.reset_seconds, 0)
                if seed == seeds[-1]:
                    self._open.remove(first)
                    first.close()
                list(steps)
                if trace != original:
                    return False
        except FAILURES:
            return False
        return True

    def _play(self, instance: EnvInstance, seed: int, seconds: float = np.inf) -> _Trace:
        """Play an episode alone. Running out of `seconds` shortens all later episodes too."""
        trace = _Trace()
        with self._watching_generators(seed):
            for _ in self._steps_of(instance, seed, trace):
                if sum(trace.step_seconds) > seconds:
                    self._steps = len(trace.step_seconds)
                    break
        return trace

    def _steps_of(self, instance: EnvInstance, seed: int, trace: _Trace) -> Iterator[None]:
        """Play the fixed actions into `trace`, pausing after the reset and after each step."""
        space = instance.env.observation_space
        self._restart_clock()
        observation, trace.reset_seconds = _timed(lambda: instance.reset(Start(seed)))
        trace.signals.append(_signal(space, observation))
        self._has_fitted = True
        yield
        for action in map(copy.copy, self._actions[: self._steps]):
            self._restart_clock()
            start = time.perf_counter()
            observation, reward, terminated, truncated, _ = instance.step(action)
            trace.step_seconds.append(time.perf_counter() - start)
            trace.signals += [_signal(space, observation), np.asarray(reward, float).tobytes()]
            yield
            if terminated or truncated:
                return

    def _make(self) -> EnvInstance:
        """Make another instance, beside those that are open."""
        profile, self._has_made_two = self._profile, True
        self._restart_clock()
        try:
            with self._watching_generators(0) as used:
                instance, profile.make_seconds = _timed(lambda: new_instance(self._factory))
        except FAILURES:
            self._isolate(Isolation.EPISODE, "cannot be made twice in one process")
            raise _CannotGoOn from None
        profile.remembers |= bool(used)
        profile.borrowed = any(instance.env.unwrapped is old.env.unwrapped for old in self._open)
        self._open.append(instance)
        if profile.borrowed:
            for each in self._open:
                each.factory = dataclasses.replace(each.factory, borrowed=True)
            self._isolate(Isolation.EPISODE, "is the same object at every call of the function")
            raise _CannotGoOn
        return instance

    def _start_over(self) -> EnvInstance:
        """Replace all instances by a new one."""
        if not self._has_made_two:  # What the user keeps must be recognised before it is closed.
            self._make()
        self.close()
        return self._make()

    @contextmanager
    def _watching_generators(self, seed: int) -> Iterator[list[str]]:
        """Seed the global generators, and isolate an environment that then uses any of them."""
        # Not with the seed itself, so that a reset that seeds them shows as a change.
        sharing.seed_global_generators(2 * seed)
        before, used = sharing.global_generator_states(), list[str]()
        try:
            yield used
        finally:
            if name := _changed(before, sharing.global_generator_states()):
                used.append(name)
                self._isolate(Isolation.SLOT, f"uses the global generator of {name}")

    def _isolate(self, isolation: Isolation, reason: str) -> None:
        if isolation > self._profile.isolation:
            self._profile.isolation, self._profile.shares = isolation, reason

    def _restart_clock(self) -> None:
        """Give the next call of the environment the whole time limit."""
        self._active[0] += 1


def _changed(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    """Return the name of an entry that is new, or no longer what it was."""
    return min((name for name in after if before.get(name) != after[name]), default=None)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """Return the result and its cost. Short waits are left out, as a busy machine causes them."""
    wall, cpu = time.perf_counter(), time.thread_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
    return result, wall if wall > _SLOW_WAIT_SECONDS else cpu


def _keeps_box2d_world(env: Env) -> bool:
    """Whether it has a Box2D world, whose history orders its contacts in ways that show late."""
    return type(getattr(env.unwrapped, "world", None)).__name__ == "b2World"


def _signal(space: Space[Any], observation: Tree) -> bytes:
    """Return an observation in a form that can be kept and compared."""
    if isinstance(space, spaces.Dict):
        return b"".join(_signal(part, observation[key]) for key, part in space.items())
    array = np.asarray(observation)
    if array.size != np.prod(space.shape or ()):
        raise _Misfit(f"the environment gave an observation of shape {array.shape} for {space}")
    return array.tobytes()


def _fps(env: Env) -> float:
    if hasattr(env.unwrapped, "ale"):
        return _ATARI_FPS / frames_per_step(env)
    return float(steps_per_second(env.unwrapped) or env.metadata.get("render_fps") or _DEFAULT_FPS)
