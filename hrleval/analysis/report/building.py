"""Computes a report from results in memory: its verdicts, tables and figures. It writes nothing."""

import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from hrleval.analysis.canvas import Chart, Palette, styled
from hrleval.analysis.panel import Panel, PanelContext
from hrleval.analysis.report import exports, page
from hrleval.analysis.report.exports import Exported
from hrleval.analysis.report.panels import BUILT_IN
from hrleval.analysis.report.protocol import protocol
from hrleval.analysis.statistics.comparisons import Verdicts, compare
from hrleval.analysis.study.arrangement import arrange
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.selection import with_display_names, with_outside_data
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import Table, shortfall
from hrleval.analysis.terminal import cautions_on
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result


@dataclass
class BuiltReport:
    """Everything that a report shows, for the terminal, the page, W&B or a caller in Python."""

    title: str
    study: Study
    verdicts: Verdicts
    results: Sequence[Result]
    protocol: str
    """A paragraph on how the scores were got and compared."""
    comparisons: Exported
    """The verdicts as a table."""
    settings: Exported
    """The settings in which the runs differ, as a table."""
    sections: dict[str, list[Exported]] = field(default_factory=dict)
    """The panels' tables and charts, by the heading under which they appear."""
    printed: dict[str, Table] = field(default_factory=dict)
    """The tables for the terminal, by name."""
    names: list[str] = field(default_factory=list)
    """The file name of every exhibit, also of those that came out empty."""
    failed_panels: list[str] = field(default_factory=list)
    """The cause, for each of the user's panels that raised an error."""
    warnings: list[str] = field(default_factory=list)
    """What a reader must know of the study as a whole."""
    flaws: list[str] = field(default_factory=list)
    """What a reader must know of single runs."""

    @property
    def exhibits(self) -> dict[str, Exported]:
        """Every table and chart by name. A chart that has a table's name ends in `_chart`."""
        found = [one for section in self.sections.values() for one in section]
        found += [self.settings] if self.results else []
        found += [self.comparisons] if self.verdicts.comparisons else []
        tables = {one.name: one for one in found if isinstance(one.exhibit, Table)}
        charts = (one for one in found if isinstance(one.exhibit, Chart))
        return tables | {one.name + "_chart" * (one.name in tables): one for one in charts}

    @property
    def notes(self) -> list[str]:
        """All that a reader must know before trusting the numbers."""
        return [*self.failed_panels, *self.warnings, *self.flaws]


def study_of_runs(results: Sequence[Result], settings: ReportSettings) -> Study:
    """Arrange runs as contenders under conditions, with the scores that the settings name."""
    return with_outside_data(arrange(results, settings))


def build_report(
    results: Sequence[Result], settings: ReportSettings, notes: Sequence[str] = ()
) -> BuiltReport:
    """Compare runs whose shards are joined, and draw every panel. `notes` lead the warnings."""
    return report_of(study_of_runs(results, settings), results, notes)


def report_of(
    study: Study, results: Sequence[Result] = (), notes: Sequence[str] = ()
) -> BuiltReport:
    """The report on a study. It has no `results` if all of its scores are from elsewhere."""
    study = with_display_names(study)
    verdicts = compare(study)
    report = BuiltReport(
        title=study.settings.title or page.title_of(study),
        study=study,
        verdicts=verdicts,
        results=results,
        protocol=protocol(study, verdicts),
        comparisons=exports.export("comparisons", page.comparisons_table(study, verdicts)),
        settings=exports.export("settings", page.settings_table(results)),
    )
    with styled(study.settings.width if study.settings.style == "paper" else None):
        palette = Palette(group.contender for own in study.rankings.values() for group in own)
        _draw_panels(PanelContext(study, verdicts, palette, results), report)
    if unused := study.wording.unused:
        study.notes.append(
            f"report.names has names for nothing in this report: {', '.join(unused)}."
        )
    report.warnings = list(dict.fromkeys([*notes, *study.notes]))  # Panels add to the study's.
    report.flaws = flaws_of(results, study.metric)
    return report


def _draw_panels(context: PanelContext, report: BuiltReport) -> None:
    for panel in BUILT_IN:
        _draw_panel(panel, context, report)
    for key, panel in context.study.settings.panels.items():
        try:
            _draw_panel(panel, context, report, key)
        except Exception as error:  # A mistake in one panel must not cost the whole report.
            report.failed_panels.append(f"The panel '{key}' failed: {_cause(error)}")


def _draw_panel(
    panel: Panel, context: PanelContext, report: BuiltReport, users_key: str = ""
) -> None:
    """Add one panel's exhibits to the report. `users_key` is its key under `report.panels`."""
    exhibits = panel.draw(context) or {}
    if not isinstance(exhibits, Mapping):
        raise UserError("draw must return a dictionary of tables and charts, by name")
    for name, exhibit in exhibits.items():
        if not isinstance(exhibit, Table | Chart | None):
            raise UserError(f"'{name}' is a {type(exhibit).__name__}, not a Table or a Chart")
        file_name = _file_name(str(name), users_key)
        report.names.append(file_name)
        if exhibit is None or (isinstance(exhibit, Table) and not exhibit.rows):
            continue
        if isinstance(exhibit, Chart):
            _reword_axes(exhibit, context.study)
        exported = exports.export(file_name, exhibit)
        report.sections.setdefault(panel.section, []).append(exported)
        if isinstance(exhibit, Table) and any(fnmatchcase(name, own) for own in panel.printed):
            report.printed[file_name] = exhibit


def _reword_axes(chart: Chart, study: Study) -> None:
    """Say the metric in words, and let `report.names` replace the label of any axis."""
    for axes in chart.figure.axes:
        for label in (axes.xaxis.label, axes.yaxis.label):
            text = label.get_text()
            own = study.wording.setting(text, {}) if text == study.metric else text
            label.set_text(study.wording.given(text) or own)


def _file_name(name: str, users_key: str) -> str:
    if users_key:
        words = dict.fromkeys([users_key, name])
        return exports.USERS_PREFIX + re.sub(r"\W", "_", "_".join(words))
    # Figures have a folder of their own, so these keep the names of their tables.
    shared = ("ranking_chart", "robustness_chart", "across_tasks_chart", "improvement_chart")
    return name.removesuffix("_chart") if name in shared else name


def _cause(error: Exception) -> str:
    """An error in one line, with the place in the panel's own code at which it arose."""
    if isinstance(error, UserError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in frames if frame.name == "draw"), frames[-1])
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"


def flaws_of(results: Sequence[Result], metric: str) -> list[str]:
    """A sentence for each run that is incomplete, and for what the runs' intervals do not show."""
    flaws = []
    for result in results:
        if lacking := shortfall(result):
            who = f"'{result.folder}'" if result.folder else "a run"
            flaws.append(f"Incomplete: {who} has {lacking}. {result.manifest.error or ''}".strip())
    return flaws + cautions_on(results, metric) if results else []
