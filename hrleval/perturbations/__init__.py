"""What can be done to an agent's senses, actions, rewards and world."""

from hrleval.protocols import Perturbation, PerturbationContext, PerturbationSettings
from hrleval.settings import settings


@settings
class Unperturbed(PerturbationSettings):
    """No perturbation."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return Perturbation()
