"""Plays recorded runs again, and gives each a verdict."""

import dataclasses
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hrleval.errors import UserError
from hrleval.evaluation import identity
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import progress_bar
from hrleval.io.files import refuse_links, sha256
from hrleval.io.pickles import reading
from hrleval.loggers.wandb import downloads
from hrleval.viewer import video
from hrleval.workflows.reproduce import agreement, replay
from hrleval.workflows.reproduce.agreement import VERDICTS, Finding


@dataclass(frozen=True)
class Request:
    """The settings of `command=reproduce` that apply to each run."""

    checkpoint: Path | None
    from_wandb: bool
    margin: float
    episode: int | None
    video: bool
    trust: bool


def reproduce_all(folders: list[Path], request: Request) -> Finding:
    """Print what is not identical, and the verdict on the whole; return the worst finding."""
    findings, alone = [], len(folders) == 1
    with progress_bar(len(folders), "run", disable=alone) as bar:
        for folder in folders:
            findings.append(finding := reproduce(folder, request, alone))
            if alone or finding.verdict != "identical":
                bar.write("\n  ".join([f"{folder}: {finding.verdict}", *finding.reasons]))
            bar.update()
    counts = Counter(finding.verdict for finding in findings)
    worst = max(findings, key=lambda finding: VERDICTS.index(finding.verdict))
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    print(f"Verdict: {worst.verdict} (runs: {tally})")
    return worst


def reproduce(folder: Path, request: Request, alone: bool) -> Finding:
    """Other weights are *different* even if they score the same, or cannot be played at all."""
    swapped: tuple[str, ...] = ()
    try:
        if request.video:
            refuse_links(folder, "videos")
        with tempfile.TemporaryDirectory() as scratch:
            with reading(folder, "run"):
                recorded = Result.load(folder)
                flaws = [] if request.episode is not None else list(agreement.flaws(recorded))
                rows = _wanted(recorded.episodes, request.episode)
                files = _files(recorded.manifest, folder, request, alone, Path(scratch))
                swapped = tuple(agreement.swapped_files(recorded.manifest, files))
                job = replay.rebuild(recorded.manifest, files, request.trust)
            now = identity.describe(job, job.agent.provenance(job.env.name), {})
            swapped = tuple(agreement.changed_files(recorded.manifest, now))
            again = replay.play_again(job, rows["episode"])
            with reading(folder, "run"):
                finding = agreement.compare_rows(rows, again, job.metric, request.margin)
            if request.video and finding.verdict == "identical" and not swapped:
                _film(job, rows, folder / "videos")
    except UserError as error:
        return Finding("different" if swapped else "cannot tell", (*swapped, str(error)))
    changes = dataclasses.replace(now, device=job.device).changes_since(recorded.manifest)
    verdict = "cannot tell" if flaws and finding.agrees else finding.verdict
    return Finding(
        "different" if swapped else verdict, (*swapped, *finding.reasons, *flaws, *changes)
    )


def _files(
    manifest: Manifest, folder: Path, request: Request, alone: bool, scratch: Path
) -> dict[str, Path]:
    """The files to put in the agent's settings. In a sweep, a given one serves the runs it fits."""
    files, given = replay.find_files(manifest, folder), request.checkpoint
    recorded = manifest.files.get("checkpoint")
    if given and alone and not recorded:
        raise UserError("it read no checkpoint, so leave out agent.checkpoint")
    if given and recorded and (alone or sha256(given) == recorded["sha256"]):
        return files | {"checkpoint": given}
    if request.from_wandb and files:
        fetched = downloads.download_files(folder, scratch)
        return {role: fetched[role] for role in files}
    return files


def _wanted(rows: pd.DataFrame, episode: int | None) -> pd.DataFrame:
    rows = rows if episode is None else rows[rows["episode"] == episode]
    if rows.empty:
        raise UserError("it has no episodes" if episode is None else f"it has no episode {episode}")
    return rows.astype({"episode": int})


def _film(job: Evaluation, rows: pd.DataFrame, folder: Path) -> None:
    job = dataclasses.replace(job, video=1)
    video.check_can_record(job)
    video.record_videos(job, rows, folder, progress=True)
    print(f"The video is in {folder}")
