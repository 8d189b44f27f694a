"""What a report says in the terminal. The page leads with the same verdicts."""

from collections.abc import Mapping, Sequence

from hrleval.analysis.report.panels import Panels
from hrleval.analysis.statistics.comparisons import Comparison, Verdicts
from hrleval.analysis.study.arrangement import Study
from hrleval.analysis.tables import Table, cell_text, counted
from hrleval.analysis.terminal import print_claim, print_first_rows, print_text

MAX_ROWS = 40

_MAX_VERDICTS = 12
_COLOURS = {"better": "green", "worse": "red"}


def print_findings(
    study: Study, verdicts: Verdicts, tables: Mapping[str, Table], by_group: Panels, jobs: int
) -> None:
    names = ["across_tasks", "robustness"]
    if jobs > MAX_ROWS or jobs != len(study.groups) or study.references:
        names.insert(0, "ranking")  # Otherwise it would repeat the table of jobs.
    for table in (tables[name] for name in names if tables[name].rows):
        print_first_rows(table.folded(), MAX_ROWS, "The report")
    if (blame := tables["levels"] if tables["levels"].rows else tables["interventions"]).rows:
        print_first_rows(blame, MAX_ROWS, "The report")
    for panel in by_group.values():
        if isinstance(panel, Table):
            print_first_rows(panel, MAX_ROWS, "The report")
    if first := leading(verdicts):
        print()
        print_text(f"Verdicts, with the difference in mean {study.metric}", "bold")
        for comparison in first:
            print_claim(comparison.claim, comparison.evidence, _COLOURS.get(comparison.verdict, ""))
        more = _left_out(len(verdicts.comparisons) - len(first), "verdict")
        print_text(more + verdicts.note, "dim")
    elif jobs > 1:
        print_text(nothing_compared(study), "dim")


def _left_out(count: int, noun: str) -> str:
    return f"The report has {counted(count, f'more {noun}')}. " if count > 0 else ""


def leading(verdicts: Verdicts) -> Sequence[Comparison]:
    return verdicts.comparisons[:_MAX_VERDICTS]


def print_notes(notes: Sequence[str]) -> None:
    for note in notes[:MAX_ROWS]:
        print_text(note, "yellow")
    print_text(_left_out(len(notes) - MAX_ROWS, "note"), "yellow")


def nothing_compared(study: Study) -> str:
    played = [group for group in study.groups if group.chosen]
    if len(played) != 1:
        return "Nothing is compared, as no two contenders share a condition; see report.group_by."
    [group] = played
    score = f"{study.metric} of {cell_text(group.estimate)}"
    said = f"{group.contender} has a mean {score} on {group.settings['env']} (95%, {group.basis})."
    if len(group.entries) > 1:
        said += " To compare its checkpoints, add report.group_by=agent.checkpoint."
    return said
