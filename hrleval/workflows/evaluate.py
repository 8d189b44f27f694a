"""One whole evaluation, as the commands and `hrleval.evaluate` run it."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from hrleval.analysis.gate.baseline import checkpoint_of, may_name
from hrleval.errors import UserError
from hrleval.evaluation import runner
from hrleval.evaluation.folder import Result
from hrleval.evaluation.looks import Look
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.session import without_notices
from hrleval.evaluation.settings import NOT_EVALUATED, Evaluation
from hrleval.protocols import LoggerSettings
from hrleval.viewer import video


def job_folder(
    sweep: Path, manifest: Manifest, swept: Mapping[str, object], baseline: object = None
) -> Path:
    """Return the folder of a sweep's job. `swept` are its values of what varies.

    Copies of one checkpoint share a folder, except for a copy that `report.baseline` names: an
    unchanged checkpoint must still have a baseline to be compared with.
    """
    usual = sweep / _folder_name(manifest, swept)
    if (checkpoint := checkpoint_of(manifest)) is None:
        return usual
    apart = usual.with_name(f"{usual.name}-baseline")
    for folder in (apart, usual):
        with suppress(UserError):  # A job that was begun stays where it is.
            if checkpoint_of(Manifest.read(folder)) == checkpoint:
                return folder
    return apart if baseline is not None and may_name(str(baseline), checkpoint) else usual


def _folder_name(manifest: Manifest, swept: Mapping[str, object]) -> str:
    # Jobs that differ only in how they are run, such as num_envs=1,16, share a fingerprint.
    differences = {key: value for key, value in swept.items() if key in NOT_EVALUATED}
    if shard := manifest.config["shard"]:
        differences["shard"] = shard.replace("/", "of")
    suffixes = [re.sub(r"\W", "", f"{key}{value}") for key, value in sorted(differences.items())]
    return "-".join([manifest.names["agent"], manifest.fingerprint[:10], *suffixes])


def run_evaluation(
    evaluation: Evaluation,
    folder: Path | Callable[[Manifest], Path] | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
    names: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
    sweep: str | None = None,
    look: Look | None = None,
) -> Result:
    """Resolve the settings, describe the run, play and audit its episodes, and record videos.

    Args:
        evaluation: What to evaluate, with any perturbations and observers.
        folder: The run folder, or a function that names it from the run's manifest. With `None`,
            nothing is written.
        resume: Whether to continue the run that the folder holds.
        progress: Whether to show progress bars.
        names: The short names of the parts by config key, such as `{"agent": "hsd3"}`. By default
            they follow from the parts' classes.
        overrides: The command line, for the manifest.
        sweep: The name of the sweep that the run belongs to, for the manifest.
        look: What a gate asks of the run, which then needs a folder. Videos wait for its closing.
    """
    is_later_look = look not in (None, Look())
    resume = resume or is_later_look
    with without_notices() if is_later_look else nullcontext():  # The first look has given them.
        job = runner.prepare(
            evaluation, folder, resume=resume, names=names, overrides=overrides, sweep=sweep
        )
        if job.evaluation.video:
            video.check_can_record(job.evaluation)
        if look and look.is_closing and job.folder:
            result = Result.load(job.folder)
        else:
            job = dataclasses.replace(job, look=look.number if look else None)
            result = runner.play(job, progress)
    as_played = dataclasses.replace(
        job.evaluation,
        device=result.manifest.device or "cpu",
        isolated=result.manifest.config.get("isolated", False),
    )
    if job.evaluation.video and job.folder and (look is None or look.is_closing):
        video.record_videos(as_played, result.episodes, job.folder / "videos", progress)
    return dataclasses.replace(result, evaluation=as_played)


def log_run(logger: LoggerSettings, folder: Path) -> None:
    """Send the finished run in `folder` to a logger."""
    with logger.open(folder) as opened:
        opened.log_run(folder)
