"""A gate's answer, from all of its checks. Runs that are not whole can never pass it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from hrleval.analysis.gate.checks import Check, against_baseline, against_floor
from hrleval.analysis.statistics.comparisons import baseline_of
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.tables import counted, shortfall
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result

Status: TypeAlias = Literal["passed", "failed", "undecided", "error"]


@dataclass(frozen=True)
class GateDecision:
    """What a gate found."""

    checks: Sequence[Check] = ()
    problems: Sequence[str] = ()
    """Why the runs cannot be judged. There are no checks then."""
    episodes: int = 0
    """The number of episodes that the contenders played, all together."""
    ceiling: int = 0
    """The number that they would have played without stopping early."""

    @property
    def status(self) -> Status:
        """`undecided` means that the runs were stopped before this gate's answer was sure."""
        outcomes = {check.outcome for check in self.checks}
        if self.problems or not outcomes:
            return "error"
        if "failed" in outcomes:
            return "failed"
        return "undecided" if "undecided" in outcomes else "passed"


def decide(study: Study, results: Sequence[Result], problems: Sequence[str] = ()) -> GateDecision:
    """Judge a study of these runs. `problems` are known already, such as jobs that failed."""
    if problems := [*problems, *_flaws(study, results)]:
        return GateDecision(problems=problems)
    try:
        name = baseline_of(study)
        # Published scores beside the runs are there to be read, and are not on trial.
        judged = [g for g in study.groups if g.contender != name and (g.chosen or not results)]
        if not judged:
            raise UserError(f"there is no contender but the baseline, {name}; add one")
        pairs = _with_baselines(study, judged, name) if study.settings.fail_if else []
        floors = study.settings.require
        count = len(pairs) + len(judged) * len(floors)
        checks = [against_baseline(study, group, baseline, count) for group, baseline in pairs]
        for group in judged:
            checks += [against_floor(study, group, *floor, count) for floor in floors.items()]
    except UserError as error:
        return GateDecision(problems=[str(error)])
    entries = [entry for group in judged for entry in group.chosen]
    played = sum(len(entry.result.episodes) for entry in entries)
    return GateDecision(checks, episodes=played, ceiling=sum(entry.ceiling for entry in entries))


def _flaws(study: Study, results: Sequence[Result]) -> Iterator[str]:
    """Describe each run that lacks a score for any of its episodes."""
    runs, keys = factors.factors_of([result.manifest for result in results])
    for run, result in zip(runs, results, strict=True):
        name = factors.label(run, keys) or run["method"]
        scores = result.episodes.get(study.metric)
        if lacking := shortfall(result):
            yield f"{name} has {lacking}"
        elif scores is None or not scores.astype(float).abs().lt(float("inf")).all():
            yield f"{name} has episodes without a {study.metric}"


def _with_baselines(
    study: Study, judged: Sequence[Group], name: str | None
) -> list[tuple[Group, Group]]:
    """Pair each group with the baseline's, which must have faced the same test."""
    baselines = {group.condition: group for group in study.groups if group.contender == name}
    for contender, groups in grouped(judged, lambda group: group.contender).items():
        conditions = {group.condition for group in groups}
        if conditions != baselines.keys():
            raise UserError(
                f"{contender} and {name} did not play under the same conditions: "
                f"{_listed(conditions - baselines.keys())} against "
                f"{_listed(baselines.keys() - conditions)}"
            )
    pairs = [(group, baselines[group.condition]) for group in judged]
    for group, baseline in pairs:
        _require_same_episodes(group, baseline)
    return pairs


def _listed(conditions: set[str]) -> str:
    return "; ".join(sorted(conditions)) or "nothing more"


def _require_same_episodes(group: Group, baseline: Group) -> None:
    """Refuse a baseline that lacks any of a contender's episodes. It may have more."""
    for ours in group.chosen:
        for theirs in baseline.chosen:
            if theirs.ceiling < ours.ceiling:
                raise UserError(
                    f"{baseline.contender} has {counted(theirs.ceiling, 'episode')} at "
                    f"{group.condition}, and {group.contender} is to play {ours.ceiling:,}; "
                    f"set episodes={theirs.ceiling}, or play the baseline again"
                )
            own, other = (set(entry.result.episodes["seed"]) for entry in (ours, theirs))
            if not (own <= other or (baseline.stopped_after and other <= own)):
                raise UserError(
                    f"{baseline.contender} did not play the same episodes as {group.contender} at "
                    f"{group.condition}; give both the same seed, or the same episode_seeds"
                )
