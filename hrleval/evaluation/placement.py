"""`device=auto`: times the agent, and gives it a GPU only where that makes the job faster."""

import dataclasses
import itertools
import statistics
import sys
import time

import numpy as np

from hrleval.evaluation.settings import Evaluation
from hrleval.nn.devices import resolve_device
from hrleval.protocols import AgentContext
from hrleval.trees import zeros_for

_WORTH_STARTING = 5.0
"""Seconds that the agent could take on the CPU, below which a GPU is not even started."""
_CLEAR_GAIN = 1.5
"""Rows differ between devices in their last bits, so a near tie goes to the CPU."""
_TIMED_STEPS = 10


def choose_device(evaluation: Evaluation, context: AgentContext, max_steps: int) -> str:
    """The device for this agent. Where there was a choice, a note tells what decided it."""
    device = resolve_device(evaluation.device)
    if evaluation.device != "auto" or device == "cpu":
        return device
    device, reason = _faster_device(evaluation, context, max_steps)
    print(f"note: device=auto chose {device}: {reason}", file=sys.stderr)
    return device


def _faster_device(evaluation: Evaluation, context: AgentContext, limit: int) -> tuple[str, str]:
    if not evaluation.agent.batch_independent:
        return "cpu", "an agent that may run your own code is not timed; try device=cuda"
    cpu = _step_seconds(evaluation, dataclasses.replace(context, device="cpu"), limit)
    if (total := cpu * limit * evaluation.planned / context.num_slots) < _WORTH_STARTING:
        return "cpu", f"the agent needs about {total:.1f} s there at most"
    gpu = _step_seconds(evaluation, dataclasses.replace(context, device="cuda"), limit)
    timings = f"{1e3 * cpu:.2f} ms on the CPU and {1e3 * gpu:.2f} ms on the GPU"
    device = "cuda" if cpu > _CLEAR_GAIN * gpu else "cpu"
    return device, f"{context.num_slots} actions take {timings}"


def _step_seconds(evaluation: Evaluation, context: AgentContext, limit: int) -> float:
    """Of a copy of the agent, on blank observations. Its first step only warms it up."""
    agent, slots = evaluation.agent.build(context), np.arange(context.num_slots)
    agent.reset(slots, list(itertools.islice(evaluation.episode_list(), len(slots))))
    observation, laps = zeros_for(context.observation_space, len(slots)), []
    for _ in range(min(1 + _TIMED_STEPS, limit)):
        began = time.perf_counter()
        agent.observe(slots, agent.act(slots, observation), np.zeros(len(slots)))
        laps.append(time.perf_counter() - began)
    return statistics.mean(laps[1:] or laps)
