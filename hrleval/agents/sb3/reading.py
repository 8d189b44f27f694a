"""The classes and spaces that SB3 pickles, read as data."""

import pickletools
from typing import Any

from gymnasium import Space, spaces

from hrleval.io.pickles import StandIn, to_array


def class_name(pickled: bytes) -> str:
    """The name of a class, whether it was pickled by reference or whole."""
    texts = (argument for _, argument, _ in pickletools.genops(pickled) if type(argument) is str)
    words = (word for text in texts for word in text.split())
    return next((w for w in words if w[0].isupper() and w != "ABCMeta"), "unnamed")


def to_space(saved: StandIn) -> Space[Any]:
    """The Gymnasium space for a stand-in for one of gym's or Gymnasium's."""
    state = saved.state
    match saved.name:
        case "Box":
            low = to_array(state["low"])
            return spaces.Box(low, to_array(state["high"]), dtype=low.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(to_array(state["n"])))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(to_array(state["nvec"]))
        case "MultiBinary":
            sizes = state["n"] if isinstance(state["n"], list | tuple) else [state["n"]]
            return spaces.MultiBinary([int(n) for size in sizes for n in to_array(size).flat])
        case "Dict":
            # As pairs, which keep their order: the policy concatenates its inputs in it.
            return spaces.Dict([(key, to_space(part)) for key, part in state["spaces"].items()])
    raise TypeError(f"its space {saved.name} is not one of Gymnasium's that SB3 supports")
