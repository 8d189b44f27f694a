"""How good a reinforcement-learning agent really is, what breaks it and why."""

import importlib
from typing import TYPE_CHECKING, Any

from hrleval.envs import bipedal, driving, meta, navigation
from hrleval.errors import UserError

__version__ = "0.2.0"
__all__ = [
    "Diagnoses",
    "Gate",
    "PeriodicEvaluator",
    "Report",
    "Reproduction",
    "Result",
    "Runs",
    "StressTest",
    "UserError",
    "__version__",
    "compare",
    "diagnose",
    "evaluate",
    "load",
    "report",
    "reproduce",
    "stress",
    "sweep",
]

_LATE = {
    "hrleval.api.diagnosing": ("Diagnoses", "diagnose"),
    "hrleval.api.periodic": ("PeriodicEvaluator",),
    "hrleval.api.playing": ("evaluate", "sweep"),
    "hrleval.api.probing": ("Reproduction", "StressTest", "reproduce", "stress"),
    "hrleval.api.reporting": ("Report", "compare", "load", "report"),
    "hrleval.api.results": ("Gate", "Runs"),
    "hrleval.evaluation.folder": ("Result",),
}

if TYPE_CHECKING:
    from hrleval.api.diagnosing import Diagnoses, diagnose
    from hrleval.api.periodic import PeriodicEvaluator
    from hrleval.api.playing import evaluate, sweep
    from hrleval.api.probing import Reproduction, StressTest, reproduce, stress
    from hrleval.api.reporting import Report, compare, load, report
    from hrleval.api.results import Gate, Runs
    from hrleval.evaluation.folder import Result
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> Any:
        """Import on first use, so that a mistyped command is refused before pandas loads."""
        for module, names in _LATE.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'hrleval' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


bipedal.register()
driving.register()
meta.register()
navigation.register()
