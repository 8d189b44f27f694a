"""Remarks on a comparison that is not like for like, or that rests on flawed runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Group
from hrleval.evaluation.manifest import Manifest
from hrleval.trees import leaves

_SAME_BUDGET = 1.1
"""Training budgets within this ratio count as equal, since learners round them to a rollout."""
_MOST_TERMS = 4


class _Training(NamedTuple):
    """How a checkpoint was trained. A field is `None` if its files do not say."""

    learner: str | None
    reward: Mapping[str, str] | None
    skill: str | None
    """The steps of pre-training, in words."""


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
    one, other = _training_of_all(a), _training_of_all(b)
    if one.reward is not None and other.reward is not None and one.reward != other.reward:
        rewards = _own_terms(one.reward, other.reward), _own_terms(other.reward, one.reward)
        remarks.append("different training rewards: {} against {}".format(*rewards))
    is_evident = (a.contender, b.contender) == (one.learner, other.learner)
    if one.learner and other.learner and one.learner != other.learner and not is_evident:
        remarks.append(f"different learners: {one.learner} against {other.learner}")
    if one.skill and other.skill and one.skill != other.skill:
        remarks.append(f"unequal pre-training of a skill: {one.skill} against {other.skill}")
    return remarks


def _budget(group: Group) -> int:
    """The median over the group's runs of their last `train_step`, or 0 if they do not say."""
    runs = factors.grouped(group.entries, lambda entry: entry.settings.get("train_seed")).values()
    steps = [max(entry.step for entry in run) for run in runs]
    return int(np.median(steps)) if steps and min(steps) > 0 else 0


def _training_of_all(group: Group) -> _Training:
    """How a contender's runs were trained. Where they differ, a value lists each, as `1 or 9`."""

    def either(values: Iterable[str | None]) -> str:
        return " or ".join(sorted({value for value in values if value}))

    runs = [_training(entry.result.manifest) for entry in group.chosen]
    rewards = [run.reward for run in runs if run.reward is not None]
    names = {name for reward in rewards for name in reward}
    terms = {name: either(reward.get(name, "none") for reward in rewards) for name in names}
    learner, skill = either(run.learner for run in runs), either(run.skill for run in runs)
    return _Training(learner or None, terms if rewards else None, skill or None)


def _training(manifest: Manifest) -> _Training:
    """Read the settings in one of hrleval's checkpoints, or else what another library recorded."""
    if not manifest.training:
        return _Training(manifest.learner, manifest.reward_terms, manifest.learner and "none")
    recorded = dict(leaves(manifest.training))
    on_task = {key: value for key, value in recorded.items() if factors.root(key) != "skill"}
    reward = {
        key.rpartition(".")[2]: factors.value_text(value)
        for key, value in on_task.items()
        if key.endswith(("_reward", "_penalty")) and factors.is_number(value) and value
    }
    skill: str | None = "none"
    if steps := recorded.get("skill.sac.steps"):
        skill = f"{steps:,} steps"
    elif "high_level" in manifest.training:
        skill = None  # A skill that came from the original code's file has no record.
    return _Training(_learner(on_task), reward, skill)


def _learner(training: factors.Flat) -> str | None:
    """The setting named `learner`, or else the only learner that has settings."""
    named = {str(value) for key, value in training.items() if key.rpartition(".")[2] == "learner"}
    named = named or {"ppo", "sac"} & {part for key in training for part in key.split(".")}
    return named.pop() if len(named) == 1 else None


def _own_terms(reward: Mapping[str, str], other: Mapping[str, str]) -> str:
    """The terms of a reward that `other` does not share. A robot's may have dozens in all."""
    terms = [f"{name}={value}" for name, value in sorted(reward.items() - other.items())]
    if len(terms) > _MOST_TERMS:
        terms[_MOST_TERMS:] = [f"and {len(terms) - _MOST_TERMS} more"]
    return " ".join(terms) or ("no such term" if reward else "the task's own")


def _in_agent_units(run: factors.Flat) -> bool:
    active = {factors.part_of(key) for key, value in factors.strengths(run).items() if value}
    return any(run.get(f"{part}.units") == "agent" for part in active)
