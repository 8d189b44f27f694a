"""Hints on batch sizes. They change how fast an environment runs, and never its episodes.

A user's environment needs none of this. The built-in ones mix `BatchTuning` into their settings.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeAlias

from hrleval.protocols.envs import EnvBatch, EnvSettings, available_cores

StepContext: TypeAlias = Callable[[], AbstractContextManager[None]]
"""Makes a context that a simulator enters while it works outside Python."""

MIN_MUJOCO_ENVS_PER_THREAD = 24
"""`min_envs_per_thread` for a simulator, such as MuJoCo, that spends its time outside Python."""


class BatchTuning:
    """The batch sizes at which an environment is fastest."""

    @property
    def preferred_slots(self) -> int:
        """The batch size past which it gets no faster. `num_envs=auto` takes this."""
        return 256

    @property
    def min_envs_per_thread(self) -> int | None:
        """The fewest slots per thread at which two rollout threads beat one; `None` for never."""
        return None


def tuning_of(env: EnvSettings) -> BatchTuning:
    """Return the environment's own hints, or the defaults if it gives none."""
    return env if isinstance(env, BatchTuning) else BatchTuning()


def set_step_context(env: EnvBatch, context: StepContext) -> None:
    """Give `context` to the environment's simulator, if it has a method of this name for that."""
    if setter := getattr(env, "set_step_context", None):
        setter(context)


def slots_for_mujoco() -> int:
    """Return a batch so large that each core's physics outweighs a step's fixed cost in Python."""
    return min(max(512, 64 * available_cores()), 2048)
