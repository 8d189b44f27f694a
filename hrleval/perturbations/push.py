"""Timed pushes."""

from collections.abc import Sequence

import numpy as np

from hrleval.errors import UserError
from hrleval.perturbations.signals import SingleStrength, require_reachable
from hrleval.perturbations.strengths import Adjustable, Amount
from hrleval.protocols import Episode, Perturbation, PerturbationContext
from hrleval.settings import Count, Index, settings
from hrleval.streams import Streams
from hrleval.trees import Array


@settings
class Push(Adjustable):
    """A force on a body's centre of mass, for a few steps at a time."""

    takes_tensors = True

    force: Amount = 50.0
    """Its size, in newtons."""
    direction: str | tuple[float, ...] = "x"
    """A vector in the world's frame, or the axes within which each push draws its direction."""
    body: str | None = None
    """The body that is pushed; by default the robot's root."""
    start: Index = 50
    """The step at which the first push begins, counting from 0."""
    duration: Count = 5
    """The steps that a push lasts."""
    every: Count | None = 100
    """The steps from the start of one push to the next; `null` for a single push."""

    def __post_init__(self) -> None:
        is_axes = isinstance(self.direction, str)
        if not (set(self.direction) <= set("xyz") if is_axes else len(self.direction) == 3):
            raise UserError("direction takes axes, such as x or xy, or a vector [x,y,z]")
        if not any(self.direction):
            raise UserError("direction is the zero vector; for no push, set force=0")
        if self.every is not None and self.every < self.duration:
            raise UserError(f"pushes of duration={self.duration} overlap at every={self.every}")

    def build(self, context: PerturbationContext) -> Perturbation:
        return _Pushes(self, context)


class _Pushes(SingleStrength):
    def __init__(self, settings: Push, context: PerturbationContext) -> None:
        super().__init__(settings, context)
        self._push, self._env = settings, context.env
        self._streams = Streams(context.key, context.env.num_slots)
        self._force = np.zeros((context.env.num_slots, 3))
        self._env.push(np.zeros(0, np.int64), settings.body, np.zeros((0, 3)))
        require_reachable(settings.start, context)
        earlier = [other for other in context.earlier if isinstance(other, _Pushes)]
        if any(other._push.body != settings.body for other in earlier):
            raise UserError("one body can be pushed in a run; give all pushes the same body")
        # The forces of all pushes, in one list that they share.
        self._forces: list[Array] = earlier[0]._forces if earlier else []
        self._forces.append(self._force)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        self._streams.reset(slots, episodes)
        self._force[slots] = 0

    def action(self, slots: Array, action: Array) -> Array:
        since = self.count(slots) - self._push.start
        phase = since % self._push.every if self._push.every else since
        changing = (since >= 0) & ((phase == 0) | (phase == self._push.duration))
        changing &= self.strength[slots] != 0
        if changing.any():
            changed, starting = slots[changing], slots[changing & (phase == 0)]
            self._force[changed] = 0
            self._force[starting] = self.strength[starting, None] * self._directions(starting)
            total = np.sum([force[changed] for force in self._forces], axis=0)
            self._env.push(changed, self._push.body, total)
        return action

    def _directions(self, slots: Array) -> Array:
        direction = self._push.direction
        if isinstance(direction, str):
            vectors = self._streams.normal(slots, (3,)) * [float(a in direction) for a in "xyz"]
        else:
            vectors = np.array([direction])
        length = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.maximum(length, np.finfo(float).tiny)
