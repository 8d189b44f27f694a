"""`hrleval.diagnose`: why the episodes of finished runs failed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from hrleval.analysis.canvas import STYLE, Chart
from hrleval.analysis.diagnosis import Diagnosis
from hrleval.analysis.report.exports import to_frame
from hrleval.analysis.report.panels.diagnosis import exhibits
from hrleval.analysis.study import factors
from hrleval.analysis.tables import Table, counted
from hrleval.api.arguments import Folder, checking
from hrleval.api.reporting import Source, load
from hrleval.api.results import as_html, displayable
from hrleval.io.files import require_file, require_room
from hrleval.workflows.diagnose import DiagnosisSettings
from hrleval.workflows.diagnose.running import diagnose_run, save_diagnosis
from hrleval.workflows.reproduce import recorded_evaluation


@dataclass(frozen=True, repr=False, eq=False)
class Diagnoses:
    """Why the episodes of some runs failed."""

    runs: Mapping[str, Diagnosis]
    """All that was found of each run, as `diagnosis.json` holds it, by the run's name."""

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each run and question, with the answer in words."""
        return self.tables["diagnosis"]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that a report would show, by the name of their files."""
        found = self._exhibits.items()
        return {name: to_frame(one) for name, one in found if isinstance(one, Table) and one.rows}

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures that a report would show, by the name of their files."""
        found = self._exhibits.items()
        return {name: displayable(one.figure) for name, one in found if isinstance(one, Chart)}

    @cached_property
    def _exhibits(self) -> dict[str, Table | Chart | None]:
        with matplotlib.rc_context(STYLE):
            return exhibits(self.runs)

    def __str__(self) -> str:
        failed = sum(one.failed for one in self.runs.values())
        episodes = counted(sum(one.episodes for one in self.runs.values()), "episode")
        return f"{failed:,} of {episodes} failed, in {counted(len(self.runs), 'run')}"

    def __repr__(self) -> str:
        return f"<Diagnoses: {self}>"

    def _repr_html_(self) -> str:
        return as_html(str(self), self.findings)


def diagnose(
    runs: Source,
    *,
    checkpoint: Folder | None = None,
    trust: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Diagnoses:
    """Find out why episodes failed, by playing them again with changes.

    A run that has a folder gets `diagnosis.json` and clips in it, which its next report shows.

    Args:
        runs: What `load` takes. A result of this process is played with its own live policy.
        checkpoint: Where the checkpoint is now, if it has moved. Its hash is checked.
        trust: Whether a stored run may name code from outside hrleval.
        progress: Whether to show progress bars.
        **settings: Those of `command=diagnose`, such as `episodes` or `fail_below`.

    Raises:
        UserError: If a setting is wrong, or a run cannot be played again.
    """
    with checking():
        asked = DiagnosisSettings(**settings)
    file = None if checkpoint is None else require_file(Path(checkpoint))
    results = load(runs)
    # Every run is checked first, so that a refusal costs no diagnosis.
    evaluations = [recorded_evaluation(result, trust, file) for result in results]
    flat, keys = factors.factors_of([result.manifest for result in results])
    keys = factors.telling_apart(flat, keys)
    found: dict[str, Diagnosis] = {}
    for run, result, evaluation in zip(flat, results, evaluations, strict=True):
        if result.folder:
            require_room(result.folder, "runs")
        diagnosis = diagnose_run(result, asked, evaluation, progress)
        if result.folder:
            diagnosis = save_diagnosis(diagnosis, result.folder, evaluation, asked.clips, progress)
        name = factors.label(run, keys) or run["method"]
        found[f"{name} ({len(found) + 1})" if name in found else name] = diagnosis
    return Diagnoses(found)
