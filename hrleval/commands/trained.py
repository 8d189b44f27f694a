"""Evaluates the checkpoints of each run of a training sweep, for the sweep's closing report."""

import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrleval import checkpoints
from hrleval.commands import Launch
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import replacing
from hrleval.protocols.training import TrainingJob
from hrleval.settings import Count, Index, Settings, settings

if TYPE_CHECKING:
    from hrleval.commands.train import Train
    from hrleval.evaluation.manifest import Manifest

_KEPT = "checkpoints"
_TRAINING = "agent.training."


@settings
class Scoring(Settings):
    """The `evaluation.*` keys. No run has been trained or validated on these episodes."""

    episodes: Count | None = None
    """The episodes for each checkpoint: by default 50, or one for each of the environment's cases.
    """
    points: Index = 10
    """How many of a run's checkpoints to evaluate, evenly spaced. 0 takes its best on validation.
    """
    max_steps: Count | None = None
    """The step limit of an episode. By default it is the environment's own."""
    metric: str = "return"
    """The column that the report ranks by."""

    def run(self, job: "Train", launch: Launch, folder: Path, best: Path) -> None:
        """Evaluate the training run in `folder`, playing only what has not been played yet."""
        from hrleval.workflows.evaluate import run_evaluation

        agent: Any = job.agent
        for checkpoint in self._spaced(folder) or [best]:
            asked = Evaluation(
                agent=agent.trained(checkpoint),
                env=job.env,
                episodes=self.episodes,
                seed=job.seed or 0,
                max_steps=self.max_steps,
                metric=self.metric,
                labels=_labels(launch),
                threads=job.threads,
                device=job.device,
                trust=job.trust,
            )
            place = partial(_evaluation_folder, folder, checkpoint)
            run_evaluation(asked, place, resume=True, names=launch.choices, sweep=launch.sweep)

    def _spaced(self, folder: Path) -> list[Path]:
        kept = sorted((folder / _KEPT).glob("step*"), key=lambda path: int(path.stem[4:]))
        count = min(self.points, len(kept))
        return [kept[(i + 1) * len(kept) // count - 1] for i in range(count)]


def evaluations_of(folder: Path) -> Path:
    """Return the folder of a training run's evaluations.

    It lies beside the run's own folder, since a search for runs does not look inside one.
    """
    return folder.parent / "evaluations" / folder.name


def _evaluation_folder(training: Path, checkpoint: Path, manifest: "Manifest") -> Path:
    return evaluations_of(training) / f"{checkpoint.stem}-{manifest.fingerprint[:10]}"


def keep_latest(job: TrainingJob) -> None:
    """Copy the trainer's newest checkpoint, if it has one yet, under its step."""
    if job.latest.exists():
        step = checkpoints.read_header(job.latest).train_step
        (job.folder / _KEPT).mkdir(exist_ok=True)
        with replacing(job.folder / _KEPT / f"step{step}{checkpoints.SUFFIX}") as copy:
            shutil.copyfile(job.latest, copy)


def _labels(launch: Launch) -> dict[str, int | float | str]:
    """Label an evaluation with the training settings that the sweep varied, which it would lack."""
    varied = {key: value for key, value in launch.swept.items() if key.startswith(_TRAINING)}
    return {key.removeprefix(_TRAINING).replace(".", "_"): value for key, value in varied.items()}
