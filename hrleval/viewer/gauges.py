"""Panels of bars and curves: policy, value, reward prediction, classes and return."""

from collections import deque

import numpy as np

from hrleval.evaluation.segmentation import Matrix, count_pixels
from hrleval.trees import Array
from hrleval.viewer.moment import Moment
from hrleval.viewer.panel import (
    HISTORY,
    MAX_BARS,
    Bar,
    Legend,
    Panel,
    draw_bars,
    limits,
    name_of,
    plotted,
)
from hrleval.viewer.pen import AMBER, BLUE, MUTED, TRACK, Box, Pen, number

_MOST_POINTS = 500


class Policy(Panel):
    """The action that was executed is amber. Of many actions, it and the likeliest are shown."""

    title, needs, place, weight = "Policy", ("policy",), "strip", 1.15

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        chances, action = moment["policy"].ravel(), moment["action"] - self.legend.first_action
        taken = (np.arange(len(chances)) == action.item()) if action.size == 1 else chances < 0
        shown = np.sort(np.argsort(-(chances + 2 * taken), kind="stable")[:MAX_BARS])
        names = self.legend.actions
        draw_bars(pen, box, [_bar(name_of(i, names), chances[i], taken[i]) for i in shown])
        return ""


class RewardPrediction(Panel):
    """The kind of reward that this step gave is amber. Tracks are empty until it predicts."""

    title, needs, place = "Reward prediction", ("reward_prediction",), "strip"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        reward = moment["reward"]
        kinds = {"zero": reward == 0, "positive": reward > 0, "negative": reward < 0}
        chances = zip(kinds, moment["reward_prediction"], strict=True)
        draw_bars(pen, box, [_bar(kind, chance, kinds[kind]) for kind, chance in chances])
        return ""


def _bar(label: str, share: float, happened: bool) -> Bar:
    return Bar(label, share, AMBER if happened else BLUE, happened)


class Classes(Panel):
    """The key to the masks: each class's accuracy so far or, with no prediction, its share."""

    title, needs, place = "Classes", ("mask",), "strip"

    def __init__(self, legend: Legend) -> None:
        super().__init__(legend)
        self._counts = np.zeros((len(legend.colours),) * 2, np.int64)

    def see(self, moment: Moment) -> None:
        true = moment["mask"]
        predicted = moment["segmentation"] if "segmentation" in moment else np.zeros_like(true)
        self._counts += count_pixels(true[None], predicted[None], len(self._counts))[0]

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        matrix, colours = Matrix(self.legend.classes, self._counts), self.legend.colours
        commonest = np.sort(np.argsort(-matrix.pixels, kind="stable")[:MAX_BARS])
        seen = commonest[matrix.pixels[commonest] > 0]
        is_scored = "segmentation" in moment
        shares = matrix.accuracy if is_scored else matrix.pixels / (matrix.pixels.sum() or 1)
        bars = [Bar(name_of(i, matrix.classes), shares[i], (*colours[i],)) for i in seen]
        draw_bars(pen, box, bars)
        return "accuracy" if is_scored else "share of pixels"


class Value(Panel):
    title, needs, place = "Value", ("value",), "strip"
    stresses_figure = True

    def __init__(self, legend: Legend) -> None:
        super().__init__(legend)
        self._values: deque[float] = deque(maxlen=HISTORY)

    def see(self, moment: Moment) -> None:
        self._values.append(moment["value"].item())

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        _draw_curve(pen, box, np.array(self._values))
        return number(self._values[-1])


class Return(Panel):
    """The sum of the environment's own rewards, from the start of the episode."""

    title, needs, place = "Return", ("reward",), "strip"
    stresses_figure = True

    def __init__(self, legend: Legend) -> None:
        super().__init__(legend)
        self._totals = [0.0]

    def see(self, moment: Moment) -> None:
        self._totals.append(self._totals[-1] + moment["reward"].item())

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        stride = len(self._totals) // _MOST_POINTS + 1
        _draw_curve(pen, box, np.array(self._totals[::-stride][::-1]))
        return number(self._totals[-1])


def _draw_curve(pen: Pen, box: Box, values: Array) -> None:
    """Between rules at its least and greatest values; a constant is a flat line."""
    span = low, high = limits(values)
    plot = box.inset(top=18, right=5, bottom=18)
    rules = {high: (plot.top, -10), low: (plot.bottom, 11)}
    for level, (y, offset) in (rules if high > low else {low: (plot.middle, -12)}).items():
        pen.fill(Box(box.left, y, box.width, 1), TRACK)
        pen.text(box.left, y + offset, number(level), MUTED, 12)
    points = plotted(plot, values, span, max(len(values), HISTORY // 4))
    pen.line(points, BLUE)
    pen.dots(points[-1:], BLUE, 4)
