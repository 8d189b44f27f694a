"""Records the poses of the episodes that `video=` asks for, while they are scored on Warp.

On the CPU, an episode is filmed by playing it again. On a GPU that would take as long as the whole
job, and with `repeatable=false` it would give another episode.
"""

import dataclasses
import math
from pathlib import Path
from typing import Any, cast

import numpy as np

from hrleval.evaluation.observers import Row
from hrleval.evaluation.session import Session
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import replacing
from hrleval.protocols import Observer, Transition
from hrleval.trees import to_host


def file_of(folder: Path, episode: int) -> Path:
    """Return the file of an episode's poses: MuJoCo's `qpos` (steps, nq) after each step."""
    return folder / f"episode-{episode}.poses.npy"


def recording(session: Session, evaluation: Evaluation, folder: Path) -> Session:
    """Return the session, changed so that it saves the poses for its videos in `folder`."""
    recorder = _Recorder(session, evaluation, folder)
    observers = [*session.observers, recorder]
    return dataclasses.replace(session, observers=observers, on_rows=recorder.keep_wanted)


class _Recorder(Observer):
    """Keeps every slot's poses on the device, since only its row tells if an episode is wanted."""

    takes_tensors = True

    def __init__(self, session: Session, evaluation: Evaluation, folder: Path) -> None:
        self._env = cast(Any, session.env)  # A `WarpBatch`, or something that wraps one.
        self._evaluation, self._folder = evaluation, folder
        filmed = max(int(evaluation.video_seconds * session.env.fps), 1)
        self._steps = min(filmed, session.max_steps)
        qpos = self._env.state["qpos"]
        # The last place takes the steps that are not filmed.
        self._poses = qpos.new_zeros(len(qpos), self._steps + 1, qpos.shape[1])
        self._slots: dict[int, int] = {}
        """The slot of each episode that has just ended, by its index."""
        self._saved: dict[int, tuple[float, ...]] = {}
        """The rank of each episode whose poses are in the folder."""

    def watch(self, transition: Transition) -> None:
        upload = self._env.tensors.asarray
        slots, places = transition.slots, np.minimum(transition.length - 1, self._steps)
        rows = upload(slots)
        self._poses[rows, upload(places)] = self._env.state["qpos"][rows]
        ended = transition.done.nonzero()[0].tolist()
        self._slots = {transition.episodes[row].index: slots[row] for row in ended}

    def keep_wanted(self, rows: list[Row]) -> None:
        """Save the poses of those of these rows that are the most wanted so far; drop others'."""
        video = self._evaluation.video
        scored = {row["episode"]: row for row in rows if row["outcome"] != "error"}
        ranks = self._saved | {index: self._rank(row) for index, row in scored.items()}
        wanted = sorted(ranks, key=ranks.__getitem__)[: video if isinstance(video, int) else 1]
        for index in self._saved.keys() - wanted:
            file_of(self._folder, index).unlink()
        for index in scored.keys() & wanted:
            self._folder.mkdir(exist_ok=True)
            poses = self._poses[self._slots[index], : min(scored[index]["length"], self._steps)]
            with replacing(file_of(self._folder, index)) as path, path.open("wb") as file:
                np.save(file, to_host(poses), allow_pickle=False)
        self._saved = {index: ranks[index] for index in wanted}

    def _rank(self, row: Row) -> tuple[float, ...]:
        """Return a key by which the episodes that `video` asks for come first."""
        if isinstance(self._evaluation.video, int):
            return (row["episode"],)
        sign, score = (
            1 if self._evaluation.video == "worst" else -1,
            row.get(self._evaluation.metric),
        )
        return math.inf if score is None else sign * score, sign * row["return"], row["episode"]
