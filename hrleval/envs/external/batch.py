"""Any Gymnasium environment as a batch, played here or dealt out to worker processes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hrleval.envs.external.factory import EnvFactory
from hrleval.envs.external.instance import Start
from hrleval.envs.external.sharing import Isolation
from hrleval.envs.external.trial import Profile, take_profile
from hrleval.envs.external.worker_envs import WorkerEnvs, blank_step
from hrleval.envs.external.workers import NOBODY, Local, Worker, WorkerDied, call, ready
from hrleval.errors import UserError
from hrleval.io.console import warn
from hrleval.protocols import Columns, EnvBatch, EnvContext, Episode, Reduction, Step
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.trees import Array, Tree, put, zeros_for

Shares: TypeAlias = dict[int, Array]
"""For each host, the rows of a call that it was given."""


class GymBatch(AsyncEnvBatch):
    """Slot i belongs to host i % hosts. The hosts are the workers, or else this process.

    If the factory asks for isolation, the caller must give each host exactly one slot.
    """

    def __init__(
        self,
        factory: EnvFactory,
        profile: Profile,
        num_slots: int,
        workers: int,
        metrics: Mapping[str, Reduction],
    ) -> None:
        self.observation_space, self.action_space = profile.observation_space, profile.action_space
        self.max_steps, self.fps = profile.max_steps, profile.fps
        self.num_slots, self.workers, self.metrics = num_slots, workers, metrics
        used = int(min(num_slots, profile.most_slots(workers)))
        self.worker_slots = [np.arange(first, used, workers) for first in range(workers)]
        self.endings: list[str] = []
        """The causes that have come up so far: a Gymnasium environment does not list its own."""
        self._codes: dict[str | None, int] = {None: -1}
        self._ending = np.full(num_slots, -1)
        self._factory = factory
        self._dynamics: dict[int, tuple[dict[str, float], dict[str, float]]] = {}
        self._rehearsed: set[str] = set()
        self._blank_picture: Array | None = None
        self._lost: dict[int, WorkerDied] = {}
        """The slots whose episode went down with their worker."""

        envs = partial(WorkerEnvs, factory, self.observation_space, profile.most_discarded)
        self._renews = factory.isolation == Isolation.EPISODE
        self._new_host: Callable[[], Local | Worker] = (
            partial(Worker, envs, factory.timeout, renewable=self._renews)
            if workers
            else partial(Local, envs, factory.timeout, private_generators=bool(factory.isolation))
        )
        self._rehearsal_host: Local | Worker | None = None
        self._hosts: list[Any] = []
        try:
            self._hosts.extend(self._new_host() for _ in range(max(workers, 1)))
            self._warm_up()
        except BaseException:
            self.close()
            raise

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        return self.begin_reset(slots, episodes)()

    def step(self, slots: Array, action: Array) -> Step:
        return self.begin_step(slots, action)()

    def begin_reset(self, slots: Array, episodes: Sequence[Episode]) -> Callable[[], Tree]:
        starts = np.empty(len(slots), object)
        for row, (slot, episode) in enumerate(zip(slots.tolist(), episodes, strict=True)):
            starts[row] = Start(episode.seed, dict(episode.options), *self._dynamics.get(slot, ()))
            self._lost.pop(slot, None)
            if self._renews:
                self._idle_host(slot).renew()
        return partial(self._first_observations, slots, self._share_out("reset", slots, starts))

    def begin_step(self, slots: Array, action: Array) -> Callable[[], Step]:
        action = action.astype(self.action_space.dtype)  # A copy, which they may write into.
        return partial(self._whole_step, slots, self._share_out("step", slots, action))

    def ready(self, workers: Collection[int]) -> Sequence[int]:
        return ready({index: self._hosts[index] for index in workers})

    def ending(self, slots: Array) -> Array:
        return self._ending[slots]

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        host = self._host_of(slots)
        self._rehearse(host, "changed", "check_names", list(scale), list(values))
        for name in (*scale, *values):
            if self._rehearse(host, "changed", "is_idle", name):
                warn(
                    f"'{name}' changed nothing in an episode of random actions, so it matters "
                    "only in states that those do not reach, if at all"
                )
        for row, slot in enumerate(slots.tolist()):
            self._dynamics[slot] = _row(scale, row), _row(values, row)

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        self._rehearse(self._host_of(slots), "pushed", "push", body, np.zeros(3))
        list(self._answers(self._share_out("push", slots, force, body)))

    def render(self, slot: int) -> Array:
        if self._blank_picture is None:
            raise UserError("this environment was not built for drawing")
        index = slot % len(self._hosts)
        self._send(index, "render", slot)
        picture = self._receive(index)
        return self._blank_picture if picture is None else picture

    def close(self) -> None:
        if self._rehearsal_host:
            self._hosts.append(self._rehearsal_host)
            self._rehearsal_host = None
        for host in self._hosts:  # All at once, so that those that hang are not awaited in turn.
            host.dismiss()
        while self._hosts:
            self._hosts.pop().close()

    def _warm_up(self) -> None:
        """Have the workers load the simulator and make their instances, all at the same time."""
        for index in range(len(self._hosts)):
            _ask(self._idle_host(index), "loaded", "ping")
        if self._factory.render:
            self._blank_picture = np.zeros_like(self._rehearse(0, "drawn", "render"))
        if self._factory.isolation:  # Such an instance is made under its episode's seed.
            return
        for index, slots in enumerate(self.worker_slots):
            self._send(index, "prepare", slots.tolist())
        for index in range(len(self.worker_slots)):
            self._receive(index)

    def _first_observations(self, slots: Array, shares: Shares) -> Tree:
        observation = zeros_for(self.observation_space, len(slots))
        for rows, part in self._answers(shares):
            put(observation, rows, part)
        return observation

    def _whole_step(self, slots: Array, shares: Shares) -> Step:
        parts = list(self._answers(shares))
        for _, part in parts:
            if part.causes:
                self._note_endings(part.causes)
        if parts and len(parts[0][0]) == len(slots):
            return parts[0][1]
        whole = _arrays(blank_step(self.observation_space, len(slots), self._factory))
        lost = {slot: self._lost[slot] for slot in self._lost.keys() & slots.tolist()}
        errors = {slot: str(death) for slot, death in lost.items()}
        flags: set[str] = set()
        for rows, part in parts:
            put(whole, rows, _arrays(part))
            errors |= part.errors
            flags.update(part.flags)
        for _, part in parts:  # What one worker saw as a number is no flag.
            flags -= {name for name in flags - {*part.flags} if not np.isnan(part.info[name]).all()}
        # A death that was no slot's doing counts against all, or it could go on for ever.
        bystanders = [slot for slot, death in lost.items() if death.slot not in (slot, NOBODY)]
        return Step(**whole, errors=errors, bystanders=bystanders, flags=flags)

    def _note_endings(self, causes: Mapping[int, str | None]) -> None:
        for slot, cause in causes.items():
            if cause not in self._codes:
                self._codes[cause] = len(self.endings)
                self.endings.append(str(cause))
            self._ending[slot] = self._codes[cause]

    def _share_out(self, method: str, slots: Array, values: Array, *common: Any) -> Shares:
        """Start a call on all hosts at once, each with its slots and their values."""
        owners = slots % len(self._hosts)
        if lost := self._lost.keys() & slots.tolist():
            owners[np.isin(slots, list(lost))] = NOBODY
        shares = {i: (owners == i).nonzero()[0] for i in set(owners.tolist()) - {NOBODY}}
        for index, rows in shares.items():
            self._send(index, method, slots[rows].tolist(), values[rows], *common)
        return shares

    def _answers(self, shares: Shares) -> Iterator[tuple[Array, Any]]:
        """Yield rows and their results, from the hosts that lived to give any."""
        for index, rows in shares.items():
            if (answer := self._receive(index)) is not None:
                yield rows, answer

    def _send(self, index: int, method: str, *arguments: Any) -> None:
        self._idle_host(index).send(method, *arguments)

    def _idle_host(self, index: int) -> Any:
        if self._hosts[index].busy:  # With a call of a loop that was left early.
            self._receive(index)
        return self._hosts[index]

    def _receive(self, index: int) -> Any:
        try:
            return self._hosts[index].receive()
        except WorkerDied as death:
            self._lost = dict.fromkeys(self._slots_of(index), death) | self._lost
            self._hosts[index] = self._new_host()
            return None

    def _rehearse(self, index: int, purpose: str, *request: Any) -> Any:
        """Have a spare instance try a request. Only the first time gives an answer."""
        if repr(request) in self._rehearsed:
            return None
        host = self._idle_host(index)
        if self._factory.isolation:  # There, the spare would disturb the slot's own instance.
            host = self._rehearsal_host = self._rehearsal_host or self._new_host()
        answer = _ask(host, purpose, "rehearse", purpose, *request)
        self._rehearsed.add(repr(request))
        return answer

    def _host_of(self, slots: Array) -> int:
        """Return a host that is free while the loop attends to these slots."""
        return int(slots[0]) % len(self._hosts) if len(slots) else 0

    def _slots_of(self, index: int) -> range:
        return range(index, self.num_slots, len(self._hosts))


def batch_of(
    make: Callable[..., Any],
    context: EnvContext,
    *,
    metrics: Mapping[str, Reduction],
    blanks: Mapping[str, ArrayLike] | None = None,
    classes: Sequence[str] = (),
    action_names: Sequence[str] = (),
    workers: int | None = None,
    fresh: bool = False,
    numbered: bool = False,
    safe_to_make: bool = False,
) -> EnvBatch:
    """Build a batch for a simulator of our own that is written as a Gymnasium environment.

    The picklable `make()` gives an instance, or with `numbered` `make(slot=i)` does.

    Episodes start with `reset(seed=..., options=Episode.options)`, on a new instance if `fresh`.
    The step limit is that of a `TimeLimit` wrapper, and `fps` is `metadata["render_fps"]`.

    The `metrics` of `info` reach `Step.info` as numbers. So do the entries that `blanks` names,
    each with the shape and type of its blank, which stands where a step reports nothing:
    `{"collided": False, "position": np.full(2, np.nan), "mask": np.zeros((60, 80), np.uint8)}`.

    There is a worker for each core, unless `workers` says otherwise; 0 stays in this process.
    An instance that is `safe_to_make` here tells the spaces, which saves starting one more worker.
    """
    blanks = blanks or {}
    info = {name: (name,) for name in (*metrics, *blanks, *context.info_keys)}
    factory = EnvFactory(
        make,
        render=context.render,
        fresh=fresh,
        info=info,
        blanks=blanks,
        numbered=numbered,
        timeout=context.step_timeout,
    )
    workers = min(context.threads if workers is None else workers, context.num_slots)
    profile = take_profile(factory, in_worker=workers > 0 and not safe_to_make, trial=False)
    batch = GymBatch(factory, profile, context.num_slots, workers, metrics)
    batch.classes, batch.action_names = classes, action_names
    return batch


def _ask(host: Local | Worker, purpose: str, method: str, *arguments: Any) -> Any:
    """Make a call without which the job cannot go on."""
    try:
        return call(host, method, *arguments)
    except WorkerDied as death:
        raise UserError(f"the environment cannot be {purpose}: {death}") from None


def _arrays(step: Step) -> dict[str, Tree]:
    names = ("observation", "reward", "terminated", "truncated", "info")
    return {name: getattr(step, name) for name in names}


def _row(columns: Columns, row: int) -> dict[str, float]:
    return {name: float(column[row]) for name, column in columns.items()}
