"""Gymnasium's MuJoCo locomotion tasks, stepped as one batch and with the same results."""

from collections.abc import Mapping
from typing import Any

from hrleval.envs.locomotion.catalogue import find
from hrleval.envs.physics import on_physics
from hrleval.protocols import EnvBatch, EnvContext


def covers(env_id: str, kwargs: Mapping[str, Any]) -> bool:
    """Whether `native` gives a batch for this id and these keywords of `gymnasium.make`."""
    return find(env_id, kwargs) is not None


def native(env_id: str, kwargs: Mapping[str, Any], context: EnvContext) -> EnvBatch | None:
    """The batch, or `None` for an id or a keyword that is not covered."""
    task = find(env_id, kwargs)
    if task is None:
        return None
    from hrleval.envs.locomotion.batch import LocomotionBatch

    return on_physics(LocomotionBatch(env_id, task, context), context)
