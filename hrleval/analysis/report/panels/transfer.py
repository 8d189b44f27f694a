"""What a MULTIPOLAR agent has learnt to make of each of its sources."""

from statistics import fmean

from hrleval.analysis.canvas import Palette
from hrleval.analysis.report.panels import Panels
from hrleval.analysis.study.arrangement import Study
from hrleval.analysis.tables import Table

_NOTE = (
    "Each source's action is multiplied by these weights, which start at 1. Near 0 a source is"
    " ignored; below 0 the agent does the opposite."
)


def panels(study: Study, palette: Palette) -> Panels:
    checkpoints = {
        (group.contender, entry.result.manifest.files["checkpoint"]["sha256"]): (entry, weights)
        for group in study.groups
        for entry in group.chosen
        if (weights := entry.result.manifest.details.get("source_weights"))
    }
    rows = [
        {"contender": contender, "train_seed": entry.settings.get("train_seed"), "source": source}
        | {"mean": fmean(row)}
        | {f"action {i}": weight for i, weight in enumerate(row)}
        for (contender, _), (entry, weights) in checkpoints.items()
        for source, row in weights.items()
    ]
    keys = ["contender", "train_seed", "source"]
    return {"source_weights": Table("Learned weights of the sources", rows, keys, _NOTE)}
