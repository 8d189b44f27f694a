"""Evaluation during training, for anyone's training loop."""

import dataclasses
import math
import sys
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
from hrleval.io.files import read_json, write_json
from hrleval.loggers.layout import flat_summary
from hrleval.protocols import EnvSettings

Log = Callable[[Mapping[str, float], int], None]

_NOT_THE_TEST = {
    *("agent", "deterministic", "labels", "trajectories", "folder", "progress"),
    *LABELS,
    *NOT_EVALUATED,
}
"""Settings that may differ between scores that are ranked together."""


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

    It plays validation seeds, which no ordinary evaluation does, so the best agent's final score
    is not flattered by its having been chosen. A suite keeps its routes under any seed: choose on
    one, and report on another. `settings` are those of `hrleval.evaluate`, whose `metric` counts.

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

        Only scores on the same episodes can be ranked. So a call that sets another environment,
        other episodes or another perturbation than the best had is logged, but is never the best
        and never stops. A call that sets none of these is always ranked.
        """
        folder = self._folder if files else None
        place = {"train_step": env_steps, "folder": folder and _unused(folder, iteration)}
        chosen: dict[str, Any] = place | self._settings | settings
        result = api.evaluate(agent, **chosen)
        score, test = _score(result), _test(result, chosen["env"])
        is_usual = settings.keys() <= _NOT_THE_TEST
        # Failed episodes could be the hard ones, so an incomplete evaluation does not count.
        ranked = result.summary["complete"] and (is_usual or self.standing.test in (None, test))
        best = self.standing.best_score if self.standing.test == test else None
        verdict = Verdict(
            iteration,
            env_steps,
            score,
            is_best=ranked and (best is None or self._sign * (score - best) > 0),
            stop=ranked and self._target is not None and self._sign * (score - self._target) >= 0,
            result=result,
        )
        self._remember(verdict, test)
        if folder:
            write_json(folder / "standing.json", self.state_dict())
        if self._log:
            figures = flat_summary(result.summary)
            for axis, x in {"by_iteration": iteration, "by_step": env_steps}.items():
                self._log({f"{axis}/{name}": float(value) for name, value in figures.items()}, x)
        return verdict

    def state_dict(self) -> dict[str, Any]:
        """Plain data, for those who keep it in a checkpoint of their own."""
        return dataclasses.asdict(self.standing)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.standing = Standing(**state)

    def _remember(self, verdict: Verdict, test: str) -> None:
        standing = self.standing
        if verdict.is_best:
            if self._on_best:  # First: if saving fails, the earlier best is still the best.
                self._on_best(verdict)
            if standing.test != test:
                _announce(verdict.result, is_first=standing.test is None)
            standing.best_score, standing.best_iteration = verdict.score, verdict.iteration
            standing.test = test
        standing.last_iteration = verdict.iteration
        standing.stop |= verdict.stop


def _unused(folder: Path, iteration: int) -> Path:
    """An iteration can come twice, with other weights: after a restart, or in a second call."""
    earlier = len(list(folder.glob(f"iteration-{iteration}_*")))
    return folder / f"iteration-{iteration}_{earlier}"


def _score(result: Result) -> float:
    rows, metric = scored(result.episodes), result.manifest.config["metric"]
    return float(rows[metric].mean()) if len(rows) else math.nan


def _test(result: Result, env: Any) -> str:
    """A suite counts by its episodes, wherever they are played and whatever its file is called."""
    test = {k: v for k, v in result.manifest.config.items() if k not in _NOT_THE_TEST}
    if isinstance(env, EnvSettings):  # A function's `code` is another in each process.
        test["env"] = {key: value for key, value in env.identity().items() if key != "code"}
    return fingerprint(test)


def _announce(result: Result, is_first: bool) -> None:
    """Say what a ranking that starts with this result leaves out."""
    if not is_first:
        print("note: the best so far played other episodes; ranking starts over", file=sys.stderr)
    if "suite" in result.manifest.labels:
        advice = "the best is chosen on this suite's routes, so report it on another suite"
        print(f"note: {advice}", file=sys.stderr)
