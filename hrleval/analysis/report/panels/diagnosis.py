"""What `command=diagnose` found, for the runs that have a `diagnosis.json`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hrleval.analysis.canvas import BLUE, RED, Chart, cut_note, grid
from hrleval.analysis.diagnosis import CLIPS, NAME, Diagnosis, clip_name
from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.study import factors
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.runs import Sharded
from hrleval.analysis.tables import Table
from hrleval.errors import UserError
from hrleval.settings import settings

_COLOURS = {"removing the perturbation": RED, "other actions": BLUE}


class Diagnosed(NamedTuple):
    """A run that has been diagnosed."""

    label: str
    folder: Path
    diagnosis: Diagnosis


@settings
class DiagnosisPanel(Panel):
    """The findings on each diagnosed run, and how early its failures were settled."""

    section = "Diagnosis"

    def draw(self, context: PanelContext) -> Exhibits:
        return exhibits({run.label: run.diagnosis for run in diagnosed_runs(context.study)})


def diagnosed_runs(study: Study) -> list[Diagnosed]:
    """Return the runs that the ranking counts and that have a diagnosis of their own."""
    found: dict[str, Diagnosed] = {}
    for label, folder, fingerprint in _runs(study):
        path = folder / NAME
        if not path.is_file() or path.is_symlink():  # A link could bring in any of the reader's.
            continue
        try:
            diagnosis = Diagnosis.read(folder)
        except UserError as error:
            study.notes.append(f"{error}.")
            continue
        if diagnosis.fingerprint == fingerprint:
            label = f"{label} ({folder.name})" if label in found else label
            found[label] = Diagnosed(label, folder, diagnosis)
    return list(found.values())


def _runs(study: Study) -> Iterator[tuple[str, Path, str]]:
    for group in study.groups:
        for entry in group.chosen:
            trained = factors.label(entry.settings, factors.TRAINING * (len(group.entries) > 1))
            for source in entry.sources:
                for run in source.shards if isinstance(source, Sharded) else [source]:
                    if run.folder:
                        label = f"{group.contender} {group.condition} {trained}".strip()
                        yield label, run.folder, run.manifest.fingerprint


def rescue_clips(study: Study) -> Iterator[tuple[Path, str, str]]:
    """Yield the path, title and caption of each clip that lies within its run's folder."""
    for label, folder, diagnosis in diagnosed_runs(study):
        for failed in diagnosis.failures:
            path = folder / CLIPS / clip_name(failed.episode)
            is_own = path.is_file() and path.resolve().is_relative_to(folder.resolve())
            if failed.rescue and failed.episode in diagnosis.clips and is_own:
                caption = (
                    f"Episode {failed.episode} ends with {failed.ending} after {failed.length} "
                    f"steps. On the right it is saved by {failed.rescue.by} after step "
                    f"{failed.rescue.step}, its point of no return."
                )
                yield path, label, caption


def exhibits(diagnoses: Mapping[str, Diagnosis]) -> dict[str, Table | Chart | None]:
    """Return the tables and the chart of some runs' diagnoses, which are given by label."""
    findings = [
        {"run": label, "question": question, "finding": finding}
        for label, diagnosis in diagnoses.items()
        for question, finding in diagnosis.findings().items()
    ]
    joined: dict[str, Table] = {}
    for label, diagnosis in diagnoses.items():
        for name, table in diagnosis.tables().items():
            earlier = joined[name].rows if name in joined else []
            rows = [*earlier, *({"run": label, **row} for row in table.rows)]
            joined[name] = Table(table.title, rows, ["run", *table.keys], table.note)
    return {
        "diagnosis": Table("Why episodes fail", findings, ["run", "question"]),
        "diagnosis_causes": joined.get("causes"),
        "point_of_no_return": _warning_chart(diagnoses, joined.get("failures")),
        "diagnosis_failures": joined.get("failures"),
    }


def _warning_chart(diagnoses: Mapping[str, Diagnosis], data: Table | None) -> Chart | None:
    panels = {label: own for label, own in diagnoses.items() if own.typical_rescues()}
    if not (panels and data):
        return None
    figure, placed = grid(panels, height=3.3 if len(panels) < 3 else 2.7)
    for axes, diagnosis in placed:
        _draw_warnings(axes, diagnosis)
    caption = (
        "The share of the failed episodes that can still be saved, as their end comes nearer. "
        "The change may be one that is hard to find." + cut_note(panels)
    )
    return Chart("The point of no return", caption, figure, data)


def _draw_warnings(axes: Axes, diagnosis: Diagnosis) -> None:
    saved = diagnosis.typical_rescues()
    farthest = 1.1 * max(failed.warning or 0 for failed in saved)
    for remedy, colour in _COLOURS.items():
        if steps := sorted(f.warning or 0 for f in saved if f.rescue and f.rescue.by == remedy):
            shares = np.r_[0 : len(steps) + 1, len(steps)] / len(diagnosis.failures)
            axes.step([0, *steps, farthest], shares, where="post", color=colour, label=remedy)
    axes.set(xlabel="steps before the end", ylabel="can still be saved")
    axes.set(xlim=(farthest, 0), ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(title="by", loc="best", alignment="left")
