"""Shows a stress test's breaking points in a report."""

import dataclasses
from pathlib import Path

from pydantic import Field

from hrleval.analysis.canvas import Chart
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.tables import Table
from hrleval.evaluation.manifest import Manifest
from hrleval.settings import settings
from hrleval.workflows.stress.presentation import figure_of, table_of, title_of
from hrleval.workflows.stress.result import StressResult


@settings
class BreakingPoints(Panel):
    """The table and the plot of a finished stress test."""

    section = "Breaking points"
    printed = ("table",)

    folder: Path
    """The stress test's run folder."""
    names: dict[str, str] = Field(default_factory=dict)
    """What to call the searched parameters, by config key."""

    def draw(self, context: PanelContext) -> Exhibits:
        result, title = StressResult.read(self.folder), title_of(Manifest.read(self.folder))
        if not (result.breaking_points or result.joint):
            verdict = f"Nothing to break: the {result.metric} is not clearly above the floor."
            return {"table": Table("Breaking points", [{"result": verdict}])}
        points = [
            dataclasses.replace(point, parameter=self.names.get(point.parameter, point.parameter))
            for point in result.breaking_points
        ]
        result = dataclasses.replace(result, breaking_points=points)
        table = table_of(result, title)
        if result.joint is None:  # Ranks mean nothing across units, and a replay says more.
            rows = [{"parameter": row["parameter"], "result": row["result"]} for row in table.rows]
            table = Table(
                "Breaking points", rows, ["parameter"], table.note.partition(" Different")[0]
            )
        replays = [
            {"parameter": point.parameter, "command": point.failure.command}
            for point in points
            if point.failure and point.failure.command
        ]
        caption = "Each perturbation is searched alone, and confirmed on fresh episodes."
        return {
            "table": table,
            "plot": Chart("Score against strength", caption, figure_of(result, title), table),
            "replays": Table("Commands that film a failure", replays, ["parameter"]),
        }
