"""Plays episodes one at a time, into a window and into files."""

import dataclasses
import itertools
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np

from hrleval.errors import UserError
from hrleval.evaluation.observers import Row
from hrleval.evaluation.session import Session, open_session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import progress_bar
from hrleval.protocols import Episode
from hrleval.trees import Array
from hrleval.viewer import recording
from hrleval.viewer.compositor import Compositor, check_panels, title_of
from hrleval.viewer.settings import Viewing
from hrleval.viewer.window import Window, Wish, check_display

_MOST_FPS = 60
_QUALITY = 6.5
"""Above that of `video=`, whose films must fit in a report: these go on a big screen."""
_LINGER = 1.0
"""Seconds for which the window holds the end of an episode."""


def watch(evaluation: Evaluation, viewing: Viewing) -> list[Row]:
    """Show the evaluation's episodes, and return the rows of those that were played to the end."""
    check_panels(viewing.panels)
    if viewing.mp4:
        recording.check_encoder()
    if viewing.opens_window:
        check_display()
    # Files of fifty episodes are seldom wanted, and cannot be stopped with a key.
    plays_all = bool(viewing.opens_window or evaluation.episodes or evaluation.episode_seeds)
    evaluation, _ = resolve(dataclasses.replace(evaluation, num_envs=1))
    if viewing.episode >= evaluation.total:
        listed = f"the list has episodes 0 to {evaluation.total - 1}"
        raise UserError(f"watch.episode is {viewing.episode}, but {listed}")
    last = None if plays_all else viewing.episode + 1
    episodes = itertools.islice(evaluation.episode_list(), viewing.episode, last)
    first, wants_scene = next(episodes), not viewing.panels or "scene" in viewing.panels
    with open_session(evaluation, render=wants_scene) as session, ExitStack() as outputs:
        scene = wants_scene and _can_be_drawn(session, first)
        show = _Show(session, title_of(evaluation), viewing, scene, outputs)
        for episode in itertools.chain([first], episodes):
            if show.play(episode) == "quit":
                break
        if viewing.picture:
            recording.save_picture(viewing.picture, show.last_frame())
    return show.rows


def _can_be_drawn(session: Session, episode: Episode) -> bool:
    session.env.reset(np.zeros(1, np.int64), [episode])
    try:
        session.env.render(0)
    except UserError as error:
        print(f"note: no scene: {error}", file=sys.stderr)
        return False
    return True


class _Show:
    """Hands each step's frame to every output."""

    def __init__(
        self, session: Session, title: str, viewing: Viewing, scene: bool, outputs: ExitStack
    ) -> None:
        self._session, self._title, self._steps = session, title, viewing.steps
        looks = viewing.panels, viewing.colours, scene
        self._compositor = Compositor(session.env, session.agent, title, *looks)
        fps = viewing.fps or min(session.env.fps, _MOST_FPS)
        self._writers = _open_writers(viewing, fps, outputs)
        self._window = None
        if viewing.opens_window:
            self._window = outputs.enter_context(closing(Window(fps, viewing.paused)))
        self.rows: list[Row] = []

    def play(self, episode: Episode) -> Wish:
        steps = itertools.islice(self._session.rows([episode], [self._compositor]), self._steps)
        most = min(self._session.max_steps, self._steps or self._session.max_steps)
        hidden = self._window is not None
        with progress_bar(most, "step", desc=f"episode {episode.index}", disable=hidden) as bar:
            for finished in steps:
                bar.update()
                for row in finished:
                    self.rows.append(row)
                    bar.write(_described(row))
                if (wish := self._present(episode, bool(finished))) != "step":
                    return wish
        return "next"

    def last_frame(self) -> Array:
        """No slot has been reset since, so the last step can still be drawn."""
        return self._compositor.frame()

    def _present(self, episode: Episode, is_last: bool) -> Wish:
        if not (self._writers or self._window):
            return "step"
        frame = self._compositor.frame()
        for write in self._writers:
            write(frame)
        if self._window is None:
            return "step"
        caption = f"{self._title}: episode {episode.index}, step {self._compositor.moment.step}"
        return self._window.show(frame, caption, _LINGER if is_last else 0)


def _open_writers(viewing: Viewing, fps: float, outputs: ExitStack) -> Sequence[recording.Writer]:
    writers = [recording.numbered_pictures(viewing.frames)] if viewing.frames else []
    for file in filter(None, [viewing.mp4, viewing.picture]):
        file.parent.mkdir(parents=True, exist_ok=True)
    if viewing.mp4:
        writers.append(outputs.enter_context(recording.movie(viewing.mp4, fps, _QUALITY)))
    return writers


def _described(row: Row) -> str:
    if "error" in row:
        return f"episode {row['episode']}, seed {row['seed']}: error: {row['error']}"
    score = f"return {row['return']:z.6g}, length {row['length']}"
    ending = "success" if row.get("success") else row["outcome"]
    return f"episode {row['episode']}, seed {row['seed']}: {score}, {ending}"
