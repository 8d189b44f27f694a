"""Keeps the best checkpoint of a training job, chosen on episodes set aside for that."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hrleval import checkpoints
from hrleval.evaluation.identity import routes_of
from hrleval.evaluation.runner import play_evaluation
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import scored, split
from hrleval.io.console import warn
from hrleval.io.files import write_whole
from hrleval.protocols.training import TrainingJob


class BestCheckpoint:
    """Evaluates each checkpoint from its file, as a user would, and keeps the best in `path`.

    `agent` is the method's settings, which must have a `checkpoint` field. Every checkpoint plays
    the same validation episodes, and the highest mean return wins. With `episodes=0` nothing is
    evaluated, and the last checkpoint is kept. Put this object in the stage's snapshot.
    """

    def __init__(
        self, agent: Any, job: TrainingJob, path: Path, *, episodes: int, trust: bool = False
    ) -> None:
        self._agent = dataclasses.replace(agent, checkpoint=job.latest)
        self._job, self._path, self._trust = job, path, trust
        self._best_score: float | None = None
        cases = job.env.cases()
        is_suite = bool(cases and cases[0].key)  # A suite plays each of its cases only once.
        self._episodes = min(episodes, len(cases)) if is_suite else episodes

    def offer(self, save: Callable[[Path], object], step: int) -> dict[str, float]:
        """Judge the checkpoint that `save` writes, and return figures for the learning curves.

        If an episode fails, there are no figures and the checkpoint cannot become the best: the
        failed episodes may be the hard ones, so the mean of the others would be too high.
        """
        save(self._job.latest)
        figures = self._validate(step) if self._episodes else {}
        score = figures.get("validation_return")
        # Until some checkpoint has a score, the newest is the best guess.
        if self._best_score is None or (score is not None and score > self._best_score):
            self._keep_latest(was_chosen=score is not None)
            self._best_score = score
        return figures

    def state_dict(self) -> dict[str, Any]:
        """The best score so far, for a snapshot."""
        return {"best_score": self._best_score}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a snapshot's best score."""
        self._best_score = state["best_score"]

    def _keep_latest(self, was_chosen: bool) -> None:
        """A suite keeps its routes under any seed, so a file chosen on them must say so."""
        latest = self._job.latest
        routes = routes_of(self._job.env, self._episodes) if was_chosen else ()
        if routes:
            header = dataclasses.replace(checkpoints.read_header(latest), selected_on=routes)
            checkpoints.save(self._path, header, checkpoints.read_tensors(latest))
        else:
            write_whole(self._path, latest.read_bytes())

    def _validate(self, step: int) -> dict[str, float]:
        job = self._job
        evaluation = Evaluation(
            agent=self._agent,
            env=job.env,
            episodes=self._episodes,
            seed=job.train_seed,
            purpose="validation",
            train_step=step,
            threads=job.threads,
            device=job.device,
            trust=self._trust,
        )
        result = play_evaluation(evaluation, progress=False)
        if not result.summary["complete"]:
            warn(f"validation episodes failed at step {step:,}, so that checkpoint has no score")
            return {}
        rows = scored(result.episodes)
        figures = {"validation_return": float(rows["return"].mean())}
        for suite, own_rows in split(rows, "suite").items():
            figures[f"validation_return/{suite}"] = float(own_rows["return"].mean())
        return figures
