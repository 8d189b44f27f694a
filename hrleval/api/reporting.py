"""`hrleval.load`, `compare` and `report`: read runs, and draw conclusions from them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from matplotlib.figure import Figure

from hrleval.analysis.canvas import Chart
from hrleval.analysis.gate.baseline import select_runs, with_method
from hrleval.analysis.gate.decision import decide
from hrleval.analysis.gate.summary import save_summary
from hrleval.analysis.report import page
from hrleval.analysis.report.building import BuiltReport, flaws_of, report_of, study_of_runs
from hrleval.analysis.report.exports import to_frame
from hrleval.analysis.report.writing import save_report
from hrleval.analysis.statistics import comparisons
from hrleval.analysis.study.frames import has_episodes, runs_of_episodes, study_of_scores
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.selection import with_display_names
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import Table, counted
from hrleval.api.arguments import Folder, checking, writable
from hrleval.api.results import MOST_SHOWN, Gate, Runs, as_html, displayable
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.io.console import note, warn
from hrleval.workflows.stored import load_stored, stored_runs

Source: TypeAlias = "Result | Folder | Iterable[Source] | Mapping[str, Source]"
"""Runs in memory or in folders. A dictionary's keys become their `method` labels."""

_MOST_IN_REPR = 3


def load(*runs: Source) -> Runs:
    """Read stored runs. They are read as data, and nothing in them is run.

    Args:
        *runs: Folders to search, patterns such as `"outputs/2027*"`, W&B addresses, results in
            memory, or lists of any of these. A dictionary of them gives each a `method` label.

    Raises:
        UserError: If a folder does not exist, or holds no run that can be read.
    """
    parts = [_loaded(source) for source in runs]
    results = [result for part in parts for result in part]
    if not results:
        raise UserError("no runs were given")
    return Runs(results, [failure for part in parts for failure in part.failures])


def _loaded(source: Any) -> Runs:
    if isinstance(source, Runs):
        return source
    if isinstance(source, Result):
        return Runs([source])
    if isinstance(source, str | PathLike):
        results, damaged = load_stored(*stored_runs(str(source)))
        if not results:
            raise UserError(f"no runs in '{source}' can be read. {' '.join(damaged)}".strip())
        for cause in damaged:
            warn(cause)
        return Runs(results, damaged)
    if isinstance(source, Mapping):
        named = {str(method): _loaded(own) for method, own in source.items()}
        results = [with_method(result, name) for name, own in named.items() for result in own]
        return Runs(results, [failure for own in named.values() for failure in own.failures])
    if isinstance(source, Iterable) and not isinstance(source, pd.DataFrame | bytes):
        return load(*source)
    raise UserError(f"runs are results or folders, and not a {type(source).__name__}")


class Report:
    """Contenders compared. Its tables and figures are made when they are first asked for."""

    def __init__(
        self, study: Study, results: Sequence[Result], failures: Sequence[str], notes: Sequence[str]
    ) -> None:
        self._study, self._results, self._notes = study, results, [*failures, *notes]
        self._named = with_display_names(study)
        self._verdicts = comparisons.compare(self._named)
        self._decision = decide(study, results, failures) if study.settings.is_gate else None

    @property
    def findings(self) -> list[str]:
        """Each verdict as a sentence, with its evidence."""
        return [f"{one.claim}: {one.evidence}" for one in self._verdicts.every]

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row per comparison: `better`, `worse` or `cannot tell`, and the difference."""
        return to_frame(page.comparisons_table(self._named, self._verdicts))

    @property
    def ranking(self) -> pd.DataFrame:
        """A row per contender and condition, best first, with its mean and 95% interval."""
        rows = [
            {"condition": condition, "rank": rank, "contender": group.contender}
            | {self._named.metric: group.estimate, "unit": group.unit, "errors": group.errors}
            for condition, ranked in comparisons.ranks(self._named, self._verdicts).items()
            for group, rank in ranked.items()
        ]
        return to_frame(Table("Ranking", rows))

    @property
    def gate(self) -> Gate | None:
        """The gate's answer, if `fail_if` or `require` was given."""
        return Gate(self._decision) if self._decision else None

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the numbers."""
        flaws = flaws_of(self._results, self._study.metric)
        return list(dict.fromkeys([*self._notes, *self._study.notes, *flaws]))

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the report's page, by the name of its file."""
        exhibits = {name: one.exhibit for name, one in self._built.exhibits.items()}
        return {name: to_frame(one) for name, one in exhibits.items() if isinstance(one, Table)}

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """Every figure of the report's page, by the name of its file."""
        exported = self._built.exhibits.values()
        charts = {one.name: one.exhibit for one in exported if isinstance(one.exhibit, Chart)}
        return {name: displayable(chart.figure) for name, chart in charts.items()}

    def save(self, folder: Folder) -> Path:
        """Write `report.html`, the exports and any `gate.md`, and return the page's path."""
        path = writable(folder)
        assert path is not None
        path.mkdir(parents=True, exist_ok=True)
        if self._decision:
            save_summary(self._decision, path)
        written = save_report(self._built, path)
        if self._study.settings.wandb:
            from hrleval.loggers.wandb.reports import publish_report

            note(f"W&B report: {publish_report(self._built, self._results)}")
        return written

    @cached_property
    def _built(self) -> BuiltReport:
        built = report_of(self._study, self._results, self._notes)
        for cause in built.failed_panels:
            warn(cause)
        return built

    def __repr__(self) -> str:
        claims = [one.claim for one in self._verdicts.every]
        shown = claims[:_MOST_IN_REPR] or ["nothing is compared"]
        if len(claims) > _MOST_IN_REPR:
            shown.append(counted(len(claims) - _MOST_IN_REPR, "more verdict"))
        gate = [] if self.gate is None else [f"gate {self.gate.status}"]
        return f"<Report: {'; '.join([*gate, *shown])}>"

    def _repr_html_(self) -> str:
        parts = [] if self.gate is None else [self.gate._repr_html_()]
        parts.append(as_html("Ranking", self.ranking, self.notes[:MOST_SHOWN]))
        if self._verdicts.every:
            parts.append(as_html("Verdicts", self.verdicts, [self._verdicts.note]))
        return "".join(parts)


def compare(*runs: "Source | pd.DataFrame", **settings: Any) -> Report:
    """Rank contenders, and say which differences are real. Nothing is drawn or written yet.

    Args:
        *runs: What `load` takes, or one DataFrame of scores from elsewhere. That has the columns
            `method` and `score`, with `env` for several environments. Its rows are training runs
            that `train_seed` tells apart or, if it has a column `episode`, episodes.
        **settings: The `report.*` settings, such as `baseline`, `metric` or `fail_if`.

    Raises:
        UserError: If a setting is wrong, or the runs cannot be read.
    """
    with checking():
        reporting = ReportSettings(**settings)
    frames = [source for source in runs if isinstance(source, pd.DataFrame)]
    if not frames:
        loaded = load(*runs)
    elif len(runs) > 1:
        raise UserError(
            "give a DataFrame alone; to rank it beside runs, save it and set scores=CSV"
        )
    elif has_episodes(frames[0]):
        loaded = Runs(runs_of_episodes(frames[0], reporting.metric))
    else:
        return Report(study_of_scores(frames[0], reporting), (), (), ())
    results, reporting, notes = select_runs(loaded.results, reporting)
    return Report(study_of_runs(results, reporting), results, loaded.failures, notes)


def report(*runs: "Source | pd.DataFrame", folder: Folder | None = None, **settings: Any) -> Report:
    """Make the whole report, with its tables as DataFrames and its figures from Matplotlib.

    Args:
        *runs: What `compare` takes.
        folder: Where to write `report.html` and its exports. Without one, nothing is written.
        **settings: The `report.*` settings.

    Raises:
        UserError: If a setting is wrong, or the runs cannot be read.
    """
    if settings.get("wandb") and folder is None:
        raise UserError("wandb publishes the report as it is saved, so it needs a folder")
    compared = compare(*runs, **settings)
    if folder is not None:
        compared.save(folder)
    return compared
