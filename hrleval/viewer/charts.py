"""The panels that are bars and curves.

They show the policy, the value, the reward prediction, the classes and the return and, for a
hierarchical agent, the chosen option and each goal against what is achieved.
"""

from collections import deque

import numpy as np

from hrleval.evaluation.segmentation import Matrix, count_pixels
from hrleval.trees import Array
from hrleval.viewer.drawing import (
    AMBER,
    BLUE,
    DEEP_BLUE,
    GROUND,
    HISTORY,
    INK,
    MAX_BARS,
    MUTED,
    TRACK,
    Bar,
    Box,
    Pen,
    draw_bars,
    limits,
    number,
    plotted,
    text_width,
)
from hrleval.viewer.panels import Legend, Moment, ViewerPanel, name_of

_MOST_POINTS = 500

_LANES = 6
_OTHERS = "others"
_MAX_FEATURES = 14
_TALLEST_ROW = 72
_FIGURE = 62
"""Pixels for a column of numbers."""


class PolicyPanel(ViewerPanel):
    """Each action's probability, with the executed one in amber.

    Of many actions, only that one and the likeliest are shown.
    """

    title, needs, place, weight = "Policy", ("policy",), "strip", 1.15

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        chances, action = moment["policy"].ravel(), moment["action"] - self.legend.first_action
        taken = (np.arange(len(chances)) == action.item()) if action.size == 1 else chances < 0
        shown = np.sort(np.argsort(-(chances + 2 * taken), kind="stable")[:MAX_BARS])
        names = self.legend.actions
        draw_bars(pen, box, [_bar(name_of(i, names), chances[i], taken[i]) for i in shown])
        return ""


class RewardPredictionPanel(ViewerPanel):
    """The predicted chances of zero, positive and negative reward, with the true kind in amber."""

    title, needs, place = "Reward prediction", ("reward_prediction",), "strip"

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        reward = moment["reward"]
        kinds = {"zero": reward == 0, "positive": reward > 0, "negative": reward < 0}
        chances = zip(kinds, moment["reward_prediction"], strict=True)
        draw_bars(pen, box, [_bar(kind, chance, kinds[kind]) for kind, chance in chances])
        return ""


def _bar(label: str, share: float, happened: bool) -> Bar:
    return Bar(label, share, AMBER if happened else BLUE, happened)


class ClassesPanel(ViewerPanel):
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


class ValuePanel(ViewerPanel):
    """The agent's value estimates over the latest steps."""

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


class ReturnPanel(ViewerPanel):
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
    """Draw values (n,) between rules at their least and greatest. A constant is a flat line."""
    span = low, high = limits(values)
    plot = box.inset(top=18, right=5, bottom=18)
    rules = {high: (plot.top, -10), low: (plot.bottom, 11)}
    for level, (y, offset) in (rules if high > low else {low: (plot.middle, -12)}).items():
        pen.fill(Box(box.left, y, box.width, 1), TRACK)
        pen.text(box.left, y + offset, number(level), MUTED, 12)
    points = plotted(plot, values, span, max(len(values), HISTORY // 4))
    pen.line(points, BLUE)
    pen.dots(points[-1:], BLUE, 4)


class OptionsPanel(ViewerPanel):
    """A block for each decision, in a row for each recent option or in one for all the others."""

    title, needs, place, weight = "Chosen option", ("option",), "strip", 2.6
    stresses_figure = True

    def __init__(self, legend: Legend) -> None:
        super().__init__(legend)
        self._steps: deque[tuple[int, bool]] = deque(maxlen=HISTORY)
        self._lanes: list[int] = []
        self._last_used: dict[int, int] = {}

    def see(self, moment: Moment) -> None:
        option = int(moment["option"])
        self._steps.append((option, "decided" in moment and bool(moment["decided"])))
        self._last_used[option] = moment.step
        if option in self._lanes:
            return
        if len(self._lanes) < _LANES:
            self._lanes.append(option)
        else:  # The others stay where they are, so that the eye can follow them.
            stalest = min(self._lanes, key=self._last_used.__getitem__)
            self._lanes[self._lanes.index(stalest)] = option

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        names, current = self.legend.options, self._steps[-1][0]
        room = min(max(text_width(name, 13) for name in (*names, _OTHERS)), box.width // 3)
        count = max(len(names), len(self._last_used)) if names else _LANES + 1
        rows = box.rows(min(count, _LANES + 1), gap=4)
        lanes = [row.inset(left=room + 12) for row in rows]
        labels = [name_of(option, names) for option in self._lanes]
        labels += [_OTHERS] * (len(self._last_used) > _LANES)
        for lane in lanes:
            pen.fill(lane, GROUND, 3)
        for i, (label, row) in enumerate(zip(labels, rows, strict=False)):
            ink = INK if i == self._lane_of(current) else MUTED
            pen.text(row.left, row.middle, label, ink, 13, room=room)
        for option, first, end in self._blocks():
            lane = lanes[self._lane_of(option)]
            left, right = (lane.left + lane.width * step // HISTORY for step in (first, end))
            past = BLUE if option in self._lanes else DEEP_BLUE
            colour = AMBER if end == len(self._steps) else past
            pen.fill(lane._replace(left=left, width=right - left - 1), colour, 2)
        return name_of(current, names)

    def _lane_of(self, option: int) -> int:
        return self._lanes.index(option) if option in self._lanes else _LANES

    def _blocks(self) -> list[tuple[int, int, int]]:
        """Return each decision's option, its first step, and the step after its last."""
        options, decided = np.array(self._steps).T
        starts = np.flatnonzero(decided | (np.diff(options, prepend=-1) != 0)).tolist()
        return list(zip(options[starts].tolist(), starts, [*starts[1:], len(options)], strict=True))


class GoalsPanel(ViewerPanel):
    """A row for each feature, in raw units. One that the option leaves free has no goal."""

    title, needs, place = "Goals", ("goal", "achieved"), "tile"

    def __init__(self, legend: Legend) -> None:
        super().__init__(legend)
        self._steps: deque[Array] = deque(maxlen=HISTORY)

    def see(self, moment: Moment) -> None:
        self._steps.append(np.stack([moment["goal"].ravel(), moment["achieved"].ravel()]))

    def draw(self, pen: Pen, box: Box, moment: Moment) -> str:
        goals, achieved = np.array(self._steps, float).transpose(1, 2, 0)
        count = min(len(goals), _MAX_FEATURES)
        names = [name_of(i, self.legend.features) for i in range(count)]
        room = min(max(text_width(name, 13) for name in names), box.width // 4)
        pen.text(box.right - _FIGURE, box.top - 19, "goal", AMBER, 13, align="right")
        pen.text(box.right, box.top - 19, "actual", BLUE, 13, align="right")
        rows = box._replace(height=min(box.height, count * _TALLEST_ROW)).rows(count, gap=4)
        for name, goal, actual, row in zip(names, goals, achieved, rows, strict=False):
            is_steered = np.isfinite(goal[-1])
            pen.text(row.left, row.middle, name, INK if is_steered else MUTED, 13, room=room)
            _draw_pursuit(pen, row.inset(left=room + 12, right=2 * _FIGURE), goal, actual)
            wanted, ink = (_figure(goal[-1]), AMBER) if is_steered else ("free", MUTED)
            pen.text(row.right - _FIGURE, row.middle, wanted, ink, align="right", room=_FIGURE)
            pen.text(row.right, row.middle, _figure(actual[-1]), BLUE, align="right", room=_FIGURE)
        if count < len(goals):
            pen.text(box.left + 60, box.top - 19, f"the first {count} of {len(goals)}", MUTED, 13)
        return ""


def _draw_pursuit(pen: Pen, box: Box, goal: Array, achieved: Array) -> None:
    """Draw one feature's goals (steps,) and achieved values (steps,) on one scale."""
    pen.fill(box, GROUND, 4)
    plot, span = box.inset(6, 5, 12, 5), limits(goal, achieved)
    levels, path = plotted(plot, goal, span), plotted(plot, achieved, span)
    # A goal holds for a whole step, and is not joined to the next one.
    ends, gaps = levels + np.array([plot.width / (HISTORY - 1), 0]), np.full_like(levels, np.nan)
    pen.line(np.stack([levels, ends, gaps], axis=1).reshape(-1, 2), AMBER)
    pen.line(path, BLUE, 1.7)
    pen.dots(levels[-1:], AMBER, 3)
    pen.dots(path[-1:], BLUE, 3)


def _figure(value: float) -> str:
    """Format a value with fixed decimals, so that a column of them stands still."""
    return f"{value:z.{2 if abs(value) < 1000 else 0}f}".replace("-", "\N{MINUS SIGN}")
