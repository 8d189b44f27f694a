"""How good a reinforcement-learning agent really is, what breaks it and why."""

from typing import TYPE_CHECKING, Any

from hrleval.envs import bipedal
from hrleval.errors import UserError

if TYPE_CHECKING:
    from hrleval.api import evaluate

__all__ = ["UserError", "evaluate"]

bipedal.register()


def __getattr__(name: str) -> Any:
    """Import `evaluate` on first use, so that a mistyped command is refused before pandas loads."""
    if name == "evaluate":
        from hrleval.api import evaluate

        return evaluate
    raise AttributeError(f"module 'hrleval' has no attribute '{name}'")
