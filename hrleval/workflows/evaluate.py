"""One whole evaluation, as the commands and `hrleval.evaluate` run it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hrleval.errors import UserError
from hrleval.evaluation import runner
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.viewer import video


def run_evaluation(
    evaluation: Evaluation,
    folder: Path | Callable[[Manifest], Path] | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
    names: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
    sweep: str | None = None,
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
    """
    evaluation, manifest = runner.prepare(evaluation, names, overrides, sweep)
    if callable(folder):
        folder = folder(manifest)
    if not evaluation.video:
        return runner.play(evaluation, manifest, folder, resume=resume, progress=progress)

    if folder is None:
        raise UserError("videos are files, so they need a folder")
    video.check_can_record(evaluation)
    result = runner.play(evaluation, manifest, folder, resume=resume, progress=progress)
    as_played = dataclasses.replace(evaluation, device=result.manifest.device or "cpu")
    video.record_videos(as_played, result.episodes, folder / "videos", progress)
    return result
