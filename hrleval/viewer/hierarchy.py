"""Panels for hierarchical agents: the chosen option, and each goal against what is achieved."""

from collections import deque

import numpy as np

from hrleval.trees import Array
from hrleval.viewer.moment import Moment
from hrleval.viewer.panel import HISTORY, Legend, Panel, limits, name_of, plotted
from hrleval.viewer.pen import (
    AMBER,
    BLUE,
    DEEP_BLUE,
    GROUND,
    INK,
    MUTED,
    Box,
    Pen,
    text_width,
)

_LANES = 6
_OTHERS = "others"
_MAX_FEATURES = 14
_TALLEST_ROW = 72
_FIGURE = 62
"""Pixels for a column of numbers."""


class Options(Panel):
    """A block for each decision, in a lane for each recent option or in one for all the others."""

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
        """Each decision's option, its first step, and the step after its last."""
        options, decided = np.array(self._steps).T
        starts = np.flatnonzero(decided | (np.diff(options, prepend=-1) != 0)).tolist()
        return list(zip(options[starts].tolist(), starts, [*starts[1:], len(options)], strict=True))


class Goals(Panel):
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
    """Always two decimals, so that a column of them stands still."""
    return f"{value:z.{2 if abs(value) < 1000 else 0}f}".replace("-", "\N{MINUS SIGN}")
