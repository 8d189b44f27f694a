"""Videos of scored episodes, made by playing them again and checked against their rows."""

import dataclasses
import importlib.util
import math
import sys
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from hrleval.errors import missing_extra
from hrleval.evaluation.loop import Transition
from hrleval.evaluation.observers import Observer
from hrleval.evaluation.session import Session, open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import scored
from hrleval.progress import progress_bar
from hrleval.protocols import EnvBatch, Episode

_MOST_FPS = 50


def check_can_record(evaluation: Evaluation) -> None:
    """Find out before the run, not after it, that an encoder or a renderer is missing."""
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise missing_extra("video", "video")
    with open_session(dataclasses.replace(evaluation, num_envs=1), render=True) as session:
        session.env.reset(np.zeros(1, np.int64), [next(evaluation.episode_list())])
        session.env.render(0)


def record_videos(evaluation: Evaluation, rows: pd.DataFrame, folder: Path, progress: bool) -> None:
    """Write `episode-N.mp4` for each chosen episode that has none yet."""
    chosen = {
        folder / f"episode-{row['episode']}.mp4": row
        for row in _choose(evaluation, scored(rows)).to_dict("records")
    }
    missing = {path: row for path, row in chosen.items() if not path.exists()}
    if not missing:
        return
    folder.mkdir(exist_ok=True)
    steps = sum(row["length"] for row in missing.values())
    with (
        open_session(dataclasses.replace(evaluation, num_envs=1), render=True) as session,
        progress_bar(steps, "step", desc="video", disable=not progress) as bar,
    ):
        for path, row in missing.items():
            _replay(session, row, path, evaluation.video_seconds, bar)


def _choose(evaluation: Evaluation, rows: pd.DataFrame) -> pd.DataFrame:
    if isinstance(evaluation.video, int) or rows.empty:
        return rows.head(evaluation.video if isinstance(evaluation.video, int) else 0)
    ascending = evaluation.video == "worst"
    return rows.sort_values([evaluation.metric, "return"], ascending=ascending).head(1)


def _replay(session: Session, row: Any, path: Path, seconds: float, bar: "tqdm[Any]") -> None:
    partial = path.with_name(f".{path.name}")
    with closing(_Camera(session.env, partial, seconds)) as camera:
        for finished in session.rows([Episode(row["episode"], row["seed"])], [camera]):
            bar.update()
            replayed = finished and (finished[0]["return"], finished[0]["length"])
    if replayed == (row["return"], row["length"]):
        partial.replace(path)
        return
    partial.unlink()
    print(
        f"no video of episode {row['episode']}: played again, it gave another result, so the agent "
        "or the environment depends on more than the episode's seed",
        file=sys.stderr,
    )


class _Camera(Observer):
    """Films the first `seconds` of the one live slot, in real time."""

    def __init__(self, env: EnvBatch, path: Path, seconds: float) -> None:
        self._env, self._path = env, path
        self._stride = math.ceil(env.fps / _MOST_FPS)
        self._last_step = max(seconds * env.fps, 1)
        self._encoder: Generator[Any, Any, Any] | None = None

    def watch(self, transition: Transition) -> None:
        step = int(transition.length[0])
        if step > self._last_step or ((step - 1) % self._stride and not transition.done[0]):
            return
        frame = np.ascontiguousarray(self._env.render(0))
        if self._encoder is None:
            self._encoder = self._start_encoder(frame.shape[1], frame.shape[0])
        self._encoder.send(frame)

    def close(self) -> None:
        if self._encoder is not None:
            self._encoder.close()

    def _start_encoder(self, width: int, height: int) -> Generator[Any, Any, Any]:
        import imageio_ffmpeg

        encoder = imageio_ffmpeg.write_frames(
            str(self._path.resolve()),
            (width, height),
            fps=self._env.fps / self._stride,
            macro_block_size=2,
            ffmpeg_log_level="error",
            output_params=["-preset", "veryfast"],
        )
        encoder.send(None)
        return encoder
