"""The one loop. Evaluation, training, videos and searches all consume its transitions."""

import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hrleval.protocols import Agent, Columns, EnvBatch, Episode, Perturbation
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.trees import Array, Tree, take, with_rows

T = TypeVar("T")


@dataclass(slots=True)
class Transition:
    """One step of every live slot. Arrays have a row for each entry of `slots`.

    A step that failed holds nothing of what the simulator gave: it has no reward, is `done` but
    not `terminated`, and its `next_observation` is its `observation`.
    """

    slots: Array
    episodes: Sequence[Episode]
    """The episode of each row."""
    length: Array
    """Steps played in each episode, this one included."""
    observation: Tree
    """As the agent saw it."""
    action: Array
    """As the environment executed it."""
    reward: Array
    """The environment's own."""
    next_observation: Tree
    """As the agent sees it; where `done`, the episode's last."""
    terminated: Array
    done: Array
    """Terminated, truncated or failed."""
    info: Columns
    errors: Mapping[int, str]
    """The cause, by slot, of each episode that failed in this step."""
    retried: Collection[int] = ()
    """Those of these slots whose episode starts over, and so has not finished."""

    @property
    def failed(self) -> Array:
        """The rows that are no real steps, and that nothing should be learnt from."""
        return np.isin(self.slots, list(self.errors))


def rollout(
    env: EnvBatch,
    agent: Agent,
    episodes: Iterable[Episode],
    max_steps: int,
    perturbations: Sequence[Perturbation] = (),
    retries: int = 0,
    staggered: bool = False,
) -> Iterator[Transition]:
    """Play every episode to its end, giving each free slot the next one.

    A transition is yielded before its finished slots are reset, so that the consumer can still
    ask the environment, agent and perturbations about them. An episode that fails starts over in
    its slot, up to `retries` times.

    If `staggered`, and the environment has teams of slots, none waits for another. A transition
    then holds one team's slots, and timing decides which episodes are acted on together.
    """
    schedule = _Schedule(iter(episodes), retries)
    apart = (
        env if staggered and isinstance(env, AsyncEnvBatch) and len(env.worker_slots) > 1 else None
    )
    teams = apart.worker_slots if apart else [np.arange(env.num_slots)]
    first = schedule.take(sum(map(len, teams)))
    # In stretches: dealt one by one, a list that takes two suites in turn would give a team each.
    shares = [len(first[number :: len(teams)]) for number in range(len(teams))]
    undealt = iter(first)
    plays = [
        _Team(env, agent, perturbations, max_steps, schedule, apart).play(slots, dealt)
        for slots, share in zip(teams, shares, strict=True)
        if (dealt := list(itertools.islice(undealt, share)))
    ]
    yield from _in_turns(apart, plays) if apart else filter(None, itertools.chain(*plays))


def _in_turns(
    env: AsyncEnvBatch, plays: Sequence[Iterator[Transition | None]]
) -> Iterator[Transition]:
    """Let each team play until it has to wait, and go on with whichever is answered first."""
    playing = set(range(len(plays)))
    while playing:
        for team in env.ready(playing):
            for transition in plays[team]:
                if transition is None:
                    break
                yield transition
            else:
                playing.remove(team)


class _Schedule:
    """The episodes that are still to be played, and the attempts that those in play have used."""

    def __init__(self, waiting: Iterator[Episode], retries: int) -> None:
        self._waiting, self._retries = waiting, retries
        self._failures: dict[int, int] = {}

    def take(self, count: int) -> list[Episode]:
        return list(itertools.islice(self._waiting, count))

    def charge(self, errors: dict[int, str], bystanders: Collection[int]) -> set[int]:
        """The failed slots that get another attempt. The causes of the rest gain their count."""
        retried = errors.keys() & bystanders
        for slot in errors.keys() - retried:
            attempts = self._failures[slot] = self._failures.get(slot, 0) + 1
            if attempts <= self._retries:
                retried.add(slot)
            elif attempts > 1:
                errors[slot] += f", after {attempts} attempts"
        return retried

    def replace(self, slots: Array) -> list[Episode]:
        """New episodes for as many of these slots as there are episodes left."""
        if self._failures:
            for slot in slots.tolist():
                self._failures.pop(slot, None)
        return self.take(len(slots))


@dataclass(slots=True)
class _Team:
    """Plays slots that step together. Signals pass through the perturbations in their order.

    Its generators yield `None` while the staggered environment, `apart`, works.
    """

    env: EnvBatch
    agent: Agent
    perturbations: Sequence[Perturbation]
    max_steps: int
    schedule: _Schedule
    apart: AsyncEnvBatch | None

    def play(self, slots: Array, playing: list[Episode]) -> Iterator[Transition | None]:
        slots, length = slots[: len(playing)], np.zeros(len(playing), np.int64)
        observation = yield from self._reset(slots, playing)
        while len(slots):
            length = length + 1
            transition = yield from self._step(slots, playing, length, observation)
            yield transition
            observation = transition.next_observation
            if not np.count_nonzero(transition.done):
                continue

            refilled, fresh, idle = self._successors(transition)
            if fresh:
                first = yield from self._reset(slots[refilled], fresh)
                observation = with_rows(observation, refilled, first)
                length = np.where(transition.done, 0, length)
                playing = list(playing)
                for row, episode in zip(refilled.tolist(), fresh, strict=True):
                    playing[row] = episode
            if len(idle):
                live = np.ones(len(slots), bool)
                live[idle] = False
                slots, length, observation = slots[live], length[live], take(observation, live)
                playing = list(itertools.compress(playing, live.tolist()))

    def _successors(self, transition: Transition) -> tuple[Array, list[Episode], Array]:
        """Of the rows that are done: those that play on, their episodes, and those left idle."""
        done = ended = transition.done.nonzero()[0]
        if transition.retried:
            ended = done[~np.isin(transition.slots[done], list(transition.retried))]
        fresh = self.schedule.replace(transition.slots[ended])
        refilled, idle = ended[: len(fresh)], ended[len(fresh) :]
        if transition.retried:
            new = dict(zip(refilled.tolist(), fresh, strict=True))
            refilled = np.setdiff1d(done, idle)
            fresh = [new.get(row, transition.episodes[row]) for row in refilled.tolist()]
        return refilled, fresh, idle

    def _reset(self, slots: Array, episodes: Sequence[Episode]) -> Generator[None, None, Tree]:
        for perturbation in self.perturbations:
            perturbation.reset(slots, episodes)
        self.agent.reset(slots, episodes)
        if self.apart:
            return self._sense(slots, (yield from _later(self.apart.begin_reset(slots, episodes))))
        return self._sense(slots, self.env.reset(slots, episodes))

    def _step(
        self, slots: Array, episodes: Sequence[Episode], length: Array, observation: Tree
    ) -> Generator[None, None, Transition]:
        errors: dict[int, str] = {}
        action = _finite(self.agent.act(slots, observation), slots, errors, "action")
        for perturbation in self.perturbations:
            action = perturbation.action(slots, action)
        if self.apart:
            step = yield from _later(self.apart.begin_step(slots, action))
        else:
            step = self.env.step(slots, action)
        errors.update(step.errors)
        reward = _finite(step.reward, slots, errors, "reward")

        done = step.terminated | (length >= self.max_steps)
        if step.truncated is not None:
            done |= step.truncated
        seen = self._sense(slots, step.observation)
        transition = Transition(
            slots, episodes, length, observation, action, reward, seen,
            step.terminated, done, step.info, errors,
        )  # fmt: skip
        if errors:
            _void_failed_steps(transition)
            transition.retried = self.schedule.charge(errors, step.bystanders)

        felt = transition.reward
        for perturbation in self.perturbations:
            felt = perturbation.reward(slots, felt, transition.done)
        self.agent.observe(slots, action, felt)
        return transition

    def _sense(self, slots: Array, observation: Tree) -> Tree:
        for perturbation in self.perturbations:
            observation = perturbation.observation(slots, observation)
        return observation


def _later(result: Callable[[], T]) -> Generator[None, None, T]:
    """Give the other teams their turns before asking for `result`."""
    yield
    return result()


def _void_failed_steps(transition: Transition) -> None:
    failed = transition.failed
    transition.reward = np.where(failed, 0, transition.reward)
    transition.terminated = transition.terminated & ~failed
    transition.done = transition.done | failed
    unmoved = take(transition.observation, failed)
    transition.next_observation = with_rows(transition.next_observation, failed, unmoved)


def _finite(values: Array, slots: Array, errors: dict[int, str], what: str) -> Array:
    """`values` with zeros for what is not finite; those slots' episodes are entered in `errors`."""
    finite = np.isfinite(values)
    if np.count_nonzero(finite) == finite.size:  # Several times as fast as `all`.
        return values
    for slot in slots[~finite.reshape(len(slots), -1).all(axis=1)].tolist():
        errors.setdefault(slot, f"non-finite {what}")
    return np.where(finite, values, 0)
