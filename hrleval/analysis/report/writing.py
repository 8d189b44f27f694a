"""Writes a report: the closing tables and verdicts in the terminal, `report.html`, and exports."""

import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import matplotlib

from hrleval.analysis.canvas import STYLE, Chart, Palette
from hrleval.analysis.panel import Panel, PanelContext
from hrleval.analysis.report import exports, page
from hrleval.analysis.report.exports import Exported
from hrleval.analysis.report.panels import BUILT_IN
from hrleval.analysis.statistics.comparisons import Verdicts, compare
from hrleval.analysis.study.arrangement import arrange
from hrleval.analysis.study.didrive import load_result_files
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.runs import folders_of, join_shards, load_runs
from hrleval.analysis.study.selection import filtered, with_outside_data
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import Table, cell_text, counted, shortfall
from hrleval.analysis.terminal import (
    cautions_on,
    print_claim,
    print_first_rows,
    print_results,
    print_text,
)
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.io.files import refuse_links, write_whole

PAGE = "report.html"
EXPORTS = "report"

_MAX_ROWS = 40
_MAX_VERDICTS = 12
_COLOURS = {"better": "green", "worse": "red"}
_FOLDED = ("ranking", "across_tasks", "robustness")
"""These tables would be too wide for a terminal with the columns that repeat one text."""


@dataclass(frozen=True)
class WrittenReport:
    """What a report found, for a caller that publishes it or acts on it."""

    title: str
    study: Study
    verdicts: Verdicts
    loaded: list[Result]
    """Every run that was read from the folders."""
    shown: list[Result]
    """Those of them that `report.filter` kept."""
    failed_panels: list[str]
    """The cause, for each of the user's panels that raised an error."""


@dataclass
class _Drawn:
    """What the panels made."""

    sections: dict[str, list[Exported]] = field(default_factory=dict)
    printed: dict[str, Table] = field(default_factory=dict)
    """The tables for the terminal, by name."""
    names: list[str] = field(default_factory=list)
    """The file name of every exhibit, also of those that came out empty."""
    failures: list[str] = field(default_factory=list)


def write_report(
    folders: Sequence[Path],
    failures: Sequence[tuple[str, str]],
    settings: ReportSettings,
    output: Path,
    files: Sequence[Path] = (),
) -> WrittenReport:
    """Report on these run folders, failed jobs (label, cause) and DI-drive's result files."""
    refuse_links(output, EXPORTS)
    loaded, unread = load_runs(folders)
    imported, skipped = load_result_files(files)
    _print_notes(unread := unread + skipped)
    if not (loaded or imported):
        raise UserError("found no evaluation that can be read")
    results, missing = join_shards(filtered(loaded + imported, settings.filter))
    are_few = len(results) <= _MAX_ROWS
    if are_few:  # First, so that a mistake in the settings does not cost the table.
        print_results(results, settings.metric)

    study = with_outside_data(arrange(results, settings))
    verdicts = compare(study)
    palette = Palette(group.contender for ranked in study.rankings.values() for group in ranked)
    context = PanelContext(study, verdicts, palette, results)
    drawn = _draw_panels(context)

    failed = [": ".join(filter(None, ["Failed", label, cause])) for label, cause in failures]
    warnings = list(dict.fromkeys([*failed, *missing, *study.notes]))
    flaws = [*_incomplete(results), *cautions_on(results, study.metric)]
    _print_findings(study, verdicts, drawn.printed, jobs=len(results))
    _print_notes(warnings if are_few else warnings + flaws)  # The table of jobs has the flaws.

    title = settings.title or page.title_of(study)
    notes = [*drawn.failures, *warnings, *flaws, *unread]
    _write_files(output, title, notes, context, drawn)
    print(f"\nReport: {output / PAGE}")
    kept = {folder for result in results for folder in folders_of(result)}
    shown = [result for result in loaded if result.folder in kept]
    return WrittenReport(title, study, verdicts, loaded, shown, drawn.failures)


def _draw_panels(context: PanelContext) -> _Drawn:
    drawn = _Drawn()
    with matplotlib.rc_context(STYLE):
        for panel in BUILT_IN:
            _draw_panel(panel, context, drawn)
        for key, panel in context.study.settings.panels.items():
            try:
                _draw_panel(panel, context, drawn, key)
            except Exception as error:  # A mistake in one panel must not cost the whole report.
                drawn.failures.append(f"The panel '{key}' failed: {_cause(error)}")
    return drawn


def _draw_panel(panel: Panel, context: PanelContext, drawn: _Drawn, users_key: str = "") -> None:
    """Add one panel's exhibits to `drawn`. `users_key` is its key under `report.panels`."""
    exhibits = panel.draw(context) or {}
    if not isinstance(exhibits, Mapping):
        raise UserError("draw must return a dictionary of tables and charts, by name")
    for name, exhibit in exhibits.items():
        if not isinstance(exhibit, Table | Chart | None):
            raise UserError(f"'{name}' is a {type(exhibit).__name__}, not a Table or a Chart")
        file_name = _file_name(str(name), users_key)
        drawn.names.append(file_name)
        if exhibit is None or (isinstance(exhibit, Table) and not exhibit.rows):
            continue
        drawn.sections.setdefault(panel.section, []).append(exports.export(file_name, exhibit))
        if isinstance(exhibit, Table) and any(fnmatchcase(name, own) for own in panel.printed):
            drawn.printed[file_name] = exhibit


def _file_name(name: str, users_key: str) -> str:
    if users_key:
        words = dict.fromkeys([users_key, name])
        return exports.USERS_PREFIX + re.sub(r"\W", "_", "_".join(words))
    # Figures have a folder of their own, so these two keep the names of their tables.
    return {"ranking_chart": "ranking", "robustness_chart": "robustness"}.get(name, name)


def _cause(error: Exception) -> str:
    """An error in one line, with the place in the panel's own code at which it arose."""
    if isinstance(error, UserError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in frames if frame.name == "draw"), frames[-1])
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"


def _write_files(
    output: Path,
    title: str,
    notes: Sequence[str],
    context: PanelContext,
    drawn: _Drawn,
) -> None:
    study, verdicts, results = context.study, context.verdicts, context.results
    comparisons = exports.export("comparisons", page.comparisons_table(study, verdicts))
    settings = exports.export("settings", page.settings_table(results))
    exported = [one for section in drawn.sections.values() for one in section]
    exported += [settings, comparisons] if verdicts.comparisons else [settings]
    exports.save(exported, ["comparisons", *drawn.names], output / EXPORTS)
    videos, recorded = page.worst_videos(study)
    html = page.render(
        title=title,
        facts=page.facts_of(study, results),
        notes=notes,
        metric=study.metric,
        verdicts=verdicts,
        leading=verdicts.comparisons[:_MAX_VERDICTS],
        nothing_compared=_nothing_compared(study),
        comparisons=comparisons,
        sections=drawn.sections,
        videos=videos,
        recorded=recorded,
        settings=settings,
        shared=page.shared_settings(results),
    )
    write_whole(output / PAGE, html)


def _print_findings(
    study: Study, verdicts: Verdicts, tables: Mapping[str, Table], jobs: int
) -> None:
    """Print the panels' tables, and then the verdicts with which the page leads."""
    has_errors = any(group.errors for group in study.groups)
    jobs_say_it = len(study.groups) == jobs <= _MAX_ROWS and not (study.references or has_errors)
    for name, table in tables.items():
        is_redundant = (
            (name == "ranking" and jobs_say_it)
            or (name == "references" and not study.references)
            or (name == "interventions" and "levels" in tables)
        )
        if not is_redundant:
            print_first_rows(table.folded() if name in _FOLDED else table, _MAX_ROWS, "The report")
    if leading := verdicts.comparisons[:_MAX_VERDICTS]:
        print()
        print_text(f"Verdicts, with the difference in mean {study.metric}", "bold")
        for comparison in leading:
            print_claim(comparison.claim, comparison.evidence, _COLOURS.get(comparison.verdict, ""))
        more = _left_out(len(verdicts.comparisons) - len(leading), "verdict")
        print_text(more + verdicts.note, "dim")
    elif jobs > 1:
        print_text(_nothing_compared(study), "dim")


def _left_out(count: int, noun: str) -> str:
    return f"The report has {counted(count, f'more {noun}')}. " if count > 0 else ""


def _print_notes(notes: Sequence[str]) -> None:
    for note in notes[:_MAX_ROWS]:
        print_text(note, "yellow")
    print_text(_left_out(len(notes) - _MAX_ROWS, "note"), "yellow")


def _nothing_compared(study: Study) -> str:
    played = [group for group in study.groups if group.chosen]
    if len(played) != 1:
        return "Nothing is compared, as no two contenders share a condition; see report.group_by."
    [group] = played
    score = f"{study.metric} of {cell_text(group.estimate)}"
    said = f"{group.contender} has a mean {score} on {group.settings['env']} (95%, {group.basis})."
    if len(group.entries) > 1:
        said += " To compare its checkpoints, add report.group_by=agent.checkpoint."
    return said


def _incomplete(results: Sequence[Result]) -> list[str]:
    return [
        f"Incomplete: '{result.folder}' has {lacking}. {result.manifest.error or ''}".strip()
        for result in results
        if (lacking := shortfall(result))
    ]
