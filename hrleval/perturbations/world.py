"""What perturbations of one environment's physics know of each other.

An environment keeps only the last request for a slot, so those that share it must add theirs up.
"""

from typing import TypeVar
from weakref import WeakValueDictionary

from hrleval.protocols import Perturbation, PerturbationContext

P = TypeVar("P", bound=Perturbation)

_BUILT: WeakValueDictionary[tuple[int, str], Perturbation] = WeakValueDictionary()


def join(perturbation: P, context: PerturbationContext) -> list[P]:
    """Enter a perturbation, and give the earlier ones of its kind on the same environment."""
    place = id(context.env), context.key
    _BUILT.pop(place, None)
    kind = type(perturbation)
    earlier = [p for (env, _), p in _BUILT.items() if env == place[0] and isinstance(p, kind)]
    _BUILT[place] = perturbation
    return earlier
