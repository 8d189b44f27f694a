"""Shows a stress test's breaking points in a report."""

import dataclasses
from pathlib import Path

from hrleval.analysis.canvas import Chart
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.tables import Table
from hrleval.evaluation.manifest import Manifest
from hrleval.settings import settings
from hrleval.workflows.stress.presentation import figure_of, table_of, title_of
from hrleval.workflows.stress.result import StressResult

_NAMES = {"force": "push (N)", "friction": "friction", "kg": "payload (kg)", "ms": "latency (ms)"}
"""What the report calls a searched parameter, by the last part of its config key."""


@settings
class BreakingPoints(Panel):
    """The table and the plot of a finished stress test."""

    section = "Breaking points"
    printed = ("table",)

    folder: Path
    """The stress test's run folder."""
    whose: str = ""
    """The end of each title, which tells several stress tests in one report apart."""

    def draw(self, context: PanelContext) -> Exhibits:
        result, title = StressResult.read(self.folder), title_of(Manifest.read(self.folder))
        heading = f"Breaking points{self.whose}"
        if not (result.breaking_points or result.joint):
            verdict = f"Nothing to break: the {result.metric} is not clearly above the floor."
            return {"table": Table(heading, [{"result": verdict}])}
        keys = {point.parameter for point in result.breaking_points}
        points = [
            dataclasses.replace(point, parameter=_name(point.parameter, keys))
            for point in result.breaking_points
        ]
        result = dataclasses.replace(result, breaking_points=points)
        table = table_of(result, title)
        if result.joint is None:  # Ranks mean nothing across units, and a replay says more.
            rows = [{"parameter": row["parameter"], "result": row["result"]} for row in table.rows]
            table = Table(heading, rows, ["parameter"], table.note.partition(" Different")[0])
        replays = [
            {"parameter": point.parameter, "command": point.failure.command}
            for point in points
            if point.failure and point.failure.command
        ]
        figure = figure_of(result, title)
        caption = "Each perturbation is searched alone, and confirmed on fresh episodes."
        return {
            "table": table,
            "plot": Chart(f"Score against strength{self.whose}", caption, figure, table),
            "replays": Table(f"Commands that film a failure{self.whose}", replays, ["parameter"]),
        }


def _name(key: str, keys: set[str]) -> str:
    """Return the plain name of a parameter, unless another of the `keys` would get it too."""
    last = key.rpartition(".")[2]
    is_alone = sum(other.rpartition(".")[2] == last for other in keys) == 1
    return _NAMES.get(last, key) if is_alone else key
