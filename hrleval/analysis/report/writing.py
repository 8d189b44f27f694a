"""Writes a report: the closing tables and verdicts in the terminal, `report.html`, and exports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hrleval.analysis.canvas import Chart
from hrleval.analysis.gate.baseline import select_runs
from hrleval.analysis.report import exports, latex, page
from hrleval.analysis.report.building import BuiltReport, build_report
from hrleval.analysis.report.panels.results import RESULTS
from hrleval.analysis.study.didrive import load_result_files
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.runs import folders_of, load_runs
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import cell_text, counted
from hrleval.analysis.terminal import print_claim, print_first_rows, print_results, print_text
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

    built: BuiltReport
    loaded: list[Result]
    """Every run that was read from the folders."""
    shown: list[Result]
    """Those of them that `report.filter` kept."""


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
    results, settings, missing = select_runs(loaded + imported, settings)
    if len(results) <= _MAX_ROWS:  # First, so that a mistake in the settings does not cost it.
        print_results(results, settings.metric)

    failed = [": ".join(filter(None, ["Failed", label, cause])) for label, cause in failures]
    report = build_report(results, settings, [*failed, *missing])
    print_findings(report)
    report.flaws += unread
    print(f"\nReport: {save_report(report, output)}")
    if settings.style == "paper":
        print(f"For the paper: {output / EXPORTS / exports.PAPER}")
    kept = {folder for result in results for folder in folders_of(result)}
    return WrittenReport(report, loaded, [result for result in loaded if result.folder in kept])


def save_report(report: BuiltReport, output: Path) -> Path:
    """Write the page and the exports into the folder `output`, and return the page's path."""
    refuse_links(output, EXPORTS)
    exports.save(list(report.exhibits.values()), ["comparisons", *report.names], output / EXPORTS)
    study, verdicts = report.study, report.verdicts
    write_whole(output / EXPORTS / "protocol.txt", report.protocol + "\n")
    if study.settings.style == "paper":
        _save_for_paper(report, output)
    clips = page.diagnosis_clips(study)
    videos, recorded = page.worst_videos(study, clips)
    html = page.render(
        title=report.title,
        facts=page.facts_of(study, report.results),
        notes=report.notes,
        metric=study.metric,
        verdicts=verdicts,
        protocol=report.protocol,
        leading=verdicts.every[:_MAX_VERDICTS],
        nothing_compared=_nothing_compared(study),
        comparisons=report.comparisons,
        sections=report.sections,
        clips=clips,
        videos=videos,
        recorded=recorded,
        settings=report.settings,
        shared=page.shared_settings(report.results),
    )
    write_whole(output / PAGE, html)
    return output / PAGE


def _save_for_paper(report: BuiltReport, output: Path) -> None:
    """Write the files that a paper inputs. Their paths are from the folder that holds `report/`."""
    width, folder = report.study.settings.width, f"{EXPORTS}/{exports.PAPER}"
    files = {"protocol": latex.paragraph(report.protocol)}
    for one in report.exhibits.values():
        if isinstance(one.exhibit, Chart):
            path = f"{EXPORTS}/{one.folder}/{one.name}.pdf"
            files[f"figure_{one.name}"] = latex.figure_float(one.exhibit, one.name, path)
        elif one.name == RESULTS:
            files[f"table_{one.name}"] = latex.table_float(one.exhibit, one.name, width)
    files["preview"] = latex.preview(report.title, [f"{folder}/{name}" for name in files], width)
    (output / folder).mkdir(exist_ok=True)
    for name, text in files.items():
        write_whole(output / folder / f"{name}.tex", text)


def print_findings(report: BuiltReport) -> None:
    """Print the panels' tables, the verdicts with which the page leads, and the warnings."""
    study, verdicts, tables, jobs = (
        report.study,
        report.verdicts,
        report.printed,
        len(report.results),
    )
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
    if leading := verdicts.every[:_MAX_VERDICTS]:
        print()
        print_text(f"Verdicts, with the difference in mean {study.metric}", "bold")
        for comparison in leading:
            print_claim(comparison.claim, comparison.evidence, _COLOURS.get(comparison.verdict, ""))
        more = _left_out(len(verdicts.every) - len(leading), "verdict")
        print_text(more + verdicts.note, "dim")
    elif jobs > 1:
        print_text(_nothing_compared(study), "dim")
    # The table of jobs, where there is one, has the flaws.
    _print_notes(report.warnings if jobs <= _MAX_ROWS else report.warnings + report.flaws)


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
