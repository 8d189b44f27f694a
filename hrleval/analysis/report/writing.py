"""Ends a sweep: the table and the verdicts in the terminal, `report.html`, and its exports."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import matplotlib

from hrleval.analysis.canvas import STYLE, Chart, Palette, rendered
from hrleval.analysis.report import exports, figures, findings, heat_maps, page
from hrleval.analysis.report.panels import Panels, groups, hierarchy, navigation, transfer
from hrleval.analysis.statistics.comparisons import Comparison, Verdicts, compare
from hrleval.analysis.statistics.robustness import curves
from hrleval.analysis.statistics.suite import suites
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Study, arrange
from hrleval.analysis.study.didrive import load_result_files
from hrleval.analysis.study.runs import folders_of, join_shards, load_runs
from hrleval.analysis.study.selection import filtered, with_outside_data
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import Table, cell_text, counted, shortfall
from hrleval.analysis.terminal import print_claim, print_first_rows, print_results, print_text
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.files import write_whole

PAGE = "report.html"
EXPORTS = "report"

_PANELS = {
    "By group": groups,
    "Inside the hierarchy": hierarchy,
    "Navigation": navigation,
    "Transfer": transfer,
}
_MAX_ROWS = 40
_MAX_VERDICTS = 12
_COLOURS = {"better": "green", "worse": "red"}


def write_report(
    folders: Sequence[Path],
    failures: Sequence[tuple[str, str]],
    settings: ReportSettings,
    output: Path,
    files: Sequence[Path] = (),
) -> list[Result]:
    """Report on these run folders, failed jobs (label, cause) and DI-drive's result files.

    Returns the runs that it read from the folders.
    """
    loaded, notes = load_runs(folders)
    imported, skipped = load_result_files(files)
    _print_notes(notes := notes + skipped)
    if not (loaded or imported):
        raise UserError("found no evaluation that can be read")
    results, missing = join_shards(filtered(loaded + imported, settings.filter))
    if len(results) <= _MAX_ROWS:  # First, so that a mistake in the settings does not cost it.
        print_results(results)

    study = with_outside_data(arrange(results, settings))
    failed = [
        f"Failed: {label}: {cause}" if label else f"Failed: {cause}" for label, cause in failures
    ]
    verdicts = compare(study)
    with matplotlib.rc_context(STYLE):
        palette = Palette(g.contender for ranked in study.rankings.values() for g in ranked)
        tables, charts = _contents(study, palette, verdicts, results)
        sections = {title: part.panels(study, palette) for title, part in _PANELS.items()}
        panels = {name: panel for section in sections.values() for name, panel in section.items()}
        tables |= {name: panel for name, panel in panels.items() if isinstance(panel, Table)}
        charts |= {name: panel for name, panel in panels.items() if not isinstance(panel, Table)}
        exported = _export(tables, charts, output / EXPORTS)
    warnings = list(dict.fromkeys([*failed, *missing, *study.notes]))
    incomplete = _incomplete(results)
    _print_findings(study, verdicts, tables, sections["By group"], jobs=len(results))
    _print_notes(warnings if len(results) <= _MAX_ROWS else warnings + incomplete)

    videos, recorded = page.worst_videos(study)
    title = settings.title or _title(study)
    html = page.render(
        **exported,
        panels=sections,
        title=title,
        facts=_facts(study, results),
        notes=[*warnings, *incomplete, *notes],
        metric=study.metric,
        verdicts=verdicts,
        leading=_leading(verdicts),
        nothing_compared=_nothing_compared(study),
        videos=videos,
        recorded=recorded,
        shared=findings.shared_settings(results),
    )
    write_whole(output / PAGE, html)
    print(f"\nReport: {output / PAGE}")
    if settings.wandb:
        print(f"W&B report: {_publish(loaded, results, title, verdicts)}")
    return loaded


def _contents(
    study: Study, palette: Palette, verdicts: Verdicts, results: Sequence[Result]
) -> tuple[dict[str, Table], dict[str, Chart | None]]:
    robust, tasks = curves(study), suites(study)
    tables = {
        "comparisons": findings.comparisons(study, verdicts),
        "ranking": findings.ranking(study),
        "across_tasks": findings.across_tasks(study, tasks),
        "improvement": findings.improvement(study, tasks),
        "robustness": findings.robustness(study, robust),
        "checkpoints": findings.checkpoints(study),
        "settings": findings.settings(results),
    }
    charts = {
        "ranking": figures.ranking(study, palette, tables["ranking"]),
        "profiles": figures.profiles(palette, tasks),
        "robustness": figures.robustness(study, palette, robust),
        "heat_map": heat_maps.two_factors(study),
        "distributions": figures.distributions(study, palette),
        "option_use": heat_maps.option_use(study),
        "learning_curves": figures.learning(study, palette),
    }
    return tables, charts


def _export(
    tables: Mapping[str, Table], charts: Mapping[str, Chart | None], folder: Path
) -> dict[str, dict[str, object]]:
    """Save each table and figure, and give them with their files, as the page takes them."""
    kept: dict[str, dict[str, object]] = {"tables": {}, "charts": {}}
    for earlier in (*folder.glob("tables/by_*"), *folder.glob("figures/by_*")):
        earlier.unlink()  # These are named after labels, which this report may not have.
    for name, table in tables.items():
        files = {k: write(table).encode() for k, write in exports.FORMATS.items() if table.rows}
        _replace(folder / "tables" / name, exports.FORMATS, files)
        kept["tables"] |= {name: (table, files)} if files else {}
    for name, chart in charts.items():
        files = _chart_files(chart) if chart else {}
        _replace(folder / "figures" / name, ("svg", "pdf", "csv"), files)
        kept["charts"] |= {name: (chart, files)} if files else {}
    return kept


def _chart_files(chart: Chart) -> dict[str, bytes]:
    return rendered(chart.figure, "svg", "pdf") | {"csv": exports.to_csv(chart.data).encode()}


def _replace(stem: Path, kinds: Iterable[str], files: Mapping[str, bytes]) -> None:
    """What an earlier report wrote under this name must not outlive it."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for kind in kinds:
        if kind in files:
            write_whole(stem.with_suffix(f".{kind}"), files[kind])
        else:
            stem.with_suffix(f".{kind}").unlink(missing_ok=True)


def _print_findings(
    study: Study, verdicts: Verdicts, tables: Mapping[str, Table], by_group: Panels, jobs: int
) -> None:
    names = ["across_tasks", "robustness", "levels"]
    if jobs > _MAX_ROWS or jobs != len(study.groups) or study.references:
        names.insert(0, "ranking")  # Otherwise it would repeat the table of jobs.
    for table in (tables[name] for name in names if tables[name].rows):
        print_first_rows(table.folded(), _MAX_ROWS, "The report")
    for panel in by_group.values():
        if isinstance(panel, Table):
            print_first_rows(panel, _MAX_ROWS, "The report")
    if leading := _leading(verdicts):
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


def _leading(verdicts: Verdicts) -> Sequence[Comparison]:
    return verdicts.comparisons[:_MAX_VERDICTS]


def _print_notes(notes: Sequence[str]) -> None:
    for note in notes[:_MAX_ROWS]:
        print_text(note, "yellow")
    print_text(_left_out(len(notes) - _MAX_ROWS, "note"), "yellow")


def _incomplete(results: Sequence[Result]) -> list[str]:
    return [
        f"Incomplete: '{result.folder}' has {lacking}. {result.manifest.error or ''}".strip()
        for result in results
        if (lacking := shortfall(result))
    ]


def _title(study: Study) -> str:
    names = list(dict.fromkeys(group.contender for group in study.groups))
    who = " vs ".join(names) if len(names) <= 3 else counted(len(names), "contender")
    where = " and ".join(study.envs) if len(study.envs) <= 2 else f"{len(study.envs)} environments"
    return f"{who} on {where}" if names else "No episode was scored"


def _facts(study: Study, results: Sequence[Result]) -> list[str]:
    episodes = sum(result.summary["episodes"] for result in results)
    facts = [counted(len(results), "run"), counted(episodes, "episode")]
    if varied := dict.fromkeys([*study.contender_keys, *study.condition_keys]):
        facts.append(f"varying {', '.join(varied)}")
    direction = "" if study.settings.higher_is_better else ", lower is better"
    return [*facts, f"ranked by {study.metric}{direction}"]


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


def _publish(
    loaded: Sequence[Result], results: Sequence[Result], title: str, verdicts: Verdicts
) -> str:
    from hrleval.analysis.wandb.reports import publish

    shown = {folder for result in results for folder in folders_of(result)}
    jobs = [result for result in loaded if result.folder in shown]
    runs, keys = factors.factors_of([job.manifest for job in jobs])
    keys += [key for key in factors.TRAINING if factors.varies_within(runs, key, keys)]
    sentences = [f"{one.claim}: {one.evidence}." for one in verdicts.comparisons]
    differing = [key for key in keys if key != factors.HASH]
    return publish(jobs, title, differing, [*sentences, verdicts.note] if sentences else [])
