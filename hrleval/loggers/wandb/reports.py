"""A W&B Report that compares runs."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrleval.analysis.canvas import rendered
from hrleval.analysis.report.building import BuiltReport
from hrleval.analysis.report.exports import Exported, to_markdown
from hrleval.analysis.report.panels.across_tasks import AcrossTasksPanel
from hrleval.analysis.report.panels.results import RESULTS
from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import value_text
from hrleval.analysis.tables import Table, mean_of
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import Estimate
from hrleval.loggers import layout
from hrleval.loggers.layout import Link
from hrleval.loggers.wandb import client

_MAX_TITLE = 128
_WIDTH, _HEIGHT = 24, 10
_RETURN = ["return_ci_low", "return_mean", "return_ci_high"]
_SUCCESS = ["success_ci_low", "success_rate", "success_ci_high"]
_NOT_AXES = ("seed", "train_seed")


@dataclass(frozen=True)
class _Run:
    """A run that is on the server, with its values under the keys that they have there."""

    link: Link
    config: dict[str, Any]
    summary: dict[str, float]
    mean_return: Estimate


def publish_report(report: BuiltReport, shown: Sequence[Result]) -> str:
    """Build a W&B Report with the page's verdicts on the run folders `shown`; return its link."""
    runs, keys = factors.factors_of([job.manifest for job in shown])
    keys += [key for key in factors.TRAINING if factors.varies_within(runs, key, keys)]
    differing = [key for key in keys if key != factors.HASH]
    sentences = [f"{one.claim}: {one.evidence}." for one in report.verdicts.every]
    if sentences:
        sentences.append(report.verdicts.note)
    found = list(report.sections.get(AcrossTasksPanel.section, []))
    found += [one for name, one in report.exhibits.items() if name == RESULTS]
    return publish(shown, report.title, differing, sentences, found, report.protocol)


def publish(
    results: Sequence[Result],
    title: str,
    differing: Sequence[str],
    verdicts: Sequence[str],
    exhibits: Sequence[Exported] = (),
    protocol: str = "",
) -> str:
    """Upload the runs that the server lacks, save a report on them all, and return its link.

    `differing` are dotted keys of the config. Runs that were cut short are only in the verdicts.
    `exhibits` are the page's tables and figures that follow the verdicts.
    """
    wr = _workspaces()
    finished = {
        result.folder: result
        for result in results
        if result.folder and result.manifest.status in ("complete", "incomplete")
    }
    if not finished:
        raise UserError("a W&B report needs at least one finished run folder")
    keys = list(dict.fromkeys(map(layout.flat_key, differing)))
    wanted = _links(finished, differing)
    links = client.ensure_uploaded(client.connect(), wanted)
    runs = [
        _Run(
            link,
            layout.flat_config(result.manifest),
            layout.flat_summary(result.summary),
            mean_of(result, "return"),
        )
        for link, result in zip(links, finished.values(), strict=True)
    ]
    with client.explained():
        builder = _Builder(runs, keys)
        has_videos = any(map(layout.videos, finished))
        blocks = [wr.H1("Verdicts"), *map(wr.P, verdicts)] if verdicts else []
        blocks += builder.exhibits(exhibits, f"figures: {title}"[:_MAX_TITLE])
        blocks += builder.blocks(has_videos)
        blocks += [wr.H1("Protocol"), wr.P(protocol)] if protocol else []
        report = wr.Report(
            entity=builder.entity,
            project=builder.project,
            title=title[:_MAX_TITLE],
            width="fluid",
            blocks=blocks,
        ).save()
    # The link holds the title as it is, but only the id at its end matters.
    report.title = re.sub(r"\W+", "-", report.title, flags=re.ASCII).strip("-")
    return report.url.replace(" ", "%20")


def _workspaces() -> Any:
    client.module()
    import wandb_workspaces.reports.v2 as wr

    return wr


def _links(results: Mapping[Path, Result], differing: Sequence[str]) -> dict[Path, Link]:
    """Return each folder's link. One that had another logger joins the others' project.

    A run that no sweep has named is named by the `differing` settings.
    """
    known = {folder: Link.read(folder) for folder in results}
    first = next(filter(None, known.values()), Link())
    links = {}
    for folder, result in results.items():
        link = known[folder] or Link(entity=first.entity, project=first.project)
        config = layout.flat_config(result.manifest)
        values = {key: config.get(layout.flat_key(key)) for key in differing}
        swept = {key: value_text(value) for key, value in values.items() if value is not None}
        if swept and link.name is None:
            labels = {key: config.get(key) for key in ("name", "method", "train_step")}
            name, group = layout.sweep_names(result.manifest.sweep or "", swept, labels)
            link = dataclasses.replace(link, name=name, group=link.group or group or None)
        links[folder] = link
    return links


class _Builder:
    """The report's blocks. It is saved in the project of the first run."""

    def __init__(self, runs: Sequence[_Run], keys: Sequence[str]) -> None:
        self._wr, self._runs, self._keys = _workspaces(), runs, keys
        self.entity, self.project = self._home(runs[0])

    def exhibits(self, exhibits: Sequence[Exported], run_name: str) -> list[Any]:
        """The page's own tables and figures. The figures are uploaded as a run of this name."""
        wr, link = self._wr, Link(entity=self.entity, project=self.project, name=run_name)
        blocks, figures = [], {}
        for one in exhibits:
            blocks.append(wr.H2(one.exhibit.title))
            if isinstance(one.exhibit, Table):
                blocks.append(wr.MarkdownBlock(to_markdown(one.exhibit)))
                continue
            key = f"figures/{one.name}"
            figures[key] = rendered(one.exhibit.figure, "png")["png"], one.exhibit.caption
            runset = wr.Runset(name="figures", filters=f"Metric('ID') in {[link.id]}")
            panel = wr.MediaBrowser(media_keys=[key], layout=wr.Layout(w=_WIDTH, h=_HEIGHT))
            blocks.append(wr.PanelGrid(runsets=[runset], panels=[panel], hide_run_sets=True))
        if figures:
            client.upload_figures(link, figures)
        return [wr.H1("Summary"), *blocks] if blocks else []

    def blocks(self, has_videos: bool) -> list[Any]:
        """Return the report's sections on scores, robustness, settings and episodes."""
        wr = self._wr
        blocks = [wr.H1("Scores"), wr.MarkdownBlock(self._table()), self._by_agent(self._bars())]
        if lines := [grid for key in self._keys if (grid := self._lines(key))]:
            blocks += [wr.H1("Robustness"), *lines]
        details = [
            wr.RunComparer(diff_only="split"),
            wr.WeavePanelSummaryTable(table_name=layout.TABLE_KEY),
        ]
        if has_videos:
            details.append(wr.MediaBrowser(media_keys=[layout.VIDEOS_KEY]))
        return [*blocks, wr.H1("Settings and episodes"), self._by_agent(details)]

    def _table(self) -> str:
        keys = list(dict.fromkeys(["agent", *self._keys]))
        rows = []
        for run in self._runs:
            row: dict[str, Any] = {key: value_text(run.config.get(key)) for key in keys}
            row["episodes"] = run.summary["episodes"]
            if any(each.summary.get("errors") for each in self._runs):
                row["errors"] = run.summary.get("errors", 0)
            rows.append(row | {"mean return": run.mean_return})
        methods = " or ".join(dict.fromkeys(run.mean_return.method for run in self._runs))
        return to_markdown(Table("Scores", rows, keys, f"95% intervals ({methods})."))

    def _bars(self) -> list[Any]:
        """W&B's own error bars are spreads across runs, so our bounds get bars of their own."""
        charts = {"Mean return": _RETURN, "Success rate": _SUCCESS}
        return [
            self._wr.BarPlot(
                title=f"{title}: lower 95% bound, estimate, upper bound",
                metrics=metrics,
                max_runs_to_show=len(self._runs),
                max_bars_to_show=len(self._runs) * len(metrics),
            )
            for title, metrics in charts.items()
            if any(metrics[1] in run.summary for run in self._runs)
        ]

    def _lines(self, x: str) -> Any:
        """Plot the return against `x`, a line for each set of runs that differ in nothing else."""
        runs = [run for run in self._runs if type(run.config.get(x)) in (int, float)]
        others = [key for key in self._keys if key not in (x, "name")]
        if x == "train_step":  # The agent's files change along with it.
            others = [key for key in others if not key.startswith("agent_")]
        lines = self._split(runs, others)
        if x in _NOT_AXES or all(len(line) < 2 for line in lines.values()):
            return None
        plot = self._wr.LinePlot(
            title=f"Mean return and its 95% bounds against {x}",
            x=layout.SETTING_PREFIX + x,
            y=_RETURN,
            title_x=x,
            groupby_aggfunc="mean",
            groupby_rangefunc="none",
        )
        # A run is one point; grouping a set's runs is what joins their points.
        return self._grid(lines, [plot], groupby=["config.agent"])

    def _by_agent(self, panels: list[Any]) -> Any:
        return self._grid(self._split(self._runs, ["agent", "method"]), panels)

    def _split(self, runs: Sequence[_Run], keys: Sequence[str]) -> dict[Any, list[_Run]]:
        """Group runs by label, entity and project, as a run set cannot span projects."""
        sets = defaultdict(list)
        for run in runs:
            values = [f"{key}={run.config[key]}" for key in keys if run.config.get(key) is not None]
            sets[" ".join(values) or "runs", *self._home(run)].append(run)
        return sets

    def _grid(self, sets: dict[Any, list[_Run]], panels: list[Any], **options: Any) -> Any:
        runsets = []
        for (label, entity, project), runs in sets.items():
            is_here = (entity, project) == (self.entity, self.project)
            elsewhere = {} if is_here else {"entity": entity, "project": project}
            # Filters are parsed as code, so they hold ids alone and never a user's text.
            filters = f"Metric('ID') in {[run.link.id for run in runs]}"
            runsets.append(self._wr.Runset(name=label, filters=filters, **elsewhere, **options))
        for row, panel in enumerate(panels):
            panel.layout = self._wr.Layout(y=row * _HEIGHT, w=_WIDTH, h=_HEIGHT)
        return self._wr.PanelGrid(runsets=runsets, panels=panels)

    def _home(self, run: _Run) -> tuple[str | None, str]:
        return run.link.entity, run.link.project
