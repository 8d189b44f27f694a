"""Takes a study's groups apart into their interventions in a hierarchy, and all else."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Group, Study
from hrleval.perturbations import levels
from hrleval.trees import leaves

LEVELS = ("high", "low")

_SKILL = "agent.skill"
_AGENT_SETTINGS = {"agent.mask_feats": "high", "agent.interval": "high", _SKILL: "low"}
_STRENGTHS = {"high": "high", "low": "low", "p": "high"}
"""The level that each strength of the perturbations in `levels` acts on."""


class Change(NamedTuple):
    """One setting that intervenes."""

    level: str
    kind: str
    """The perturbation, with its other settings; empty for a setting of the agent's."""
    name: str
    value: str


class Arm(NamedTuple):
    """A group with interventions."""

    group: Group
    agent: str
    """Names what it shares with its base."""
    changes: tuple[Change, ...]
    base: Group | None
    """The same without the changes, if that was run."""


def arms_of(study: Study, groups: Sequence[Group]) -> list[Arm]:
    """A setting that is the same in all of a study's runs is no intervention."""
    keys = list(dict.fromkeys([*study.contender_keys, *study.condition_keys]))
    skills = {group.settings[_SKILL] for group in groups if _SKILL in group.settings}
    changes = {group: tuple(_changes(group, keys, skills)) for group in groups}
    rests = {group: _rest(group, keys) for group in groups}
    bases = {rests[group]: group for group in reversed(groups) if not changes[group]}
    return [
        Arm(group, _name(group, rests[group]), changes[group], bases.get(rests[group]))
        for group in groups
        if changes[group]
    ]


def counterparts(arms: Sequence[Arm]) -> list[tuple[Arm, Arm]]:
    """Arms at the high level alone, each with one at the low level alone to weigh it against.

    The two have the same noise, or are the halves of an arm that changes both levels.
    """
    known = {(arm.base, arm.changes): arm for arm in arms}
    pairs = {}
    for arm in (arm for arm in arms if arm.base):
        high, low = (tuple(c for c in arm.changes if c.level == level) for level in LEVELS)
        if [change.name for change in arm.changes] == ["high"]:
            low = (high[0]._replace(level="low", name="low"),)
        if (above := known.get((arm.base, high))) and (below := known.get((arm.base, low))):
            pairs[above.group, below.group] = above, below
    return list(pairs.values())


def label(changes: Iterable[Change]) -> str:
    """As they would be typed: `interval=10 level_noise high=0.1 low=0.2`."""
    words = []
    for kind, own in itertools.groupby(changes, lambda change: change.kind):
        words += [kind, *(f"{change.name}={change.value}" for change in own)]
    return " ".join(filter(None, words))


def _changes(group: Group, keys: Sequence[str], skills: set[str]) -> Iterator[Change]:
    run = group.settings
    for key, level in _AGENT_SETTINGS.items():
        if key in keys and key in run:
            value = _shortest_end(run[key], skills) if key == _SKILL else _typed(run[key])
            yield Change(level, "", key.removeprefix("agent."), value)
    for part in _intervening_parts(group, keys):
        given = {name: run.get(f"{part}.{name}", "raw") for name in ("options", "entries", "units")}
        details = [f"{name}={_typed(value)}" for name, value in given.items() if value != "raw"]
        for name, level in _STRENGTHS.items():
            if strength := run.get(f"{part}.{name}"):
                yield Change(level, " ".join([run[part], *details]), name, _typed(strength))


def _intervening_parts(group: Group, keys: Sequence[str]) -> list[str]:
    targets = (
        key.removesuffix("._target_")
        for key, value in leaves(group.chosen[0].result.manifest.config)
        if key.endswith("._target_") and str(value).startswith(f"{levels.__name__}.")
    )
    return [part for part in targets if part in map(factors.part_of, keys)]


def _rest(group: Group, keys: Sequence[str]) -> tuple[tuple[str, Any], ...]:
    run, parts = group.settings, _intervening_parts(group, keys)
    others = (k for k in keys if k not in _AGENT_SETTINGS and factors.part_of(k) not in parts)
    return tuple((key, run[key]) for key in others if run.get(key, "none") != "none")


def _name(group: Group, rest: Iterable[tuple[str, Any]]) -> str:
    return factors.label(group.settings, list({"method": None} | dict(rest)))


def _typed(value: Any) -> str:
    return factors.value_text(value).replace('"', "'")


def _shortest_end(path: str, paths: set[str]) -> str:
    """A file's name, with as many of its folders as tell it from the others."""
    parts, others = path.split("/"), [f"/{other}" for other in paths - {path}]
    ends = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
    return next((end for end in ends if not any(o.endswith(f"/{end}") for o in others)), path)
