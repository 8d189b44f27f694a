"""The paragraph that says how the scores were got. It states only what the runs record."""

from collections.abc import Iterator, Sequence

from hrleval.analysis.report.panels.results import interval_bases
from hrleval.analysis.statistics.bootstrap import RESAMPLES
from hrleval.analysis.statistics.comparisons import Verdicts
from hrleval.analysis.statistics.suite import normalisation
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import grouped
from hrleval.analysis.study.model import Entry, Group, Study
from hrleval.analysis.study.wording import listed, span_of
from hrleval.analysis.tables import counted

_MAX_NAMED = 8
_ACTIONS = {True: "deterministic", False: "sampled", None: "of a mode that is not recorded"}
_PACKAGES = {"python": "Python", "torch": "PyTorch", "numpy": "NumPy", "gymnasium": "Gymnasium"}


def protocol(study: Study, verdicts: Verdicts) -> str:
    """Who played what, and how it was scored and compared; empty if nothing was scored."""
    played = [group for group in study.groups if group.chosen]
    entries = [entry for group in played for entry in group.chosen]
    sentences: list[str] = []
    if played:
        sentences += [_subjects(played), *_checkpoints(study, played), *_episodes(entries)]
        sentences += [_actions(played), *_perturbations(study, entries), *_flaws(played)]
    if others := _unique([group.contender for group in study.groups if not group.chosen]):
        sentences.append(f"The scores of {_some(others, 'method')} were given, and not played.")
    if study.groups:
        sentences += _statistics(study, verdicts)
    return " ".join([*sentences, *_software(entries)])


def _subjects(groups: Sequence[Group]) -> str:
    """An environment keeps its id beside its display name, since the id has its version."""
    ids = {group.settings["env"]: group.chosen[0].settings["env"] for group in groups}
    envs = [name if name == own else f"{name} ({own})" for name, own in ids.items()]
    who = _some(_unique([group.contender for group in groups]), "method")
    return f"We evaluated {who} on {_some(envs, 'environment')}."


def _checkpoints(study: Study, groups: Sequence[Group]) -> Iterator[str]:
    counts = [len(group.runs) for group in groups]
    if max(counts) == 1:
        yield "Each result is of one checkpoint, and says nothing of other training runs."
    else:
        seeds = {seed for group in groups for seed in group.runs}
        which = ""
        if None not in seeds and len(seeds) <= _MAX_NAMED:
            which = f" (training seeds {listed(map(str, sorted(seeds)))})"
        yield f"Each result is over {span_of(counts)} training runs{which}."
    chosen = [entry for group in groups for entry in group.chosen]
    steps = [entry.step for entry in chosen]
    when = f", after {span_of(steps)} training steps" if min(steps) >= 0 else ""
    if all(len(group.entries) == len(group.chosen) for group in groups):
        yield f"One checkpoint of each training run was evaluated{when}."
    elif study.settings.checkpoint == "last":
        yield f"A training run is represented by its last checkpoint{when}."
    else:
        yield (
            f"A training run is represented by its best checkpoint{when}, which was chosen on half"
            " of the episodes and scored on the other half."
        )
    if any(entry.result.manifest.selected_on_test for entry in chosen):
        yield "Some checkpoints were selected on routes of this test."


def _episodes(entries: Sequence[Entry]) -> Iterator[str]:
    configs = [run.manifest.config for entry in entries for run in entry.sources]
    seeds = {config.get("seed") for config in configs}
    source = ""
    if all(config.get("episode_seeds") for config in configs):
        source = ", whose seeds were given as a list"
    elif None not in seeds and not any(config.get("episode_seeds") for config in configs):
        named = _some(sorted(map(str, seeds), key=int), "value")
        source = f", drawn from evaluation seed{'s' * (len(seeds) > 1)} {named}"
    counts = [len(entry.scores) for entry in entries]
    yield f"A checkpoint is scored on {span_of(counts)} episode{'s' * (max(counts) > 1)}{source}."

    by_env = grouped(entries, lambda entry: entry.settings["env"]).values()
    if len(entries) > len(by_env):
        lists = [{frozenset([*e.scores.index, *e.failed]) for e in own} for own in by_env]
        are_same = all(len(own) == 1 for own in lists)
        yield f"Within an environment, {'all' if are_same else 'not all'} played the same episodes."
    if all(limits := [entry.settings.get("max_steps") or 0 for entry in entries]):
        yield f"An episode lasts at most {span_of(limits)} steps."
    if any(config.get("precision") for config in configs):
        yield "Play stopped once a score had reached a set precision."


def _actions(groups: Sequence[Group]) -> str:
    modes: dict[str, list[str]] = {}
    for group in groups:
        for entry in group.chosen:
            mode = _ACTIONS.get(entry.settings.get("agent.deterministic"), _ACTIONS[None])
            modes.setdefault(mode, []).append(group.contender)
    if len(modes) == 1:
        return f"Actions were {next(iter(modes))}."
    each = [f"{mode} for {_some(_unique(names), 'method')}" for mode, names in modes.items()]
    return f"Actions were {'; '.join(each)}."


def _perturbations(study: Study, entries: Sequence[Entry]) -> Iterator[str]:
    """Each number of a perturbation with its values, or its name if it has no number."""
    values: dict[str, set[float]] = {}
    for run in (entry.settings for entry in entries):
        keys = [key for key in run if factors.is_perturbation(key)]
        numbers = [key for key in keys if factors.is_number(run[key])]
        for key in numbers:
            values.setdefault(study.wording.setting(key, run), set()).add(run[key])
        bare = {factors.part_of(key) for key in keys} - {factors.part_of(key) for key in numbers}
        for name in study.wording.phrases(run, [part for part in bare if run[part] != "none"]):
            values.setdefault(name, set())
    if values:
        each = [
            f"{name} {listed(map(factors.value_text, sorted(own)))}" for name, own in values.items()
        ]
        yield f"The perturbations were {'; '.join(map(str.strip, each))}."


def _flaws(groups: Sequence[Group]) -> Iterator[str]:
    if errors := sum(group.errors for group in groups):
        yield (
            f"{counted(errors, 'episode')} ended in an error; a mean leaves such episodes out, and"
            " they count against their method wherever methods are compared."
        )
    elif not all(group.is_complete for group in groups):
        yield "Some evaluations did not finish."
    if any(group.stopped_after for group in groups):
        yield "A sequential test stopped some evaluations early, and verdicts are widened for that."


def _statistics(study: Study, verdicts: Verdicts) -> Iterator[str]:
    bases = interval_bases(study)
    intervals = f" with a 95% interval ({bases})" if bases else ""
    yield f"We report the mean {study.wording.setting(study.metric, {})}{intervals}."
    if any(group.estimate.method == "two-way t" for group in study.groups):
        yield "The two-way t treats both the training runs and their shared episodes as random."
    if verdicts.suites:
        yield normalisation(study)
        yield (
            "Aggregates across tasks are those of Agarwal et al. (2021), with intervals from"
            f" {RESAMPLES:,} stratified bootstrap resamples of the runs, widened for their small"
            " number."
        )
    if verdicts.every:
        tests = listed(_unique([one.difference.estimate.method for one in verdicts.every]), "or")
        across = ", and across tasks in mean normalised score" if verdicts.across_tasks else ""
        yield f"A verdict rests on the {tests} interval of a difference in means{across}."
        yield verdicts.levels


def _software(entries: Sequence[Entry]) -> Iterator[str]:
    versions: dict[str, list[str]] = {}
    for run in (run for entry in entries for run in entry.sources):
        for package, version in run.manifest.versions.items():
            versions.setdefault(_PACKAGES.get(package, package), []).append(version)
    if versions:
        each = [f"{package} {' or '.join(_unique(own))}" for package, own in versions.items()]
        yield f"The software was {listed(each)}."


def _unique(texts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _some(names: Sequence[str], noun: str) -> str:
    """The names, or their count if a sentence cannot hold them all."""
    return listed(names) if len(names) <= _MAX_NAMED else counted(len(names), noun)
