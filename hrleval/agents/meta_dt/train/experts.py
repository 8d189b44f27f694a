"""Trains the agents that collect the data. Unlike Meta-DT, they are told their task."""

import copy
import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from gymnasium import spaces

from hrleval.agents.meta_dt.bounds import bounds_of
from hrleval.agents.meta_dt.recipe import Recipe
from hrleval.nn.networks import Architecture, Input, Network
from hrleval.protocols import Case, EnvBatch, EnvContext, Episode, Step
from hrleval.protocols.families import TASK, TaskFamily
from hrleval.protocols.training import TrainingJob
from hrleval.training import learner
from hrleval.training.sac import Sac
from hrleval.trees import Array


class Told(EnvBatch):
    """A family's batch with the task at the end of each observation, and actions in [-1, 1]."""

    def __init__(self, world: EnvBatch, family: TaskFamily, task_size: int) -> None:
        self._shaping = family.shaping
        self._world, self._bounds = world, bounds_of(world.action_space)
        self.num_slots, self.max_steps, self.fps = world.num_slots, world.max_steps, world.fps
        size = spaces.flatdim(world.observation_space) + task_size
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(-1, 1, world.action_space.shape)
        self._tasks = np.zeros((world.num_slots, task_size), np.float32)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        self._tasks[slots] = [episode.options[TASK] for episode in episodes]
        return np.hstack([self._world.reset(slots, episodes), self._tasks[slots]])

    def step(self, slots: Array, action: Array) -> Step:
        step = self._world.step(slots, self._bounds.from_unit(action))
        observation = np.hstack([step.observation, self._tasks[slots]])
        reward = step.reward + self._shaping(step.observation)
        return Step(observation, reward, step.terminated, errors=step.errors)


def train_expert(
    family: TaskFamily, cases: Sequence[Case], recipe: Recipe, job: TrainingJob, stage: str
) -> tuple[dict[str, Network], int]:
    """One SAC on these tasks: its `medium` and `expert` actors, and the steps that it took."""
    data = recipe.data
    medium_steps = max(math.ceil(data.medium_at * data.sac.steps), 1)
    steps = medium_steps if data.quality == "medium" else data.sac.steps
    with closing(family.build(EnvContext(data.sac.num_envs, job.threads))) as world:
        env = Told(world, family, len(cases[0].options[TASK]))
        with learner.seeded_weights(job.train_seed, stage) as generator:
            actor = Network(_architecture(env, cases, family.drifting, data.hidden))
            sac = Sac(actor, data.sac, generator, job.device)
        medium, taken = copy.deepcopy(actor), {"medium": 0, "all": 0}
        keep = {"medium": medium, "taken": taken}
        for step, figures in learner.train(
            sac, env, job, stage, steps=steps, reports=recipe.reports, cases=cases, keep=keep
        ):
            if taken["medium"] < medium_steps:
                medium.load_state_dict(actor.state_dict())
                taken["medium"] = step
            taken["all"] = step
            job.log(stage, step, figures)
    return {"medium": medium, "expert": actor}, taken["all"]


def _architecture(
    env: Told, cases: Sequence[Case], drifting: Sequence[int], hidden: tuple[int, ...]
) -> Architecture:
    """It reads the entries that vary under random actions and across tasks, standardised."""
    random, slots = np.random.default_rng(0), np.arange(env.num_slots)
    actions = spaces.flatdim(env.action_space)
    env.reset(slots, [Episode(i, i, cases[i % len(cases)].options) for i in slots.tolist()])
    played = random.uniform(-1, 1, (env.max_steps or 1, env.num_slots, actions))
    seen = np.concatenate([env.step(slots, action).observation for action in played])
    tasks = np.array([case.options[TASK] for case in cases])
    entries = [*seen.T[: -tasks.shape[1]].astype(float), *tasks.T]
    selection = tuple(
        Input(index=i, shift=values.mean(), scale=1 / values.std())
        for i, values in enumerate(entries)
        if np.ptp(values) and i not in drifting
    )
    return Architecture(
        inputs=len(entries), hidden=hidden, outputs=2 * actions, selection=selection
    )
