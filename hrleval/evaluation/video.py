"""Videos of scored episodes, made by playing them again and checked against their rows.

An agent with diagnostics is filmed with the panels of `command=watch`; any other, without.
"""

import dataclasses
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from hrleval.evaluation.display.compositor import Compositor, title_of
from hrleval.evaluation.display.recording import check_encoder, movie
from hrleval.evaluation.episodes import with_cases
from hrleval.evaluation.session import Session, open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import scored
from hrleval.progress import progress_bar
from hrleval.protocols import Episode

_MOST_FPS = 50


def check_can_record(evaluation: Evaluation) -> None:
    """Find out before the run, not after it, that an encoder or a renderer is missing."""
    check_encoder()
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
            _replay(evaluation, session, row, path, bar)


def _choose(evaluation: Evaluation, rows: pd.DataFrame) -> pd.DataFrame:
    if isinstance(evaluation.video, int) or rows.empty:
        return rows.head(evaluation.video if isinstance(evaluation.video, int) else 0)
    ascending = evaluation.video == "worst"
    return rows.sort_values([evaluation.metric, "return"], ascending=ascending).head(1)


def _replay(
    evaluation: Evaluation, session: Session, row: Any, path: Path, bar: "tqdm[Any]"
) -> None:
    """Film the episode's first `video_seconds`, in real time."""
    env, unchecked = session.env, path.with_name(f".{path.name}")
    stride, last_step = math.ceil(env.fps / _MOST_FPS), max(evaluation.video_seconds * env.fps, 1)
    compositor = Compositor(env, session.agent, title_of(evaluation))
    episodes = with_cases([Episode(row["episode"], row["seed"])], evaluation.env.cases())
    with movie(unchecked, env.fps / stride) as write:
        for step, finished in enumerate(session.rows(episodes, [compositor])):
            if step + 1 <= last_step and (finished or step % stride == 0):
                write(
                    compositor.frame()
                    if compositor.shows_diagnostics
                    else compositor.moment["scene"]
                )
            bar.update()
            replayed = finished and (finished[0]["return"], finished[0]["length"])
    if replayed == (row["return"], row["length"]):
        unchecked.replace(path)
        return
    unchecked.unlink()
    print(
        f"no video of episode {row['episode']}: played again, it gave another result, so the agent "
        "or the environment depends on more than the episode's seed",
        file=sys.stderr,
    )
