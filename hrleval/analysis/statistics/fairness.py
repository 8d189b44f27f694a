"""Remarks on a comparison that is not like for like, or that rests on flawed runs."""

from collections.abc import Sequence

import numpy as np

from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Group
from hrleval.trees import leaves

_SAME_BUDGET = 1.1
"""Training budgets within this ratio count as equal, since learners round them to a rollout."""


def caveats(pairs: Sequence[tuple[Group, Group]]) -> list[str]:
    """The reasons for care in a verdict that rests on these pairs of groups, one for each task."""
    groups = [group for pair in pairs for group in pair]
    ours, theirs = (sum(group.errors for group in side) for side in zip(*pairs, strict=True))
    remarks = []
    if ours or theirs:
        remarks.append(f"episodes that ended in an error: {ours:,} against {theirs:,}")
    elif not all(group.is_complete for group in groups):
        remarks.append("rests on incomplete runs")
    if any(group.stopped_after for group in groups):
        remarks.append("a gate stopped the runs early, so the interval is widened")
    if not all(group.is_repeatable for group in groups):
        remarks.append("episodes are not repeatable")
    for a, b in pairs:
        if a.contender != b.contender:
            remarks += _unequal_training(a, b)
            if _in_agent_units(a.settings):
                remarks.append("noise is in each agent's own units, so they faced different noise")
        if a.settings.get("physics") != b.settings.get("physics"):
            remarks.append("their physics back ends differ, so episodes share only their start")
    # Tasks that give one remark with other figures each would make the verdict unreadable.
    by_kind = factors.grouped(remarks, lambda remark: remark.partition(":")[0])
    return [alike[0] + ", among others" * (len(set(alike)) > 1) for alike in by_kind.values()]


def is_same_budget(steps: Sequence[float]) -> bool:
    """Whether these numbers of training steps count as equal."""
    return max(steps) <= _SAME_BUDGET * min(steps)


def _unequal_training(a: Group, b: Group) -> list[str]:
    """The ways in which, by their checkpoints' own record, the two were not trained alike."""
    remarks = [
        f"{group.contender} was selected on routes of this test"
        for group in (a, b)
        if any(entry.result.manifest.selected_on_test for entry in group.chosen)
    ]
    ours, theirs = _budget(a), _budget(b)
    if ours and theirs and not is_same_budget([ours, theirs]):
        remarks.append(f"unequal training budgets: {ours:,} against {theirs:,} steps")
    for name, described in {"training rewards": _reward, "learners": _learner}.items():
        one, other = described(_training(a)), described(_training(b))
        if one and other and one != other:
            remarks.append(f"different {name}: {one} against {other}")
    return remarks


def _budget(group: Group) -> int:
    """The median over the group's runs of their last `train_step`, or 0 if they do not say."""
    runs = factors.grouped(group.entries, lambda entry: entry.settings.get("train_seed")).values()
    steps = [max(entry.step for entry in run) for run in runs]
    return int(np.median(steps)) if steps and min(steps) > 0 else 0


def _training(group: Group) -> factors.Flat:
    """The recorded settings of training on the task. A skill is learnt apart from the task."""
    recorded = group.chosen[0].result.manifest.training if group.chosen else {}
    return {key: value for key, value in leaves(recorded) if factors.root(key) != "skill"}


def _reward(training: factors.Flat) -> str:
    """The shaping terms, which are the numbers named `..._reward` or `..._penalty`."""
    terms = [
        f"{key.rpartition('.')[2]}={factors.value_text(value)}"
        for key, value in sorted(training.items())
        if key.endswith(("_reward", "_penalty")) and factors.is_number(value) and value
    ]
    return " ".join(terms) or ("the task's own" if training else "")


def _learner(training: factors.Flat) -> str:
    """The setting named `learner`, or else the only learner that has settings."""
    named = {str(value) for key, value in training.items() if key.rpartition(".")[2] == "learner"}
    named = named or {"ppo", "sac"} & {part for key in training for part in key.split(".")}
    return named.pop() if len(named) == 1 else ""


def _in_agent_units(run: factors.Flat) -> bool:
    active = {factors.part_of(key) for key, value in factors.strengths(run).items() if value}
    return any(run.get(f"{part}.units") == "agent" for part in active)
