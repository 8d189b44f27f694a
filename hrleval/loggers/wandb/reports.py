"""A W&B Report that compares runs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hrleval.analysis.report.exports import to_markdown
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


def publish(
    results: Sequence[Result], title: str, differing: Sequence[str], verdicts: Sequence[str]
) -> str:
    """Upload the runs that the server lacks, save a report on them all, and return its link.

    `differing` are dotted keys of the config. Runs that were cut short are only in the verdicts.
    """
    wr = _workspaces()
    finished = {
        result.folder: result
        for result in results
        if result.folder and result.manifest.status in ("complete", "incomplete")
    }
    if not finished:
        raise UserError("a W&B report needs at least one finished run folder")
    api = client.connect()
    runs = [
        _Run(
            link,
            layout.flat_config(result.manifest),
            layout.flat_summary(result.summary),
            mean_of(result, "return"),
        )
        for link, result in zip(_sync(list(finished)), finished.values(), strict=True)
    ]
    keys = list(dict.fromkeys(map(layout.flat_key, differing)))
    with client.explained():
        builder = _Builder(runs, keys, api.default_entity)
        has_videos = any(map(layout.videos, finished))
        report = wr.Report(
            entity=builder.entity,
            project=builder.project,
            title=title[:_MAX_TITLE],
            width="fluid",
            blocks=builder.blocks(verdicts, has_videos),
        ).save()
    # The link holds the title as it is, but only the id at its end matters.
    report.title = re.sub(r"\W+", "-", report.title, flags=re.ASCII).strip("-")
    return report.url.replace(" ", "%20")


def _workspaces() -> Any:
    client.module()
    import wandb_workspaces.reports.v2 as wr

    return wr


def _sync(folders: Sequence[Path]) -> list[Link]:
    """Each folder's run, on the server. One that had another logger joins the others' project."""
    known = [Link.read(folder) for folder in folders]
    first = next(filter(None, known), Link())
    links = []
    for folder, found in zip(tqdm(folders, "upload", leave=False), known, strict=True):
        link = found or Link(entity=first.entity, project=first.project)
        links.append(link if link.is_uploaded(folder) else client.upload(folder, link))
    return links


class _Builder:
    """The report's blocks. It is saved in the project of the first run."""

    def __init__(
        self, runs: Sequence[_Run], keys: Sequence[str], default_entity: str | None
    ) -> None:
        self._wr, self._runs, self._keys = _workspaces(), runs, keys
        self._default_entity = default_entity
        self.entity, self.project = self._home(runs[0])

    def blocks(self, verdicts: Sequence[str], has_videos: bool) -> list[Any]:
        wr = self._wr
        blocks = [wr.H1("Verdicts"), *map(wr.P, verdicts)] if verdicts else []
        blocks += [wr.H1("Scores"), wr.MarkdownBlock(self._table()), self._by_agent(self._bars())]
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
        rows = [
            {key: value_text(run.config.get(key)) for key in keys}
            | {"episodes": run.mean_return.n, "mean return": run.mean_return}
            for run in self._runs
        ]
        return to_markdown(Table("Scores", rows, keys, "95% Student t intervals over episodes."))

    def _bars(self) -> list[Any]:
        """W&B's own error bars are spreads across runs, so our bounds get bars of their own."""
        charts = {"Mean return (Student t)": _RETURN, "Success rate (Wilson)": _SUCCESS}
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
        """The return against `x`, a line for each set of runs that differ in nothing else."""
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
        """Runs by label, entity and project: a run set cannot span projects."""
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
        return run.link.entity or self._default_entity, run.link.project
