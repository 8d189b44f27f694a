"""Where each panel goes: the scene at the top left, tiles beside it, and strips in a row below."""

import math
from collections.abc import Sequence

from hrleval.viewer.panel import Panel
from hrleval.viewer.pen import Box

WIDTH, HEIGHT = 1280, 720
HEADER = Box(22, 10, WIDTH - 44, 48)
TITLE, PADDING = 38, 12
"""A card's margin at the top, where its title is, and on its other sides."""

_BODY = Box(20, 62, WIDTH - 40, HEIGHT - 82)
_GAP = 12
_STRIP_HEIGHT = 186
_SCENE_SHARE = 0.56


def arrange(panels: Sequence[Panel], scene_aspect: float) -> dict[Panel, Box]:
    """Cards that fill the frame, whichever panels there are."""
    scenes, tiles, strips = (
        [panel for panel in panels if panel.place == place] for place in ("scene", "tile", "strip")
    )
    if not (scenes or tiles):
        return _in_grid(strips, _BODY)
    upper = _BODY.inset(bottom=_STRIP_HEIGHT + _GAP) if strips else _BODY
    cards = _in_row(strips, _BODY.inset(top=upper.height + _GAP))
    if not (scenes and tiles):
        return cards | _in_grid(scenes or tiles, upper)
    natural = inside(upper).height * scene_aspect + 2 * PADDING
    width = round(min(max(natural, upper.width / 4), _SCENE_SHARE * upper.width))
    cards[scenes[0]] = upper._replace(width=width)
    return cards | _in_grid(tiles, upper.inset(left=width + _GAP))


def inside(card: Box) -> Box:
    return card.inset(PADDING, TITLE, PADDING, PADDING)


def _in_row(panels: Sequence[Panel], box: Box) -> dict[Panel, Box]:
    return dict(zip(panels, box.columns([panel.weight for panel in panels], _GAP), strict=True))


def _in_grid(panels: Sequence[Panel], box: Box) -> dict[Panel, Box]:
    """In as many rows as make square pictures largest. The last panel takes any spare cells."""

    def side(rows: int) -> float:
        return min(box.height / rows - TITLE, box.width / math.ceil(len(panels) / rows) - PADDING)

    count = max(range(1, len(panels) + 1), key=side)
    across = math.ceil(len(panels) / count)
    cards: dict[Panel, Box] = {}
    for i, row in enumerate(box.rows(count, _GAP)):
        cards |= zip(panels[i * across :], row.columns([1] * across, _GAP), strict=False)
    last = cards[panels[-1]]
    cards[panels[-1]] = last._replace(width=box.right - last.left)
    return cards
