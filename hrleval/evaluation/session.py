"""An evaluation's parts, built and ready to play any episodes."""

import dataclasses
import importlib.util
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gymnasium import Space

from hrleval.errors import UserError, missing_extra, unknown
from hrleval.evaluation import few_shot, hierarchy, navigation, step_cap
from hrleval.evaluation.episodes import check_count
from hrleval.evaluation.observers import (
    AgentMetrics,
    CheckedObserver,
    DrawnValues,
    Endings,
    Metrics,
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
    _check_physics(evaluation, env)
    if evaluation.max_steps:
        env.check_max_steps(evaluation.max_steps)
    parts: dict[str, Any] = {
        "agent": evaluation.agent.for_env(env),
        "env": env,
        "perturbation": evaluation.perturbation and evaluation.perturbation.for_env(env),
        "also": {key: settings.for_env(env) for key, settings in evaluation.also.items()},
    }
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
            Returns(env.num_slots),
            Metrics({**env.metrics, **self.metrics}, env.num_slots),
            *map(DrawnValues, self.perturbations),
        ]
        if isinstance(agent, ReportsEpisodeMetrics):
            watching.append(AgentMetrics(agent))
        watching += [*hierarchy.observers(env, agent), *navigation.observers(env, agent), *extra]
        steps = self.loop(env, agent, episodes, self.max_steps, self.perturbations, self.retries)
        return finished_rows(steps, watching, Endings(env, self.max_steps))


@contextmanager
def open_session(evaluation: Evaluation, render: bool = False) -> Iterator[Session]:
    """Build the parts of a resolved evaluation, and close them afterwards.

    A bad pairing is refused here, before any step. `render` says whether pictures will be drawn.
    """
    remember_secrets(to_config(evaluation))
    _check_physics(evaluation, evaluation.env)
    resolve_device(evaluation.device)  # An absent GPU is refused before a simulator starts.
    with ExitStack() as stack:
        try:
            session = stack.enter_context(_built(evaluation, evaluation.slots(), render))
        except NeedsOneSlot as reason:
            cause = str(reason) or "the agent cannot keep the memories of several episodes apart"
            note(f"playing one episode at a time: {cause}")
            session = stack.enter_context(_built(evaluation, 1, render))
        yield session


@contextmanager
def _built(evaluation: Evaluation, num_slots: int, render: bool) -> Iterator[Session]:
    chosen_observers = evaluation.chosen_observers()
    watched = [key for observer in chosen_observers for key in observer.info_keys]
    env_context = EnvContext(
        num_slots=num_slots,
        threads=evaluation.cores,
        info_keys=tuple(dict.fromkeys([*evaluation.metrics, *watched])),
        render=render,
        step_timeout=evaluation.step_timeout,
        episodes=evaluation.planned,
        physics=evaluation.physics,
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
        agent_context = AgentContext(
            env_name=name,
            observation_space=env.observation_space,
            action_space=env.action_space,
            num_slots=env.num_slots,
            max_steps=env.max_steps,
            device=device,
            trust=evaluation.trust,
            isolated=evaluation.isolated,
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

    `auto` takes a GPU for a built-in agent that sees images or has a long job. The rule reads only
    the job, all shards together, so that neither timing nor the batch size decides a row's bits.
    """
    device = resolve_device(evaluation.device)
    if evaluation.device != "auto" or device == "cpu":
        return device
    if not evaluation.agent.batch_independent:  # Code that we did not write may not run on a GPU.
        return "cpu"
    sees_images = any(len(part.shape or ()) >= 3 for _, part in leaves(observation_space))
    return device if sees_images or evaluation.total * max_steps >= GPU_STEPS else "cpu"
