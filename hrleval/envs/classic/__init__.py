"""Gymnasium's classic control tasks, stepped as one batch and with the same results."""

from collections.abc import Mapping
from typing import Any

from hrleval.envs.classic.batch import ClassicBatch
from hrleval.envs.classic.systems import SYSTEMS
from hrleval.envs.physics.stock import is_stock, same_kind
from hrleval.protocols import EnvBatch, EnvContext


def covers(env_id: str, kwargs: Mapping[str, Any]) -> bool:
    """Whether `native` gives a batch for this id and these keywords of `gymnasium.make`."""
    if env_id not in SYSTEMS or not is_stock(env_id):
        return False
    defaults = SYSTEMS[env_id].keywords
    return all(name in defaults and same_kind(kwargs[name], defaults[name]) for name in kwargs)


def native(env_id: str, kwargs: Mapping[str, Any], context: EnvContext) -> EnvBatch | None:
    """The batch, or `None` for an id or a keyword that is not covered."""
    return ClassicBatch(env_id, kwargs, context) if covers(env_id, kwargs) else None
