"""Stops a job whose environment has no step limit, if one of its episodes never ends.

An ordinary step limit, which only ends the episode, is applied in `Rollout.complete`.
"""

from hrleval.errors import UserError
from hrleval.io.console import note
from hrleval.protocols import Observer, Transition

MOST_STEPS = 100_000
"""The longest episode that an environment with no step limit may play without `max_steps`."""
USUAL_STEPS = 1000
"""The length that is assumed for such an episode, where the size of a job must be estimated."""


class StepCap(Observer):
    """Refuses an episode that reaches `MOST_STEPS`: its return would only measure that number."""

    def __init__(self, env_name: str) -> None:
        self._env_name, self._has_told = env_name, False

    def watch(self, transition: Transition) -> None:
        row = int(transition.length.argmax())
        index, length = transition.episodes[row].index, transition.length[row]
        if length >= MOST_STEPS and not transition.terminated[transition.length == length].all():
            raise UserError(
                f"{self._env_name} has no step limit, and an episode has not ended after "
                f"{MOST_STEPS:,} steps; set max_steps to score episodes up to a limit of your own"
            )
        if length >= MOST_STEPS // 10 and not self._has_told:
            self._has_told = True
            note(
                f"episode {index} has lasted {length:,} steps, and {self._env_name} has no step "
                f"limit; the job stops if it reaches {MOST_STEPS:,}, unless you set max_steps"
            )
