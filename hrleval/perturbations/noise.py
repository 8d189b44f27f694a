"""Gaussian noise on observations and actions."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from hrleval.errors import UserError
from hrleval.protocols import Episode, Perturbation, PerturbationContext, PerturbationSettings
from hrleval.settings import NonNegative, settings
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, tree_map


@settings
class ObservationNoise(PerturbationSettings):
    """Adds noise to every entry of every observation."""

    std: NonNegative = 0.1
    """In the observation's own units."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _NoisyObservations(self.std, context)


@settings
class ActionNoise(PerturbationSettings):
    """Adds noise to every action, then clips it to the action space."""

    std: NonNegative = 0.1
    """In the action's own units."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _NoisyActions(self.std, context)


class _Noise(Perturbation):
    def __init__(self, std: float, context: PerturbationContext) -> None:
        self._std = std
        self._streams = Streams(context.key, context.env.num_slots)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._streams.reset(slots, episodes)

    def _noisy(self, slots: Array, values: Array) -> Array:
        return values + self._std * self._streams.normal(slots, values.shape[1:])


class _NoisyObservations(_Noise):
    def observation(self, slots: Array, observation: Tree) -> Tree:
        return tree_map(lambda values: self._noisy(slots, values), observation)


class _NoisyActions(_Noise):
    def __init__(self, std: float, context: PerturbationContext) -> None:
        super().__init__(std, context)
        space = context.env.action_space
        if not isinstance(space, spaces.Box):
            raise UserError(f"action_noise needs continuous actions, not {space}")
        self._low, self._high = space.low, space.high

    def action(self, slots: Array, action: Array) -> Array:
        return np.clip(self._noisy(slots, action), self._low, self._high)
