"""Writes frames to films and pictures, and records the episodes that `video=` asks for.

A scored episode is filmed by playing it again, and the film is kept only if that gives the same
row; on Warp it is drawn from its recorded poses instead. An agent with diagnostics is filmed with
the panels of `command=watch` if it is played again, and any other without.
"""

import dataclasses
import importlib.util
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from hrleval.errors import UserError, missing_extra
from hrleval.evaluation import poses
from hrleval.evaluation.episodes import with_cases
from hrleval.evaluation.observers import Row
from hrleval.evaluation.session import Session, open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import scored
from hrleval.io.console import progress_bar, warn
from hrleval.io.files import replacing
from hrleval.protocols import Episode
from hrleval.trees import Array
from hrleval.viewer.compositor import Compositor, title_of

_MOST_FPS = 50
_UNREPEATABLE = (
    "it gave another result, so the agent or the environment depends on more than its seed"
)

Writer: TypeAlias = Callable[[Array], None]


def check_can_record(evaluation: Evaluation) -> None:
    """Find out before the run, not after it, that an encoder or a renderer is missing."""
    check_encoder()
    trial = dataclasses.replace(evaluation, num_envs=1, device="cpu", physics="cpu")
    with open_session(trial, render=True) as session:
        session.env.reset(np.zeros(1, np.int64), [next(evaluation.episode_list())])
        session.env.render(0)


def record_videos(evaluation: Evaluation, rows: pd.DataFrame, folder: Path, progress: bool) -> None:
    """Write `episode-N.mp4` for each chosen episode that has none yet."""
    chosen: dict[Path, Any] = {
        folder / f"episode-{row['episode']}.mp4": row
        for row in _choose(evaluation, scored(rows)).to_dict("records")
    }
    missing = {path: row for path, row in chosen.items() if not path.exists()}
    if not missing:
        return
    folder.mkdir(exist_ok=True)
    steps = sum(row["length"] for row in missing.values())
    on_warp = evaluation.physics == "warp"
    if on_warp:
        _record_missing_poses(evaluation, list(missing.values()), folder)
    alone = dataclasses.replace(evaluation, num_envs=1, physics="cpu")
    with (
        open_session(alone, render=True) as session,
        progress_bar(steps, "step", desc="video", disable=not progress) as bar,
    ):
        for path, row in missing.items():
            (_draw_poses if on_warp else _replay)(evaluation, session, row, path, bar)


def _choose(evaluation: Evaluation, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the episodes that `video` asks for."""
    if isinstance(evaluation.video, int) or rows.empty:
        return rows.head(evaluation.video if isinstance(evaluation.video, int) else 0)
    ascending = evaluation.video == "worst"
    return rows.sort_values([evaluation.metric, "return"], ascending=ascending).head(1)


def _record_missing_poses(evaluation: Evaluation, rows: list[Row], folder: Path) -> None:
    """Play again the episodes that were scored without `video`; keep those that repeat."""
    lacking = {r["episode"]: r for r in rows if not poses.file_of(folder, r["episode"]).exists()}
    if not lacking:
        return
    listed = (Episode(row["episode"], row["seed"]) for row in lacking.values())
    all_wanted = dataclasses.replace(evaluation, video=len(lacking))
    with open_session(evaluation, tensors=True) as session:
        recording = poses.recording(session, all_wanted, folder)
        played = recording.rows(with_cases(listed, evaluation.env.cases()))
        for again in list(itertools.chain.from_iterable(played)):
            row = lacking[again["episode"]]
            if (again["return"], again["length"]) != (row["return"], row["length"]):
                poses.file_of(folder, row["episode"]).unlink(missing_ok=True)


def _draw_poses(
    evaluation: Evaluation, session: Session, row: Row, path: Path, bar: "tqdm[Any]"
) -> None:
    """Film an episode from its recorded poses, on the course that its seed gives."""
    source, env = poses.file_of(path.parent, row["episode"]), cast(Any, session.env)
    if not source.exists():
        warn(f"no video of episode {row['episode']}: played again, it gave another result")
        return
    episodes = with_cases([Episode(row["episode"], row["seed"])], evaluation.env.cases())
    env.reset(np.zeros(1, np.int64), list(episodes))
    stride = math.ceil(env.fps / _MOST_FPS)
    with movie(path, env.fps / stride) as write:
        for qpos in np.load(source, allow_pickle=False)[::stride]:
            write(env.picture(0, qpos))
    bar.update(row["length"])


def _replay(
    evaluation: Evaluation, session: Session, row: Row, path: Path, bar: "tqdm[Any]"
) -> None:
    """Keep the film of one whole attempt at the episode, if that gives the row's result."""
    unchecked = path.with_name(f".{path.name}")
    for _ in range(1 + evaluation.retries):
        if again := _film(evaluation, session, row, unchecked, bar):
            break
    if again and (again["return"], again["length"]) == (row["return"], row["length"]):
        unchecked.replace(path)
        return
    unchecked.unlink()
    cause = _UNREPEATABLE if again else "it ended in an error"
    warn(f"no video of episode {row['episode']}: played again, {cause}")


def _film(
    evaluation: Evaluation, session: Session, row: Row, path: Path, bar: "tqdm[Any]"
) -> Row | None:
    """Film the first `video_seconds`, in real time, and play on. A fault ends it, with no row."""
    env, finished = session.env, list[Row]()
    stride, last_step = math.ceil(env.fps / _MOST_FPS), max(evaluation.video_seconds * env.fps, 1)
    compositor = Compositor(env, session.agent, title_of(evaluation))
    episodes = with_cases([Episode(row["episode"], row["seed"])], evaluation.env.cases())
    with movie(path, env.fps / stride) as write:
        for finished in session.rows(episodes, [compositor]):  # noqa: B007
            moment = compositor.moment
            if moment.step <= last_step and (moment.ending or (moment.step - 1) % stride == 0):
                write(compositor.frame() if compositor.shows_diagnostics else moment["scene"])
            if moment.ending == "error":
                bar.update(1 - moment.step)
                return None
            bar.update()
    return finished[0]


def check_encoder() -> None:
    """Refuse to go on if there is no ffmpeg to write films with."""
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise missing_extra("video", "video")


@contextmanager
def movie(path: Path, fps: float, quality: float = 5) -> Iterator[Writer]:
    """Give a function that adds an RGB frame to an MP4 file. `quality` is out of 10.

    The file appears only once it is whole.
    """
    with replacing(path) as partial:
        partial.touch()
        with ExitStack() as stack:
            encoder = None

            def write(frame: Array) -> None:
                nonlocal encoder
                if encoder is None:
                    encoder = stack.enter_context(closing(_encoder(partial, frame, fps, quality)))
                encoder.send(np.ascontiguousarray(frame))

            yield write
        if not partial.stat().st_size:
            raise UserError(f"ffmpeg could not write '{path}'")


def _encoder(path: Path, frame: Array, fps: float, quality: float) -> Generator[Any, Any, Any]:
    import imageio_ffmpeg

    encoder = imageio_ffmpeg.write_frames(
        str(path.resolve()),
        (frame.shape[1], frame.shape[0]),
        fps=fps,
        quality=quality,
        macro_block_size=2,
        ffmpeg_log_level="error",
        output_params=["-preset", "veryfast", "-f", "mp4"],
    )
    encoder.send(None)
    return encoder


def numbered_pictures(folder: Path) -> Writer:
    """Return a function that saves each frame in `folder`, as `000000.png` onwards.

    A folder with an earlier recording is refused, so that frames are neither lost nor mixed.
    """
    if any(folder.glob("[0-9]" * 6 + ".png")):
        raise UserError(f"'{folder}' already holds frames; use another folder")
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count()
    return lambda frame: save_picture(folder / f"{next(numbers):06d}.png", frame, effort=1)


def save_picture(path: Path, frame: Array, effort: int = 9) -> None:
    """Save an RGB frame as a PNG file. `effort` is the compression level, up to 9."""
    with replacing(path) as partial:
        Image.fromarray(frame).save(partial, "png", compress_level=effort)
