"""An evaluation's parts, built and ready to play any episodes."""

import dataclasses
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hrleval.errors import UserError, missing_extra, unknown
from hrleval.evaluation import few_shot, hierarchy, navigation, observers
from hrleval.evaluation.episodes import check_count
from hrleval.evaluation.observers import Observer, Row
from hrleval.evaluation.placement import choose_device
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.settings import LABELS, Evaluation
from hrleval.nn.devices import exact_convolutions, resolve_device, torch_threads
from hrleval.protocols import (
    Agent,
    AgentContext,
    Columns,
    EnvBatch,
    EnvContext,
    EnvSettings,
    Episode,
    Perturbation,
    PerturbationContext,
    Provenance,
    Reduction,
)
from hrleval.protocols.families import Adaptive, ReportsEpisodeMetrics
from hrleval.settings import to_config
from hrleval.trees import Array

E = TypeVar("E", bound=Evaluation)


def resolve(evaluation: E) -> tuple[E, Provenance]:
    """Fill in what the user left open: labels, counts, perhaps the environment, and scales."""
    provenance = evaluation.agent.provenance(evaluation.env.name)
    labels = {k: getattr(provenance, k) for k in LABELS if getattr(evaluation, k) is None}
    env = evaluation.env.for_agent(provenance)
    _check_physics(evaluation, env)
    perturbation = evaluation.perturbation and evaluation.perturbation.for_env(env)
    also = {key: settings.for_env(env) for key, settings in evaluation.also.items()}
    parts: dict[str, Any] = {"env": env, "perturbation": perturbation, "also": also}
    settled = dataclasses.replace(evaluation, **parts, **labels)
    check_count(settled.total, env.cases())
    return dataclasses.replace(settled, episodes=settled.total), provenance


def _check_physics(evaluation: Evaluation, env: EnvSettings) -> None:
    if evaluation.physics != "mjx":
        return
    if not env.runs_on_mjx:
        raise UserError(
            f"physics=mjx cannot run {env.name} faithfully; use physics=cpu. It runs the Walker's "
            "tasks, and the native Hopper, Walker2d and HalfCheetah"
        )
    if importlib.util.find_spec("mujoco.mjx") is None:
        raise missing_extra("physics=mjx", "mjx")


@dataclass(frozen=True)
class Session:
    """Agent, environment and perturbations, built for one batch size."""

    env: EnvBatch
    agent: Agent
    perturbations: Sequence[Perturbation]
    max_steps: int
    device: str
    metrics: Mapping[str, Reduction] = field(default_factory=dict)
    """Columns that the user asked for, beyond the environment's own."""
    retries: int = 0
    listed: Callable[[], Iterable[Episode]] = tuple
    """Gives the evaluation's own episodes."""
    staggered: bool = False
    """Whether workers may run ahead of each other, as the agent acts alike in any batch."""
    config: Any = None
    """The parts' settings as plain data, whose secrets are kept out of error messages."""

    def rows(
        self, episodes: Iterable[Episode], extra: Sequence[Observer] = ()
    ) -> Iterator[list[Row]]:
        """Play `episodes`, yielding after each step the rows of those that it finished."""
        if isinstance(self.agent, Adaptive):
            episodes = (few_shot.relinked(episode, self.listed) for episode in episodes)
            return few_shot.rows(self._rows, self.agent, episodes, extra, self.env.num_slots)
        return self._rows(episodes, extra)

    def _rows(self, episodes: Iterable[Episode], extra: Sequence[Observer]) -> Iterator[list[Row]]:
        slots = self.env.num_slots
        watching: list[Observer] = [
            observers.Returns(slots),
            observers.Metrics({**self.env.metrics, **self.metrics}, slots),
            *map(observers.DrawnValues, self.perturbations),
            *([_Remarks(self.agent)] if isinstance(self.agent, ReportsEpisodeMetrics) else []),
            *hierarchy.observers(self.env, self.agent),
            *navigation.observers(self.env, self.agent),
            *extra,
        ]
        how = self.max_steps, self.perturbations, self.retries, self.staggered
        transitions = rollout(self.env, self.agent, episodes, *how)
        return observers.finished_rows(transitions, watching, self.config)


class _Remarks(Observer):
    def __init__(self, agent: ReportsEpisodeMetrics) -> None:
        self._agent = agent

    def finish(self, slots: Array) -> Columns:
        return self._agent.episode_metrics(slots)


@contextmanager
def open_session(evaluation: Evaluation, render: bool = False) -> Iterator[Session]:
    """Build the parts of a resolved evaluation; a bad pairing is refused here, before any step."""
    _check_physics(evaluation, evaluation.env)
    resolve_device(evaluation.device)  # An absent GPU is refused before a simulator starts.
    context = EnvContext(
        evaluation.slots(),
        evaluation.cores,
        tuple(evaluation.metrics),
        render,
        evaluation.step_timeout,
        evaluation.planned,
        evaluation.physics,
        evaluation.device,
    )
    # On one thread torch's sums have one order, and its idle workers cannot starve the physics.
    with closing(evaluation.env.build(context)) as env, torch_threads(1):
        name, max_steps = evaluation.env.name, evaluation.max_steps or env.max_steps
        if max_steps is None:
            raise UserError(f"{name} has no step limit, so it might never end; set max_steps")
        known = ["return", "length", *env.metrics, *evaluation.metrics]
        if evaluation.metric not in known:
            raise unknown("metric", evaluation.metric, known)
        spaces = env.observation_space, env.action_space
        job = AgentContext(name, *spaces, env.num_slots, env.max_steps, trust=evaluation.trust)
        device = choose_device(evaluation, job, max_steps)
        agent = evaluation.agent.build(dataclasses.replace(job, device=device))
        perturbations: tuple[Perturbation, ...] = ()
        for key, settings in evaluation.perturbations().items():
            place = PerturbationContext(key, name, env, agent, perturbations, max_steps)
            perturbations += (settings.build(place),)
        asked = evaluation.metrics, evaluation.retries, evaluation.episode_list
        staggered = evaluation.agent.batch_independent and device == "cpu"
        with exact_convolutions(device):
            config = to_config([evaluation.agent, evaluation.env, evaluation.perturbations()])
            yield Session(env, agent, perturbations, max_steps, device, *asked, staggered, config)
