"""Any Gymnasium environment as a batch, played here or dealt out to worker processes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hrleval.envs.external.probe import Profile
from hrleval.envs.external.recipe import Recipe, say
from hrleval.envs.external.simulators import Simulators, Start, blank_step
from hrleval.envs.external.workers import Local, Worker, WorkerDied, call
from hrleval.errors import UserError
from hrleval.protocols import Columns, EnvBatch, Episode, Reduction, Step
from hrleval.trees import Array, Tree, put, zeros_for


class GymBatch(EnvBatch):
    """Slot i belongs to host i % hosts, which keeps all of them busy as the last episodes end."""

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
        self._recipe = recipe
        self._dynamics: dict[int, tuple[dict[str, float], dict[str, float]]] = {}
        self._rehearsed: set[str] = set()
        self._blank_picture: Array | None = None
        self._lost: dict[int, str] = {}
        """The cause, for each slot whose episode went down with its worker."""

        simulators = partial(Simulators, recipe, self.observation_space)
        self._new_host: Callable[[], Local | Worker] = partial(
            Worker if workers else Local, simulators
        )
        self._hosts: list[Local | Worker] = []
        try:
            self._hosts.extend(self._new_host() for _ in range(max(workers, 1)))
            for host in self._hosts:
                host.wait_until_ready()
            if recipe.render:
                self._blank_picture = np.zeros_like(self._ask(0, "rehearse", "drawn", "render"))
        except BaseException:
            self.close()
            raise

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        starts = np.empty(len(slots), object)
        for row, (slot, episode) in enumerate(zip(slots.tolist(), episodes, strict=True)):
            starts[row] = Start(episode.seed, dict(episode.options), *self._dynamics.get(slot, ()))
            self._lost.pop(slot, None)
        observation = zeros_for(self.observation_space, len(slots))
        for rows, part in self._share_out("reset", slots, starts):
            put(observation, rows, part)
        return observation

    def step(self, slots: Array, action: Array) -> Step:
        action = action.astype(self.action_space.dtype)  # A copy, which they may write into.
        if not self.workers:
            return self._ask(0, "step", slots.tolist(), action)
        whole = blank_step(self.observation_space, len(slots), self._recipe)
        errors: dict[int, str] = {}
        for rows, part in self._share_out("step", slots, action):
            put(_arrays(whole), rows, _arrays(part))
            errors |= part.errors
        errors |= {slot: self._lost[slot] for slot in slots.tolist() if slot in self._lost}
        return Step(**_arrays(whole), errors=errors)

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        self._rehearse("changed", "check_names", list(scale), list(values))
        for name in (*scale, *values):
            if self._rehearse("changed", "is_idle", name):
                say(f"warning: '{name}' changed nothing in a short trial; is it switched off?")
        for row, slot in enumerate(slots.tolist()):
            self._dynamics[slot] = _row(scale, row), _row(values, row)

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        self._rehearse("pushed", "push", body, np.zeros(3))
        list(self._share_out("push", slots, force, body))

    def render(self, slot: int) -> Array:
        if self._blank_picture is None:
            raise UserError("this environment was not built for drawing")
        picture = self._ask(slot % len(self._hosts), "render", slot)
        return self._blank_picture if picture is None else picture

    def close(self) -> None:
        while self._hosts:
            self._hosts.pop().close()

    def _share_out(
        self, method: str, slots: Array, values: Array, *common: Any
    ) -> Iterator[tuple[Array, Any]]:
        """Call all hosts at once, each with its slots and their values; give rows and answers."""
        owners = slots % len(self._hosts)
        if self._lost:
            owners[np.isin(slots, list(self._lost))] = -1
        shares = [np.flatnonzero(owners == index) for index in range(len(self._hosts))]
        busy = [(index, rows) for index, rows in enumerate(shares) if len(rows)]
        for index, rows in busy:
            self._hosts[index].send(method, slots[rows].tolist(), values[rows], *common)
        for index, rows in busy:
            try:
                yield rows, self._hosts[index].receive()
            except WorkerDied as death:
                self._replace(index, str(death))

    def _replace(self, index: int, cause: str) -> None:
        self._lost |= dict.fromkeys(range(index, self.num_slots, len(self._hosts)), cause)
        self._hosts[index] = self._new_host()
        self._hosts[index].wait_until_ready()

    def _rehearse(self, *request: Any) -> Any:
        """Have a spare instance try a request. Only the first time gives an answer."""
        if repr(request) in self._rehearsed:
            return None
        answer = self._ask(0, "rehearse", *request)
        self._rehearsed.add(repr(request))
        return answer

    def _ask(self, index: int, method: str, *arguments: Any) -> Any:
        try:
            return call(self._hosts[index], method, *arguments)
        except WorkerDied as death:
            self._replace(index, str(death))
            if method == "rehearse":
                raise UserError(f"the environment cannot be {arguments[0]}: {death}") from None
            return None


def _arrays(step: Step) -> dict[str, Tree]:
    names = ("observation", "reward", "terminated", "truncated", "info")
    return {name: getattr(step, name) for name in names}


def _row(columns: Columns, row: int) -> dict[str, float]:
    return {name: float(column[row]) for name, column in columns.items()}
