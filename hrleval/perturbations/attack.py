"""An adversary that moves each observation within a box, so as to change the action most."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from hrleval.errors import UserError
from hrleval.perturbations.channels import Channel
from hrleval.perturbations.noise import AddedToObservation
from hrleval.perturbations.signals import Effect, Signal, SingleStrength
from hrleval.perturbations.strengths import Amount
from hrleval.protocols import Perturbation, PerturbationContext
from hrleval.settings import Count, settings
from hrleval.streams import Streams
from hrleval.trees import Array

_PGD_REACH = 2.5
"""The radii that PGD's steps add up to. It is over 2, so that they can cross the whole box."""


@settings
class ObservationAttack(AddedToObservation):
    """Moves each observation, within a box around it, to where the agent's action changes most."""

    takes_tensors = False  # The gradient attack pads and clips its batches in NumPy.

    epsilon: Amount = 0.05
    """The furthest that the attack may move any entry of the observation, in `units`."""
    method: Literal["pgd", "fgsm", "uniform"] = "pgd"
    """`pgd` takes several small steps along the policy's gradient, and `fgsm` takes one, to a
    corner of the box. `uniform` draws any point in the box; it is the baseline for the others."""
    steps: Annotated[Count, Field(le=1000)] = 10
    """The number of gradient steps that `method=pgd` takes for each observation."""

    def added(self, signal: Signal, streams: Streams) -> Array:
        return signal.strength * (2 * streams.uniform(signal.slots, signal.values.shape[1:]) - 1)

    def effect(self, channel: Channel, streams: Streams, context: PerturbationContext) -> Effect:
        """Return the uniform draw, which is also the point from which a gradient attack starts."""
        if channel.is_real:
            return super().effect(channel, streams, context)
        scale = self._scale(channel, context)
        if self.epsilon and self.epsilon * scale.max() < 1:
            raise UserError(
                f"{context.key}.epsilon={self.epsilon:g} would change no pixel, as they are whole "
                "numbers from 0 to 255; for the usual 8/255, set epsilon=8"
            )

        def add_whole_numbers(signal: Signal) -> Array:
            whole = signal._replace(strength=np.floor(signal.strength * scale))
            return channel.clip(signal.values + np.rint(self.added(whole, streams)))

        return add_whole_numbers

    def build(self, context: PerturbationContext) -> Perturbation:
        uniform = super().build(context)
        if self.method == "uniform" or self._unmeasured:  # Once measured, it comes here again.
            return uniform
        from hrleval.perturbations.attack_gradients import GradientAttack

        assert isinstance(uniform, SingleStrength)
        channels = self.channels(context.env.observation_space)
        scales = [self._scale(channel, context) * channel.chosen for channel in channels]
        steps, reach = (1, 2.0) if self.method == "fgsm" else (self.steps, _PGD_REACH)
        return GradientAttack(uniform, channels, scales, steps, reach / steps, context)
