"""What differs between a simulated robot and a real one: load, balance and latency.

Each is a physical parameter that is 0 unless it is set. `perturbation=dynamics` can draw them from
ranges; these settings give each a strength that `command=stress` can search from 0.
"""

from abc import ABC, abstractmethod
from typing import Annotated

from pydantic import Field

from hrleval.errors import UserError
from hrleval.perturbations.dynamics import ChangedDynamics, Dynamics
from hrleval.perturbations.strengths import Adjustable, Amount, Signed, Strength
from hrleval.protocols import Episode, Perturbation, PerturbationContext
from hrleval.settings import settings

MAX_LATENCY_MS = 500


class _Addition(Adjustable, ABC):
    """Settings each of whose strengths is the value of one physical parameter."""

    takes_tensors = True

    @abstractmethod
    def parameter(self, strength: str) -> str:
        """Return the name of the physical parameter that a strength sets."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _Added(self, context)


@settings
class Payload(_Addition):
    """A load on the robot, as a point mass at a body's centre of mass."""

    kg: Amount = 1.0
    """Its mass, in kilograms."""
    body: str | None = None
    """The body that carries it; by default the robot's root."""

    def parameter(self, strength: str) -> str:
        return f"payload.{self.body}" if self.body else "payload"


@settings
class CentreOfMassShift(_Addition):
    """Moves a body's centre of mass, in the body's own frame."""

    x: Signed = 0.02
    """How far forward, in metres."""
    y: Signed = 0.0
    """How far to the left, in metres."""
    z: Signed = 0.0
    """How far up, in metres."""
    body: str | None = None
    """The body; by default the robot's root."""

    def parameter(self, strength: str) -> str:
        return f"com_{strength}.{self.body}" if self.body else f"com_{strength}"


@settings
class Latency(_Addition):
    """The joints of `env=robot` get their targets late, by any number of physics steps."""

    ms: Annotated[float, Field(ge=0, le=MAX_LATENCY_MS), Strength(high=MAX_LATENCY_MS)] = 10.0
    """The delay in milliseconds. It is rounded to whole physics steps."""

    def parameter(self, strength: str) -> str:
        return "latency_ms"

    def build(self, context: PerturbationContext) -> Perturbation:
        try:
            return super().build(context)
        except UserError as error:
            raise UserError(
                f"latency is for env=robot; on {context.env_name}, use action_delay or obs_delay"
            ) from error


class _Added(ChangedDynamics):
    def __init__(self, addition: _Addition, context: PerturbationContext) -> None:
        self._addition = addition
        self._configured = {name: getattr(addition, name) for name in addition.strengths()}
        values = {addition.parameter(name): value for name, value in self._configured.items()}
        super().__init__(Dynamics(set=values), context)

    def _values(self, slot: int, episode: Episode) -> dict[str, float]:
        strengths = self._configured | self._addition.episode_strengths(episode, self._key)
        parameter = self._addition.parameter
        return {f"set.{parameter(name)}": value for name, value in strengths.items() if value}
