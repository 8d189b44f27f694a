"""Applies a run's definition of failure to episodes that were played again with a change."""

from dataclasses import dataclass

import pandas as pd

from hrleval.evaluation.endings import TIME_LIMIT, Failures, endings_of
from hrleval.evaluation.observers import Row
from hrleval.protocols.envs import ENDING, GOAL
from hrleval.workflows.diagnose.branches import NEVER


@dataclass(frozen=True)
class Judge:
    """One of `below`, `needs_success` and `good_endings` decides."""

    meaning: str
    """Completes the sentence "An episode fails if it ..."."""
    horizon: int
    below: float | None = None
    needs_success: bool = False
    good_endings: frozenset[str] = frozenset()

    @staticmethod
    def of(
        rows: pd.DataFrame, found: Failures, below: float | None, has_goal: bool, horizon: int
    ) -> "Judge":
        """Return the judge that agrees with what `failures` found in a run's scored rows."""
        if below is not None or "success" in rows:
            return Judge(found.meaning, horizon, below, needs_success=below is None)
        good = {*endings_of(rows)} - {*found.endings} or {GOAL if has_goal else TIME_LIMIT}
        return Judge(found.meaning, horizon, good_endings=frozenset(good))

    @property
    def plays_to_the_end(self) -> bool:
        """Whether only a whole episode shows that it is saved. Otherwise lasting on is enough."""
        return TIME_LIMIT not in self.good_endings

    def stop_after(self, step: int) -> int:
        """Return the length at which to cut off a branch whose fate is open at `step`."""
        return NEVER if self.plays_to_the_end else step + self.horizon

    def fails(self, row: Row) -> bool:
        """Whether an episode failed. One that ended in an error counts as a failure."""
        if row["outcome"] == "error":
            return True
        if self.below is not None:
            return bool(row["return"] < self.below)
        if self.needs_success:
            return not row.get("success")
        return row.get(ENDING) not in (GOAL, *self.good_endings)  # The run may never reach it.
