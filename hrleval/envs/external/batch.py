"""Any Gymnasium environment as a batch, played here or dealt out to worker processes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hrleval.envs.external.probe import Profile
from hrleval.envs.external.recipe import Recipe, say
from hrleval.envs.external.simulator import Start
from hrleval.envs.external.simulators import Simulators, blank_step
from hrleval.envs.external.watch import NOBODY
from hrleval.envs.external.workers import Local, Worker, WorkerDied, ready
from hrleval.errors import UserError
from hrleval.protocols import Columns, Episode, Reduction, Step
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.trees import Array, Tree, put, zeros_for

Shares: TypeAlias = dict[int, Array]
"""The rows of a call that each host was given."""


class GymBatch(AsyncEnvBatch):
    """Slot i belongs to host i % hosts, and the slots of a worker make a team."""

    def __init__(
        self,
        recipe: Recipe,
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
        self._recipe = recipe
        self._dynamics: dict[int, tuple[dict[str, float], dict[str, float]]] = {}
        self._rehearsed: set[str] = set()
        self._blank_picture: Array | None = None
        self._lost: dict[int, WorkerDied] = {}
        """The slots whose episode went down with their worker."""

        simulators = partial(Simulators, recipe, self.observation_space, profile.most_discarded)
        self._new_host = partial(Worker if workers else Local, simulators, recipe.timeout)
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
        return partial(self._first_observations, slots, self._share_out("reset", slots, starts))

    def begin_step(self, slots: Array, action: Array) -> Callable[[], Step]:
        action = action.astype(self.action_space.dtype)  # A copy, which they may write into.
        return partial(self._whole_step, slots, self._share_out("step", slots, action))

    def ready(self, teams: Collection[int]) -> Sequence[int]:
        return ready({team: self._hosts[team] for team in teams})

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        host = self._host_of(slots)
        self._rehearse(host, "changed", "check_names", list(scale), list(values))
        for name in (*scale, *values):
            if self._rehearse(host, "changed", "is_idle", name):
                say(f"warning: '{name}' changed nothing in a short trial; is it switched off?")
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
        for host in self._hosts:  # All at once, so that those that hang are not awaited in turn.
            host.dismiss()
        while self._hosts:
            self._hosts.pop().close()

    def _warm_up(self) -> None:
        """Have the workers load the simulator and make their instances, all at the same time."""
        for index in range(len(self._hosts)):
            self._ask(index, "ping")
        if self._recipe.render:
            self._blank_picture = np.zeros_like(self._rehearse(0, "drawn", "render"))
        for index, team in enumerate(self.worker_slots):
            self._send(index, "prepare", team.tolist())
        for index in range(len(self.worker_slots)):
            self._receive(index)

    def _first_observations(self, slots: Array, shares: Shares) -> Tree:
        observation = zeros_for(self.observation_space, len(slots))
        for rows, part in self._answers(shares):
            put(observation, rows, part)
        return observation

    def _whole_step(self, slots: Array, shares: Shares) -> Step:
        parts = list(self._answers(shares))
        if parts and len(parts[0][0]) == len(slots):
            return parts[0][1]
        whole = _arrays(blank_step(self.observation_space, len(slots), self._recipe))
        lost = {slot: self._lost[slot] for slot in self._lost.keys() & slots.tolist()}
        errors = {slot: str(death) for slot, death in lost.items()}
        for rows, part in parts:
            put(whole, rows, _arrays(part))
            errors |= part.errors
        # A death that was no slot's doing counts against all, or it could go on for ever.
        bystanders = [slot for slot, death in lost.items() if death.slot not in (slot, NOBODY)]
        return Step(**whole, errors=errors, bystanders=bystanders)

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
        """Rows and their results, from the hosts that lived to give any."""
        for index, rows in shares.items():
            if (answer := self._receive(index)) is not None:
                yield rows, answer

    def _send(self, index: int, method: str, *arguments: Any) -> None:
        if self._hosts[index].busy:  # With a call of a loop that was left early.
            self._receive(index)
        self._hosts[index].send(method, *arguments)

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
        answer = self._ask(index, "rehearse", purpose, *request, purpose=purpose)
        self._rehearsed.add(repr(request))
        return answer

    def _ask(self, index: int, method: str, *arguments: Any, purpose: str = "loaded") -> Any:
        """Make a call without which the job cannot go on."""
        self._send(index, method, *arguments)
        try:
            return self._hosts[index].receive()
        except WorkerDied as death:
            raise UserError(f"the environment cannot be {purpose}: {death}") from None

    def _host_of(self, slots: Array) -> int:
        """One that is free while the loop attends to these slots."""
        return int(slots[0]) % len(self._hosts) if len(slots) else 0

    def _slots_of(self, index: int) -> range:
        return range(index, self.num_slots, len(self._hosts))


def _arrays(step: Step) -> dict[str, Tree]:
    names = ("observation", "reward", "terminated", "truncated", "info")
    return {name: getattr(step, name) for name in names}


def _row(columns: Columns, row: int) -> dict[str, float]:
    return {name: float(column[row]) for name, column in columns.items()}
