"""The audit: checks that episodes which run other people's code do not leak into each other.

Playing many episodes at once, and one after another in the same objects, assumes that they share no
state. A job therefore records its first and last few episodes, and afterwards plays them again
alone. If they differ by more than rounding, the whole job is played again in isolation and audited
once more. If even that does not repeat, the run says so.
"""

import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.journal import Journal, MemoryJournal
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.observers import Row
from hrleval.evaluation.parallel import Adapter, open_rollouts, unchanged
from hrleval.evaluation.session import Session, without_notices
from hrleval.evaluation.settings import Evaluation, is_users_class
from hrleval.evaluation.summary import scored
from hrleval.evaluation.traces import TOLERANCE, Recorder, Trace, mismatch, replay
from hrleval.io.console import note, warn
from hrleval.io.secrets import without_secrets
from hrleval.protocols import Agent, Episode, Perturbation
from hrleval.trees import Array

_SAMPLED = 3
"""The number of episodes that are recorded at either end of a job."""
_SHARE_OF_JOB = 0.035
_LEAST_SECONDS = 0.35
_SHORT_JOB_SECONDS = 4.0
"""A shorter job may spend half of this on its two main replays, so that they are whole."""


@dataclasses.dataclass(frozen=True)
class Finding:
    """What an audit found, as the manifest records it."""

    outcome: Literal["passed", "isolated", "unrepeatable", "unchecked"]
    episodes: list[int]
    """The episodes that were played again."""
    steps: int
    """The number of their steps that were compared."""
    mismatch: str | None = None
    """What differed, or why nothing could be compared."""


class AuditedRollouts:
    """Plays a resolved evaluation's episodes into a journal, and audits them if it needs that.

    Open it in a `with` block, call `play` as often as needed, and then `must_replay`. While that
    is true, clear the journal and play everything again. `resumed` is the folder of the run that
    this one continues, if any.
    """

    def __init__(self, evaluation: Evaluation, resumed: Path | None = None) -> None:
        self._finding: dict[str, Any] | None = None
        self._are_stored_rows_audited = False
        if resumed and (resumed / manifests.NAME).exists():
            earlier = Manifest.read(resumed)
            self._finding = earlier.audit
            was_played_out = earlier.status in ("complete", "incomplete")
            self._are_stored_rows_audited = bool(earlier.audit) and was_played_out
            if earlier.config.get("isolated"):
                evaluation = dataclasses.replace(evaluation, isolated=True)
        self._evaluation, self._stack = evaluation, ExitStack()
        self._is_audited = evaluation.audit and evaluation.runs_foreign_code
        if not evaluation.env.seeds_episodes:  # No replay could agree, in isolation or not.
            cause = f"{evaluation.env.name} cannot be seeded episode by episode"
            warn(f"{cause}, so episodes cannot be repeated, and comparisons will not be paired")
            self._finding = dataclasses.asdict(Finding("unrepeatable", [], 0, cause))
            self._is_audited = False
        self._agents: deque[Agent] = deque(maxlen=2)
        """Those that played last, one for each thread."""
        self._process_change: str | None = None
        """Evidence that playing changed this process itself, which isolation cannot undo."""

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def _open(self) -> None:
        self._began = time.perf_counter()
        self._rollouts = self._stack.enter_context(open_rollouts(self._evaluation))
        self._build_seconds = time.perf_counter() - self._began
        self._placement = {"device": self._rollouts.device, "num_envs": self._rollouts.num_slots}
        self._sample = _Sample()

    def session(self) -> AbstractContextManager[Session]:
        """Give one of the job's sessions, in which to look at its parts."""
        return self._rollouts.session()

    def play(
        self,
        episodes: Iterable[Episode],
        journal: Journal | MemoryJournal,
        advance: Callable[[int], object],
        adapt: Adapter = unchanged,
        audited: bool = True,
    ) -> int:
        """Play those of the episodes that the journal lacks, and return their scored steps.

        Rows are appended as they finish, and `advance` is told how many. Every session first passes
        through `adapt`. Episodes that another agent plays must not be `audited`.
        """
        self._journal, played = journal, journal.played()
        if audited and self._is_audited:
            missing = self._sample.choose_among(episodes, played)
        else:
            missing = (episode for episode in episodes if episode.index not in played)

        def watched(session: Session) -> Session:
            if audited:
                self._agents.append(session.agent)
            return self._sample.recorded(adapt(session)) if self._is_audited else adapt(session)

        steps = 0
        with closing(self._rollouts.rows(missing, watched)) as finishing:
            for rows in finishing:
                if rows:
                    journal.append(rows)
                    self._sample.add_rows(rows)
                    steps += sum(row["length"] for row in rows if row["outcome"] != "error")
                advance(len(rows))
        return steps

    def must_replay(self) -> bool:
        """Audit what was played. If it leaked, switch to isolation and return `True`."""
        earlier = self._finding or {}
        if not self._is_audited or earlier.get("outcome") == "unrepeatable":
            return False
        finding = self._audit()  # It says "unrepeatable" of any mismatch, in isolation or not.
        if finding.outcome == "unchecked" and earlier:
            return False
        if finding.outcome == "passed" and self._process_change:
            finding = Finding("unrepeatable", finding.episodes, finding.steps, self._process_change)
        elif finding.outcome == "passed" and self._evaluation.isolated:
            cause = earlier.get("mismatch")
            finding = dataclasses.replace(finding, outcome="isolated", mismatch=cause)
        self._finding = dataclasses.asdict(finding)
        if finding.outcome != "unrepeatable":
            return False
        if self._evaluation.isolated:
            warn(
                f"the episodes are not repeatable, even in isolation: {finding.mismatch}. "
                "They depend on more than their seeds, so comparisons will not be paired"
            )
            return False
        note(f"episodes are not independent: {finding.mismatch}. Playing all again, in isolation")
        self._finding["outcome"] = "unchecked"
        self._stack.close()
        with without_notices():
            self._process_change = self._find_process_change()
        self._evaluation = dataclasses.replace(self._evaluation, isolated=True)
        self._open()
        return True

    def recorded_in(self, manifest: Manifest) -> Manifest:
        """Return `manifest` with the device, the batch size and the audit's finding so far."""
        config = manifest.config | {"isolated": self._evaluation.isolated}
        changes: dict[str, Any] = {"config": config, "audit": self._finding, **self._placement}
        return dataclasses.replace(manifest, **changes)

    @property
    def summary(self) -> dict[str, Any]:
        """Entries that `summary.json` may need: `repeatable`, `sampled`, `option_labels`."""
        entries: dict[str, Any] = {}
        if self._finding and self._finding.get("outcome") == "unrepeatable":
            entries["repeatable"] = False
        if any(agent.samples for agent in self._agents):
            entries["sampled"] = True
        if self._agents and self._agents[0].option_labels:
            entries["option_labels"] = dict(self._agents[0].option_labels)
        return entries

    def _audit(self) -> Finding:
        job_seconds = time.perf_counter() - self._began
        try:
            with without_notices():
                difference = self._stored_mismatch()
                if difference:
                    episodes = [episode.index for episode in self._sample.stored]
                    return Finding("unrepeatable", episodes, 0, difference)
                return self._replay_traces(job_seconds)
        except Exception as error:  # The rows are safe, and a failed check must not lose them.
            cause = without_secrets(f"{type(error).__name__}: {error}")
            warn(f"could not check that episodes are independent; playing one alone gave {cause}")
            return Finding("unchecked", [], 0, cause)

    def _replay_traces(self, job_seconds: float) -> Finding:
        traces = self._sample.by_importance()
        if not traces:
            return Finding("unchecked", [], 0, "no episode had a step to compare")
        seconds = max(_SHARE_OF_JOB * job_seconds, _LEAST_SECONDS)
        main_seconds = _SHORT_JOB_SECONDS / 2 if job_seconds < _SHORT_JOB_SECONDS else seconds
        began = time.perf_counter()
        # Parts that are slow to build are used again. What they have gathered since the job's
        # first episodes then shows in the replays of those.
        if self._build_seconds < main_seconds / 2:
            self._stack.close()
            alone = dataclasses.replace(self._evaluation, num_envs=1)
            self._rollouts = self._stack.enter_context(open_rollouts(alone))

        now, end = time.perf_counter(), began + main_seconds
        # The first replay gets most of the time, to reach a leak that comes late in an episode.
        deadlines = [now + 0.8 * (end - now), end, *[began + seconds] * len(traces)]
        physics_repeats = self._evaluation.physics == "cpu" or self._evaluation.repeatable
        episodes, steps = list[int](), 0
        for recorded, deadline in zip(traces, deadlines, strict=False):
            if episodes and time.perf_counter() > deadline:
                break
            with self.session() as session:
                replayed = replay(session, recorded, deadline)
            episodes.append(recorded.episode.index)
            steps += replayed.steps
            if difference := mismatch(recorded, replayed, agent_only=not physics_repeats):
                return Finding("unrepeatable", episodes, steps, str(difference))
        return Finding("passed", episodes, steps)

    def _find_process_change(self) -> str | None:
        """Play the job's opening again, exactly as before but in newly built parts.

        Leaks between slots then repeat. What differs was left in a global variable or a class, and
        would touch all isolated episodes alike, so that no audit of those could see it.
        """
        if not self._sample.opening:
            return None
        first = self._sample.opening[0]
        traces = {first.index: Trace(first)}
        with open_rollouts(self._evaluation) as rollouts:
            played = rollouts.rows(
                self._sample.opening, lambda s: _followed_by(s, Recorder(traces))
            )
            for row in itertools.chain.from_iterable(played):
                if row["episode"] == first.index:
                    traces[first.index].row = row
        difference = mismatch(self._sample.traces[first.index], traces[first.index])
        if difference is None:
            return None
        if difference.side == "environment" and not is_users_class(self._evaluation.env):
            return None  # Our own settings isolate an environment in another process.
        return str(difference)

    def _stored_mismatch(self) -> str | None:
        """Check rows that a process left before it could audit them.

        Some are played again together, which gives traces to replay. If their returns have changed,
        a run with slightly changed actions shows whether rounding could have done that.
        """
        if self._are_stored_rows_audited or not self._sample.stored:
            return None
        stored = scored(self._journal.rows()).set_index("episode")["return"]
        episodes = [episode for episode in self._sample.stored if episode.index in stored.index]
        self._sample.traces.update({episode.index: Trace(episode) for episode in episodes})
        again = self._returns(episodes, self._sample.recorded)
        changes = {index: abs(value - stored[index]) for index, value in again.items()}
        changed = [index for index in again if changes[index] > TOLERANCE * abs(stored[index])]
        if len(changed) < min(2, max(len(again), 1)):  # One may come from a tie between actions.
            return None
        nudged = self._returns(episodes, lambda session: _followed_by(session, _Nudge()))
        chaos = max((abs(again[i] - nudged[i]) for i in again.keys() & nudged.keys()), default=0)
        worst = max(changed, key=changes.__getitem__)
        if changes[worst] < 100 * chaos:
            return None
        return f"episode {worst} had the return {stored[worst]:g}, and now has {again[worst]:g}"

    def _returns(self, episodes: list[Episode], adapt: Adapter) -> dict[int, float]:
        rows = [row for rows in self._rollouts.rows(episodes, adapt) for row in rows]
        self._sample.add_rows(rows)
        return {row["episode"]: row["return"] for row in rows if row["outcome"] != "error"}


class _Sample:
    """The episodes of a job that are recorded for its audit: the first few and the last few."""

    def __init__(self) -> None:
        self.traces: dict[int, Trace] = {}
        self.opening: list[Episode] = []
        """All the episodes that were handed out before the first one ended."""
        self.stored: list[Episode] = []
        """The first and last few of the episodes that an earlier process played."""
        self._first: list[int] = []
        self._last: list[int] = []

    def choose_among(self, episodes: Iterable[Episode], played: set[int]) -> Iterator[Episode]:
        """Yield the episodes that are not `played`, looking ahead to know which are the last."""
        ahead: deque[Episode] = deque()
        for episode in episodes:
            if episode.index in played:
                self.stored.append(episode)
                del self.stored[_SAMPLED:-_SAMPLED]
                continue
            if len(self._first) < _SAMPLED:
                self._first.append(episode.index)
                self.traces[episode.index] = Trace(episode)
            if not self.traces[self._first[0]].row:
                self.opening.append(episode)
            ahead.append(episode)
            if len(ahead) > _SAMPLED:
                yield ahead.popleft()
        if ahead:
            for index in set(self._last) - set(self._first):  # Those of an earlier call.
                del self.traces[index]
            self._last = [episode.index for episode in ahead]
            self.traces.update({episode.index: Trace(episode) for episode in ahead})
        yield from ahead

    def recorded(self, session: Session) -> Session:
        """Return a copy of the session that records the chosen episodes."""
        return _followed_by(session, Recorder(self.traces))

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Complete the traces of those chosen episodes that these rows are of."""
        for row in rows if self.traces else ():
            trace = self.traces.get(row["episode"])
            if trace and not trace.row:
                trace.row = row

    def by_importance(self) -> list[Trace]:
        """Return the traces to replay: the longest late one, the longest early one, then the rest.

        The late one gets a fresh start, and so shows what its instances had gathered. The early
        one is now played in a used process, and so shows what that has gathered.
        """
        steps = {index: trace.steps for index, trace in self.traces.items() if trace.steps}
        latest_first = sorted(steps, key=lambda index: (-steps[index], -index))
        earliest_first = sorted(steps, key=lambda index: (-steps[index], index))
        late = [index for index in latest_first if index in self._last]
        early = [index for index in earliest_first if index in self._first]
        order = dict.fromkeys([*late[:1], *early[:1], *latest_first])
        return [self.traces[index] for index in order]


class _Nudge(Perturbation):
    """Changes continuous actions by somewhat more than rounding does."""

    def action(self, slots: Array, action: Array) -> Array:
        return action * (1 - 1e-5) if np.issubdtype(action.dtype, np.floating) else action


def _followed_by(session: Session, perturbation: Perturbation) -> Session:
    return dataclasses.replace(session, perturbations=[*session.perturbations, perturbation])
