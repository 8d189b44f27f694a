"""Keeps the best checkpoint of a training job, chosen on episodes set aside for that."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hrleval.api.periodic import PeriodicEvaluator
from hrleval.evaluation.summary import scored, split
from hrleval.io.files import replacing
from hrleval.protocols.training import TrainingJob


class BestCheckpoint:
    """Evaluates checkpoints as a user would, from their files. Keep `evaluator` in the snapshot.

    `agent` is the method's settings, with a `checkpoint` field; `settings` are those of
    `PeriodicEvaluator`. With `episodes=0` nothing is evaluated, and the last checkpoint is kept.
    """

    def __init__(self, agent: Any, job: TrainingJob, path: Path, **settings: Any) -> None:
        self._path, self._latest = path, job.latest
        self._judges = settings.get("episodes") != 0
        self._agent = dataclasses.replace(agent, checkpoint=self._latest)
        usual: dict[str, Any] = {
            "env": job.env,
            "seed": job.train_seed,
            "threads": job.threads,
            "device": job.device,
        }
        settings = usual | settings
        cases = settings["env"].cases()
        if cases and cases[0].key and settings.get("episodes"):  # A suite plays each only once.
            settings["episodes"] = min(settings["episodes"], len(cases))
        self.evaluator = PeriodicEvaluator(on_best=lambda _: self._keep(), **settings)

    def offer(self, save: Callable[[Path], object], step: int) -> dict[str, float]:
        """Judge the checkpoint that `save` writes, and give the figures for its learning curves."""
        save(self._latest)
        if not self._judges:
            self._keep()
            return {}
        verdict = self.evaluator.evaluate(self._agent, step, step)
        if not self._path.exists():  # Episodes failed, but training must end with some checkpoint.
            self._keep()
        metric = verdict.result.manifest.config["metric"]
        figures = {f"validation_{metric}": verdict.score}
        for suite, rows in split(scored(verdict.result.episodes), "suite").items():
            figures[f"validation_{metric}/{suite}"] = float(rows[metric].mean())
        return figures

    def _keep(self) -> None:
        with replacing(self._path) as partial:
            shutil.copyfile(self._latest, partial)
