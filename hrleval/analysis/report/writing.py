"""Ends a sweep: the table and the verdicts in the terminal, `report.html`, and its exports."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib

from hrleval.analysis.canvas import STYLE, Chart, Palette
from hrleval.analysis.report import figures, findings, heat_maps, page, printing, saving
from hrleval.analysis.report.panels import groups, hierarchy, navigation, rounds, transfer
from hrleval.analysis.statistics.comparisons import Verdicts, compare
from hrleval.analysis.statistics.robustness import curves
from hrleval.analysis.statistics.suite import suites
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Study, arrange
from hrleval.analysis.study.didrive import load_result_files
from hrleval.analysis.study.runs import folders_of, join_shards, load_runs
from hrleval.analysis.study.selection import filtered, with_outside_data
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import Table, counted, shortfall
from hrleval.analysis.terminal import print_results
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.io.files import refuse_links, write_whole

PAGE = "report.html"
EXPORTS = "report"

_PANELS = {
    "By group": groups,
    "Few-shot rounds": rounds,
    "Inside the hierarchy": hierarchy,
    "Navigation": navigation,
    "Transfer": transfer,
}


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
    refuse_links(output, EXPORTS)
    loaded, notes = load_runs(folders)
    imported, skipped = load_result_files(files)
    printing.print_notes(notes := notes + skipped)
    if not (loaded or imported):
        raise UserError("found no evaluation that can be read")
    results, missing = join_shards(filtered(loaded + imported, settings.filter))
    are_few = len(results) <= printing.MAX_ROWS
    if are_few:  # First, so that a mistake in the settings does not cost the table.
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
        exported = saving.save(tables, charts, output / EXPORTS)
    warnings = list(dict.fromkeys([*failed, *missing, *study.notes]))
    incomplete = _incomplete(results)
    printing.print_findings(study, verdicts, tables, sections["By group"], jobs=len(results))
    printing.print_notes(warnings if are_few else warnings + incomplete)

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
        leading=printing.leading(verdicts),
        nothing_compared=printing.nothing_compared(study),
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
        "learning_curves": figures.learning(study, palette),
    }
    return tables, charts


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


def _publish(
    loaded: Sequence[Result], results: Sequence[Result], title: str, verdicts: Verdicts
) -> str:
    from hrleval.loggers.wandb.reports import publish

    shown = {folder for result in results for folder in folders_of(result)}
    jobs = [result for result in loaded if result.folder in shown]
    runs, keys = factors.factors_of([job.manifest for job in jobs])
    keys += [key for key in factors.TRAINING if factors.varies_within(runs, key, keys)]
    sentences = [f"{one.claim}: {one.evidence}." for one in verdicts.comparisons]
    differing = [key for key in keys if key != factors.HASH]
    return publish(jobs, title, differing, [*sentences, verdicts.note] if sentences else [])
