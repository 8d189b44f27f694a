"""The point of no return: the last step of a failed episode from which a change still saves it.

A branch that is saved proves that its step is not too late, as episodes repeat exactly. That later
steps are too late rests on tries that the search has not used, and none of which may succeed.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from hrleval.analysis.diagnosis import FailedEpisode, Rescue
from hrleval.evaluation.observers import Row
from hrleval.protocols.envs import ENDING
from hrleval.workflows.diagnose.branches import Branch, Record, Replayer
from hrleval.workflows.diagnose.detours import Detours
from hrleval.workflows.diagnose.judge import Judge

_Search: TypeAlias = Generator[list[Branch], list["_Saved"], Rescue | None]
"""Yields branches to play, is sent those that were saved, and returns the latest rescue."""

_TRIES = 16
"""Detours for each step that is searched. Twice as many check each step after the answer."""
_HELD_TO_THE_END = 0.3
"""The share of detours that never hand back to the agent, which may be what is at fault."""
_SHORTEST_RANGE = 8


class _Saved(NamedTuple):
    branch: Branch
    row: Row


class _Remedy(NamedTuple):
    """One kind of change that may save an episode."""

    branch: Callable[[Record, int], Branch]
    """Makes a new try at saving a record from a step."""
    tries: int
    checks: int
    """The tries at each of the `checked_steps` that follow the answer."""
    checked_steps: int


def points_of_no_return(
    replayer: Replayer, records: Sequence[Record], judge: Judge, is_perturbed: bool, effort: float
) -> list[FailedEpisode]:
    """Search each failed record by removing the perturbations, or else by other actions."""
    detours, random = Detours(replayer, records), np.random.default_rng(0)

    def unperturbed(record: Record, step: int) -> Branch:
        return Branch.of(record, step, stop=judge.stop_after(record.length), unperturbed=True)

    def diverted(record: Record, step: int) -> Branch:
        stop = min(judge.stop_after(record.length), replayer.max_steps)
        longest = max(2 * (record.length - step), _SHORTEST_RANGE)
        steps = stop - step if random.random() < _HELD_TO_THE_END else longest ** random.random()
        return Branch.of(record, step, stop=stop, change=detours.draw(random, round(steps)))

    tries = math.ceil(_TRIES * effort)
    # Removal has nothing to draw, so one try at a step settles it.
    remedies = [_Remedy(unperturbed, 1, 1, 16)] * is_perturbed
    remedies.append(_Remedy(diverted, tries, 2 * tries, 2))
    rescues: dict[Record, Rescue | None] = dict.fromkeys(records)
    for remedy in remedies:
        searches = {record: _search(record, remedy) for record in records if not rescues[record]}
        rescues |= _run_together(searches, replayer, detours, judge)
    return [
        FailedEpisode(
            episode=record.episode.index,
            seed=record.episode.seed,
            length=record.length,
            ending=str(record.row.get(ENDING, record.row["outcome"])),
            rescue=rescue,
        )
        for record, rescue in rescues.items()
    ]


def _search(record: Record, remedy: _Remedy) -> _Search:
    """Go back from the failure in doubling strides, bisect, and check the steps that follow."""

    def attempt(
        steps: Sequence[int], tries: int, known: Branch | None = None
    ) -> Generator[list[Branch], list[_Saved], _Saved | None]:
        branches = [remedy.branch(record, step) for step in steps for _ in range(tries)]
        if known and known.change:  # What saved it from an earlier step may do so again.
            branches += [Branch.of(record, s, stop=known.stop, change=known.change) for s in steps]
        saved = yield branches
        return max(saved, key=lambda one: one.branch.start, default=None)

    too_late, back = record.length, 1
    while not (best := (yield from attempt([max(record.length - back, 0)], remedy.tries))):
        if back >= record.length:
            return None
        too_late, back = record.length - back, 2 * back
    while too_late - best.branch.start > 1:
        middle = (best.branch.start + too_late) // 2
        if found := (yield from attempt([middle], remedy.tries, best.branch)):
            best = found
        else:
            too_late = middle
    while True:
        later = range(best.branch.start + 1, record.length)[: remedy.checked_steps]
        if not (found := (yield from attempt(later, remedy.checks, best.branch))):
            return Rescue(
                step=best.branch.start,
                by="other actions" if best.branch.change else "removing the perturbation",
                detour=best.branch.change,
                length=best.row["length"],
                ending=str(best.row.get(ENDING)),
                failed_later=len(later) * remedy.checks,
            )
        best = found


def _run_together(
    searches: dict[Record, _Search], replayer: Replayer, detours: Detours, judge: Judge
) -> dict[Record, Rescue | None]:
    """Advance all searches in rounds, so that their branches fill one batch."""
    asked = {record: next(search) for record, search in searches.items()}
    answers = {}
    while asked:
        rows = iter(replayer.play([b for branches in asked.values() for b in branches], detours))
        for record, branches in list(asked.items()):
            played = [_Saved(branch, next(rows)) for branch in branches]
            saved = [one for one in played if not judge.fails(one.row)]
            try:
                asked[record] = searches[record].send(saved)
            except StopIteration as ended:
                answers[record] = ended.value
                del asked[record]
    return answers
