"""Scores an agent in training, on episodes that it is neither trained nor finally judged on."""

import itertools
from collections.abc import Callable
from contextlib import closing
from statistics import fmean

from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.session import Session
from hrleval.learning import TrainingJob
from hrleval.protocols import Agent, AgentContext, EnvContext


def validation_return(
    build: Callable[[AgentContext], Agent], job: TrainingJob, episodes: int
) -> float:
    """The mean of the task's own return, on a new instance of the job's environment."""
    slots = min(episodes, job.env.preferred_slots)
    with closing(job.env.build(EnvContext(slots, job.threads))) as env:
        assert env.max_steps is not None
        spaces = env.observation_space, env.action_space
        agent = build(AgentContext(job.env.name, *spaces, slots, env.max_steps, job.device))
        chosen = itertools.islice(seeded_episodes(job.train_seed, "validation"), episodes)
        steps = Session(env, agent, (), env.max_steps, job.device).rows(chosen)
        return fmean(row["return"] for rows in steps for row in rows if row["outcome"] != "error")
