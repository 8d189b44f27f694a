"""Bare physics: a job's own calls of MuJoCo, repeated from the same states with nothing between."""

import dataclasses
import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

from mujoco.batch import Batch

from benchmarks.timing import Timer
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.trees import Array

_SLOTS, _SLOTS_A_CORE = 256, 64
_SAMPLED = 4
"""One control step in so many is recorded."""


class _Step(NamedTuple):
    """A control step: where it began, and the calls that took it."""

    slots: Array
    state: Array
    sizes: Array | None
    calls: list[Callable[[], object]]


def bare_physics(job: Evaluation) -> Timer:
    """Steps of less than half a batch are left out, so a run's idle end counts against hrleval."""
    slots = max(_SLOTS, _SLOTS_A_CORE * job.cores)
    batch, steps = _record(dataclasses.replace(job, num_envs=slots))

    def timer() -> float:
        seconds = 0.0
        for step in steps:
            batch.state[step.slots] = step.state
            if step.sizes is not None:
                batch.expand("geom_size")[step.slots] = step.sizes
            began = time.perf_counter()
            for call in step.calls:
                call()
            seconds += time.perf_counter() - began
        return sum(len(step.slots) for step in steps) / seconds

    return timer


def _record(job: Evaluation) -> tuple[Batch, list[_Step]]:
    steps: list[_Step] = []
    with open_session(job) as session:
        env: Any = session.env
        batch, take_step, count = env.physics.batch, env.step, itertools.count()

        def recording(slots: Array, action: Array) -> object:
            if next(count) % _SAMPLED or 2 * len(slots) < batch.nsim:
                return take_step(slots, action)
            env.physics.ctrl[slots] = action
            sizes = batch.expanded("geom_size")
            step = _Step(slots, batch.state[slots], None if sizes is None else sizes[slots], [])
            steps.append(step)
            with ExitStack() as stack:
                for name in ("step", "rollout", "forward"):
                    noting = _noting(getattr(Batch, name), step.calls)
                    stack.enter_context(mock.patch.object(Batch, name, noting))
                return take_step(slots, action)

        env.step = recording
        for _ in session.rows(job.episode_list()):
            pass
    return batch, steps


def _noting(
    method: Callable[..., object], calls: list[Callable[[], object]]
) -> Callable[..., object]:
    def noted(*args: Any, **kwargs: Any) -> object:
        calls.append(partial(method, *args, **kwargs))
        return calls[-1]()

    return noted
