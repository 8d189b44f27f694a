"""The agent that makes Meta-DT's data: SAC that is told its task, which no test allows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from gymnasium.spaces import flatdim

from hrleval import checkpoints
from hrleval.agents.meta_dt.bounds import bounds_of
from hrleval.errors import UserError
from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network, for_acting, infer, restore
from hrleval.protocols import Agent, AgentContext, AgentSettings, Columns, Episode, Provenance
from hrleval.protocols.families import TASK, ReportsEpisodeMetrics
from hrleval.settings import Index, NonNegative, Share, settings, to_config
from hrleval.streams import Streams
from hrleval.trees import Array

METHOD = "meta_dt_collector"
DETOUR = "detour"
"""The column with the number of opening steps in which it acted for another task."""


@settings
class Collector(AgentSettings):
    """Plays the `collector.safetensors` of a training run."""

    batch_independent = True

    checkpoint: Path
    """It holds one actor for all tasks, or one for each."""
    quality: Literal["medium", "expert"] = "expert"
    """Which of its two snapshots acts."""
    noise: NonNegative = 0.0
    """As in `DataRecipe`."""
    detour: Share = 0.0
    """Likewise."""
    probe: Index = 0
    """Likewise."""

    def provenance(self, env_name: str) -> Provenance:
        return checkpoints.provenance(METHOD, {"checkpoint": self.checkpoint})

    def build(self, context: AgentContext) -> Agent:
        return CollectorAgent(self, context)


def save(
    path: Path, actors: Sequence[Mapping[str, Network]], tasks: Array, trained: int, **labels: Any
) -> None:
    """`actors` has one entry, or one for each of `tasks`, of which `trained` are for training."""
    networks = torch.nn.ModuleList(torch.nn.ModuleDict(dict(each)) for each in actors)
    shape = to_config(actors[0]["expert"].architecture)
    architecture = {"actor": shape, "actors": len(actors), "training_tasks": trained}
    header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
    checkpoints.save(path, header, networks.state_dict() | {"tasks": torch.tensor(tasks)})


class CollectorAgent(Agent, ReportsEpisodeMetrics):
    """Samples its actions."""

    def __init__(self, settings: Collector, context: AgentContext) -> None:
        stored = checkpoints.read_header(settings.checkpoint, METHOD).architecture
        tensors, shape = (
            checkpoints.read_tensors(settings.checkpoint),
            Architecture(**stored["actor"]),
        )
        weights = (
            checkpoints.under(tensors, f"{i}.{settings.quality}") for i in range(stored["actors"])
        )
        self._actors = [for_acting(restore(shape, each), context.device) for each in weights]
        self._tasks = tensors["tasks"].numpy()
        self._decoys = self._tasks[: stored["training_tasks"]]
        if shape.inputs != flatdim(context.observation_space) + self._tasks.shape[1]:
            raise UserError(f"'{settings.checkpoint}' is not a collector for {context.env_name}")

        count = context.num_slots
        self._noise, self._probe, self._device = settings.noise, settings.probe, context.device
        self._longest_detour = int(settings.detour * (context.max_steps or 0))
        self._bounds, self._streams = bounds_of(context.action_space), Streams("policy", count)
        self._own, self._decoy = np.zeros((2, count, self._tasks.shape[1]))
        self._time, self._detour = np.zeros((2, count), np.int64)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._streams.reset(slots, episodes)
        which, length = self._streams.uniform(slots, (2,)).T
        self._own[slots] = [episode.options[TASK] for episode in episodes]
        self._decoy[slots] = self._decoys[(which * len(self._decoys)).astype(int)]
        self._time[slots], self._detour[slots] = 0, length * (self._longest_detour + 1)

    def act(self, slots: Array, observation: Array) -> Array:
        time = self._time[slots, None]
        self._time[slots] += 1
        task = np.where(time < self._detour[slots, None], self._decoy[slots], self._own[slots])
        mean, log_std = np.hsplit(self._output(np.hstack([observation, task]), task), 2)
        own, added = self._streams.normal(slots, (2, mean.shape[1])).swapaxes(0, 1)
        sample = np.tanh(mean + np.exp(np.clip(log_std, *LOG_STD_RANGE)) * own)
        square = np.array([1, -1, -1, 1], np.float32)[(time - np.arange(mean.shape[1])) % 4]
        sample = np.where(time < self._probe, square, sample)
        return self._bounds.from_unit(np.clip(sample + self._noise * added, -1, 1))

    def episode_metrics(self, slots: Array) -> Columns:
        return {DETOUR: self._detour[slots]}

    def _output(self, inputs: Array, task: Array) -> Array:
        if len(self._actors) == 1:
            return infer(self._actors[0], inputs, self._device)
        nearest = np.abs(task[:, None] - self._tasks).sum(axis=2).argmin(axis=1)
        actors = np.unique(nearest).tolist()
        outputs = [infer(self._actors[i], inputs[nearest == i], self._device) for i in actors]
        return np.concatenate(outputs)[nearest.argsort(kind="stable").argsort()]
