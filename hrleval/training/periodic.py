"""Evaluation during training, for anyone's training loop."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from hrleval import api
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import fingerprint
from hrleval.evaluation.settings import LABELS, NOT_EVALUATED
from hrleval.evaluation.summary import scored
from hrleval.evaluation.wandb_layout import group_figures
from hrleval.files import read_json, write_json

Log = Callable[[Mapping[str, float], int], None]


@dataclass(frozen=True)
class Verdict:
    """One evaluation, and what follows from it."""

    iteration: int
    env_steps: int
    score: float
    """The metric's mean, which for a flag such as `success` is its rate."""
    is_best: bool
    stop: bool
    """Whether the score has reached the target."""
    result: Result


@dataclass
class Standing:
    """What is remembered from one evaluation to the next, and across restarts."""

    last_iteration: int | None = None
    best_score: float | None = None
    best_iteration: int | None = None
    stop: bool = False
    test: str | None = None
    """A hash of the episodes on which the best was measured."""


class PeriodicEvaluator:
    """Evaluates every `every` iterations, and says when an agent is the best or good enough.

    It plays validation episodes, which no ordinary evaluation does, so the best agent's final
    score is not flattered by its having been chosen. `settings` are those of `hrleval.evaluate`,
    whose `metric` is what counts.

    `on_best(verdict)` should save the agent. `log(figures, x)` is called twice, with
    `by_iteration/...` against the iteration and `by_step/...` against environment steps. With a
    `folder`, each evaluation is a run folder there, and a restart goes on where the last stopped.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        every: int = 1,
        target: float | None = None,
        higher_is_better: bool = True,
        on_best: Callable[[Verdict], object] | None = None,
        log: Log | None = None,
        folder: str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        if not every >= 1:
            raise UserError(f"every={every} should be a number of iterations, 1 or more")
        self._every, self._target, self._sign = every, target, 1 if higher_is_better else -1
        self._on_best, self._log = on_best, log
        self._settings = {"env": env, "purpose": "validation", "progress": False} | settings
        self._folder = None if folder is None else Path(folder).expanduser()
        self.standing = Standing()
        if self._folder and (saved := self._folder / "standing.json").exists():
            self.load_state_dict(read_json(saved, "evaluator state"))

    def should_eval(self, iteration: int) -> bool:
        last = self.standing.last_iteration
        return last is None or iteration - last >= self._every

    def evaluate(
        self, agent: Any, iteration: int, env_steps: int, *, files: bool = True, **settings: Any
    ) -> Verdict:
        """Evaluate now; `settings` hold for this call alone, and `files=False` writes nothing.

        Only scores on the same episodes can be ranked. So a call whose environment, episodes or
        perturbation differ from the first call's is logged, but is never the best and never stops.
        """
        folder = self._folder if files else None
        chosen = {"train_step": env_steps, "folder": folder and _unused(folder, iteration)}
        result = api.evaluate(agent, **(chosen | self._settings | settings))
        score, ranked = _score(result), self._is_ranked(result)
        best = self.standing.best_score
        verdict = Verdict(
            iteration,
            env_steps,
            score,
            is_best=ranked and (best is None or self._sign * (score - best) > 0),
            stop=ranked and self._target is not None and self._sign * (score - self._target) >= 0,
            result=result,
        )
        self._act_on(verdict)
        if folder:
            write_json(folder / "standing.json", self.state_dict())
        return verdict

    def state_dict(self) -> dict[str, Any]:
        """Plain data, for those who keep it in a checkpoint of their own."""
        return dataclasses.asdict(self.standing)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.standing = Standing(**state)

    def _is_ranked(self, result: Result) -> bool:
        """Failed episodes could be the hard ones, so an incomplete evaluation does not count."""
        return result.summary["complete"] and self.standing.test in (None, _test(result))

    def _act_on(self, verdict: Verdict) -> None:
        standing = self.standing
        if verdict.is_best:
            if self._on_best:  # First: if saving fails, the earlier best is still the best.
                self._on_best(verdict)
            standing.best_score, standing.best_iteration = verdict.score, verdict.iteration
            standing.test = _test(verdict.result)
        standing.last_iteration = verdict.iteration
        standing.stop |= verdict.stop
        if self._log:
            figures = _figures(verdict.result.summary)
            for axis, x in {
                "by_iteration": verdict.iteration,
                "by_step": verdict.env_steps,
            }.items():
                self._log({f"{axis}/{name}": value for name, value in figures.items()}, x)


def _unused(folder: Path, iteration: int) -> Path:
    """An iteration can come twice, with other weights: after a restart, or in a second call."""
    earlier = len(list(folder.glob(f"iteration-{iteration}_*")))
    return folder / f"iteration-{iteration}_{earlier}"


def _score(result: Result) -> float:
    rows, metric = scored(result.episodes), result.manifest.config["metric"]
    return float(rows[metric].mean()) if len(rows) else math.nan


def _test(result: Result) -> str:
    config, aside = result.manifest.config, {"agent", "labels", *LABELS, *NOT_EVALUATED}
    return fingerprint({key: value for key, value in config.items() if key not in aside})


def _figures(summary: Mapping[str, Any]) -> dict[str, float]:
    numbers = {name: value for name, value in summary.items() if isinstance(value, int | float)}
    return {name: float(value) for name, value in (numbers | group_figures(summary)).items()}
