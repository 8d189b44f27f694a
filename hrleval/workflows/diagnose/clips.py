"""Films a failed episode from just before its point of no return, beside its rescue."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from hrleval.analysis.diagnosis import FailedEpisode
from hrleval.evaluation.observers import Row
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import progress_bar, warn
from hrleval.protocols import Episode, Observer, Transition
from hrleval.trees import Array
from hrleval.viewer import drawing, video
from hrleval.workflows.diagnose.branches import Branch, Replayer, open_replayer
from hrleval.workflows.diagnose.detours import Detours

_LEAD_STEPS = 20
_MOST_FRAMES = 120
_FRAMES_PER_SECOND = 20
"""At most this many, which shows a fast simulator in slow motion."""
_BAR, _GAP, _NARROWEST = 36, 8, 400


def film(
    evaluation: Evaluation,
    chosen: Sequence[tuple[Episode, FailedEpisode, Path]],
    progress: bool,
) -> list[Path]:
    """Write a clip to each path, and return those whose episodes went as in the diagnosis."""
    video.check_encoder()
    written, alone = [], dataclasses.replace(evaluation, num_envs=1)
    longest = max(max(f.length, f.rescue.length if f.rescue else 0) for _, f, _ in chosen)
    with (
        open_replayer(alone, longest, count_steps=int, render=True) as replayer,
        progress_bar(len(chosen), "clip", disable=not progress) as bar,
    ):
        for episode, failed, path in chosen:
            if _film(replayer, episode, failed, path):
                written.append(path)
            bar.update()
    if len(written) < len(chosen):
        warn("some clips are left out: played alone, their episodes went differently")
    return written


def _film(replayer: Replayer, episode: Episode, failed: FailedEpisode, path: Path) -> bool:
    rescue, records = failed.rescue, replayer.record([episode], [failed.length])
    if not (rescue and records and records[0].length == failed.length):
        return False
    first = max(rescue.step - _LEAD_STEPS, 0)
    stride = math.ceil((max(rescue.length, failed.length) - first) / _MOST_FRAMES)

    def take(branch: Branch) -> tuple[Row, list[tuple[int, Array]]]:
        camera = _Camera(replayer, first, stride)
        [row] = replayer.play([branch], Detours(replayer, records), camera)
        return row, camera.frames

    how = {"unperturbed": rescue.detour is None, "change": rescue.detour, "stop": rescue.length}
    _, lost = take(Branch.of(records[0], failed.length))
    row, saved = take(Branch.of(records[0], rescue.step, **how))
    if (row["length"], row.get("ending")) != (rescue.length, rescue.ending):
        return False
    path.parent.mkdir(exist_ok=True)
    fps = min(replayer.env.fps, _FRAMES_PER_SECOND)
    with video.movie(path, fps) as write:
        for i in range(max(len(lost), len(saved)) + math.ceil(fps / 2)):
            write(_side_by_side(failed, *(own[min(i, len(own) - 1)] for own in (lost, saved))))
    return True


class _Camera(Observer):
    """Keeps every `stride`-th picture after step `first`, and the last, each with its step."""

    def __init__(self, replayer: Replayer, first: int, stride: int) -> None:
        self._replayer, self._first, self._stride = replayer, first, stride
        self.frames: list[tuple[int, Array]] = []

    def watch(self, transition: Transition) -> None:
        step = int(self._replayer.clock[0])
        if transition.done[0] or (step > self._first and step % self._stride == 0):
            self.frames.append((step, self._replayer.env.render(0)))


def _side_by_side(failed: FailedEpisode, *frames: tuple[int, Array]) -> Array:
    """Return one frame with the failure on the left and the rescue on the right."""
    assert failed.rescue is not None
    (lost_step, picture), (saved_step, _) = frames
    width = max(picture.shape[1], _NARROWEST)
    height = picture.shape[0] * width // picture.shape[1]
    titles = [("As it was played", drawing.INK), ("The same, so far", drawing.INK)]
    if lost_step > failed.rescue.step + 1:
        titles[0] = "Past the point of no return", drawing.AMBER
    if lost_step == failed.length:
        titles[0] = f"Failed: {failed.ending}", drawing.RED
    if saved_step > failed.rescue.step:
        titles[1] = f"Saved by {failed.rescue.by}", drawing.GREEN
    pen = drawing.Pen(2 * width + _GAP, height + _BAR + height % 2)
    for left, (step, picture), (title, colour) in zip(
        itertools.count(0, width + _GAP), frames, titles, strict=False
    ):
        pen.text(left + 12, _BAR // 2, title, colour, size=16, bold=True, room=width - 110)
        pen.text(left + width - 12, _BAR // 2, f"step {step}", drawing.MUTED, align="right")
        pen.picture(drawing.Box(left, _BAR, width, height), picture)
    return pen.pixels()
