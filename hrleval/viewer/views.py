"""Panels that are pictures: the scene, the input, what changes in it, its masks, and the map."""

import numpy as np

from hrleval.trees import Array
from hrleval.viewer.moment import Moment
from hrleval.viewer.panel import Legend, Panel, limits
from hrleval.viewer.pen import (
    AMBER,
    BLUE,
    DEEP_BLUE,
    GROUND,
    INK,
    Box,
    Pen,
    number,
)

_BORDER, _CELL = 2, 4
_RAMP = np.array([GROUND, DEEP_BLUE, BLUE, INK])
_TRAIL = 13
_FEWEST_STRIDES = 6
"""The map is at least this many of the longest step across, so that it starts calmly."""


class Scene(Panel):
    title, needs, place = "Scene", ("scene",), "scene"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        scene = moment["scene"]
        pen.picture(box, scene, smooth=box.height < 2 * len(scene))
        return "after the action" if "image" in moment else ""


class Input(Panel):
    title, needs, place = "Input", ("image",), "tile"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.picture(box, (255 * moment["image"]).round().astype(np.uint8))
        return ""


class _HeatMap(Panel):
    """From dark at 0 to white at the greatest value of the episode so far."""

    place = "tile"
    _peak = 0.0

    def shade(self, pen: Pen, box: Box, values: Array) -> str:
        greatest = limits(values.ravel())[1]
        self._peak = max(self._peak, greatest)
        heat = np.nan_to_num(values / (self._peak or 1))
        stops = np.linspace(0, 1, len(_RAMP))
        channels = [np.interp(heat, stops, channel) for channel in _RAMP.T]
        pen.picture(box, np.dstack(channels).round().astype(np.uint8))
        return f"max {greatest:z.2f}"


class PixelChange(_HeatMap):
    title, needs = "Pixel change", ("image",)

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        change = np.abs(moment["next_image"] - moment["image"]).mean(axis=2)
        rows, columns = ((side - 2 * _BORDER) // _CELL for side in change.shape)
        inner = change[_BORDER:, _BORDER:][: rows * _CELL, : columns * _CELL]
        return self.shade(pen, box, inner.reshape(rows, _CELL, columns, _CELL).mean(axis=(1, 3)))


class PixelControl(_HeatMap):
    title, needs = "Pixel-control Q", ("pixel_control",)

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        return self.shade(pen, box, moment["pixel_control"])


class TrueMask(Panel):
    title, needs, place = "True classes", ("mask",), "tile"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.picture(box, _painted(moment["mask"], self.legend.colours))
        return ""


class PredictedMask(Panel):
    title, needs, place = "Predicted classes", ("segmentation",), "tile"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.picture(box, _painted(moment["segmentation"], self.legend.colours))
        return ""


def _painted(mask: Array, colours: Array) -> Array:
    """A label that is no class gets the ground's colour."""
    known = (mask >= 0) & (mask < len(colours))
    table = np.vstack([colours, GROUND]).astype(np.uint8)
    return table[np.where(known, mask.astype(np.intp), len(colours))]


class Map(Panel):
    """The places visited, from the simulator's own positions, with x to the right and y up."""

    title, needs, place = "Visited", ("position",), "tile"

    def __init__(self, legend: Legend) -> None:
        super().__init__(legend)
        self._trail: list[Array] = []

    def see(self, moment: Moment) -> None:
        first = ["start"] if not self._trail and "start" in moment else []
        places = (moment[name] for name in (*first, "position"))
        self._trail += [at for at in places if at.shape == (2,) and np.isfinite(at).all()]

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.fill(box, GROUND, 5)
        if not self._trail:
            return ""
        trail = np.array(self._trail, float)
        strides = np.hypot(*np.diff(trail, axis=0).T)
        low, high, stride = trail.min(axis=0), trail.max(axis=0), strides.max(initial=0)
        extent = np.maximum(high - low, _FEWEST_STRIDES * stride or 1)
        scale = min((np.array([box.width, box.height]) - 2 * _TRAIL) / extent)
        centre = box.left + box.width / 2, box.middle
        points = centre + (trail - (low + high) / 2) * (scale, -scale)
        pen.dots(np.unique(points.round(), axis=0), DEEP_BLUE, _TRAIL / 2)
        pen.line(points, DEEP_BLUE, _TRAIL)
        pen.line(points, BLUE, 1.7)
        pen.dots(points[:1], INK, 3.5)
        pen.dots(points[-1:], AMBER, 5)
        return f"path {number(strides.sum())}"
