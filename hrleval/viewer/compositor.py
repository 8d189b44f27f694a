"""Composes a frame from the panels that an agent and an environment have the signals for."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from gymnasium.spaces import Discrete

from hrleval.errors import UserError, unknown
from hrleval.evaluation.observers import Observer
from hrleval.evaluation.rollout import Transition
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import Agent, EnvBatch
from hrleval.trees import Array
from hrleval.viewer import gauges, hierarchy, layout, views
from hrleval.viewer.colours import class_colours
from hrleval.viewer.moment import Moment
from hrleval.viewer.panel import Legend, Panel
from hrleval.viewer.pen import (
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

PANELS: dict[str, type[Panel]] = {
    "scene": views.Scene,
    "input": views.Input,
    "pixel_change": views.PixelChange,
    "pixel_control": views.PixelControl,
    "true_mask": views.TrueMask,
    "predicted_mask": views.PredictedMask,
    "map": views.Map,
    "goals": hierarchy.Goals,
    "options": hierarchy.Options,
    "classes": gauges.Classes,
    "policy": gauges.Policy,
    "value": gauges.Value,
    "reward_prediction": gauges.RewardPrediction,
    "return": gauges.Return,
}

_ENDINGS = {"success": GREEN, "error": RED}
_DOT = " \N{MIDDLE DOT} "


def check_panels(names: Collection[str]) -> None:
    for name in names:
        if name not in PANELS:
            raise unknown("panel", name, PANELS)


def title_of(evaluation: Evaluation) -> str:
    """Who plays where, for the head of a frame."""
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
        """By default with every panel that has its signals, and the default colours."""
        self._agent, self._title, self._asked = agent, title, panels
        self._scene = partial(env.render, 0) if scene else None
        self._legend = Legend(
            env.action_names,
            int(env.action_space.start) if isinstance(env.action_space, Discrete) else 0,
            agent.options,
            agent.features,
            env.classes,
            class_colours(env.classes, colours),
        )
        self.cards: dict[Panel, Box] = {}
        """The panels of this episode, and where they are."""

    def watch(self, transition: Transition) -> None:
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
        """RGB (720, 1280, 3). It must be drawn before the loop takes its next step."""
        pen = Pen(layout.WIDTH, layout.HEIGHT)
        self._draw_header(pen, layout.HEADER)
        for panel, card in self.cards.items():
            pen.fill(card, CARD, 9)
            content, middle = layout.inside(card), card.top + layout.TITLE // 2
            figure = panel.draw(pen, content, self.moment) if self._has_signals(panel) else ""
            taken = pen.text(content.left, middle, panel.title, INK, bold=True, room=content.width)
            look = (INK, 17) if panel.stresses_figure else (MUTED, 13)
            room = content.width - taken - 8
            pen.text(content.right, middle, figure, *look, align="right", room=room)
        return pen.pixels()

    def _has_signals(self, panel: Panel) -> bool:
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
        self.cards = layout.arrange(panels, width / height)

    def _draw_header(self, pen: Pen, box: Box) -> None:
        episode, ending = self.moment.episode, self.moment.ending
        counter = box.right - text_width("step 0000", 17)
        pen.text(box.right, box.middle, f"step {self.moment.step}", size=17, align="right")
        if ending:
            chip = Box(0, box.middle - 13, text_width(ending, bold=True) + 24, 26)
            pen.fill(
                chip := chip._replace(left=counter - chip.width), _ENDINGS.get(ending, MUTED), 13
            )
            pen.text(chip.left + 12, box.middle, ending, GROUND, bold=True)
        left = box.left + pen.text(box.left, box.middle, self._title, INK, 21, True, room=560) + 20
        facts = [f"episode {episode.index}", f"seed {episode.seed}"]
        facts += [f"{name}: {value}" for name, value in episode.labels.items()]
        text = _DOT.join(facts)
        pen.text(left, box.middle + 2, text, MUTED, room=counter - left - 130)
