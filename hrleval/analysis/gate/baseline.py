"""Finds the runs that `report.baseline` means, when it names a checkpoint or a stored run."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hrleval.analysis.statistics.comparisons import baseline_of
from hrleval.analysis.study.arrangement import arrange
from hrleval.analysis.study.factors import value_text
from hrleval.analysis.study.runs import find_runs, folders_of, join_shards, load_runs
from hrleval.analysis.study.selection import filtered
from hrleval.analysis.study.settings import ReportSettings
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.identity import agent_content
from hrleval.evaluation.manifest import Manifest

STORED = "baseline"
"""The name under which a stored run is compared."""


class SelectedRuns(NamedTuple):
    """The runs that a report is about."""

    results: list[Result]
    settings: ReportSettings
    """The report's settings, in which `baseline` is the name of a contender."""
    notes: list[str]


def select_runs(loaded: Sequence[Result], settings: ReportSettings) -> SelectedRuns:
    """Filter runs, join their shards, and set apart the baseline.

    A contender's name comes first, then a checkpoint's, and then a folder of stored runs. A name
    that is none of these is left for the report to refuse.
    """
    results, notes = join_shards(filtered(loaded, settings.filter))
    wanted = value_text(settings.baseline)
    if not wanted or _names_contender(results, settings):
        return SelectedRuns(results, settings, notes)
    if path := _checkpoint_named(wanted, results):
        names = _file_names(results)
        results = _labelled(results, names)
        return SelectedRuns(results, dataclasses.replace(settings, baseline=names[path]), notes)
    if not (stored := _stored_runs(wanted, results, settings)):
        return SelectedRuns(results, settings, notes)

    places = _places(stored)
    others = [result for result in results if places.isdisjoint(_places([result]))]
    if len({agent_content(result.manifest) for result in stored}) == 1:
        others = _labelled(others, _file_names(others))
    results = [*(with_method(result, STORED) for result in stored), *others]
    return SelectedRuns(results, dataclasses.replace(settings, baseline=STORED), notes)


def with_method(result: Result, method: str) -> Result:
    """Return a run under another `method` label. Its folder is not changed."""
    config = result.manifest.config | {"method": method}
    return dataclasses.replace(result, manifest=dataclasses.replace(result.manifest, config=config))


def _names_contender(results: Sequence[Result], settings: ReportSettings) -> bool:
    with suppress(UserError):
        return baseline_of(arrange(results, settings)) is not None
    return False


def checkpoint_of(manifest: Manifest) -> Path | None:
    """Return the path of a run's checkpoint, as it was typed if it was."""
    file, typed = (
        manifest.files.get("checkpoint"),
        manifest.config.get("agent", {}).get("checkpoint"),
    )
    return Path(typed or file["path"]) if file else None


def may_name(wanted: str, checkpoint: Path) -> bool:
    """Whether `report.baseline=wanted` fits a checkpoint's file or its folder."""
    return _names_file(wanted, checkpoint) or _ends_in(checkpoint.parent, wanted)


def _names_file(wanted: str, path: Path) -> bool:
    return _ends_in(path, wanted) or _ends_in(path.with_suffix(""), wanted)


def _ends_in(path: Path, wanted: str) -> bool:
    ending = Path(wanted).expanduser().parts
    return bool(ending and path.name) and path.absolute().parts[-len(ending) :] == ending


def _checkpoint_named(wanted: str, results: Sequence[Result]) -> Path | None:
    """Return the checkpoint whose path ends in `wanted`, or else whose folder does."""
    paths = {path for result in results if (path := checkpoint_of(result.manifest))}
    matches = [path for path in paths if _names_file(wanted, path)]
    if not (matches or find_runs([Path(wanted).expanduser()])):
        matches = [path for path in paths if may_name(wanted, path)]
    if len(matches) > 1:
        choices = ", ".join(sorted(map(str, matches)))
        raise UserError(f"report.baseline '{wanted}' could be any of: {choices}")
    return matches[0] if matches else None


def _file_names(results: Sequence[Result]) -> dict[Path, str]:
    """Name each checkpoint by its path, without the folder that all of them share."""
    paths = {path for result in results if (path := checkpoint_of(result.manifest))}
    shared = os.path.commonpath([path.absolute().parent for path in paths] or [Path()])
    return {path: str(path.absolute().relative_to(shared)) for path in paths}


def _labelled(results: Sequence[Result], names: Mapping[Path, str]) -> list[Result]:
    """Make each checkpoint a contender of its own, as the baseline is one checkpoint too.

    Two checkpoints that record the same method would otherwise be pooled as one contender.
    """
    return [
        with_method(result, names[path]) if (path := checkpoint_of(result.manifest)) else result
        for result in results
    ]


def _places(results: Sequence[Result]) -> set[Path]:
    return {folder.resolve() for result in results for folder in folders_of(result)}


def _stored_runs(wanted: str, results: Sequence[Result], settings: ReportSettings) -> list[Result]:
    """Return the runs in the folder `wanted`, which must all be of one contender."""
    if not (folders := find_runs([Path(wanted).expanduser()])):
        return []
    loaded, unread = load_runs(folders)
    if unread or not loaded:
        raise UserError(f"report.baseline '{wanted}': {' '.join(unread) or 'it has no evaluation'}")
    stored, _ = join_shards(filtered(loaded, settings.filter))
    study = arrange(stored, ReportSettings(metric=settings.metric))
    contenders = list(dict.fromkeys(group.contender for group in study.groups))
    if len(contenders) > 1:
        raise UserError(
            f"report.baseline '{wanted}' holds several contenders ({', '.join(contenders)}); "
            f"name the folder of one, such as report.baseline={stored[0].folder}"
        )
    is_stopped = any("ceiling" in result.summary for result in stored)
    if settings.is_gate and is_stopped and _places(stored).isdisjoint(_places(results)):
        raise UserError(
            f"report.baseline '{wanted}' was stopped early by a gate, so it lacks episodes; "
            "finish it with resume=true report.stop_early=false"
        )
    return stored
