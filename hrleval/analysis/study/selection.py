"""What the user adds to a study or takes from it: a filter, scores, references and names."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hrleval.analysis.statistics.comparisons import baseline_of
from hrleval.analysis.statistics.robustness import distance
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped, value_text
from hrleval.analysis.study.model import Group, Study
from hrleval.analysis.study.published import read_references, read_scores
from hrleval.analysis.study.reference_scores import benchmark_references
from hrleval.analysis.study.wording import Wording
from hrleval.errors import UserError, unknown
from hrleval.evaluation.folder import Result
from hrleval.trees import leaves


def filtered(results: Sequence[Result], wanted: Mapping[str, Any]) -> list[Result]:
    """The runs that have, for every key, its value or one of its list."""
    settings = factors.settings_of([result.manifest for result in results])
    runs = list(zip(settings, results, strict=True))
    known = {key for run, result in runs for key in (*run, *dict(leaves(result.manifest.config)))}
    for key, value in leaves(wanted):
        if key not in known:
            raise unknown("report.filter key", key, known)
        allowed = [value_text(item) for item in (value if isinstance(value, list) else [value])]
        present = sorted({value_text(run.get(key)) for run, _ in runs})
        runs = [(run, result) for run, result in runs if value_text(run.get(key)) in allowed]
        if not runs:
            choices = ", ".join(text or "null" for text in present)
            raise UserError(f"report.filter leaves no run with {key}={value}; there are: {choices}")
    return [result for _, result in runs]


def with_outside_data(study: Study) -> Study:
    """The study with the reference scores and the published scores that its settings name."""
    settings, envs = study.settings, study.envs
    if settings.references:
        if isinstance(settings.references, Path):
            references = read_references(settings.references, envs)
        else:
            references = benchmark_references(settings.references, envs, study.metric)
        study = dataclasses.replace(study, references=references)
        if lacking := [env for env in envs if env not in study.references]:
            study.notes.append(f"No reference scores, so not normalised: {', '.join(lacking)}.")
    if settings.scores:
        published = _published_groups(study, settings.scores)
        study = dataclasses.replace(study, groups=[*study.groups, *published])
    return study


def with_display_names(study: Study) -> Study:
    """The study with its contenders, environments and conditions called as its report is to."""
    settings = study.settings
    wording = Wording(settings.names, in_words=settings.style == "paper")
    contenders = _distinct(_contender_names(study, wording))
    envs = _distinct({env: wording.name(env) for env in study.envs})
    runs = {group: group.settings | {"env": envs[group.settings["env"]]} for group in study.groups}
    conditions = {}
    for condition, [group, *_] in grouped(study.groups, lambda group: group.condition).items():
        if condition == factors.label(group.settings, study.condition_keys):
            conditions[condition] = wording.condition(runs[group], study.condition_keys)
        else:  # The runs vary no condition, or the scores are from elsewhere.
            conditions[condition] = wording.name(condition)
    _distinct(conditions)
    groups = [
        dataclasses.replace(
            g,
            contender=contenders[g.contender],
            condition=conditions[g.condition],
            settings=runs[g],
        )
        for g in study.groups
    ]
    if (baseline := baseline_of(study)) is not None:
        settings = dataclasses.replace(settings, baseline=contenders[baseline])
    references = {envs[env]: own for env, own in study.references.items() if env in envs}
    return dataclasses.replace(
        study, settings=settings, groups=groups, references=references, wording=wording
    )


def _contender_names(study: Study, wording: Wording) -> dict[str, str]:
    """A name for a method stands alone, unless several contenders are of that method."""
    methods = {group.contender: group.settings.get("method") for group in study.groups}
    counts = Counter(methods.values())
    names = {}
    for contender, method in methods.items():
        alone = wording.given(str(method)) if counts[method] == 1 else None
        names[contender] = wording.given(contender) or alone or wording.name(contender)
    return names


def _distinct(names: dict[str, str]) -> dict[str, str]:
    """Refuse display names that would make two things one."""
    for name, alike in grouped(names, names.__getitem__).items():
        if len(alike) > 1:
            raise UserError(
                f"'{alike[0]}' and '{alike[1]}' would both be called '{name}'; give them different"
                " names in report.names"
            )
    return names


def _faced(study: Study, group: Group) -> factors.Flat:
    """The settings of a group's condition."""
    keys = [*study.condition_keys, *filter(factors.is_perturbation, group.settings)]
    return {key: group.settings.get(key) for key in keys if key not in study.contender_keys}


def _published_groups(study: Study, path: Path) -> list[Group]:
    """Each stands in its environment's unperturbed condition, named after the file."""
    envs = study.envs
    scores = read_scores(path, envs, study.metric)
    others = sorted({score.env for score in scores} - set(envs))
    if all(score.env in others for score in scores):
        raise UserError(f"'{path}' has no score for {', '.join(envs)}; spell the name as that is")
    if others:
        study.notes.append(f"Left out of '{path.name}', for want of runs: {', '.join(others)}.")
    groups = []
    kept = (score for score in scores if score.env in envs)
    for (method, env), runs in grouped(kept, lambda score: (score.method, score.env)).items():
        hosts = [g for g in study.groups if g.settings["env"] == env and not distance(study, g)]
        condition = hosts[0].condition if hosts else f"{env} as published"
        settings = _faced(study, hosts[0]) if hosts else {}
        values = {i: pd.Series([run.score]) for i, run in enumerate(runs)}
        settings |= {"env": env, "method": method}
        name = f"{method} ({path.stem})"
        groups.append(Group(name, condition, settings, values, spread=runs[0].spread))
    return groups
