"""What a panel is and what it is shown, and the panels that are pictures.

Those are the scene, the agent's input, what changes in it, its masks, and the map.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np

from hrleval.protocols import Columns, Transition
from hrleval.trees import Array, Tree, leaves
from hrleval.viewer.drawing import (
    AMBER,
    BLUE,
    DEEP_BLUE,
    GROUND,
    INK,
    Box,
    Pen,
    limits,
    number,
)

_FROM_INFO = ("mask", "position", "start", "success")
_SMALLEST_IMAGE = 16

_BORDER, _CELL = 2, 4
_RAMP = np.array([GROUND, DEEP_BLUE, BLUE, INK])
_TRAIL = 13
_FEWEST_STRIDES = 6
"""The map is at least this many of the longest step across, so that it starts calmly."""


class Moment:
    """The first live slot's signals, by name. Each is worked out only if a panel reads it.

    Besides the agent's diagnostics and the conventional entries of `info`, there are `action`,
    `reward`, `image` (what the action was chosen on), `next_image` and `scene`.
    """

    def __init__(
        self, transition: Transition, diagnostics: Columns, scene: Callable[[], Array] | None
    ) -> None:
        self.episode, self.step = transition.episodes[0], int(transition.length[0])
        self.diagnosed = set(diagnostics)
        """The names that come from the agent."""
        info = {name: transition.info[name] for name in _FROM_INFO if name in transition.info}
        played = info | {"action": transition.action, "reward": transition.reward}
        self._sources: dict[str, Callable[[], Any]] = {}
        for columns in (diagnostics, played):
            self._sources |= {name: partial(_first, columns, name) for name in columns}
        if scene:
            self._sources["scene"] = cache(scene)
        if (key := _image_key(transition.observation)) is not None:
            self._sources["image"] = partial(_image, transition.observation, key)
            self._sources["next_image"] = partial(_image, transition.next_observation, key)
        self.ending = self._ending(transition) if transition.done[0] else None
        """How the episode ended, at its last step."""

    def __contains__(self, name: str) -> bool:
        return name in self._sources

    def __getitem__(self, name: str) -> Any:
        return self._sources[name]()

    def _ending(self, transition: Transition) -> str:
        if transition.errors:
            return "error"
        if "success" in self and self["success"] == 1:
            return "success"
        return "terminated" if transition.terminated[0] else "truncated"


def _first(columns: Columns, name: str) -> Any:
    return np.array(columns[name][0])  # A copy, as panels keep histories.


def _image_key(observation: Tree) -> str | None:
    """Return the key of the observation's first colour image, or else of its first grey one."""
    for channels in (3, 1):
        for key, part in leaves(observation):
            is_image = part.ndim == 4 and min(part.shape[1:3]) >= _SMALLEST_IMAGE
            if is_image and part.shape[3] == channels:
                return key
    return None


def _image(observation: Tree, key: str) -> Array:
    """Return the first slot's image as RGB (height, width, 3) in [0, 1]."""
    image = dict(leaves(observation))[key][0]
    scaled = image / 255 if np.issubdtype(image.dtype, np.integer) else np.nan_to_num(image)
    return np.broadcast_to(scaled.clip(0, 1), (*image.shape[:2], 3))


@dataclass(frozen=True)
class Legend:
    """What the numbers in the signals stand for."""

    actions: Sequence[str]
    first_action: int
    options: Sequence[str]
    features: Sequence[str]
    classes: Sequence[str]
    colours: Array
    """RGB, by class."""


def name_of(index: int, names: Sequence[str]) -> str:
    """Return the name of an action, option or class, or its number if it has none."""
    return names[index] if 0 <= index < len(names) else str(index)


class ViewerPanel(ABC):
    """A card of the frame. One is made for each episode, so no history outlives it."""

    title: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]
    """The signals without which it is left out."""
    place: ClassVar[Literal["scene", "tile", "strip"]]
    """Large at the top left, in the grid beside that, or in the row below."""
    weight: ClassVar[float] = 1
    """Its share of the width of that row."""
    stresses_figure: ClassVar[bool] = False
    """Whether what stands beside its title is its main message, rather than a remark."""

    def __init__(self, legend: Legend) -> None:
        self.legend = legend

    def see(self, moment: Moment) -> None:  # noqa: B027
        """Follow every step, also those that are not drawn."""

    @abstractmethod
    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        """Fill `box`, and return the figure that goes beside the title, if any."""


class ScenePanel(ViewerPanel):
    """The simulator's own picture, after the action."""

    title, needs, place = "Scene", ("scene",), "scene"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        scene = moment["scene"]
        pen.picture(box, scene, smooth=box.height < 2 * len(scene))
        return "after the action" if "image" in moment else ""


class InputPanel(ViewerPanel):
    """The image on which the action was chosen, after any perturbation."""

    title, needs, place = "Input", ("image",), "tile"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.picture(box, (255 * moment["image"]).round().astype(np.uint8))
        return ""


class _HeatMap(ViewerPanel):
    """A picture that runs from dark at 0 to white at the episode's greatest value so far."""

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


class PixelChangePanel(_HeatMap):
    """How much each block of the image changes in this step, as UNREAL measures it."""

    title, needs = "Pixel change", ("image",)

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        change = np.abs(moment["next_image"] - moment["image"]).mean(axis=2)
        rows, columns = ((side - 2 * _BORDER) // _CELL for side in change.shape)
        inner = change[_BORDER:, _BORDER:][: rows * _CELL, : columns * _CELL]
        return self.shade(pen, box, inner.reshape(rows, _CELL, columns, _CELL).mean(axis=(1, 3)))


class PixelControlPanel(_HeatMap):
    """The chosen action's pixel-control value for each block of the image."""

    title, needs = "Pixel-control Q", ("pixel_control",)

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        return self.shade(pen, box, moment["pixel_control"])


class TrueMaskPanel(ViewerPanel):
    """The class of each pixel of the input."""

    title, needs, place = "True classes", ("mask",), "tile"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.picture(box, _painted(moment["mask"], self.legend.colours))
        return ""


class PredictedMaskPanel(ViewerPanel):
    """The class that the agent predicts for each pixel of the input."""

    title, needs, place = "Predicted classes", ("segmentation",), "tile"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        pen.picture(box, _painted(moment["segmentation"], self.legend.colours))
        return ""


def _painted(mask: Array, colours: Array) -> Array:
    """Colour a mask (height, width). A label that is no class gets the background's colour."""
    known = (mask >= 0) & (mask < len(colours))
    table = np.vstack([colours, GROUND]).astype(np.uint8)
    return table[np.where(known, mask.astype(np.intp), len(colours))]


class MapPanel(ViewerPanel):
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
