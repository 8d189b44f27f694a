"""Scores predicted masks. Each row keeps its own pixel counts, so any set of rows can be pooled."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hrleval.errors import UserError
from hrleval.protocols import Agent, Columns, Observer, Transition
from hrleval.trees import Array

COLUMN = "confusion"
MAX_CLASSES = 150
"""With more, a row's counts could outgrow what CSV readers take in a cell."""


class Confusion(Observer):
    """Counts pixels by true and predicted class, over the frames that the agent acted on."""

    def __init__(self, agent: Agent, classes: Sequence[str], num_slots: int) -> None:
        self._agent, self._classes, self._num_slots = agent, classes, num_slots
        self._counts: Array | None = None
        self._is_offered = True

    def watch(self, transition: Transition) -> None:
        if not self._is_offered or "mask" not in transition.info:
            return
        diagnostics = self._agent.diagnostics(transition.slots)
        if self._counts is None:
            self._is_offered = "segmentation" in set(diagnostics)
            if not self._is_offered:
                return
            self._counts = self._no_counts()
        masks = transition.info["mask"], diagnostics["segmentation"]
        self._counts[transition.slots] += count_pixels(*masks, len(self._classes))

    def _no_counts(self) -> Array:
        size = len(self._classes)
        if size > MAX_CLASSES or size > len(set(self._classes)):
            raise UserError(f"scoring masks takes at most {MAX_CLASSES} classes, each named once")
        return np.zeros((self._num_slots, size, size), np.int64)

    def finish(self, slots: Array) -> Columns:
        if self._counts is None:
            return {}
        cells = [Matrix(self._classes, counts).cell() for counts in self._counts[slots]]
        self._counts[slots] = 0
        return {COLUMN: np.array(cells, object)}


def count_pixels(true: Array, predicted: Array, classes: int) -> Array:
    """Count the pixels of masks (frames, height, width) into (frames, true, predicted class).

    Pixels whose true label is no class are left out.
    """
    if true.shape != predicted.shape:
        shapes = f"{predicted.shape[1:]}, but the environment's are {true.shape[1:]}"
        raise UserError(f"the agent's masks have the shape {shapes}")
    if predicted.min() < 0 or predicted.max() >= classes:
        raise UserError(f"the agent predicts classes that the environment, with {classes}, lacks")
    frames, unlabelled = len(true), classes
    true, predicted = true.ravel(), predicted.ravel()
    # Masks are mostly long runs of one class, so counting runs is far quicker than counting pixels.
    begins = np.append(True, (true[1:] != true[:-1]) | (predicted[1:] != predicted[:-1]))
    begins[:: (pixels := len(true) // frames)] = True
    starts = np.flatnonzero(begins)
    labels, lengths = true[starts].astype(np.intp), np.diff(starts, append=len(true))
    rows = np.where((labels >= 0) & (labels < classes), labels, unlabelled)
    cells = (starts // pixels * (classes + 1) + rows) * classes + predicted[starts].astype(np.intp)
    counts = np.bincount(cells, lengths, frames * (classes + 1) * classes).astype(np.int64)
    return counts.reshape(frames, classes + 1, classes)[:, :unlabelled]


@dataclass(frozen=True)
class Matrix:
    """Pixel counts, with a row for each true class and a column for each predicted one."""

    classes: Sequence[str]
    counts: Array

    def cell(self) -> str:
        """Return the counts as JSON for a row's cell: by true class, without trailing zeros."""
        rows = (np.trim_zeros(row, "b").tolist() for row in self.counts)
        named = dict(zip(self.classes, rows, strict=True))
        return json.dumps(named, separators=(",", ":"), ensure_ascii=False)

    @property
    def pixels(self) -> Array:
        """The number of pixels (classes,) that truly belong to each class."""
        return self.counts.sum(axis=1)

    @property
    def accuracy(self) -> Array:
        """The share of each class's pixels that was recognised; NaN for a class never seen."""
        return _shares(self.counts.diagonal(), self.pixels)

    @property
    def iou(self) -> Array:
        """Intersection over union; NaN for a class that was neither seen nor predicted."""
        right = self.counts.diagonal()
        return _shares(right, self.pixels + self.counts.sum(axis=0) - right)

    def commonest(self) -> "Matrix":
        """Return the matrix of a predictor that calls every pixel the commonest class."""
        counts = np.zeros_like(self.counts)
        counts[:, self.pixels.argmax()] = self.pixels
        return Matrix(self.classes, counts)

    def scores(self) -> dict[str, float]:
        """Return the accuracy over all pixels, and the means over classes of accuracy and IoU."""
        return {
            "pixel_accuracy": float(self.counts.trace() / self.counts.sum()),
            "mean_accuracy": float(np.nanmean(self.accuracy)),
            "mean_iou": float(np.nanmean(self.iou)),
        }


def _shares(parts: Array, wholes: Array) -> Array:
    return np.divide(parts, wholes, out=np.full(len(parts), np.nan), where=wholes > 0)


def pooled(rows: pd.DataFrame) -> Matrix | None:
    """Return the confusion matrix of all these episodes, or `None` if no pixels were scored."""
    try:
        cells = [json.loads(cell) for cell in rows[COLUMN].dropna()] if COLUMN in rows else []
        classes = list(dict.fromkeys(name for cell in cells for name in cell))
        place = {name: i for i, name in enumerate(classes)}
        counts = np.zeros((len(classes), len(classes)), np.int64)
        for cell in cells:
            columns = [place[name] for name in cell]
            for name, row in cell.items():
                counts[place[name], columns[: len(row)]] += np.array(row, np.int64)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(f"the {COLUMN} column does not hold pixel counts: {error}") from error
    return Matrix(classes, counts) if counts.any() else None


def summarise_masks(rows: pd.DataFrame) -> dict[str, Any]:
    """Return the entry `segmentation` of `summary.json`, or nothing if no masks were scored."""
    if (matrix := pooled(rows)) is None:
        return {}
    accuracy = zip(matrix.classes, matrix.accuracy.tolist(), matrix.pixels, strict=True)
    details = {
        "class_accuracy": {name: share for name, share, pixels in accuracy if pixels},
        "commonest_class": matrix.commonest().scores(),
    }
    return {"segmentation": matrix.scores() | details}
