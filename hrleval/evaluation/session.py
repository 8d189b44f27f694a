"""An evaluation's parts, built and ready to play any episodes."""

import dataclasses
import importlib.util
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from gymnasium import Space

from hrleval.errors import UserError, missing_extra, unknown
from hrleval.evaluation import few_shot, hierarchy, navigation, step_cap
from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.episodes import check_count
from hrleval.evaluation.observers import (
    AgentMetrics,
    CheckedObserver,
    DrawnValues,
    Endings,
    Metrics,
    OnHost,
    Returns,
    Row,
    finished_rows,
)
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.settings import LABELS, Evaluation
from hrleval.io.console import note
from hrleval.io.secrets import remember_secrets
from hrleval.nn.devices import exact_convolutions, resolve_device, torch_threads
from hrleval.protocols import (
    Agent,
    AgentContext,
    EnvBatch,
    EnvContext,
    EnvSettings,
    Episode,
    NeedsOneSlot,
    Observer,
    ObserverContext,
    Perturbation,
    PerturbationContext,
    Provenance,
    Reduction,
    Transition,
)
from hrleval.protocols.envs import Physics
from hrleval.protocols.families import Adaptive, ReportsEpisodeMetrics
from hrleval.settings import to_config
from hrleval.trees import leaves

E = TypeVar("E", bound=Evaluation)

GPU_STEPS = 2_000_000
"""Episodes times step limit of the smallest job on which a GPU was measured to be faster."""


def resolve(evaluation: E) -> tuple[E, Provenance]:
    """Fill in what the user left open: labels, counts, perhaps the environment, and scales."""
    remember_secrets(to_config(evaluation))
    provenance = evaluation.agent.provenance(evaluation.env.name)
    labels = {k: getattr(provenance, k) for k in LABELS if getattr(evaluation, k) is None}
    env = evaluation.env.for_agent(provenance)
    check_physics(evaluation.physics, env)
    env.files(evaluation.trust)  # Refuses them before a perturbation builds it, to measure it.
    parts: dict[str, Any] = {
        "agent": evaluation.agent.for_env(env),
        "env": env,
        "perturbation": evaluation.perturbation and evaluation.perturbation.for_env(env),
        "also": {key: settings.for_env(env) for key, settings in evaluation.also.items()},
    }
    settled = dataclasses.replace(evaluation, **parts, **labels)
    check_count(settled.total, env.cases())
    return dataclasses.replace(settled, episodes=settled.total), provenance


def check_step_limit(evaluation: Evaluation, resumed: Path | None = None) -> None:
    """Refuse a `max_steps` that the environment cannot honour, unless a stored run began with it.

    Format 1 let such episodes end at the environment's own limit, and its runs go on that way.
    """
    if evaluation.max_steps and not (resumed and (resumed / manifests.NAME).exists()):
        evaluation.env.check_max_steps(evaluation.max_steps)


def check_physics(physics: Physics, env: EnvSettings) -> None:
    """Refuse a back end that cannot run this environment, or that is not installed."""
    if physics != "warp":
        return
    if not env.runs_on_warp:
        raise UserError(
            f"physics=warp cannot run {env.name} faithfully; use physics=cpu. It runs the MuJoCo "
            "environments that hrleval steps as one batch"
        )
    if importlib.util.find_spec("mujoco_warp") is None:
        raise missing_extra("physics=warp", "warp")


@dataclass(frozen=True)
class Session:
    """An agent, an environment, perturbations and observers, built for one batch size."""

    env: EnvBatch
    agent: Agent
    perturbations: Sequence[Perturbation]
    max_steps: int
    device: str
    metrics: Mapping[str, Reduction] = field(default_factory=dict)
    """Entries of `info` that the user wants as columns, beyond the environment's own."""
    retries: int = 0
    episode_list: Callable[[], Iterable[Episode]] = tuple
    """Gives the evaluation's own episodes, among which a few-shot round finds the earlier ones."""
    observers: Sequence[Observer] = ()
    """Those beyond the ones that every evaluation has."""
    loop: Callable[..., Iterator[Transition]] = rollout
    """`rollout`, or a function that takes the same arguments."""
    on_rows: Callable[[list[Row]], None] | None = None
    """Is shown the rows that a step has finished, before the slots go on to other episodes."""

    def rows(
        self, episodes: Iterable[Episode], extra: Sequence[Observer] = ()
    ) -> Iterator[list[Row]]:
        """Play `episodes`, yielding after each step the rows of those that it finished.

        The `extra` observers watch along with the session's own.
        """
        extra = [*self.observers, *extra]
        if not isinstance(self.agent, Adaptive):
            return self.play(episodes, extra)
        rounds = (few_shot.relinked(episode, self.episode_list) for episode in episodes)
        return few_shot.rows(self.play, self.agent, rounds, extra, self.env.num_slots)

    def play(self, episodes: Iterable[Episode], extra: Sequence[Observer]) -> Iterator[list[Row]]:
        """Play exactly these episodes, with no earlier few-shot rounds, watched by `extra`."""
        env, agent = self.env, self.agent
        watching: list[Observer] = [
            Returns(env.num_slots, env.xp),
            Metrics({**env.metrics, **self.metrics}, env.num_slots, env.xp),
            *map(DrawnValues, self.perturbations),
        ]
        reporting = [part for part in (env, agent) if isinstance(part, ReportsEpisodeMetrics)]
        watching += map(AgentMetrics, reporting)
        if env.xp is not np:
            extra = [each if each.takes_tensors else OnHost(each) for each in extra]
        watching += [*hierarchy.observers(env, agent), *navigation.observers(env, agent), *extra]
        steps = self.loop(env, agent, episodes, self.max_steps, self.perturbations, self.retries)
        finishing = finished_rows(steps, watching, Endings(env, self.max_steps))
        return _shown_to(self.on_rows, finishing) if self.on_rows else finishing


def _shown_to(
    on_rows: Callable[[list[Row]], None], finishing: Iterator[list[Row]]
) -> Iterator[list[Row]]:
    for rows in finishing:
        if rows:
            on_rows(rows)
        yield rows


@contextmanager
def open_session(
    evaluation: Evaluation, render: bool = False, tensors: bool = False
) -> Iterator[Session]:
    """Build the parts of a resolved evaluation, and close them afterwards.

    A bad pairing is refused here, before any step. `render` says whether pictures will be drawn.
    `tensors` lets the parts exchange tensors, if the physics is Warp and all of them can.
    """
    remember_secrets(to_config(evaluation))
    check_physics(evaluation.physics, evaluation.env)
    resolve_device(evaluation.device)  # An absent GPU is refused before a simulator starts.
    with ExitStack() as stack:
        try:
            session = stack.enter_context(_built(evaluation, evaluation.slots(), render, tensors))
        except NeedsOneSlot as reason:
            cause = str(reason) or "the agent cannot keep the memories of several episodes apart"
            note(f"playing one episode at a time: {cause}")
            session = stack.enter_context(_built(evaluation, 1, render, tensors))
        yield session


@contextmanager
def _built(
    evaluation: Evaluation, num_slots: int, render: bool, tensors: bool
) -> Iterator[Session]:
    chosen_observers = evaluation.chosen_observers()
    watched = [key for observer in chosen_observers for key in observer.info_keys]
    env_context = EnvContext(
        num_slots=num_slots,
        threads=evaluation.cores,
        info_keys=tuple(dict.fromkeys([*evaluation.metrics, *watched])),
        render=render,
        step_timeout=evaluation.step_timeout,
        episodes=evaluation.planned,
        trust=evaluation.trust,
        physics=evaluation.physics,
        repeatable=evaluation.repeatable,
        device=evaluation.device,
        isolated=evaluation.isolated,
    )
    # On one thread torch's sums have one order, and its idle workers cannot starve the physics.
    with closing(evaluation.env.build(env_context)) as env, torch_threads(1), ExitStack() as stack:
        name, limit = evaluation.env.name, evaluation.max_steps or env.max_steps
        max_steps = limit or step_cap.MOST_STEPS
        known = ["return", "length", *env.metrics, *evaluation.metrics]
        # An observer's columns are not known until an episode ends.
        if evaluation.metric not in known and not chosen_observers:
            raise unknown("metric", evaluation.metric, known)

        device = choose_device(evaluation, env.observation_space, limit or step_cap.USUAL_STEPS)
        if tensors and evaluation.takes_tensors:
            env.use_tensors(device)
        agent_context = AgentContext(
            env_name=name,
            observation_space=env.observation_space,
            action_space=env.action_space,
            num_slots=env.num_slots,
            max_steps=env.max_steps,
            device=device,
            trust=evaluation.trust,
            isolated=evaluation.isolated,
            xp=env.xp,
        )
        agent = stack.enter_context(closing(evaluation.agent.build(agent_context)))
        perturbations: tuple[Perturbation, ...] = ()
        for key, settings in evaluation.perturbations().items():
            place = PerturbationContext(key, name, env, agent, perturbations, max_steps)
            perturbations += (settings.build(place),)
        context = ObserverContext(name, env, agent, env.num_slots, max_steps)
        observers = [
            CheckedObserver(observer.build(context), type(observer).__name__)
            for observer in chosen_observers
        ]
        with exact_convolutions(device):
            yield Session(
                env=env,
                agent=agent,
                perturbations=perturbations,
                max_steps=max_steps,
                device=device,
                metrics=evaluation.metrics,
                retries=evaluation.retries,
                episode_list=evaluation.episode_list,
                observers=observers if limit else [step_cap.StepCap(name), *observers],
            )


@contextmanager
def without_notices() -> Iterator[None]:
    """Drop hrleval's notices for a while, as parts that are built again would repeat theirs."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("hrleval")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def choose_device(evaluation: Evaluation, observation_space: Space[Any], max_steps: int) -> str:
    """Return the device for the agent's networks.

    `auto` takes a GPU for a built-in agent that sees images, has a long job, or plays on Warp. The
    rule reads only the job, all shards together, so that neither timing nor the batch size decides
    a row's bits.
    """
    device = resolve_device(evaluation.device)
    if evaluation.device != "auto" or device == "cpu":
        return device
    if not evaluation.agent.batch_independent:  # Code that we did not write may not run on a GPU.
        return "cpu"
    sees_images = any(len(part.shape or ()) >= 3 for _, part in leaves(observation_space))
    is_long = evaluation.total * max_steps >= GPU_STEPS
    return device if sees_images or is_long or evaluation.physics == "warp" else "cpu"
