"""How good a reinforcement-learning agent really is, what breaks it and why."""

import importlib
from typing import TYPE_CHECKING, Any

from hrleval.envs import bipedal, driving, meta, navigation
from hrleval.errors import UserError

if TYPE_CHECKING:
    from hrleval.api import evaluate
    from hrleval.api.periodic import PeriodicEvaluator

__all__ = ["PeriodicEvaluator", "UserError", "evaluate"]

_LATE = {"evaluate": "hrleval.api", "PeriodicEvaluator": "hrleval.api.periodic"}

bipedal.register()
driving.register()
meta.register()
navigation.register()


def __getattr__(name: str) -> Any:
    """Import on first use, so that a mistyped command is refused before pandas loads."""
    if name in _LATE:
        return getattr(importlib.import_module(_LATE[name]), name)
    raise AttributeError(f"module 'hrleval' has no attribute '{name}'")
