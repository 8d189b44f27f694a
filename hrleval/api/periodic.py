"""Evaluation during training, for anyone's training loop."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from hrleval import checkpoints
from hrleval.agents.sb3 import live
from hrleval.api import playing
from hrleval.errors import UserError
from hrleval.evaluation import identity
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import fingerprint
from hrleval.evaluation.sources import with_modules
from hrleval.evaluation.summary import scored
from hrleval.io.console import note, warn
from hrleval.io.files import read_json, write_json
from hrleval.loggers.layout import flat_summary

Log = Callable[[Mapping[str, float], int], None]

_STATE_FILE = "standing.json"
_NOT_THE_TEST = identity.NOT_THE_TEST | {"deterministic", "folder", "progress"}


@dataclass(frozen=True)
class EvaluationResult:
    """One evaluation during training, and what follows from it."""

    iteration: int
    """The training iteration that was evaluated."""
    env_steps: int
    """The environment steps of training so far."""
    score: float
    """The metric's mean, which for a flag such as `success` is its rate."""
    is_best: bool
    """Whether the score is strictly better than every earlier one on the same episodes."""
    stop: bool
    """Whether the score is beyond the target. It is never true at iteration 0."""
    result: Result
    """The rows, their summary and the manifest."""

    @property
    def selected_on_test(self) -> bool:
        """Whether it played a suite's routes, on which the best agent's score is then too high."""
        return self.result.manifest.selected_on_test


@dataclass
class EvaluatorState:
    """What is remembered from one evaluation to the next, and across restarts."""

    last_iteration: int | None = None
    best_score: float | None = None
    best_iteration: int | None = None
    stop: bool = False
    test: str | None = None
    """A hash of the episodes on which the best was measured."""
    sources: dict[str, str] = field(default_factory=dict)
    """The hashes of the environment's code at that time, and the versions of its simulator."""


class PeriodicEvaluator:
    """Evaluates every `every` iterations, and says when an agent is the best or good enough.

    It plays validation seeds, which no ordinary evaluation does, so the best agent's final score
    is not flattered by its having been chosen. A suite keeps its routes under any seed, so results
    on one are marked `selected_on_test`: choose on one suite, and report on another.

    Args:
        env: The environment, as `hrleval.evaluate` takes it.
        every: The number of iterations between evaluations.
        target: Training should stop once the score is strictly better than this.
        higher_is_better: Whether a higher score is the better one.
        on_best: Called with each result that is the best so far. It should save the agent.
        log: Called twice for each evaluation as `log(figures, x)`: with `by_iteration/...` and the
            iteration, then with `by_step/...` and the environment steps.
        folder: Keeps a run folder for each evaluation, and the state that a restart goes on from.
        **settings: Those of `hrleval.evaluate`. Its `metric` is the column that is scored.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        every: int = 1,
        target: float | None = None,
        higher_is_better: bool = True,
        on_best: Callable[[EvaluationResult], object] | None = None,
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
        self._has_met_target = False
        self.state = EvaluatorState()
        if self._folder and (saved := self._folder / _STATE_FILE).exists():
            self.load_state_dict(read_json(saved, "evaluator state"))

    def should_eval(self, iteration: int) -> bool:
        """Whether an evaluation is due. The first one is due at once."""
        last = self.state.last_iteration
        return last is None or iteration - last >= self._every

    def evaluate(
        self, agent: Any, iteration: int, env_steps: int, *, files: bool = True, **settings: Any
    ) -> EvaluationResult:
        """Evaluate now. `settings` hold for this call alone, and `files=False` writes nothing.

        Only scores on the same episodes can be ranked. So a call that sets another environment,
        other episodes or another perturbation than the best had is logged, but is never the best
        and never stops. A call that sets none of these is always ranked.
        """
        folder = self._folder if files else None
        usual: dict[str, Any] = {"train_step": env_steps}
        if folder:
            usual |= {"folder": _unused(folder, iteration), "method": _label(agent, folder)}
        chosen = usual | self._settings | settings
        # A trainer may keep every result, which must not keep every snapshot of its agent too.
        result = dataclasses.replace(playing.evaluate(agent, **chosen), evaluation=None)

        test = identity.hash_of_test(result.manifest, chosen["env"])
        sources = identity.environment_sources(with_modules(result.manifest))
        same_test = self._is_same_test(test, sources)
        can_compete = same_test or self.state.test is None or settings.keys() <= _NOT_THE_TEST
        score = _score(result)
        # Failed episodes could be the hard ones, so an incomplete evaluation does not count.
        ranked = can_compete and result.summary["complete"] and not math.isnan(score)
        best = self.state.best_score if same_test else None
        outcome = EvaluationResult(
            iteration,
            env_steps,
            score,
            is_best=ranked and (best is None or self._sign * (score - best) > 0),
            stop=ranked and iteration > 0 and self._is_beyond_target(score),
            result=result,
        )

        if outcome.is_best:
            if self._on_best:  # If saving fails, the earlier best is still the best.
                self._on_best(outcome)
            if not same_test:
                _announce_ranking(outcome, is_first=self.state.test is None)
            self.state.best_score, self.state.best_iteration = score, iteration
            self.state.test, self.state.sources = test, sources
        self.state.last_iteration = iteration
        self.state.stop |= outcome.stop
        if folder:
            write_json(folder / _STATE_FILE, self.state_dict())
        if self._log:
            figures = flat_summary(result.summary)
            for axis, x in {"by_iteration": iteration, "by_step": env_steps}.items():
                self._log({f"{axis}/{name}": float(value) for name, value in figures.items()}, x)
        return outcome

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain data, for those who keep it in a checkpoint of their own."""
        return dataclasses.asdict(self.state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state that `state_dict` returned."""
        self.state = EvaluatorState(**state)

    def _is_same_test(self, test: str, sources: Mapping[str, str]) -> bool:
        """Whether the best so far played these episodes, with the same code and simulator."""
        known = self.state.sources
        return test == self.state.test and all(known.get(k, v) == v for k, v in sources.items())

    def _is_beyond_target(self, score: float) -> bool:
        if score == self._target and not self._has_met_target:
            self._has_met_target = True
            note(f"the score equals target={score:g}; training stops only beyond the target")
        return self._target is not None and self._sign * (score - self._target) > 0


def _unused(folder: Path, iteration: int) -> Path:
    """An iteration can come twice, with other weights: after a restart, or in a second call."""
    names = (folder / f"iteration-{iteration}_{repeat}" for repeat in itertools.count())
    return next(path for path in names if not path.exists())


def _label(agent: Any, folder: Path) -> str | None:
    """Return a `method` for an agent that names none, so that a report joins its snapshots.

    Each folder has its own, since nothing says that two training runs are of one method.
    """
    is_our_file = isinstance(agent, str | PathLike) and Path(agent).suffix == checkpoints.SUFFIX
    if is_our_file or isinstance(agent, checkpoints.Checkpointed) or live.is_model(agent):
        return None
    return f"{folder.resolve().name}-{fingerprint({'folder': str(folder.resolve())})[:4]}"


def _score(result: Result) -> float:
    rows, metric = scored(result.episodes), result.manifest.config["metric"]
    return float(rows[metric].mean()) if len(rows) else math.nan


def _announce_ranking(outcome: EvaluationResult, is_first: bool) -> None:
    """Say what a ranking that starts with this result leaves out."""
    if not is_first:
        note("the best so far played other episodes, or other code; ranking starts over")
    if outcome.selected_on_test:
        warn("the best is selected on this suite's routes, so report it on another suite")
