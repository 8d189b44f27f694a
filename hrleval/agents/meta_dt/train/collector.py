"""The first stage of training: SAC agents that are told their task collect Meta-DT's data.

The collectors are trained, saved in one checkpoint, and then evaluated like any other agent with
`trajectories=true`. The dataset is the run folders that this leaves.
"""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces

from hrleval import checkpoints
from hrleval.agents.meta_dt.agent import bounds_of
from hrleval.agents.meta_dt.config import MetaDtTraining
from hrleval.checkpoints import SUFFIX
from hrleval.errors import UserError
from hrleval.evaluation.runner import play_evaluation
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.networks import (
    Architecture,
    Input,
    Network,
    bounded_std,
    for_acting,
    infer,
    restore,
)
from hrleval.protocols import (
    Agent,
    AgentContext,
    AgentSettings,
    Case,
    Columns,
    EnvBatch,
    Episode,
    Provenance,
    Step,
)
from hrleval.protocols.families import TASK, ReportsEpisodeMetrics, Split, TaskFamily
from hrleval.protocols.training import TrainingJob
from hrleval.settings import Index, NonNegative, Share, settings, to_config
from hrleval.streams import Streams, hash_text
from hrleval.training import learner
from hrleval.training.sac import SacLearner
from hrleval.trees import Array

METHOD = "meta_dt_collector"
DETOUR = "detour"
"""The column that counts the opening steps in which the collector acted for another task."""

_MEDIUM_SHARE = {"medium": 1.0, "mixed": 0.7, "expert": 0.0}


@settings
class Collector(AgentSettings):
    """Plays the `collector.safetensors` of a training run.

    Stored datasets name this class in their manifests, so it must keep its module and name.
    """

    batch_independent = True

    checkpoint: Path
    """The file, which holds one actor for all tasks, or one for each."""
    quality: Literal["medium", "expert"] = "expert"
    """Whether the partly trained actor acts, or the fully trained one."""
    noise: NonNegative = 0.0
    """The standard deviation of noise on its actions, as in `agent.training.data`."""
    detour: Share = 0.0
    """The largest share of an episode in which it first acts for another task."""
    probe: Index = 0
    """Opening steps in which it goes round a small square."""

    def provenance(self, env_name: str) -> Provenance:
        """The checkpoint, with the labels in its header."""
        return checkpoints.provenance(METHOD, {"checkpoint": self.checkpoint})

    def build(self, context: AgentContext) -> Agent:
        """Load the actors, and check that they fit the environment."""
        return CollectorAgent(self, context)


def _save_collectors(
    path: Path, actors: Sequence[Mapping[str, Network]], tasks: Array, trained: int, **labels: Any
) -> None:
    """Write the collectors' checkpoint. `labels` are the rest of its header.

    `actors` has one entry for all tasks, or one for each row of `tasks` (tasks, numbers). The first
    `trained` of those rows are training tasks.
    """
    networks = torch.nn.ModuleList(torch.nn.ModuleDict(dict(each)) for each in actors)
    shape = to_config(actors[0]["expert"].architecture)
    architecture = {"actor": shape, "actors": len(actors), "training_tasks": trained}
    header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
    checkpoints.save(path, header, networks.state_dict() | {"tasks": torch.tensor(tasks)})


class CollectorAgent(Agent, ReportsEpisodeMetrics):
    """Samples its actions, given the observation and the task's numbers."""

    def __init__(self, settings: Collector, context: AgentContext) -> None:
        stored = checkpoints.read_header(settings.checkpoint, METHOD).architecture
        tensors = checkpoints.read_tensors(settings.checkpoint)
        shape = Architecture(**stored["actor"])
        self._actors = []
        for i in range(stored["actors"]):
            actor = restore(shape, checkpoints.under(tensors, f"{i}.{settings.quality}"))
            self._actors.append(for_acting(actor, context.device))
        self._tasks = tensors["tasks"].numpy()
        self._decoys = self._tasks[: stored["training_tasks"]]
        if shape.inputs != spaces.flatdim(context.observation_space) + self._tasks.shape[1]:
            raise UserError(f"'{settings.checkpoint}' is not a collector for {context.env_name}")

        count = context.num_slots
        self._noise, self._probe, self._device = settings.noise, settings.probe, context.device
        self._longest_detour = int(settings.detour * (context.max_steps or 0))
        self._bounds, self._streams = bounds_of(context.action_space), Streams("policy", count)
        self._own, self._decoy = np.zeros((2, count, self._tasks.shape[1]))
        self._time, self._detour = np.zeros((2, count), np.int64)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Read each episode's task, and draw its detour: another training task, and a length."""
        self._streams.reset(slots, episodes)
        which, length = self._streams.uniform(slots, (2,)).T
        self._own[slots] = [episode.options[TASK] for episode in episodes]
        self._decoy[slots] = self._decoys[(which * len(self._decoys)).astype(int)]
        self._time[slots], self._detour[slots] = 0, length * (self._longest_detour + 1)

    def act(self, slots: Array, observation: Array) -> Array:
        """Choose actions (slots, actions): first the probe's, the detour's, then the task's."""
        time = self._time[slots, None]
        self._time[slots] += 1
        task = np.where(time < self._detour[slots, None], self._decoy[slots], self._own[slots])
        mean, log_std = np.hsplit(self._output(np.hstack([observation, task]), task), 2)
        own, added = self._streams.normal(slots, (2, mean.shape[1])).swapaxes(0, 1)
        sample = np.tanh(mean + bounded_std(log_std) * own)
        # Each entry follows the same wave a step behind the last, which walks round a square.
        square = np.array([1, -1, -1, 1], np.float32)[(time - np.arange(mean.shape[1])) % 4]
        sample = np.where(time < self._probe, square, sample)
        return self._bounds.from_unit(np.clip(sample + self._noise * added, -1, 1))

    def episode_metrics(self, slots: Array) -> Columns:
        """The length of each episode's detour, which training must not imitate."""
        return {DETOUR: self._detour[slots]}

    def _output(self, inputs: Array, task: Array) -> Array:
        """Each row's means and log stds, from the actor whose task is nearest to the row's."""
        if len(self._actors) == 1:
            return infer(self._actors[0], inputs, self._device)
        nearest = np.abs(task[:, None] - self._tasks).sum(axis=2).argmin(axis=1)
        actors = np.unique(nearest).tolist()
        outputs = [infer(self._actors[i], inputs[nearest == i], self._device) for i in actors]
        place_in_outputs = nearest.argsort(kind="stable").argsort()
        return np.concatenate(outputs)[place_in_outputs]


def collect(family: TaskFamily, config: MetaDtTraining, job: TrainingJob, folder: Path) -> int:
    """Train the collectors, and fill `folder` with a run for each split and quality.

    Returns the environment steps that training and the training tasks' episodes took.
    """
    data, path = config.data, job.folder / f"collector{SUFFIX}"
    splits: list[Split] = ["train", "test"] if data.test_tasks else ["train"]
    steps = _train_collectors(family, splits, config, job, path)
    medium = round(_MEDIUM_SHARE[data.quality] * data.episodes)
    counts: dict[Literal["medium", "expert"], int] = {
        "medium": medium,
        "expert": data.episodes - medium,
    }
    qualities = [quality for quality, count in counts.items() if count]
    for split, quality in itertools.product(splits, qualities):
        env, name = family.once_each(split), f"{split}_{quality}"
        agent = Collector(
            checkpoint=path, quality=quality, noise=data.noise, detour=data.detour, probe=data.probe
        )
        evaluation = Evaluation(
            agent=agent,
            env=env,
            episodes=counts[quality] * len(env.cases()),
            seed=hash_text(f"{name} {job.train_seed}") % 2**31,
            purpose="training",
            trajectories=True,
            threads=job.threads,
            device=job.device,
        )
        summary = play_evaluation(evaluation, folder / name, resume=True).summary
        steps += summary["steps"] if split == "train" else 0
        job.log("data", steps, {f"{name}_return": summary["return_mean"]})
    return steps


def _train_collectors(
    family: TaskFamily, splits: list[Split], config: MetaDtTraining, job: TrainingJob, path: Path
) -> int:
    """Train and save the collectors, and return the environment steps that they took.

    A conditioned collector never trains on a test task. It is only asked to play them.
    """
    training_cases = family.once_each("train").cases()
    cases: list[Case] = []
    for split in splits:
        cases += family.once_each(split).cases()
    if config.data.collector == "conditioned":
        stages = {"collector": training_cases}
    else:
        stages = {f"collector_{i}": [case] for i, case in enumerate(cases)}
    actors, steps = [], 0
    for stage, own_cases in stages.items():
        by_quality, taken = _train_actor(family, own_cases, config, job, stage)
        actors.append(by_quality)
        steps += taken
    _save_collectors(
        path,
        actors,
        np.array([case.options[TASK] for case in cases]),
        len(training_cases),
        env=family.name,
        train_seed=job.train_seed,
        train_step=steps,
        training=to_config(config.data),
    )
    return steps


class _ShowingTask(EnvBatch):
    """A family's batch with the task at the end of each observation, and actions in [-1, 1]."""

    def __init__(self, batch: EnvBatch, family: TaskFamily, task_size: int) -> None:
        self._shaping = family.shaping
        self._batch, self._bounds = batch, bounds_of(batch.action_space)
        self.num_slots, self.max_steps, self.fps = batch.num_slots, batch.max_steps, batch.fps
        size = spaces.flatdim(batch.observation_space) + task_size
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(-1, 1, batch.action_space.shape)
        self._tasks = np.zeros((batch.num_slots, task_size), np.float32)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        self._tasks[slots] = [episode.options[TASK] for episode in episodes]
        return np.hstack([self._batch.reset(slots, episodes), self._tasks[slots]])

    def step(self, slots: Array, action: Array) -> Step:
        step = self._batch.step(slots, self._bounds.from_unit(action))
        observation = np.hstack([step.observation, self._tasks[slots]])
        reward = step.reward + self._shaping(step.observation)
        return Step(observation, reward, step.terminated, errors=step.errors)


def _train_actor(
    family: TaskFamily, cases: Sequence[Case], config: MetaDtTraining, job: TrainingJob, stage: str
) -> tuple[dict[str, Network], int]:
    """Train one SAC on these tasks. Returns its `medium` and `expert` actors, and its steps."""
    data = config.data
    medium_steps = max(math.ceil(data.medium_at * data.sac.steps), 1)
    steps = medium_steps if data.quality == "medium" else data.sac.steps
    with closing(family.build(job.env_context(data.sac.num_envs))) as batch:
        env = _ShowingTask(batch, family, len(cases[0].options[TASK]))
        with learner.seeded_weights(job.train_seed, stage) as generator:
            actor = Network(_architecture(env, cases, family.drifting, data.hidden))
            sac = SacLearner(actor, data.sac, generator, job.device)
        medium, taken = copy.deepcopy(actor), {"medium": 0, "all": 0}
        keep = {"medium": medium, "taken": taken}
        for step, figures in learner.train(
            sac, env, job, stage, steps=steps, reports=config.reports, cases=cases, keep=keep
        ):
            if taken["medium"] < medium_steps:
                medium.load_state_dict(actor.state_dict())
                taken["medium"] = step
            taken["all"] = step
            job.log(stage, step, figures)
    return {"medium": medium, "expert": actor}, taken["all"]


def _architecture(
    env: _ShowingTask, cases: Sequence[Case], drifting: Sequence[int], hidden: tuple[int, ...]
) -> Architecture:
    """An actor that reads, standardised, the entries that vary under random actions or by task."""
    random, slots = np.random.default_rng(0), np.arange(env.num_slots)
    actions = spaces.flatdim(env.action_space)
    env.reset(slots, [Episode(i, i, cases[i % len(cases)].options) for i in slots.tolist()])
    played = random.uniform(-1, 1, (env.max_steps or 1, env.num_slots, actions))
    seen = np.concatenate([env.step(slots, action).observation for action in played])
    tasks = np.array([case.options[TASK] for case in cases])
    entries = [*seen.T[: -tasks.shape[1]].astype(float), *tasks.T]
    selection = []
    for i, values in enumerate(entries):
        if np.ptp(values) and i not in drifting:
            selection.append(Input(index=i, shift=values.mean(), scale=1 / values.std()))
    return Architecture(
        inputs=len(entries), hidden=hidden, outputs=2 * actions, selection=tuple(selection)
    )
