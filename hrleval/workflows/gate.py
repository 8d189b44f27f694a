"""Plays a gate's jobs only until its answer is sure, and gives that answer."""

from collections.abc import Sequence

from hrleval.analysis.gate.baseline import select_runs
from hrleval.analysis.gate.decision import GateDecision, decide
from hrleval.analysis.report.building import study_of_runs
from hrleval.analysis.study.settings import ReportSettings
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.looks import LAST, Look


def judge(
    loaded: Sequence[Result], settings: ReportSettings, problems: Sequence[str] = ()
) -> GateDecision:
    """Judge runs by the gate of `settings`. `problems` keep it from passing, as failed jobs do."""
    if not loaded:
        return GateDecision(problems=[*problems, "found no evaluation that can be read"])
    try:
        results, settings, _ = select_runs(loaded, settings)
        return decide(study_of_runs(results, settings), results, problems)
    except UserError as error:
        return GateDecision(problems=[*problems, str(error)])


def next_look(
    look: Look, results: Sequence[Result], settings: ReportSettings, any_failed: bool = False
) -> Look | None:
    """Return what the jobs are to do after `look`, which gave these runs; `None` ends the gate."""
    if look.is_closing:
        return None
    stops = [result.summary["look"] for result in results if "look" in result.summary]
    if any_failed or not stops:
        return Look(look.number, is_closing=True)
    if min(stops) < max(stops):  # A resumed sweep: all catch up with the job that got furthest.
        return Look(max(stops))
    decision = judge(results, settings)
    if decision.status != "undecided":
        return Look(look.number, is_closing=True)
    may_stop_early = any(check.is_sequential for check in decision.checks)
    return Look(max(stops) + 1 if may_stop_early else LAST)
