"""What batching and workers give the methods whose originals play one episode at a time."""

import dataclasses
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from benchmarks import plain_meta_dt
from benchmarks.timing import Timer, heading, in_turns, rate, ratio, row, through_hrleval
from hrleval.agents.autopilot import Autopilot
from hrleval.agents.unreal import Unreal
from hrleval.envs.driving.town import Town
from hrleval.envs.navigation import Maze, Vizdoom
from hrleval.evaluation.parallel import async_rollout
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.devices import torch_threads
from hrleval.protocols import Agent, EnvContext, Episode
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.trees import Array, Tree, zeros_for


def table(repeats: int) -> Iterator[str]:
    yield heading("steps/s", "against", "its rate", "hrleval", "ratio", texts=2)
    for title, timers in _contests():
        found = in_turns(timers, repeats, title)
        ours = found.pop("hrleval")
        for name, theirs in found.items():
            rates = rate(median(theirs)), rate(median(ours))
            yield row(title, name, *rates, f"{ratio(ours, theirs):.2f}")


def _contests() -> Iterator[tuple[str, dict[str, Timer]]]:
    for family in plain_meta_dt.FAMILIES:
        plain, batched = plain_meta_dt.timers(family).values()
        yield f"Meta-DT, {family.name}", {"one plain episode at a time": plain, "hrleval": batched}

    maze = Evaluation(agent=Unreal(), env=Maze(), episodes=100, device="cpu")
    alone = dataclasses.replace(maze, num_envs=1)
    yield "UNREAL, maze", {"one episode at a time": _timer(alone), "hrleval": _timer(maze)}

    doom = Evaluation(agent=Unreal(), env=Vizdoom(), device="cpu")
    parts: dict[str, Timer] = {
        "simulator alone": _simulator_alone(doom),
        "network alone": partial(_network, doom),
    }
    yield "UNREAL, ViZDoom", parts | {"hrleval": _timer(doom)}

    town = Evaluation(agent=Autopilot(), env=Town(suite=("regular",), episodes_per_suite=25))
    single = dataclasses.replace(town, threads=1)
    yield "autopilot, town", {"one worker": _timer(single), "hrleval": _timer(town)}


def _timer(job: Evaluation) -> Timer:
    return partial(through_hrleval, job)


class _Replay(Agent):
    """Takes recorded actions, so that the simulator does the same work with no network."""

    def __init__(self, actions: dict[int, list[int]]) -> None:
        self._actions = actions
        self._left: dict[int, Iterator[int]] = {}

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        for slot, episode in zip(slots.tolist(), episodes, strict=True):
            self._left[slot] = iter(self._actions[episode.index])

    def act(self, slots: Array, observation: Tree) -> Array:
        return np.array([next(self._left[slot]) for slot in slots.tolist()])


def _simulator_alone(job: Evaluation) -> Timer:
    actions: dict[int, list[int]] = defaultdict(list)
    with open_session(job) as session:
        for step in rollout(session.env, session.agent, job.episode_list(), session.max_steps):
            for episode, action in zip(step.episodes, step.action.tolist(), strict=True):
                actions[episode.index].append(action)

    def timer() -> float:
        with closing(job.env.build(EnvContext(job.slots(), job.cores))) as env:
            began, episodes = time.perf_counter(), job.episode_list()
            has_workers = isinstance(env, AsyncEnvBatch) and env.worker_slots
            loop: Any = async_rollout if has_workers else rollout
            steps = loop(env, _Replay(actions), episodes, session.max_steps)
            return sum(len(step.slots) for step in steps) / (time.perf_counter() - began)

    return timer


def _network(job: Evaluation, turns: int = 200) -> float:
    """On full batches, with torch on every core, and with the masks that the evaluation scores."""
    with open_session(job) as session, torch_threads(job.cores):
        slots = np.arange(session.env.num_slots)
        blank = zeros_for(session.env.observation_space, len(slots))
        session.agent.reset(slots, list(itertools.islice(job.episode_list(), len(slots))))
        began = time.perf_counter()
        for _ in range(turns):
            session.agent.act(slots, blank)
            session.agent.diagnostics(slots).get("segmentation")
        return turns * len(slots) / (time.perf_counter() - began)
