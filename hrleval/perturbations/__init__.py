"""Perturbations of an agent's observations, actions and rewards, and of the physics."""

from typing import Any

from pydantic import model_validator

from hrleval.errors import UserError
from hrleval.perturbations.attack import ObservationAttack
from hrleval.perturbations.delays import ActionDelay, ActionRepeat, ObservationDelay, RewardDelay
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.faults import (
    ActionRandom,
    ActionWeak,
    ObservationDropout,
    ObservationStuck,
)
from hrleval.perturbations.hardware import CentreOfMassShift, Latency, Payload
from hrleval.perturbations.noise import (
    ActionNoise,
    ObservationBias,
    ObservationNoise,
    OpeningNoise,
    RewardNoise,
)
from hrleval.perturbations.push import Push
from hrleval.perturbations.strengths import Adjustable, Strength
from hrleval.protocols import Perturbation, PerturbationContext
from hrleval.settings import settings

__all__ = [
    "ActionDelay",
    "ActionNoise",
    "ActionRandom",
    "ActionRepeat",
    "ActionWeak",
    "Adjustable",
    "CentreOfMassShift",
    "Dynamics",
    "Latency",
    "ObservationAttack",
    "ObservationBias",
    "ObservationDelay",
    "ObservationDropout",
    "ObservationNoise",
    "ObservationStuck",
    "OpeningNoise",
    "Payload",
    "Push",
    "RewardDelay",
    "RewardNoise",
    "Strength",
    "Unperturbed",
]


@settings
class Unperturbed(Adjustable):
    """No perturbation."""

    takes_tensors = True

    @model_validator(mode="before")
    @classmethod
    def _refuse_misfits(cls, given: Any) -> Any:
        for key in getattr(given, "kwargs", given) or ():
            raise UserError(
                f"none takes no setting '{key}'; choose a perturbation that does. "
                "The baseline of a sweep is std=0: perturbation=action_noise perturbation.std=0,0.1"
            )
        return given

    def build(self, context: PerturbationContext) -> Perturbation:
        return Perturbation()
