"""Plays an evaluation to its end, in memory or into a run folder."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from hrleval.evaluation.folder import EPISODES, SUMMARY, Result, claim
from hrleval.evaluation.journal import Journal, read_rows
from hrleval.evaluation.manifest import Manifest, describe_files
from hrleval.evaluation.observers import Row
from hrleval.evaluation.session import Session, open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import summarise
from hrleval.files import write_json
from hrleval.protocols import Episode, Provenance
from hrleval.settings import to_config

NOT_EVALUATED = ("name", "num_envs", "threads", "device", "trust")
"""Settings that do not change what is evaluated."""


def describe(
    evaluation: Evaluation,
    provenance: Provenance,
    names: Mapping[str, str],
    overrides: Sequence[str] = (),
) -> Manifest:
    """The manifest of a resolved evaluation that has not started."""
    config = {
        f.name: to_config(getattr(evaluation, f.name)) for f in dataclasses.fields(Evaluation)
    }
    files = describe_files(provenance.files)
    identity = {key: value for key, value in config.items() if key not in NOT_EVALUATED}
    identity["files"] = {role: file["sha256"] for role, file in files.items()}
    return Manifest(
        command="evaluate",
        config=config,
        fingerprint=hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16],
        overrides=tuple(overrides),
        names={**names, "env": evaluation.env.name},
        files=files,
    )


def run_in_memory(evaluation: Evaluation, manifest: Manifest, progress: bool = True) -> Result:
    with open_session(evaluation) as session:
        kept: list[Row] = []
        speed = _play(session, evaluation.episode_list(), evaluation.planned, kept.extend, progress)
    rows = pd.DataFrame(kept).astype({"return": float}).sort_values("episode", ignore_index=True)
    return _result(rows, evaluation, _placed(manifest, session), speed)


def run_in_folder(
    evaluation: Evaluation,
    manifest: Manifest,
    folder: Path,
    resume: bool = False,
    progress: bool = True,
) -> Result:
    """Play the episodes that the folder does not have yet."""
    with open_session(evaluation) as session:
        manifest = _placed(manifest, session)
        with claim(folder, manifest, resume):
            journal = Journal(folder / EPISODES)
            played = set(read_rows(folder / EPISODES)["episode"])
            missing = (e for e in evaluation.episode_list() if e.index not in played)
            count = evaluation.planned - len(played)
            speed = _play(session, missing, count, journal.append, progress)
            journal.sort()
            result = _result(read_rows(folder / EPISODES), evaluation, manifest, speed, folder)
            write_json(folder / SUMMARY, result.summary)
            result.manifest.write(folder)
    return result


def _play(
    session: Session,
    episodes: Iterable[Episode],
    count: int,
    keep: Callable[[list[Row]], None],
    progress: bool,
) -> dict[str, float]:
    """Hand each finished row to `keep`, and time the loop."""
    steps, start = 0, time.perf_counter()
    with tqdm(total=count, unit="episode", leave=False, miniters=0, disable=not progress) as bar:
        for rows in session.rows(episodes):
            if rows:
                keep(rows)
                steps += sum(row["length"] for row in rows if row["outcome"] != "error")
            bar.update(len(rows))
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "steps_per_second": steps / seconds}


def _placed(manifest: Manifest, session: Session) -> Manifest:
    return dataclasses.replace(manifest, device=session.device, num_envs=session.env.num_slots)


def _result(
    rows: pd.DataFrame,
    evaluation: Evaluation,
    manifest: Manifest,
    speed: dict[str, Any],
    folder: Path | None = None,
) -> Result:
    summary = summarise(rows, evaluation.planned) | speed
    status = "complete" if summary["complete"] else "incomplete"
    return Result(rows, summary, dataclasses.replace(manifest, status=status), folder)
