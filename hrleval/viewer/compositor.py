"""Composes a frame from the panels that an agent and an environment have the signals for.

The scene goes at the top left, tiles beside it, and strips in a row below.
"""

import math
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from gymnasium.spaces import Discrete

from hrleval.errors import UserError, unknown
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import Agent, EnvBatch, Observer, Transition
from hrleval.trees import Array
from hrleval.viewer import charts
from hrleval.viewer.colours import class_colours
from hrleval.viewer.drawing import (
    CARD,
    GREEN,
    GROUND,
    INK,
    MUTED,
    RED,
    Box,
    Pen,
    text_width,
)
from hrleval.viewer.panels import (
    InputPanel,
    Legend,
    MapPanel,
    Moment,
    PixelChangePanel,
    PixelControlPanel,
    PredictedMaskPanel,
    ScenePanel,
    TrueMaskPanel,
    ViewerPanel,
)

PANELS: dict[str, type[ViewerPanel]] = {
    "scene": ScenePanel,
    "input": InputPanel,
    "pixel_change": PixelChangePanel,
    "pixel_control": PixelControlPanel,
    "true_mask": TrueMaskPanel,
    "predicted_mask": PredictedMaskPanel,
    "map": MapPanel,
    "goals": charts.GoalsPanel,
    "options": charts.OptionsPanel,
    "classes": charts.ClassesPanel,
    "policy": charts.PolicyPanel,
    "value": charts.ValuePanel,
    "reward_prediction": charts.RewardPredictionPanel,
    "return": charts.ReturnPanel,
}

_ENDINGS = {"success": GREEN, "error": RED}
_DOT = " \N{MIDDLE DOT} "

WIDTH, HEIGHT = 1280, 720
HEADER = Box(22, 10, WIDTH - 44, 48)
TITLE, PADDING = 38, 12
"""A card's margin at the top, where its title is, and on its other sides."""

_BODY = Box(20, 62, WIDTH - 40, HEIGHT - 82)
_GAP = 12
_STRIP_HEIGHT = 186
_SCENE_SHARE = 0.56


def check_panels(names: Collection[str]) -> None:
    """Refuse the name of a panel that does not exist."""
    for name in names:
        if name not in PANELS:
            raise unknown("panel", name, PANELS)


def title_of(evaluation: Evaluation) -> str:
    """Return who plays where, for the head of a frame."""
    who = evaluation.name or evaluation.method
    return f"{who} on {evaluation.env.name}" if who else evaluation.env.name


class Compositor(Observer):
    """Follows a batch of one slot; `frame` draws the step that it saw last."""

    def __init__(
        self,
        env: EnvBatch,
        agent: Agent,
        title: str,
        panels: Sequence[str] = (),
        colours: Path | None = None,
        scene: bool = True,
    ) -> None:
        """Show the named `panels`, or by default every one whose signals are offered."""
        self._agent, self._title, self._asked = agent, title, panels
        self._scene = partial(env.render, 0) if scene else None
        self._legend = Legend(
            env.action_names,
            int(env.action_space.start) if isinstance(env.action_space, Discrete) else 0,
            [agent.option_labels.get(name, name) for name in agent.options],
            agent.features,
            env.classes,
            class_colours(env.classes, colours),
        )
        self.cards: dict[ViewerPanel, Box] = {}
        """The panels of this episode, and where they are."""

    def watch(self, transition: Transition) -> None:
        """Pass one step to every panel, choosing the panels anew at an episode's first step."""
        self.moment = Moment(transition, self._agent.diagnostics(transition.slots), self._scene)
        if self.moment.step == 1:
            self._begin(self.moment)
        for panel in filter(self._has_signals, self.cards):
            panel.see(self.moment)

    @property
    def shows_diagnostics(self) -> bool:
        """Whether any panel shows what the agent thinks."""
        return any(self.moment.diagnosed.intersection(panel.needs) for panel in self.cards)

    def frame(self) -> Array:
        """Draw the latest step as RGB (720, 1280, 3), before the loop takes its next one."""
        pen = Pen(WIDTH, HEIGHT)
        self._draw_header(pen, HEADER)
        for panel, card in self.cards.items():
            pen.fill(card, CARD, 9)
            content, middle = inside(card), card.top + TITLE // 2
            figure = panel.draw(pen, content, self.moment) if self._has_signals(panel) else ""
            taken = pen.text(content.left, middle, panel.title, INK, bold=True, room=content.width)
            look = (INK, 17) if panel.stresses_figure else (MUTED, 13)
            room = content.width - taken - 8
            pen.text(content.right, middle, figure, *look, align="right", room=room)
        return pen.pixels()

    def _has_signals(self, panel: ViewerPanel) -> bool:
        """A simulator may leave an entry out of one step's `info`; the card is then blank."""
        return all(signal in self.moment for signal in panel.needs)

    def _begin(self, moment: Moment) -> None:
        panels = []
        for name in dict.fromkeys(self._asked or PANELS):
            lacking = [signal for signal in PANELS[name].needs if signal not in moment]
            if not lacking:
                panels.append(PANELS[name](self._legend))
            elif self._asked:
                raise UserError(
                    f"the panel '{name}' needs '{lacking[0]}', which this agent and environment "
                    "do not offer; leave it out"
                )
        has_scene = any(panel.place == "scene" for panel in panels)
        height, width = moment["scene"].shape[:2] if has_scene else (1, 1)
        self.cards = arrange(panels, width / height)

    def _draw_header(self, pen: Pen, box: Box) -> None:
        episode, ending = self.moment.episode, self.moment.ending
        counter = box.right - text_width("step 0000", 17)
        pen.text(box.right, box.middle, f"step {self.moment.step}", size=17, align="right")
        if ending:
            chip = Box(0, box.middle - 13, text_width(ending, bold=True) + 24, 26)
            chip = chip._replace(left=counter - chip.width)
            pen.fill(chip, _ENDINGS.get(ending, MUTED), 13)
            pen.text(chip.left + 12, box.middle, ending, GROUND, bold=True)
        left = box.left + pen.text(box.left, box.middle, self._title, INK, 21, True, room=560) + 20
        facts = [f"episode {episode.index}", f"seed {episode.seed}"]
        facts += [f"{name}: {value}" for name, value in episode.labels.items()]
        text = _DOT.join(facts)
        pen.text(left, box.middle + 2, text, MUTED, room=counter - left - 130)


def arrange(panels: Sequence[ViewerPanel], scene_aspect: float) -> dict[ViewerPanel, Box]:
    """Give each panel its card, so that they fill the frame whichever panels there are."""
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
    """Return the part of a card that its panel draws in."""
    return card.inset(PADDING, TITLE, PADDING, PADDING)


def _in_row(panels: Sequence[ViewerPanel], box: Box) -> dict[ViewerPanel, Box]:
    return dict(zip(panels, box.columns([panel.weight for panel in panels], _GAP), strict=True))


def _in_grid(panels: Sequence[ViewerPanel], box: Box) -> dict[ViewerPanel, Box]:
    """Use as many rows as make square pictures largest. The last panel takes any spare cells."""

    def side(rows: int) -> float:
        return min(box.height / rows - TITLE, box.width / math.ceil(len(panels) / rows) - PADDING)

    count = max(range(1, len(panels) + 1), key=side)
    across = math.ceil(len(panels) / count)
    cards: dict[ViewerPanel, Box] = {}
    for i, row in enumerate(box.rows(count, _GAP)):
        cards |= zip(panels[i * across :], row.columns([1] * across, _GAP), strict=False)
    last = cards[panels[-1]]
    cards[panels[-1]] = last._replace(width=box.right - last.left)
    return cards
