"""Records episodes, and plays branches of them: the same up to some step, and changed from there.

A branch is an episode of the one loop. It starts from the last snapshot before its change if forks
work, or else from its seed, and executes the recorded actions until the change begins.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hrleval.errors import UserError
from hrleval.evaluation.observers import Endings, Metrics, Returns, Row, finished_rows
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.session import Session, open_session, without_notices
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.step_cap import StepCap
from hrleval.protocols import (
    EnvBatch,
    Episode,
    Observer,
    Perturbation,
    PerturbationContext,
    Step,
    Transition,
)
from hrleval.protocols.tuning import tuning_of
from hrleval.trees import Array, Tree, take, tree_map, with_rows
from hrleval.workflows.diagnose.forks import FEWEST_SLOTS, Forks, Snapshot

NEVER = sys.maxsize
"""A step that no episode reaches."""

_MOST_SLOTS = 128
_PLANNED = 1000
"""About how many branches there will be, from which an environment chooses its workers."""
_SNAPSHOTS_PER_EPISODE = 32
_CHECKED_STEPS = 32
"""A check lets the agent act for only so long, before chaos can make much of a last bit."""
_NUMBER = "branch"


@dataclass(eq=False)
class Record:
    """An episode as it goes when nothing is changed."""

    episode: Episode
    snapshot_every: int
    row: Row = field(default_factory=dict)
    actions: list[Array] = field(default_factory=list)
    """As the environment executed them."""
    rewards: list[float] = field(default_factory=list)
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    """By the number of steps played."""

    @property
    def length(self) -> int:
        """The number of steps that it lasted."""
        return len(self.rewards)

    def fork_before(self, step: int) -> int:
        """Return the step at which a branch begins whose change starts at `step`.

        It lies before the change, so that the observation of that step is made anew.
        """
        latest = (step - 1) // self.snapshot_every * self.snapshot_every
        return latest if latest in self.snapshots else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch(Episode):
    """An episode with a change. Steps count from 0, so `start` of them go as recorded."""

    record: Record
    start: int = 0
    stop: int = NEVER
    """The length at which it is cut off, if the step limit does not come first."""
    unperturbed: bool = False
    """Whether the run's perturbations stop acting at `start`."""
    change: Any = None
    """What to do differently, for the hooks that are passed to `Replayer.play`."""

    @staticmethod
    def of(record: Record, start: int = 0, **how: Any) -> "Branch":
        """Return a branch of a recorded episode."""
        episode = record.episode
        identity = episode.index, episode.seed, episode.options, episode.parameters
        return Branch(*identity, record=record, start=start, **how)


@contextmanager
def open_replayer(
    evaluation: Evaluation, longest: int, count_steps: Callable[[int], object], render: bool = False
) -> Iterator["Replayer"]:
    """Build the parts of a resolved evaluation for playing branches, and close them afterwards.

    Where there is no step limit, `longest` stands in for one: a changed episode may never end.
    """
    slots = evaluation.num_envs
    if slots == "auto":
        slots = min(tuning_of(evaluation.env).preferred_slots, _MOST_SLOTS)
    if slots > FEWEST_SLOTS:  # An odd size tells the axis of the slots from those of a network.
        slots = min(slots, _MOST_SLOTS)
        slots -= 1 - slots % 2
    whole_list: dict[str, Any] = {"episode_seeds": None, "shard": None, "precision": None}
    bare = dataclasses.replace(
        evaluation, perturbation=None, also={}, episodes=_PLANNED, num_envs=slots, **whole_list
    )
    with without_notices(), open_session(bare, render) as session:  # The run gave its notices.
        if not (evaluation.max_steps or session.env.max_steps):
            chosen = [one for one in session.observers if not isinstance(one, StepCap)]
            session = dataclasses.replace(session, max_steps=longest, observers=chosen)
        try:
            yield Replayer(session, evaluation, count_steps)
        finally:
            session.agent.taps.clear()  # The agent may be a live one of the user's.


class Replayer:
    """Plays branches in a session that was built without perturbations; it builds those itself."""

    def __init__(
        self, session: Session, evaluation: Evaluation, count_steps: Callable[[int], object]
    ) -> None:
        self.env, self.agent, self.max_steps = session.env, session.agent, session.max_steps
        self._session = session
        self._director = _Director(session, evaluation)
        self._timed = _TimedBatch(session.env, self._director, count_steps)
        self.clock = self._director.clock
        """For each slot, the steps that its episode has played, those before a fork included."""
        # The user's observers may decide success, and would miss the steps before a fork.
        if Forks.are_possible(self.env) and not session.observers:
            self._director.forks = Forks(self.env, [self.agent, *self._director.perturbations])

    @property
    def forks(self) -> bool:
        """Whether branches start from snapshots."""
        return self._director.forks is not None

    def record(
        self, episodes: Sequence[Episode], lengths: Sequence[int], *hooks: Observer | Perturbation
    ) -> list[Record]:
        """Play episodes of about these lengths unchanged, and return the records that repeat."""
        records = [
            Record(episode, math.ceil(length / _SNAPSHOTS_PER_EPISODE))
            for episode, length in zip(episodes, lengths, strict=True)
        ]
        rows = self.play([*map(Branch.of, records)], _Recorder(self._director), *hooks)
        for record, row in zip(records, rows, strict=True):
            record.row = row
        records = [record for record in records if record.row["outcome"] != "error"]
        repeating = self._repeating(records)
        if self.forks and len(repeating) < len(records):
            self._director.forks = None
            for record in records:
                record.snapshots.clear()
            repeating = self._repeating(records)
        return repeating

    def play(self, branches: Sequence[Branch], *hooks: Observer | Perturbation) -> list[Row]:
        """Return a row for each branch, with the return and the length of the whole episode.

        Hooks that are perturbations come after the run's own, and those that are observers add
        their columns.
        """
        session, slots = self._session, self.env.num_slots
        reduction = {**self.env.metrics, **session.metrics}.get("success")
        observers = [
            Returns(slots),
            Metrics({"success": reduction} if reduction else {}, slots),
            *session.observers,
            *(hook for hook in hooks if isinstance(hook, Observer)),
        ]
        changes = [self._director, *(hook for hook in hooks if isinstance(hook, Perturbation))]
        numbered = (dataclasses.replace(b, labels={_NUMBER: i}) for i, b in enumerate(branches))
        steps = rollout(self._timed, self.agent, numbered, NEVER, changes)
        rows: list[Row] = [{} for _ in branches]
        for finished in finished_rows(steps, observers, Endings(self._timed, NEVER)):
            for row in finished:
                number = row.pop(_NUMBER)
                record = branches[number].record
                skipped = record.fork_before(branches[number].start)
                row["length"] += skipped
                if row["return"] is not None:
                    row["return"] += sum(record.rewards[:skipped])
                rows[number] = row
        return rows

    def _repeating(self, records: Sequence[Record]) -> list[Record]:
        """Return the records whose branches, with no change, end just as they did."""
        starts = [max(r.length - _CHECKED_STEPS, r.length // 2) for r in records]
        checker = _Checker(self.clock)
        rows = self.play([*map(Branch.of, records, starts)], checker)
        return [
            record
            for record, row in zip(records, rows, strict=True)
            if (row["length"], row["outcome"]) == (record.length, record.row["outcome"])
            and math.isclose(row["return"], record.row["return"], rel_tol=1e-3, abs_tol=1e-3)
            and not (self.forks and record in checker.departed)
        ]


class _Director(Perturbation):
    """Starts each branch, holds it to its record, and applies the run's own perturbations."""

    def __init__(self, session: Session, evaluation: Evaluation) -> None:
        env, agent = self._env, _ = session.env, session.agent
        self.forks: Forks | None = None
        self.clock, self._start, self.stop, self._lifted = np.zeros((4, env.num_slots), np.int64)
        self._records: dict[int, Record] = {}
        self._forking: dict[int, int] = {}
        self._max_steps = session.max_steps
        self._untouched: Tree = None

        # Changes that perturbations attach to the agent's taps are undone where they are lifted.
        for tap in agent.taps.offered:
            agent.taps.attach(tap, self._remember)
        self.perturbations: tuple[Perturbation, ...] = ()
        for key, settings in evaluation.perturbations().items():
            place = key, evaluation.env.name, env, agent, self.perturbations, session.max_steps
            self.perturbations += (settings.build(PerturbationContext(*place)),)
        for tap in agent.taps.offered:
            agent.taps.attach(tap, self._restore)

    def reset(self, slots: Array, episodes: Sequence[Any]) -> None:
        for perturbation in self.perturbations:
            perturbation.reset(slots, episodes)
        self.clock[slots] = 0
        for slot, branch in zip(slots.tolist(), episodes, strict=True):
            self._records[slot], self._start[slot] = branch.record, branch.start
            self.stop[slot] = min(branch.stop, self._max_steps)
            self._lifted[slot] = branch.start if branch.unperturbed else NEVER
            if step := branch.record.fork_before(branch.start):
                self._forking[slot] = step

    def observation(self, slots: Array, observation: Tree) -> Tree:
        observation = self._perturbed("observation", slots, observation)
        if not (self._forking and self.forks):
            return observation
        forking, self._forking = self._forking, {}
        forked = np.array(list(forking))
        self.clock[forked] = list(forking.values())
        snapshots = [self._records[slot].snapshots[step] for slot, step in forking.items()]
        seen = self.forks.load(forked, snapshots)
        return with_rows(observation, slots.searchsorted(forked), seen)

    def action(self, slots: Array, action: Array) -> Array:
        clock = self.clock[slots]
        if len(lifting := slots[(clock == self._lifted[slots]) & (clock > 0)]):
            with suppress(UserError):  # It has no bodies, so no push can be under way.
                self._env.push(lifting, None, np.zeros((len(lifting), 3)))
        action = self._perturbed("action", slots, action)
        if len(rows := np.flatnonzero(clock < self._start[slots])):
            pairs = zip(slots[rows].tolist(), clock[rows].tolist(), strict=True)
            action = with_rows(action, rows, [self._records[s].actions[t] for s, t in pairs])
        return action

    def reward(self, slots: Array, reward: Array, done: Array) -> Array:
        return self._perturbed("reward", slots, reward, done)

    def _perturbed(self, method: str, slots: Array, signal: Tree, *more: Array) -> Tree:
        """Pass a signal through the perturbations, in the rows where they still act."""
        acting = self.clock[slots] < self._lifted[slots]
        if acting.all():
            for perturbation in self.perturbations:
                signal = getattr(perturbation, method)(slots, signal, *more)
            return signal
        if not acting.any():
            return signal
        others = (values[acting] for values in more)
        changed = self._perturbed(method, slots[acting], take(signal, acting), *others)
        return with_rows(signal, acting, changed)

    def _remember(self, slots: Array, signal: Tree) -> Tree:
        lifted = self.clock[slots] >= self._lifted[slots]
        self._untouched = take(signal, lifted) if lifted.any() else None
        return signal

    def _restore(self, slots: Array, signal: Tree) -> Tree:
        if self._untouched is None:
            return signal
        return with_rows(signal, self.clock[slots] >= self._lifted[slots], self._untouched)


class _TimedBatch(EnvBatch):
    """The environment, with a clock that runs on from a fork, and a limit for each branch."""

    def __init__(
        self, env: EnvBatch, director: _Director, count_steps: Callable[[int], object]
    ) -> None:
        self._env, self._director, self._count_steps = env, director, count_steps
        self.num_slots, self.endings = env.num_slots, env.endings
        self._was_cut = np.zeros(env.num_slots, bool)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        return self._env.reset(slots, episodes)

    def step(self, slots: Array, action: Array) -> Step:
        step, director = self._env.step(slots, action), self._director
        self._count_steps(len(slots))
        director.clock[slots] += 1
        cut = director.clock[slots] >= director.stop[slots]
        self._was_cut[slots] = cut & ~step.terminated
        truncated = cut if step.truncated is None else cut | step.truncated
        return dataclasses.replace(step, truncated=truncated)

    def ending(self, slots: Array) -> Array | None:
        codes, by_env = np.full(len(slots), -1), ~self._was_cut[slots]
        if by_env.any():
            if (own := self._env.ending(slots[by_env])) is None:
                return None
            codes[by_env] = own
        return codes


class _Recorder(Observer):
    """Fills in the records of the branches that it watches."""

    def __init__(self, director: _Director) -> None:
        self._forks = director.forks

    def watch(self, transition: Transition) -> None:
        records = records_of(transition)
        actions, due = tree_map(np.array, transition.action), []
        for row, record in enumerate(records):
            record.actions.append(actions[row])
            record.rewards.append(float(transition.reward[row]))
            if record.length % record.snapshot_every == 0 and not transition.done[row]:
                due.append(row)
        if self._forks and due:
            saved = self._forks.save(transition.slots[due], take(transition.next_observation, due))
            for row, snapshot in zip(due, saved, strict=True):
                records[row].snapshots[records[row].length] = snapshot


class _Checker(Observer):
    """Finds the records from whose actions an unchanged branch departs."""

    def __init__(self, clock: Array) -> None:
        self._clock = clock
        self.departed: set[Record] = set()

    def watch(self, transition: Transition) -> None:
        steps = (self._clock[transition.slots] - 1).tolist()
        for record, step, action in zip(records_of(transition), steps, transition.action):  # noqa: B905
            if step >= record.length or np.abs(1.0 * action - record.actions[step]).max() > 1e-3:
                self.departed.add(record)


def records_of(transition: Transition) -> list[Record]:
    """Return the record of the branch that each row of a transition plays."""
    return [branch.record for branch in transition.episodes]  # type: ignore[attr-defined]
